import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import captures

import infobound as ib
from infobound.data.alignment.warp import FIRST_SLOPE, PRICES, Warp


def least_cost(row, warp, allowed):
    """Over the paths whose lag at each sample is among those `allowed` there."""
    slope, lacking, worst = PRICES.tolist()
    costs = {lag: FIRST_SLOPE * abs(lag) for lag in warp.band}
    for at, (centre, weight, (rise, fall)) in enumerate(
        zip(warp.shape, warp.weights, warp.tolls, strict=True)
    ):
        before, costs = costs, {}
        for lag in allowed[at]:
            match = (
                min(worst, weight * (row[at + lag] - centre) ** 2) if 0 <= at + lag < len(row) else lacking
            )
            ways = [before.get(lag, np.inf) + match, before.get(lag + 1, np.inf) + fall + min(match, lacking)]
            ways += [cost + match + rise + slope * (lag - old) for old, cost in before.items() if old < lag]
            costs[lag] = min(ways)
    return min(costs.values())


@given(seed=st.integers(0, 2**32), width=st.integers(2, 20), low=st.integers(-4, 0), high=st.integers(1, 6))
def test_paths_are_the_cheapest(seed, width, low, high):
    rng = np.random.default_rng(seed)
    shape, weights, *tolls = (4 * rng.random((4, width))).astype(np.float32)
    warp = Warp(shape, weights, np.column_stack(tolls), 0.0, 1.0, range(low, high))
    rows = 4 * rng.random((35, width))
    for row, lags in list(zip(rows, warp.lags(rows), strict=True))[::17]:
        best = least_cost(row, warp, [warp.band] * width)
        assert least_cost(row, warp, lags[:, None]) == pytest.approx(best, abs=1e-3)


def hidden(rows=2000, seed=0, noise_samples=150, **hiding):
    return ib.Simulation(snr=1, noise_samples=noise_samples, label="hw", **hiding).sample(rows, seed)


@pytest.mark.parametrize("hiding", [{"jitter": 0.2}, {"delays": 30}, {"jitter": 0.1, "delays": 9}], ids=str)
def test_most_of_a_hidden_leak_comes_back(hiding):
    result = ib.information_bounds(hidden(**hiding), "auto", test=hidden(seed=1, **hiding))
    assert 0.8 < result.pi.value / ib.Simulation().mutual_information() < 1.05


def test_a_lag_may_build_up_past_any_band():
    data = hidden(200, noise_samples=20_000, jitter=0.2)
    result = ib.snr(ib.align(data, "warp")).values[0]
    assert result.max() > 0.5


def test_any_window_is_the_same_held_or_not_and_travels():
    data = hidden(100, jitter=0.1, quantise=8)
    x = ib.align(data, "warp").x
    whole, rows = x.read(), [7, 3, 90]
    assert whole.dtype == data.x.dtype
    for each in x, ib.align(data, "warp").x.hold():
        window = each.take(rows).take_columns([90, 30, 5])
        for copy in window, pickle.loads(pickle.dumps(window)):
            np.testing.assert_array_equal(copy.read(), whole[np.ix_(rows, [90, 30, 5])])


def test_aligned_traces_come_through_unchanged():
    x = np.random.default_rng(0).normal(size=200) + 0.1 * np.random.default_rng(1).normal(size=(100, 200))
    np.testing.assert_array_equal(ib.align(ib.Dataset(x), "warp").x[:], x)


def test_the_result_shows_the_traces_before_and_after():
    result = ib.evaluate(hidden(600, jitter=0.3))
    before, after = (np.array([line.y for line in chart.series]) for chart in result.bounds.alignment)
    assert after.std(axis=0).mean() < 0.7 * before.std(axis=0).mean()
    assert "warped" in dict(result.view().facts)["Traces"] and "Out of line" in " ".join(result.findings)


@pytest.mark.study
def test_measured_traces_with_an_unsteady_clock_keep_their_leak(sca101):
    x, rng = np.load(sca101 / "lab3_3_traces.npy")[:, 1880:2720], np.random.default_rng(0)
    ends = np.arange(840) % 4 == 3
    slow = np.array([np.repeat(row, 1 + ends * (rng.random(840) < 0.2))[:840] for row in x])
    y = captures.HW[captures.SBOX[np.load(sca101 / "lab3_3_textin.npy") ^ captures.KEY]][:, 5]
    steady, warped = (ib.information_bounds(ib.Dataset(each, y), "auto").pi.value for each in (x, slow))
    assert warped > 0.95 * steady
