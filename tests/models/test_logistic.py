import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import profiling
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression as Peer
from sklearn.preprocessing import PolynomialFeatures

import infobound as ib
from infobound.models.logistic import curvature, likelihood, newton
from infobound.models.logistic.blocks import FeatureBlock
from infobound.models.logistic.sparse_hessian import sparse_hessian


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


@pytest.fixture
def as_if_large(monkeypatch):
    """Small fits then take the way of large ones. The list that it gives grows with each Hessian product."""
    products, times = [], likelihood._hessian_times
    monkeypatch.setattr(likelihood, "ROUGH_OPERATIONS", 0)
    monkeypatch.setattr(
        likelihood.Likelihood, "_mean", counting(likelihood.Likelihood._mean, times, products)
    )
    return products


def counting(mean, wanted, calls):
    def counted(self, term, *arguments):
        calls.extend([term] * (term.func is wanted))
        return mean(self, term, *arguments)

    return counted


@pytest.mark.parametrize("classes", [2, 3, 16])
@pytest.mark.parametrize("order", ["random", "sorted", "cyclic"])
def test_a_large_fit_is_certified_in_few_products_in_any_order_of_rows(as_if_large, classes, order):
    x, y = profiling.gaussian_classes(np.random.default_rng(4), 48_000, 6, classes, 0.6)
    by_class = np.argsort(y, kind="stable")
    rows = {"random": slice(None), "sorted": by_class, "cyclic": by_class.reshape(classes, -1).T.ravel()}[
        order
    ]
    model = ib.LogisticRegression().fit(x[rows], y[rows])
    ti, best = model.information(x, y).value, peer_ti(x, y)
    assert best - 1e-7 <= ti + model.gap_ <= best + 1e-5
    assert not model.separable_
    assert 0 < len(as_if_large) <= 16


def test_the_pair_model_multiplies_as_its_definition_says():
    rng = np.random.default_rng(5)
    halves, coupling = rng.normal(size=(5, 3)), rng.random((5, 5))
    halves[:, 0] = 0.5  # Feature 0 is the constant 1.
    coupling, spread = coupling + coupling.T, np.diag([0.0, 1, 2])
    hessian = np.zeros((15, 15))
    for first, second in itertools.combinations(range(5), 2):
        apart, midway = np.eye(5)[first] - np.eye(5)[second], halves[first] + halves[second]
        hessian += coupling[first, second] * np.kron(
            np.outer(apart, apart), np.outer(midway, midway) + spread
        )
    blocks = np.einsum("kikj->kij", hessian.reshape(5, 3, 5, 3))
    model, direction = curvature._PairModel(blocks, coupling, np.zeros((5, 1))), rng.normal(size=(5, 3))
    np.testing.assert_allclose(model.times(direction).ravel(), hessian @ direction.ravel(), atol=1e-3)


@pytest.mark.parametrize("shift", [50, 7])
def test_a_large_fit_with_a_class_far_from_the_rest(as_if_large, shift):
    x, y = profiling.gaussian_classes(np.random.default_rng(2), 9000, 2, 3, 0.5)
    x[y == 2] += shift
    ti, gap = ti_and_gap(x, y)
    assert gap < 1e-4
    best = np.log2(3) - 2 / 3 * (1 - peer_ti(x[y < 2], y[y < 2])) if shift == 50 else peer_ti(x, y)
    assert best - 1e-9 <= ti + gap <= best + 1e-4


def test_a_large_fit_weighs_its_rows_and_copes_with_a_rare_class(as_if_large):
    rng = np.random.default_rng(6)
    y = rng.choice(4, 30_000, p=[0.7, 0.2, 0.099, 0.001])
    x = rng.standard_t(5, size=(30_000, 3)) + y[:, None] * [1, 0.5, 0]
    model = ib.LogisticRegression().fit(x, y, "uniform")
    weights = 1 / np.bincount(y)[y]
    best, ours = (
        np.average(fit.predict_log_proba(x)[np.arange(len(y)), y], weights=weights) / np.log(2)
        for fit in (peer_fit(x, y, sample_weight=weights), model)
    )
    assert best - 1e-9 <= ours + model.gap_ <= best + 1e-4


@pytest.mark.parametrize("steepness", [0.3, 3, 30])
def test_the_rivals_hessian_is_the_true_one_within_the_top_probability(steepness):
    rng = np.random.default_rng(7)
    features, row_weights = rng.normal(size=(3, 400)), rng.random(400)
    weights, block = (
        steepness * rng.normal(size=(12, 3)),
        FeatureBlock(features, np.zeros(400, np.uint16), row_weights),
    )
    terms = [
        (p.max(), weight * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)))
        for p, x, weight in zip(softmax(weights @ features, axis=0).T, features.T, row_weights, strict=True)
    ]
    ours = sparse_hessian([block], weights, 0).reshape(36, 36)
    assert np.linalg.eigvalsh(sum(term for _, term in terms) - ours, "L").min() > -1e-9
    assert np.linalg.eigvalsh(ours - sum(top * term for top, term in terms), "L").min() > -1e-9


def test_a_strong_leak_in_many_classes_is_certified():
    x, y = profiling.gaussian_classes(np.random.default_rng(8), 9000, 8, 60, 2.2)
    ti, gap = ti_and_gap(x, y)
    peer = Peer(C=np.inf, tol=1e-9, max_iter=300)
    with pytest.warns(ConvergenceWarning):
        reached = profiling.scores(peer.fit(x, y).predict_log_proba(x), y, np.full(60, 1 / 60)).mean()
    assert gap < 3e-5
    assert reached <= ti + gap < min(reached + 0.01, np.log2(60) - 0.05)
