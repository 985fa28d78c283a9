import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from infobound.statistics.loss import log_likelihoods, log_softmax, softmax_in_place


@given(
    st.integers(0, 2**32), st.integers(1, 70), st.integers(1, 70), st.sampled_from([0.01, 1, 30, 1e4, 1e30])
)
def test_matches_scipy(seed, rows, classes, size):
    rng = np.random.default_rng(seed)
    logits, codes = size * rng.normal(size=(rows, classes)), rng.integers(classes, size=rows)
    expected = special.log_softmax(logits, axis=1)
    np.testing.assert_allclose(log_softmax(logits), expected, rtol=1e-13, atol=1e-14)
    np.testing.assert_allclose(
        log_likelihoods(logits, codes), expected[range(rows), codes], rtol=1e-13, atol=1e-14
    )
    by_class = logits.T.copy()
    softmax_in_place(by_class, codes.astype(np.uint16))
    np.testing.assert_allclose(by_class.T, np.exp(expected), rtol=1e-11, atol=1e-120)


def test_float32_keeps_the_many_small_terms_of_65536_classes():
    logits = np.full((3, 65536), -17, np.float32)
    logits[:, 0] = 0
    np.testing.assert_allclose(log_likelihoods(logits, [0, 0, 0]), -np.log1p(65535 * np.exp(-17)), atol=2e-6)


def test_an_impossible_class_costs_nothing_unless_it_is_the_true_one():
    logits = np.array([[0, -np.inf], [0, -np.inf]])
    assert log_likelihoods(logits, [0, 1]).tolist() == [0, -np.inf]


def test_codes_outside_the_classes_are_refused():
    with pytest.raises(ValueError, match="below 2"):
        log_likelihoods(np.zeros((1, 2)), [2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_in_any_logit_reaches_the_loss(dtype):
    logits = np.zeros((64, 3), dtype)
    logits[::2, 2] = np.nan
    np.testing.assert_allclose(log_likelihoods(logits, np.zeros(64, int)), [np.nan, -np.log(3)] * 32)
