"""What `cpa` tries where the weights' correlation with the samples fails: products, and regression on the bits."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles.captures import HW, SBOX, random_bytes

import infobound as ib
from infobound.leakage.attacks.cpa import correlation, products, search

TARGET = "hw(sbox(plaintext ^ key))"
KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)


def masked(rng, rows, samples, places, gain=2.0):
    """Each byte's two shares leak at the next two `places`."""
    count = len(places) // 2
    plaintext, mask = random_bytes(rng, 2, rows, count)
    shares = np.stack([mask, SBOX[plaintext ^ KEY[:count]] ^ mask], axis=2).reshape(rows, -1)
    x = rng.standard_normal((rows, samples))
    for share, place in zip(shares.T, places, strict=True):
        x[:, place] += gain * HW[share][:, None]
    return x, {"plaintext": plaintext}


def signed_bits(rng, rows, samples, count):
    """Each byte's bits leak in one sample, half of them with either sign."""
    plaintext, x = random_bytes(rng, rows, count), rng.standard_normal((rows, samples))
    bits = np.unpackbits(SBOX[plaintext ^ KEY[:count]][..., None], axis=2)
    x[:, :count] += (bits * rng.permuted(np.tile([0.3, -0.3], (count, 4)), axis=1)).sum(axis=2)
    return x, {"plaintext": plaintext}


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([100, 1500]),
    dtype=st.sampled_from(["int16", "float64"]),
    distance=st.booleans(),
)
def test_the_second_order_is_the_correlation_with_every_centred_product(seed, rows, dtype, distance):
    rng = np.random.default_rng(seed)
    x, fields = masked(rng, rows, 7, [[1], [5]])
    x, other = (20_000 + 10 * x).astype(dtype), random_bytes(rng, rows, 1) * np.uint8(distance)
    x[:, 3] = 7
    target = "hw(sbox(plaintext ^ key) ^ other)" if distance else TARGET
    result = ib.cpa(ib.Dataset(x, fields=fields | {"other": other}), target, order=2)
    assert sorted(result.pairs.tolist()) == np.transpose(np.triu_indices(7)).tolist()
    predictions = HW[SBOX[fields["plaintext"] ^ np.arange(256)] ^ other]
    with np.errstate(invalid="ignore"):
        expected = np.corrcoef(predictions.T, (x - x.mean(axis=0))[:, result.pairs].prod(axis=2).T)
    np.testing.assert_allclose(result[0].values, np.nan_to_num(expected[:256, 256:]), atol=3e-6)


def test_tiles_and_stretches_change_nothing(monkeypatch):
    x, fields = masked(np.random.default_rng(0), 3000, 30, [[2], [27], [9], [9]])
    data = ib.Dataset(x, fields=fields | {"key": KEY[None, :2]})
    whole = ib.cpa(data, TARGET, order=2, experiments=2)
    monkeypatch.setattr(correlation, "PANEL_VALUES", 4 * 256 * 50)
    for name, value in ("BAND", 7), ("TASK_VALUES", 10_000), ("BLOCK_ROWS", 16):
        monkeypatch.setattr(products, name, value)
    for one, other in zip(whole.results, ib.cpa(data, TARGET, order=2, experiments=2).results, strict=True):
        np.testing.assert_allclose(one.peaks, other.peaks, atol=2e-6)
        np.testing.assert_allclose(one.envelope, other.envelope, atol=2e-6)
        assert (one.first_from, one.sample, one.paired_with) == (
            other.first_from,
            other.sample,
            other.paired_with,
        )
    assert [(part.sample, part.paired_with) for part in whole.results] == [(2, 27), (9, 9)]
    assert whole.full_key.traces_measured <= 1000


def test_a_mask_is_broken_unasked(cli, tmp_path):
    x, fields = masked(np.random.default_rng(0), 1500, 40, [[12], [33]])
    np.savez(path := tmp_path / "masked.npz", traces=x, **fields)
    (record,) = json.loads(cli("cpa", path, "--target", TARGET, "--samples", "5:40", "--json").stdout)[
        "results"
    ]
    wanted = {"found": True, "best_guess": 0x2B, "order": 2, "block": 1, "sample": 12, "paired_with": 33}
    assert wanted.items() <= record.items()
    (record,) = json.loads(cli("cpa", path, "--target", TARGET, "--order", "1", "--json").stdout)["results"]
    assert (record["found"], record["order"]) == (False, 1)
    evaluation = ib.evaluate(ib.Dataset(x, fields=fields | {"key": KEY[None, :1]}))
    assert evaluation.attack.order == 2 and evaluation.attack.recovery().traces <= 700
    with pytest.raises(ib.DataError, match="order must be"):
        ib.cpa(ib.Dataset(x, fields=fields), TARGET, order=3)


def test_a_few_unmasked_bytes_do_not_end_the_attack():
    x, fields = masked(np.random.default_rng(0), 1500, 8, [[place] for place in range(6)])
    x[:, 7] += HW[SBOX[fields["plaintext"][:, 0] ^ KEY[0]]]
    result = ib.cpa(ib.Dataset(x, fields=fields), TARGET)
    assert result.best_guesses == KEY[:3].tolist() and all(part.found for part in result.results)


@pytest.mark.parametrize(("width", "gain"), [(1, 2), (64, 0.2)])
def test_a_long_trace_is_attacked_by_its_loudest_samples_and_in_blocks(monkeypatch, width, gain):
    monkeypatch.setattr(search, "UNASKED_OPERATIONS", 1e8)
    places = [slice(start, start + width) for start in (128, 768)]
    x, fields = masked(np.random.default_rng(0), 1500, 1000, places, gain)
    fields["key"] = KEY[None, :1]
    result = ib.cpa(ib.Dataset(x, fields=fields), TARGET)
    assert (result[0].found, result[0].best_guess, result.multiplied) == (True, 0x2B, 38)
    assert (result.block, result[0].sample, result[0].paired_with) == (width, 128, 768)
    assert "the 38 loudest samples" in ib.cpa(ib.Dataset(x[::-1], fields=fields), TARGET).conclusion


def test_bits_of_unequal_signs_give_the_key_without_one():
    x, fields = signed_bits(np.random.default_rng(0), 1000, 300, 16)
    result = ib.cpa(ib.Dataset(x, fields=fields))
    assert result.best_guesses == KEY.tolist() and all(part.found for part in result.results)
    part = next(part for part in result.results if part.regressed)
    inputs = fields["plaintext"][:, result.results.index(part), None]
    for guess in part.best_guess, part.runner_up:
        design = np.column_stack([np.ones(1000), np.unpackbits(SBOX[inputs ^ np.uint8(guess)], axis=1)])
        left = np.linalg.lstsq(design, x)[1] / (1000 * x.var(axis=0))
        assert part.peaks[guess] == pytest.approx(np.sqrt(1 - left.min()), abs=1e-5)


@pytest.mark.parametrize("rows", [1500, 20_000])
def test_a_regression_is_ranked_on_fewer_traces_too(rows):
    """With many traces a ghost of the weight's correlation stands out first, and the key test overrules it."""
    x, fields = signed_bits(np.random.default_rng(0), rows, 20, 4)
    data = ib.Dataset(x, fields=fields | {"key": KEY[None, :4]})
    result = ib.cpa(data, TARGET)
    assert all(part.regressed and part.rank == 1 and part.first_from <= 700 for part in result.results)
    assert result.full_key.traces_measured <= 700
    assert ib.evaluate(data).attack.full_key.traces_measured <= 700
    inputs = fields["plaintext"][:150, :1]
    designs = (
        np.c_[np.ones(150), np.unpackbits(SBOX[inputs ^ np.uint8(each)], axis=1)] for each in range(256)
    )
    left = np.array([(np.linalg.lstsq(each, x[:150])[1] / x[:150].var(axis=0)).min() for each in designs])
    assert result[0].ranks[result.counts.tolist().index(150)] == 1 + (left < left[KEY[0]]).sum()


@pytest.mark.study
@pytest.mark.parametrize("leak", ["none", "heavy tails", "plaintext", "masked plaintext"])
def test_no_order_takes_noise_or_the_input_for_a_key(leak):
    found = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        plaintext, mask = random_bytes(rng, 2, 1500)
        x = rng.standard_t(3, (1500, 24)) if leak == "heavy tails" else rng.standard_normal((1500, 24))
        if leak == "plaintext":
            x[:, 3] += np.unpackbits(plaintext[:, None], axis=1) @ rng.normal(size=8)
        if leak == "masked plaintext":
            x[:, [3, 17]] += 3 * HW[np.column_stack([mask, plaintext ^ mask])]
        found += ib.cpa(ib.Dataset(x, fields={"plaintext": plaintext}), TARGET, confidence=0.95)[0].found
    print(f"{found} of 300")
    assert found <= 15
