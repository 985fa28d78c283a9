"""Lower limits on words of more than 16 bits, against information that is known."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import infobound as ib
from infobound.cli import main
from infobound.data.targets.ciphers.aes import SBOX
from infobound.data.targets.wide import look_independent

ROWS = 4000


def random_words(seed, rows=ROWS):
    return np.random.default_rng(seed).integers(1 << 32, size=rows)


def bits_of(words, count=32):
    return (words[:, None] >> np.arange(count)) & 1


def noisy(means, sigma, seed=100):
    return means + np.random.default_rng(seed).normal(0, sigma, means.shape)


def information(bits, sigma):
    """Of the weight of so many uniform bits in Gaussian noise, by integration."""
    grid, step = np.linspace(-8 * sigma, bits + 8 * sigma, 20001, retstep=True)
    weights = np.arange(bits + 1)
    density = stats.norm.pdf(grid[:, None], weights, sigma) @ stats.binom.pmf(weights, bits, 0.5)
    return (-density @ np.log(density) * step - stats.norm.entropy(0, sigma)) / np.log(2)


def bounds_of(x, words, models="auto", **options):
    return ib.information_bounds(ib.Dataset(x, fields={"word": words}, target="word"), models, **options)


def test_a_weight_leak_rests_on_the_weight():
    words = random_words(0)
    bounds = bounds_of(noisy(np.bitwise_count(words)[:, None], 2), words.astype(np.uint32), None)
    assert 0.85 * information(32, 2) < bounds.lower.value < information(32, 2)
    assert (bounds.summary.target, bounds.lower.guarantee, bounds.lower.level) == ("word", "confidence", 0.95)
    assert bounds.conclusion.startswith("word leaks at least")
    assert "the limit on hw(word)." in bounds.conclusion
    assert bounds.upper is bounds.attack_traces is bounds.key_traces is bounds.sensitivity is None
    assert [each.name for each in bounds.view().limits] == ["word: at least (bit)"]


def test_separate_bits_add_up_over_the_bytes_of_a_signed_word():
    words = random_words(1)
    bounds = bounds_of(noisy(bits_of(words), 0.5), words.astype(np.uint32).view(np.int32))
    assert 0.85 * 32 * information(1, 0.5) < bounds.lower.value < 32 * information(1, 0.5)
    assert bounds.lower.value == pytest.approx(sum(each.lower.value for each in bounds.targets[1:]))
    assert "if these bytes are independent" in bounds.conclusion


def test_the_parts_share_one_budget():
    words = random_words(2, 1500)
    x = noisy(np.bitwise_count(words)[:, None], 2)
    alone = ib.Dataset(x, fields={"word": words}, target="hw(word)")
    expected = ib.information_bounds(alone, "auto", confidence=1 - 0.05 / 5).lower.value
    assert bounds_of(x, words).lower.value == pytest.approx(expected, rel=1e-3)


def test_noise_shows_no_leak():
    bounds = bounds_of(noisy(np.zeros((1500, 3)), 1), random_words(3, 1500))
    assert bounds.lower.value == 0
    assert bounds.conclusion.startswith("Inconclusive: no leak of word was shown")


def test_a_repeated_byte_counts_once():
    half = random_words(4) & 0xFFFF
    bounds = bounds_of(noisy(bits_of(half, 16), 0.5), half * 0x10001)
    assert 0.85 * 16 * information(1, 0.5) < bounds.lower.value < 16 * information(1, 0.5)


def test_four_values_give_at_most_two_bits():
    words = np.array([0x00000000, 0x01010100, 0x02020002, 0x03030307])[random_words(5, 1000) & 3]
    assert 1.7 < bounds_of(noisy(bits_of(words), 0.3), words).lower.value <= 2


@pytest.mark.parametrize(
    "last",
    [
        lambda a, b, c, d: a ^ b ^ c,
        lambda a, b, c, d: (a + b + c) & 255,
        lambda a, b, c, d: SBOX[a],
        lambda a, b, c, d: SBOX[a ^ b],
        lambda a, b, c, d: np.where(c < 64, d & 254 | a & 1, d),
        lambda a, b, c, d: d % 200,
    ],
)
def test_dependent_or_uneven_bytes_are_found(last):
    columns = np.random.default_rng(6).integers(256, size=(4, ROWS))
    assert not look_independent([*columns[:3], last(*columns)])


@pytest.mark.parametrize("rows", [200, 3000])
def test_free_bytes_pass_whatever_bits_are_fixed(rows):
    draws = np.random.default_rng(7).integers(256, size=(30, 4, rows))
    assert all(look_independent([a & 0xFC, b, c | 0x80, d & 1]) for a, b, c, d in draws)


def test_the_command_takes_an_expression_and_test_rows(tmp_path):
    a, b = random_words(8), random_words(9)
    np.savez(tmp_path / "t.npz", traces=noisy(np.bitwise_count(a ^ b)[:, None] * [1, 0], 2), a=a, b=b)
    arguments = [
        "--x",
        "traces",
        "--target",
        "w=a ^ b",
        "--test-rows",
        "2000:4000",
        "--model",
        "auto",
        "--json",
    ]
    stored = json.loads(CliRunner().invoke(main, ["bounds", str(tmp_path / "t.npz"), *arguments]).stdout)
    assert stored["summary"]["lower"] == stored["words"]["w"]
    assert 0.75 * information(32, 2) < stored["words"]["w"]["value"] < information(32, 2)


def test_attack_traces_of_one_key_do_not_spoil_the_sum():
    key = random_words(12, 2000)
    key[1500:] = key[-1]
    data = ib.Dataset(noisy(bits_of(key), 0.5), fields={"key": key}, target="key")
    truth = 32 * information(1, 0.5)
    assert 0.8 * truth < ib.information_bounds(data, "auto").lower.value < truth


@pytest.mark.parametrize("target", ["plaintext ^ key", "hw(plaintext ^ key)"])
def test_one_wide_key_is_refused_and_not_enumerated(target):
    fields = {"plaintext": random_words(11, 500), "key": 0xDEADBEEF}
    data = ib.Dataset(noisy(bits_of(fields["plaintext"]), 0.5), fields=fields, target=target)
    with pytest.raises(ib.DataError, match="at most 16 bits"):
        ib.information_bounds(data, "auto")


@pytest.mark.parametrize(
    "job",
    [
        ib.snr,
        ib.ttest,
        ib.evaluate,
        ib.learning_curve,
        lambda data: ib.information_bounds(data, shares=["word & 255"]),
        lambda data: ib.information_bounds(data, prior="uniform"),
    ],
)
def test_what_cannot_take_a_word_says_so(job):
    data = ib.Dataset(noisy(np.zeros((300, 3)), 1), fields={"word": random_words(10, 300)}, target="word")
    with pytest.raises(ib.DataError, match="16 bits"):
        job(data)
