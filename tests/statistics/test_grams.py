import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infobound.data.matrix import Matrix
from infobound.statistics import grams
from infobound.statistics.cholesky import factorise, solve


def expected_products(found, x, words, weights, groups):
    columns = np.hstack([(x - found.origin) * found.scale, np.unpackbits(words, axis=1) - 0.5])
    return (columns * weights[groups, None]).T @ columns


@given(
    st.integers(0, 2**32),
    st.integers(1, 40),
    st.integers(0, 2),
    st.sampled_from([np.int8, np.uint16, np.float32]),
)
def test_products_of_any_groups_and_columns(seed, samples, public, dtype):
    rng = np.random.default_rng(seed)
    x, groups = rng.integers(100, size=(70, samples)).astype(dtype), rng.integers(3, size=70, dtype=np.uint8)
    words, weights = rng.integers(256, size=(70, public), dtype=np.uint8), rng.random((2, 3))
    found = grams.group_grams(Matrix(x), groups, 3, words)
    columns = rng.permutation(samples + 8 * public)[:20]
    for matrix, own in zip(found.products(columns, weights), weights, strict=True):
        expected = expected_products(found, x, words, own, groups)[np.ix_(columns, columns)]
        np.testing.assert_allclose(matrix, expected, atol=1e-10)
        np.testing.assert_allclose(found.lines(columns[:3], columns, own), expected[:3], atol=1e-10)


@pytest.mark.parametrize("gain", [1e-30, 1, 1e30])
def test_wide_float32_panels_keep_six_digits_at_any_scale_and_offset(monkeypatch, gain):
    for name, value in {"WIDE": 16, "PANEL": 24, "FLOAT32_OPERATIONS": 0, "BLOCK_VALUES": 1}.items():
        monkeypatch.setattr(grams, name, value)
    rng = np.random.default_rng(0)
    x, groups = gain * (1e6 + rng.normal(size=(1500, 70))), np.repeat(np.uint8([0, 1]), 750)
    found = grams.group_grams(Matrix(x), groups, 2)
    expected = expected_products(found, x, np.empty((1500, 0), np.uint8), np.ones(2), groups)
    assert not found.exact
    np.testing.assert_allclose(
        found.products(np.arange(70), np.ones((1, 2)))[0], expected, atol=1e-6 * expected.max()
    )


def test_cholesky_factors_and_their_leading_blocks_match_numpy():
    rng = np.random.default_rng(0)
    matrix, right = np.cov(rng.normal(size=(9, 50))), rng.normal(size=(3, 6))
    factor, lower = matrix.copy(), np.linalg.cholesky(matrix[:6, :6])
    assert factorise(factor)
    np.testing.assert_allclose(solve(factor, right), np.linalg.solve(lower, right.T).T)
    np.testing.assert_allclose(solve(factor, right, transposed=True), np.linalg.solve(lower.T, right.T).T)
    assert not factorise(-matrix)
