"""The search for unknown masks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import captures
from oracles.captures import HW, SBOX, random_bytes
from scipy.linalg import helmert

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.models.templates.pairs import scope
from infobound.models.templates.pairs.kernels import passing, weighted_products
from infobound.models.templates.pairs.residuals import Residuals, dependence
from infobound.statistics.blocks import block_means, by_loudness, narrowed, tiling


def with_secret(rng, x, secret, keys=256):
    key = rng.integers(keys, size=(len(x), 1), dtype=np.uint8)
    plaintext = np.argsort(SBOX).astype(np.uint8)[secret[:, None]] ^ key
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": key})


def shared(rng, rows, samples, places, gain):
    """Boolean shares, each of which leaks its weight at one of the places."""
    shares, x = random_bytes(rng, rows, len(places)), rng.standard_normal((rows, samples), np.float32)
    for share, place in zip(shares.T, places, strict=True):
        x[:, place] += gain * HW[share][:, None]
    return with_secret(rng, x, np.bitwise_xor.reduce(shares, axis=1)).replace(target=captures.WEIGHT)


def added(rng, rows, keys=256):
    (secret, mask), x = random_bytes(rng, 2, rows), rng.standard_normal((rows, 6))
    x[:, [1, 4]] += 3 * HW[np.column_stack([mask, secret + mask])]
    return with_secret(rng, x, secret, keys)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), samples=st.integers(8, 50), length=st.integers(1, 8))
def test_block_means_match_the_definition(seed, samples, length):
    rng = np.random.default_rng(seed)
    x, blocks = rng.normal(size=(5, samples)), tiling(samples, length)
    assert {*np.concatenate([np.arange(*block) for block in blocks])} == {*range(samples)}
    blocks = rng.permutation(blocks)[:3]
    some, places = narrowed(Matrix(x), blocks)
    expected = np.transpose([x[:, start:stop].mean(axis=1) for start, stop in blocks])
    np.testing.assert_allclose(block_means(some.read(), places), expected, atol=1e-12)


def test_a_peak_is_loud_once_however_many_samples_it_covers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 60))
    x[:, 10:17] += rng.normal(size=(2000, 1)) * [5, 6, 7, 8, 7, 6, 5]
    x[:, 40] *= 2
    assert by_loudness(Matrix(x), 1)[:2, 0].tolist() == [13, 40]


def test_residuals_are_helmerts_contrasts():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(40, 3)).astype(np.float32), np.r_[rng.integers(4, size=39), 7]
    expected = [-helmert(np.count_nonzero(codes == code)) @ x[codes == code] for code in range(4)]
    np.testing.assert_allclose(Residuals.of(x, codes, np.arange(40)).values, np.vstack(expected), atol=1e-5)


@pytest.mark.parametrize("classes", [9, 256])
def test_the_analysis_of_variance_keeps_its_level_in_heavy_tails_and_under_a_first_order_leak(classes):
    rng = np.random.default_rng(0)
    codes = rng.binomial(8, 0.5, 3000) if classes == 9 else rng.integers(256, size=3000)
    x = rng.standard_t(3, (3000, 45)) + 5 * rng.normal(size=(classes, 45))[codes]
    parts = [Residuals.of(x.astype(np.float32), codes, np.arange(3000))]
    assert np.mean(dependence(parts, np.ones((1, 1), bool)).scores > 2.326) <= 0.01


def test_three_shares_are_found_among_the_loudest_samples_and_saved(tmp_path):
    result = ib.information_bounds(
        data := shared(np.random.default_rng(0), 8000, 70, [[4], [33], [60]], 4), "pairs"
    )
    model = result["pairs"].fitted
    assert sorted(model.main_terms()[0, :, 0]) == [4, 33, 60] and result.lower.value > 0.002
    model.save(tmp_path / "model.npz")
    loaded = ib.load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict_proba(data.x[:20]), model.predict_proba(data.x[:20]))


@pytest.mark.parametrize("keys", [1, 256])
def test_shares_that_are_spread_thin_are_found_in_blocks(keys):
    rng = np.random.default_rng(0)
    shares = random_bytes(rng, 3000, 2)
    x = rng.standard_normal((3000, 128)) + 0.15 * np.repeat(HW[shares], 64, axis=1)
    evaluation = ib.evaluate(with_secret(rng, x, shares[:, 0] ^ shares[:, 1], keys))
    assert evaluation.bounds.lower.value > 0.01 and evaluation.bounds.best.choices["block"] == 64
    assert "in means over 64 samples" in str(evaluation.view().facts)


@pytest.mark.parametrize(("width", "gain", "block"), [(1, 3, 1), (512, 0.08, 512)])
def test_a_long_trace_is_searched_by_its_loudest_samples_and_in_blocks(width, gain, block):
    places = [slice(start, start + width) for start in (1024, 6144)]
    data = shared(np.random.default_rng(0), 800, 7000, places, gain)
    model = ib.PairTemplates().fit(data.x[:], data.y)
    assert (sorted(model.starts_[0, :2]), model.choices()["block"]) == ([1024, 6144], block)


def test_added_shares_are_evaluated_by_their_bytes():
    data = added(np.random.default_rng(0), 16_000)
    evaluation, weights = ib.evaluate(data), ib.information_bounds(data.replace(target=captures.WEIGHT))
    assert evaluation.bounds.summary.model == "pairs" and evaluation.bounds.entropy == 8
    assert 0 < weights.lower.value < evaluation.bounds.lower.value < 0.17


def test_under_one_key_a_masked_plaintext_is_no_leak_of_the_target():
    rng = np.random.default_rng(0)
    data = with_secret(rng, x := rng.standard_normal((6000, 6)), random_bytes(rng, 6000), keys=1)
    mask = random_bytes(rng, 6000)
    x[:, [1, 4]] += 3 * HW[np.column_stack([mask, data.fields["plaintext"][:, 0] ^ mask])]
    for target in captures.BYTE, captures.WEIGHT:
        assert ib.information_bounds(ib.Dataset(x, fields=data.fields, target=target)).lower.value == 0


def test_what_was_searched_is_said():
    assert scope.searched(5000, 12) == (
        "the pairs of these 12 samples, searched on 5,000 traces; or in the triples, on 5,000"
    )
    assert scope.unseen(5000, 12) == ["masked leakage of the fourth order or above"]
    assert [level[:3] for level in scope.levels(50_000, 100_000)] == [
        (1, 100_000, 512),
        (8, 12_500, 512),
        (64, 1563, 1563),
        (512, 196, 196),
        (4096, 25, 25),
        (32_768, 4, 4),
    ]
    assert "512 loudest of these 100,000 samples" in scope.searched(50_000, 100_000)
    assert "means over 64 samples" in scope.unseen(50_000, 100_000)[2]


@pytest.mark.study
@pytest.mark.parametrize("noise", ["normal", "heavy", "smooth"])
@pytest.mark.parametrize("keys", [1, 256])
def test_noise_shows_a_leak_no_more_often_than_stated(noise, keys):
    leaks = terms = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(3, (2600, 40)) if noise == "heavy" else rng.standard_normal((2600, 40))
        x = x.cumsum(axis=1) if noise == "smooth" else x
        data = with_secret(rng, x, random_bytes(rng, 2600), keys)
        result = ib.information_bounds(
            data.replace(target=(captures.WEIGHT, captures.BYTE)[seed % 2]), "pairs"
        )
        leaks, terms = leaks + (result.lower.value > 0), terms + ("block" in result["pairs"].choices)
    print(f"{leaks} leaks and {terms} searches with a term in 100")
    assert leaks <= 2 and terms <= 10


@pytest.mark.parametrize("factors", [2, 3])
def test_the_kernels_agree_with_the_products_written_out(factors):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(0.3, size=(150, 9)).astype("f4"), rng.normal(size=150).astype("f4")
    terms = rng.integers(2, 9, size=(20, factors))
    products = values[:, terms].prod(axis=2, dtype=float)
    weighted = weights[:, None] * (products - products.mean(axis=0))
    expected = weighted.sum(axis=0), np.square(weighted).sum(axis=0)
    np.testing.assert_allclose(weighted_products(values, weights, terms), expected, rtol=1e-4, atol=1e-4)
    sums, subsets = rng.normal(size=(5, 1300)).astype("f4"), rng.random((6, 5)).astype("f4")
    assert np.array_equal(passing(sums, subsets, 2.5), (np.abs(subsets @ sums) > 2.5).any(axis=0))
