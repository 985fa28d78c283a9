"""The interval's promise, checked over many draws. With Gaussian noise, linear models can learn the whole MI."""

import numpy as np
import pytest

import infobound as ib
from infobound.data.priors import follows

DRAWS = 400
Z = 1.959964
pytestmark = pytest.mark.study

LEAKS = {"none": 0, "weak": 0.1, "strong": 3, "near-perfect": 6.5}  # The last has 0.97 of its one bit.


def draw_intervals(simulation, rows, test_rows=None):
    """For each draw: our interval, and the plain normal one."""
    for seed in range(DRAWS):
        test = test_rows and simulation.sample(test_rows, DRAWS + seed)
        result = ib.information_bounds(simulation.sample(rows, seed), "lr1", test=test, seed=seed)
        low = max(0, result.pi.value - Z * result.pi.se)
        high = min(result.entropy, result.ti.value + result.gap + Z * result.ti.se)
        yield result.lower.value, result.upper.value, low, high


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("leak", LEAKS)
def test_the_interval_covers_what_can_be_learnt(leak, rows):
    simulation = ib.Simulation(bits=1, snr=LEAKS[leak], noise_samples=1)
    lower, upper, normal_low, normal_high = np.array(list(draw_intervals(simulation, rows))).T
    truth = simulation.mutual_information()
    assert np.mean((lower <= truth + 1e-12) & (truth <= upper + 1e-12)) >= 0.93
    if leak != "near-perfect":
        assert np.median(upper - lower) <= 1.5 * np.median(normal_high - normal_low)


@pytest.mark.parametrize(
    "simulation",
    [ib.Simulation(bits=1, snr=6.5), ib.Simulation(bits=4, snr=1, label="hw")],
    ids=["near-perfect", "weights"],
)
def test_a_small_test_set_after_long_profiling(simulation):
    """The hardest case for the lower limit: the model has no regret to hide a miss."""
    lower, upper, _, _ = np.array(list(draw_intervals(simulation, 3000, 200))).T
    truth = simulation.mutual_information()
    assert np.mean((lower <= truth) & (truth <= upper)) >= 0.93


def test_the_finite_sample_limit_never_misses():
    simulation = ib.Simulation(bits=1, snr=6.5)
    data = simulation.sample(2000, 1000)
    tests = [simulation.sample(200, seed) for seed in range(200)]
    tests = [test for test in tests if follows(test.only_target(), simulation.law)]  # The others are refused.
    results = [ib.information_bounds(data, "pooled", test=test, finite_sample=True) for test in tests]
    assert all(0.1 < result.lower.value < simulation.mutual_information() for result in results)
    assert "not what one family can learn" in results[0].lower.covers


def test_noise_with_selected_samples_seldom_shows_a_leak():
    rng = np.random.default_rng(0)
    draws = (ib.Dataset(rng.normal(size=(200, 500)), rng.integers(2, size=200)) for _ in range(DRAWS))
    assert np.mean([ib.information_bounds(data, poi=5).lower.value > 0 for data in draws]) <= 0.05


def test_a_designed_imbalance_is_covered():
    simulation = ib.Simulation(bits=1, snr=1)
    truth, hits = simulation.mutual_information(), []
    for seed in range(DRAWS):
        data = simulation.sample(1500, seed)
        data = data.take((data.y == 0) | (np.arange(1500) < 300))
        result = ib.information_bounds(data, "lr1", prior="uniform", folds=2)
        hits.append(result.lower.value <= truth <= result.upper.value)
    assert np.mean(hits) >= 0.93
