import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import profiling
from scipy.signal import lfilter

import infobound as ib

KINDS = ["pooled", "full", "diagonal"]


@pytest.mark.parametrize("covariance", KINDS)
@given(seed=st.integers(0, 2**32), samples=st.integers(1, 6), classes=st.integers(2, 5))
def test_posteriors_match_scipy(covariance, seed, samples, classes):
    x, y = profiling.gaussian_classes(np.random.default_rng(seed), 120, samples, classes)
    model = ib.GaussianTemplates(covariance).fit(x, y)
    expected = profiling.template_log_posteriors(x, y, model.prior_, covariance, x)
    np.testing.assert_allclose(model.predict_log_proba(x), expected, atol=1e-8)


@pytest.mark.parametrize("covariance", KINDS)
def test_leave_one_out_equals_refitting(covariance):
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 61, 3, 3)
    result = ib.information_bounds(ib.Dataset(x, y), ib.GaussianTemplates(covariance), samples="0:3")
    expected = profiling.left_out_scores(x, y, np.bincount(y) / 61, covariance)
    assert result.pi_method == "leave-one-out"
    assert result.pi.value == pytest.approx(expected.mean(), abs=1e-10)
    assert result.pi.se == pytest.approx(expected.std(ddof=1) / 61**0.5, abs=1e-10)


def test_a_direction_carried_by_one_trace_falls_back_to_folds():
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 200, 2, 2)
    x[:, 1] = np.arange(200) == 7
    assert ib.information_bounds(ib.Dataset(x, y), "pooled").pi_method == "5-fold cross-validation"


@pytest.mark.parametrize("covariance", ["pooled", "full"])
@pytest.mark.parametrize("condition", [1, 1e4])
def test_large_jobs_agree_with_float64_on_offset_and_ill_conditioned_data(covariance, condition):
    rng = np.random.default_rng(1)
    x, y = profiling.gaussian_classes(rng, 60_000, 8, 256, 0.7)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    mixed = x * np.geomspace(1, condition, 8) @ rotation + 1e6
    model = ib.GaussianTemplates(covariance).fit(mixed, y)
    if condition == 1:
        assert model.polynomial_.working_weights.dtype == np.float32
    expected = profiling.template_log_posteriors(x, y, model.prior_, covariance, x[:3000])
    assert model.information(mixed[:3000], y[:3000]).value == pytest.approx(
        profiling.scores(expected, y[:3000], model.prior_).mean(), abs=1e-5
    )


@pytest.mark.parametrize("correlation", [0, 0.9, 0.985, 0.99999])
def test_wide_templates_agree_with_float64_however_correlated(correlation):
    rng = np.random.default_rng(4)
    y = rng.integers(4, size=24_000)
    noise = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(24_000, 330)))[:, 200:]
    x = (noise + 0.1 * (1 - correlation) ** 0.5 * rng.normal(size=(4, 130))[y] + 50).astype(np.float32)
    model = ib.GaussianTemplates().fit(x[:20_000], y[:20_000])
    expected = profiling.template_log_posteriors(x[:20_000], y[:20_000], model.prior_, "pooled", x[20_000:])
    assert model.information(x[20_000:], y[20_000:]).value == pytest.approx(
        profiling.scores(expected, y[20_000:], model.prior_).mean(), abs=1e-6
    )


def test_leave_one_out_in_float32_agrees_with_float64(monkeypatch):
    data = ib.Dataset(*profiling.gaussian_classes(np.random.default_rng(2), 60_000, 8, 256, 0.7))
    quick = ib.information_bounds(data, "pooled").pi.value
    monkeypatch.setattr(
        "infobound.models.polynomial.Polynomial.working_weights", property(lambda self: self.weights)
    )
    assert quick == pytest.approx(ib.information_bounds(data, "pooled").pi.value, abs=1e-5)


def test_bit_regression_is_least_squares_on_the_bits():
    rng = np.random.default_rng(3)
    y = rng.integers(16, size=300)
    design = np.column_stack([np.ones(300), y[:, None] >> np.arange(4) & 1])
    x = design @ rng.normal(size=(5, 3)) + rng.normal(size=(300, 3))
    fitted = design @ np.linalg.lstsq(design, x)[0]
    model = ib.GaussianTemplates(means="bits").fit(x, y, "uniform")
    np.testing.assert_allclose(model.means_[y], fitted, atol=1e-10)
    precision = np.linalg.inv((x - fitted).T @ (x - fitted) / (300 - 5))
    offsets = x[0] - model.means_
    logits = -0.5 * np.einsum("ki,ij,kj->k", offsets, precision, offsets)
    np.testing.assert_allclose(
        model.predict_proba(x[:1])[0], np.exp(logits) / np.exp(logits).sum(), atol=1e-10
    )


@pytest.mark.parametrize("covariance", KINDS)
def test_hi_is_the_mi_when_the_templates_are_right(covariance):
    simulation = ib.Simulation(bits=2, snr=1, noise_samples=1)
    result = ib.information_bounds(
        simulation.sample(50_000), ib.GaussianTemplates(covariance), hypothetical=True
    )
    assert result.hi.value == pytest.approx(simulation.mutual_information(), abs=0.015)
