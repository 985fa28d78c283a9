"""Labels whose shares change along a capture pass slow drift off as a leak."""

import numpy as np
import pytest

import infobound as ib
from infobound.data.labels import Target
from infobound.data.quality.dependence import has_trend
from infobound.data.quality.findings import data_findings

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
        assert not ib.snr(data).records()[0]["leaks"] and "drift" in ib.ttest(data).conclusion
    assert any("Labels with a trend" in finding for finding in data_findings(data, None))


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
    assert sum(has_trend(Target("y", STEADY[kind](rng).astype(np.uint8))) for _ in range(300)) <= 1
