import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import profiling
from sklearn.linear_model import LogisticRegression as Peer
from sklearn.preprocessing import PolynomialFeatures

import infobound as ib
from infobound.models import likelihood, newton


def peer_fit(x, y, **options):
    return Peer(C=np.inf, solver="newton-cholesky", tol=1e-12, max_iter=200).fit(x, y, **options)


def peer_ti(x, y):
    return profiling.scores(peer_fit(x, y).predict_log_proba(x), y, np.bincount(y) / len(y)).mean()


def ti_and_gap(x, y, degree=1):
    result = ib.information_bounds(ib.Dataset(x, y), ib.LogisticRegression(degree), folds=2)
    return result.ti.value, result.gap


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(2, 5), st.integers(1, 3))
def test_ti_matches_scikit_learn_and_the_gap_covers_it(seed, samples, classes, degree):
    x, y = profiling.gaussian_classes(np.random.default_rng(seed), 1500, samples, classes, 0.4)
    ti, gap = ti_and_gap(x, y, degree)
    best = peer_ti(PolynomialFeatures(degree, include_bias=False).fit_transform(x), y)
    assert ti == pytest.approx(best, abs=1e-5)
    assert best - 1e-11 <= ti + gap <= best + 1e-4


@pytest.mark.parametrize("cache", [0, likelihood.CACHE_BYTES])
def test_many_classes_go_through_conjugate_gradients_in_float32(monkeypatch, cache):
    monkeypatch.setattr(likelihood, "CACHE_BYTES", cache)
    monkeypatch.setattr(likelihood, "ROUGH_OPERATIONS", 0)
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 12_000, 8, 48, 0.4)
    x[::50] *= 4  # Outliers, so that templates are no good start.
    model = ib.LogisticRegression().fit(x, y)
    assert model.gap_ < 1e-4
    assert model.information(x, y).value == pytest.approx(peer_ti(x, y), abs=1e-5)


def test_wide_data_is_certified_with_a_diagonal_preconditioner():
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 2500, 135, 3, 0.06)
    model = ib.LogisticRegression().fit(x, y)
    assert model.gap_ < 1e-4
    assert model.information(x, y).value == pytest.approx(peer_ti(x, y), abs=1e-5)


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_the_certificate_of_an_unfinished_fit_still_bounds_the_optimum(monkeypatch, steps, seed):
    rng = np.random.default_rng(seed)
    x, y = profiling.gaussian_classes(rng, 400, 2, 3)
    x = x**3
    monkeypatch.setattr(newton, "MAX_STEPS", steps)
    ti, gap = ti_and_gap(x, y)
    assert ti + gap >= peer_ti(x, y) - 1e-11


@pytest.mark.parametrize(("scale", "offset"), [(0.01, 0), (1, 2000), (1e-9, 0), (1e9, 1e12)])
def test_units_and_offset_change_nothing(scale, offset):
    x, y = profiling.gaussian_classes(np.random.default_rng(1), 500, 3, 4)
    assert ti_and_gap(x * scale + offset, y)[0] == pytest.approx(peer_ti(x, y), abs=1e-6)


def test_separable_classes_give_the_entropy_and_a_finite_pi():
    y = np.arange(200) % 4
    x = y + 0.01 * np.random.default_rng(0).normal(size=200)
    result = ib.information_bounds(ib.Dataset(x, y), "lr1")
    assert result.ti.value + result.gap == pytest.approx(2, abs=1e-5)
    assert result.upper.value == 2
    assert result.fitted.separable_
    assert 1.8 < result.pi.value < 2
    assert "says nothing" in result.conclusion


def test_one_separable_class_leaves_the_optimum_of_the_others():
    x, y = profiling.gaussian_classes(np.random.default_rng(2), 600, 2, 3, 0.5)
    x[y == 2] += 50
    ti, gap = ti_and_gap(x, y)
    expected = np.log2(3) - 2 / 3 * (1 - peer_ti(x[y < 2], y[y < 2]))
    assert gap < 1e-4
    assert ti + gap >= expected - 1e-9
    assert ti == pytest.approx(expected, abs=1e-5)


def test_a_designed_imbalance_is_weighed_to_the_prior():
    rng = np.random.default_rng(3)
    y = (rng.random(2000) < 0.15).astype(int)
    x = rng.normal(size=(2000, 2)) + y[:, None]
    expected = peer_fit(x, y, sample_weight=1 / np.bincount(y)[y]).predict_proba(x)
    np.testing.assert_allclose(
        ib.LogisticRegression().fit(x, y, "uniform").predict_proba(x), expected, atol=1e-5
    )


def test_too_many_polynomial_terms_are_refused_at_once():
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 50, 200, 2)
    with pytest.raises(ib.DataError, match="10,000 terms"):
        ib.LogisticRegression(5000).fit(x, y)
