import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import captures
from scipy.signal import lfilter
from scipy.stats import binom

import infobound as ib
from infobound.data.alignment.detection import out_of_line
from infobound.data.alignment.reference import sliding_distances
from infobound.data.alignment.shifted import Shifted, Steadied
from infobound.data.matrix import Matrix
from infobound.leakage.capture.alignment import align


def delayed(x, delays):
    return np.take_along_axis(x, np.clip(np.arange(x.shape[1]) - delays[:, None], 0, x.shape[1] - 1), axis=1)


def coloured(rng, shape, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=shape))


def capture(seed=0, rows=300, samples=600, noise=0.3):
    rng = np.random.default_rng(seed)
    return rng, coloured(np.random.default_rng(99), samples, 0.7) + noise * rng.normal(size=(rows, samples))


@given(seed=st.integers(0, 2**32), width=st.integers(1, 40), reach=st.integers(0, 50), some=st.booleans())
def test_shifted_rows_equal_a_plain_loop(seed, width, reach, some):
    rng = np.random.default_rng(seed)
    x, fill = rng.integers(100, size=(20, width), dtype=np.int16), -np.arange(width, dtype=np.int16)
    shifts, rows = rng.integers(-reach, reach + 1, 15), rng.permutation(15)[:9]
    columns = rng.integers(width, size=3) if some else np.arange(width)
    lazy = Shifted(Matrix(x).take(slice(5, None)), shifts, fill).take(rows).take_columns(columns)
    plain = [
        [x[5 + row, at + shifts[row]] if 0 <= at + shifts[row] < width else fill[at] for at in columns]
        for row in rows
    ]
    assert lazy.read().tolist() == pickle.loads(pickle.dumps(lazy)).read().tolist() == plain
    assert (lazy.dtype, lazy.row_numbers.tolist()) == (np.int16, (5 + rows).tolist())


@given(seed=st.integers(0, 2**32), length=st.integers(2, 30), spare=st.integers(0, 30))
def test_sliding_distances_equal_a_plain_loop(seed, length, spare):
    rng = np.random.default_rng(seed)
    row, shape = rng.normal(size=length + spare), rng.normal(size=length)
    shape -= shape.mean()
    plain = [length * np.var(row[at : at + length] - shape) for at in range(spare + 1)]
    np.testing.assert_allclose(sliding_distances(row[None], shape)[0], plain, atol=1e-9)


@pytest.mark.parametrize(("noise", "share", "most"), [(0.3, 1, 20), (1.5, 1, 5), (0.1, 0.2, 60), (0.3, 1, 1)])
def test_shifts_are_found_exactly(noise, share, most):
    rng, x = capture(noise=noise)
    delays = rng.integers(-most, most + 1, len(x)) * (rng.random(len(x)) < share)
    result = align(ib.Dataset(delayed(x, delays)))
    assert np.ptp(result.x.shifts - delays) == 0
    assert align(result) is result


def test_a_window_may_lie_past_what_a_shift_can_count():
    rng, x = capture(rows=40, samples=80_000)
    delays = rng.integers(-50, 51, len(x))
    assert np.ptp(align(ib.Dataset(delayed(x, delays)), "shift").x.shifts - delays) == 0


def test_a_clock_makes_no_false_peaks_in_measured_traces(sca101):
    x = np.load(sca101 / "lab3_3_traces.npy")[:400]
    steady = ib.Dataset(x)
    assert align(steady) is steady
    delays = np.random.default_rng(0).integers(-200, 201, len(x))
    assert np.ptp(align(ib.Dataset(delayed(x, delays))).x.shifts - delays) == 0


@pytest.mark.parametrize("kind", ["white", "coloured", "walk", "steady", "clock", "hum", "slow hum"])
def test_traces_that_are_not_shifted_are_left_alone(kind):
    for seed in range(12):
        rng, steady = capture(seed, 200, 64 << seed % 4, noise=1)
        time, white = np.arange(steady.shape[1]), rng.normal(size=steady.shape)
        period = len(time) * rng.uniform(0.2, 3) if kind == "slow hum" else rng.uniform(5, 30)
        hum = steady + 5 * np.sin(2 * np.pi * (time / period + rng.random((200, 1))))
        x = {
            "white": white,
            "coloured": coloured(rng, steady.shape, 0.95),
            "walk": white.cumsum(axis=1),
            "steady": steady,
            "clock": white + 3 * (time % 8 == 0),
        }.get(kind, hum)
        assert not out_of_line([Matrix(x)]), seed


def test_steadied_rows_equal_a_plain_loop():
    x, shape, shifts = np.arange(12, dtype=np.uint8).reshape(3, 4), np.array([10, 20, 30, 40.0]), [0, 1, -2]
    window = Steadied(Matrix(x), np.array(shifts), shape).take([2, 1]).take_columns([3, 0, 1])
    plain = [[11 - 40, 8 - 30, 9 - 40], [7 - 30, 4 - 10, 5 - 10]]
    assert window.read().tolist() == pickle.loads(pickle.dumps(window)).read().tolist() == plain


def test_test_traces_take_the_training_reference(tmp_path):
    (_, x), (_, other) = capture(), capture(1)
    with h5py.File(tmp_path / "late.h5", "w") as file:
        file["traces"] = delayed(other, np.full(len(other), 30))
    data = align(ib.Dataset(x).replace(test=ib.load(tmp_path / "late.h5")))
    test = data.test
    np.testing.assert_array_equal(data.x[:], x)
    np.testing.assert_array_equal(test.x[:, :570], other[:, :570])


def test_a_delay_in_the_middle_is_undone():
    rng, x = capture(samples=1200)
    delays, late = rng.integers(11, size=len(x)), x.copy()
    late[:, 200:] = delayed(x, delays)[:, 200:]
    assert np.ptp(align(ib.Dataset(late), "500:600").x.shifts - delays) == 0
    assert align(ib.Dataset(late)).x[:].std(axis=0).mean() < 0.31


def test_shifts_that_depend_on_the_label_are_leakage():
    rng, x = capture(samples=128)
    y = rng.integers(2, size=len(x))
    result = ib.information_bounds(ib.Dataset(delayed(x, 6 * y + rng.integers(-2, 3, len(x))), y), "auto")
    assert result.settings["view"] == "as captured" and result.lower.value > 0.8


@pytest.mark.parametrize("window", ["fast", "0:2", "500:900", None])
def test_a_bad_window_gets_a_message(window):
    with pytest.raises(ib.DataError, match="window"):
        align(ib.Dataset(capture()[1]), window)


def jittered(seed, still, moving, rows=1000, share=1):
    """A large shape that jitters. One bit leaks at sample 90 of the capture, and at sample 30 of the shape."""
    rng, x = capture(seed, rows, 128, noise=0)
    y, delays = rng.integers(2, size=rows), rng.integers(-6, 7, rows) * (rng.random(rows) < share)
    x[:, 30] += moving * y / 8
    x = 8 * delayed(x * (np.arange(128) < 100), delays) + rng.normal(size=x.shape)
    x[:, 90] += still * y
    return ib.Dataset(x, y)


@pytest.mark.parametrize(("still", "moving", "share"), [(1.5, 0, 1), (1.5, 0, 0.2), (0, 1.5, 1)])
def test_the_view_that_shows_the_leak_wins(still, moving, share):
    data, truth = jittered(0, still, moving, 4000, share), captures.information(2, (still**2 + moving**2) / 4)
    for test in None, jittered(1, still, moving, 4000, share):
        result = ib.information_bounds(data, "auto", test=test)
        assert 0.8 * truth < result.lower.value < truth
        assert (result.settings["view"] == "steadied") == bool(still)
        assert result.upper.value >= result.entropy and result.attack_traces is None


@pytest.mark.parametrize("job", [ib.snr, ib.ttest, ib.evaluate])
def test_every_job_names_its_view(job):
    assert job(jittered(0, 1.5, 0)).settings["view"] == "steadied"
    assert job(jittered(0, 0, 1.5)).settings["view"] in ("shifted", "warped")


def test_each_view_has_its_part_of_the_budget():
    data, part = jittered(0, 0, 1.5), 1 - 0.05 / 4
    result = ib.information_bounds(data, "pooled", samples=[30])
    align = {"shifted": "shift", "warped": "warp"}[result.settings["view"]]
    alone = ib.information_bounds(data, "pooled", samples=[30], align=align, confidence=part)
    assert result.lower.value == pytest.approx(alone.lower.value)
    assert ib.ttest(data, confidence=0.95).results[0].threshold == pytest.approx(
        ib.ttest(data, align=align, confidence=part).results[0].threshold
    )


def test_a_leak_in_the_variance_that_stays_at_its_time_is_found():
    rng = np.random.default_rng(1)
    y, shape = rng.integers(2, size=4000), 4 * np.convolve(rng.normal(size=600), np.hanning(9), "same")
    shape[280:360] = 0
    x = rng.normal(size=(4000, 400))
    x[:, 220] *= 1 + 0.5 * y
    x += shape[100 + rng.integers(-20, 21, 4000)[:, None] + np.arange(400)]
    second = ib.ttest(ib.Dataset(x, y), order=2).results[1]
    assert second.leaks and second.peak == (220,) and second.max_t > 13


@pytest.mark.study
@pytest.mark.parametrize("hiding", [{"jitter": 0.3}, {"delays": 20}, {"jitter": 0.1, "delays": 5}], ids=str)
def test_hidden_noise_shows_no_leak(hiding):
    device = ib.Simulation(snr=0, noise_samples=80, label="hw", **hiding)
    draws = [ib.prepare(device.sample(600, seed)) for seed in range(200)]
    assert np.mean([bool(each.others) for each in draws]) > 0.9
    shown = [
        sum(ib.evaluate(each).leaks for each in draws[:100]),
        sum(ib.snr(each).records()[0]["leaks"] for each in draws),
    ]
    assert shown[0] <= binom.ppf(0.99, 100, 0.025) and shown[1] <= binom.ppf(0.99, 200, 0.05)
