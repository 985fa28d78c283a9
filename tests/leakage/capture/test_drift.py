"""Labels whose shares change along a capture pass slow drift off as a leak."""

import numpy as np
import pytest
from oracles import captures
from scipy import stats

import infobound as ib
from infobound.data.labels import Target
from infobound.data.matrix import Matrix
from infobound.data.quality.findings import _has_trend, campaign_findings
from infobound.leakage.budget import Budget
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.capture.drift import differs_within

ROWS = 2000
TIME = np.linspace(0, 1, ROWS)
TRENDS = {
    "a rising share": lambda rng: rng.random(ROWS) < 0.3 + 0.4 * TIME,
    "a share that swings": lambda rng: rng.random(ROWS) < 0.5 + 0.2 * np.sin(8 * np.pi * TIME),
    "one block first": lambda rng: rng.integers(2, size=ROWS) * (TIME > 0.2),
    "a block at each end": lambda rng: np.where(
        abs(TIME - 0.5) < 0.17, rng.integers(2, size=ROWS), TIME > 0.5
    ),
}
STEADY = {
    "two classes": lambda rng: rng.integers(2, size=ROWS),
    "a rare class": lambda rng: rng.random(ROWS) < 0.005,
    "weights": lambda rng: rng.binomial(8, 0.5, ROWS),
    "bytes": lambda rng: rng.integers(256, size=ROWS),
    "runs": lambda rng: np.repeat(rng.integers(4, size=100), ROWS // 100),
}


@pytest.mark.parametrize("kind", TRENDS)
def test_drift_under_a_trend_is_no_leak(kind):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(ROWS, 4)) + 0.05 * rng.normal(size=(ROWS, 4)).cumsum(axis=0)
        data = ib.Dataset(x, TRENDS[kind](rng))
        assert ib.information_bounds(data, "pooled").lower.value == 0
        assert not ib.snr(data).records()[0]["leaks"] and not ib.ttest(data).leaks


@pytest.mark.parametrize("kind", TRENDS)
def test_a_leak_shows_through_a_trend_and_drift_adds_nothing_to_it(kind):
    rng = np.random.default_rng(0)
    y = TRENDS[kind](rng)
    data = ib.Dataset(rng.normal(size=(ROWS, 2)) + np.column_stack([1.5 * y, 20 * TIME]), y)
    assert ib.ttest(data)[1].samples.tolist() == [0]
    assert ib.information_bounds(data, "pooled").lower.value < captures.information(2, 0.75**2)


def test_a_trend_is_named():
    data = ib.Dataset(TIME[:, None], TRENDS["a rising share"](np.random.default_rng(0)))
    assert any("Labels with a trend" in finding for finding in campaign_findings(data, np.empty(0, int)))


def slight_trend(seed):
    rng, time = np.random.default_rng(seed), np.linspace(-1, 1, 4000)
    return ib.Dataset(rng.normal(size=(4000, 10)) + 3 * time[:, None], rng.random(4000) < 0.5 + 0.04 * time)


def test_a_slight_trend_under_drift_raises_no_alarm():
    draws = [slight_trend(seed) for seed in range(20)]
    snrs, ttests = list(map(ib.snr, draws)), list(map(ib.ttest, draws))
    assert sum(each.values.max() > each.noise_levels[0] for each in snrs) >= 10
    assert sum(each.records()[0]["leaks"] for each in snrs) <= 1 and not any(each.leaks for each in ttests)
    assert all("drift" in each.conclusion for each in ttests if each[1].max_t > 4)


@pytest.mark.study
def test_nor_for_the_bounds():
    assert sum(ib.information_bounds(slight_trend(seed)).lower.value > 0 for seed in range(200)) <= 5


def test_a_strong_trend_hides_no_leak():
    rng = np.random.default_rng(1)
    y, x = rng.random(4000) < np.linspace(0.5, 0.8, 4000), rng.normal(size=(4000, 40))
    x[:, 20] += 1.5 * y
    data = ib.Dataset(x, y)
    assert ib.ttest(data)[1].samples.tolist() == [20] and ib.snr(data).records()[0]["leaks"]
    assert ib.information_bounds(data).lower.value > 0.2


def test_the_comparison_within_stretches_is_an_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = TRENDS["a rising share"](rng).astype(np.uint16)
    x = rng.normal(size=(ROWS, 1)) + (0.1 * y + 3 * TIME)[:, None]
    stretches = np.eye(40)[np.arange(ROWS) // 50]
    without, within = (
        np.linalg.lstsq(each, x)[1][0] for each in (stretches, np.column_stack([stretches, y]))
    )
    chance = stats.f.sf((without - within) / (within / (ROWS - 41)), 1, ROWS - 41)
    depends = Dependence(ROWS, None, True, ())
    assert [differs_within(Matrix(x), y, depends, Budget(chance * by))[0] for by in (0.999, 1.001)] == [
        False,
        True,
    ]


def test_the_doubt_is_lifted_as_for_blocks():
    rng = np.random.default_rng(0)
    y = TRENDS["a rising share"](rng)
    data = ib.Dataset(rng.normal(size=(ROWS, 2)) + np.outer(y, [2, 0]), y)
    assert ib.information_bounds(data, "pooled", independent=True).lower.value > 0.2
    test = data.take(rng.permutation(np.arange(1, ROWS, 2)))
    assert ib.information_bounds(data.take(slice(0, None, 2)), "pooled", test=test).lower.value > 0.2


@pytest.mark.parametrize("kind", STEADY)
def test_steady_labels_have_no_trend(kind):
    rng = np.random.default_rng(0)
    assert sum(_has_trend(Target("y", STEADY[kind](rng).astype(np.uint8))) for _ in range(300)) <= 1
