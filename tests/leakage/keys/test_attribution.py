"""The key test, by itself and in the jobs that rest on it."""

import numpy as np
import pytest
from oracles.captures import HW, KEY, SBOX, WEIGHT, information, random_bytes
from scipy import stats

import infobound as ib
from infobound.leakage.budget import Budget
from infobound.leakage.keys.attribution import evidence, key_test
from infobound.leakage.keys.hypotheses import Hypotheses, aims_of

LEVEL = Budget(0.01)


def keyed(leak, seed, rows=3000, samples=5, key=KEY, target=WEIGHT):
    """`leak(rng, plaintext)` is added to the samples."""
    rng = np.random.default_rng(seed)
    plaintext = random_bytes(rng, rows, 16)
    x = rng.normal(size=(rows, samples)) + leak(rng, plaintext).reshape(rows, -1)
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target=target)


def verdict(data, budget=LEVEL):
    (aim,) = aims_of(data, [data.targets[0].expression])
    return key_test(Hypotheses.of(aim, data.fields), data.x.read(), data.x.shape[1], budget)


def own(plaintext):
    return HW[SBOX[plaintext[:, 0] ^ KEY[0]]]


def any_function(rng, plaintext):
    return rng.normal(size=(256, 5))[plaintext[:, 0]]


LEAKS = {
    "the target": (lambda rng, p: 0.2 * own(p), "own", False),
    "a loud plaintext too": (lambda rng, p: 0.5 * own(p) + 3 * HW[p[:, 0]], "own", True),
    "bits of either sign": (
        lambda rng, p: np.unpackbits(SBOX[p[:, :1] ^ KEY[0]], 1) @ np.resize([1, -1], 8),
        "own",
        False,
    ),
    "the plaintext's bits": (lambda rng, p: np.unpackbits(p[:, :1], 1) @ rng.normal(size=8), "public", True),
    "any function of it": (any_function, "public", False),
    "another key": (lambda rng, p: 0.3 * HW[SBOX[p[:, 0] ^ 7]] + HW[p[:, 0]], "another key", False),
    "nothing": (lambda rng, p: 0 * own(p), "none", False),
}


@pytest.mark.parametrize("name", LEAKS)
def test_each_leak_goes_to_its_owner(name):
    leak, owner, bits_leak = LEAKS[name]
    for seed in range(3):
        found = verdict(keyed(leak, seed))
        assert (found.leak, found.bits_leak) == (owner, bits_leak)
    assert not found.alone or found.guess == (7 if owner == "another key" else KEY[0])


@pytest.mark.parametrize(("terms", "share"), [(1, 0.02), (8, 0.1), (8, 0.9)])
def test_the_evidence_is_that_of_an_f_test(terms, share):
    ratio = share / terms / ((1 - share) / (255 - terms))
    assert evidence(np.array(share), terms, np.array(256)) == pytest.approx(
        -stats.f.logsf(ratio, terms, 255 - terms)
    )


def test_the_evidence_goes_on_past_the_range_of_floats():
    shares = np.linspace(0.3, 0.6, 1000)
    steps = np.diff(evidence(shares, 8, np.array(2000)))
    assert evidence(shares[-1:], 8, np.array(2000)) > 800 and np.abs(np.diff(steps)).max() < 0.01


def test_its_level_is_that_of_random_tables():
    """One set of traces, against many tables in place of the S-box."""
    data, rng = keyed(any_function, 0, 1000, 5), np.random.default_rng(1)
    tables = (data.fields | {"box": rng.permutation(256)} for _ in range(60))
    draws = (ib.Dataset(data.x, fields=fields, target="hw(box(plaintext[0] ^ key[0]))") for fields in tables)
    assert sum(verdict(each, Budget(0.1)).leak == "own" for each in draws) <= 6


def test_a_loud_plaintext_costs_the_target_no_credit():
    data = keyed(lambda rng, p: np.outer(0.5 * own(p) + 3 * HW[p[:, 0]], np.arange(20) == 10), 1, samples=20)
    assert ib.snr(data).records()[0]["leaks"] and ib.cpa(data)[0].best_guess == KEY[0]
    assert 0.22 < ib.information_bounds(data).lower.value < information(9, 0.5)


def test_a_ghost_of_two_bytes_is_no_key():
    """The distance between two bytes follows every guess a little, however many inputs there are."""
    target = "hw(inv_sbox(plaintext[0] ^ key[0]) ^ plaintext[1])"
    data = keyed(lambda rng, p: 3 * HW[p[:, 0] ^ p[:, 1]], 0, 40_000, 1, target=target)
    (part,) = ib.cpa(data, experiments=0).results
    assert part.p_value < 1e-9 and not part.found


@pytest.mark.study
@pytest.mark.parametrize(
    ("rows", "samples", "gain"), [(600, 5, 1.4), (3000, 1, 1.4), (3000, 200, 0.2), (20_000, 20, 1)]
)
def test_correlation_keeps_its_level_under_any_leak_of_the_plaintext(rows, samples, gain):
    def leak(rng, plaintext):
        return gain * rng.normal(size=(256, samples))[plaintext[:, 0]]

    found = sum(ib.cpa(keyed(leak, seed, rows, samples), experiments=0)[0].found for seed in range(1000))
    assert found <= 10
