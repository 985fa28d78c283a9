import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import captures
from scipy.signal import lfilter

import infobound as ib
from infobound.data.alignment.reference import sliding_distances
from infobound.data.alignment.shifted import Shifted
from infobound.data.matrix import Matrix
from infobound.data.targets.usual import USUAL_WORDS
from infobound.leakage.capture.alignment import align, aligned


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
    assert "clearly shifted" in result.notes[0]
    assert align(result) is result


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
        assert not isinstance(align(ib.Dataset(x)).x, Shifted), seed


def test_test_traces_take_the_training_reference(tmp_path):
    (_, x), (_, other) = capture(), capture(1)
    with h5py.File(tmp_path / "late.h5", "w") as file:
        file["traces"] = delayed(other, np.full(len(other), 30))
    data, test = aligned(ib.Dataset(x), ib.load(tmp_path / "late.h5"), "auto")
    np.testing.assert_array_equal(data.x[:], x)
    np.testing.assert_array_equal(test.x[:, :570], other[:, :570])


def test_a_delay_in_the_middle_is_left_to_a_window():
    rng, x = capture(samples=1200)
    delays = rng.integers(-10, 11, len(x))
    x[:, 200:] = delayed(x, delays)[:, 200:]
    left = align(ib.Dataset(x))
    assert not isinstance(left.x, Shifted)
    assert "--align A:B" in left.notes[0]
    assert np.ptp(align(ib.Dataset(x), "500:600").x.shifts - delays) == 0


def test_shifts_that_depend_on_the_label_are_leakage():
    rng, x = capture()
    y = rng.integers(2, size=len(x))
    data = ib.Dataset(delayed(x, 6 * y + rng.integers(-5, 6, len(x))), y)
    assert not isinstance(align(data).x, Shifted)
    assert "depend on 'y'" in align(data).notes[0]
    assert "now left out" in align(data, slice(200, 400)).notes[0]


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


@pytest.mark.parametrize(("still", "moving", "share"), [(1.5, 0, 1), (1.5, 0, 0.2), (1, 1.5, 1)])
def test_a_leak_that_stays_at_its_time_is_kept(still, moving, share):
    data, truth = jittered(0, still, moving, 4000, share), captures.information(2, (still**2 + moving**2) / 4)
    for test in None, jittered(1, still, moving, 4000, share):
        result = ib.information_bounds(data, "auto", test=test)
        assert 0.8 * truth < result.lower.value < truth < result.upper.value
        assert result.lower.value > ib.information_bounds(data, "auto", test=test, align="none").lower.value
        assert "stay in place" in result.notes[0]


@pytest.mark.parametrize("moving", [0, 0.5, 4])
def test_no_sample_stays_without_such_a_leak(moving):
    assert all(type(align(jittered(seed, 0, moving, 400)).x) is Shifted for seed in range(20))


@pytest.mark.study
def test_choosing_the_view_by_the_labels_keeps_the_coverage():
    results = [ib.information_bounds(jittered(seed, 0.4, 0), "auto") for seed in range(40)]
    truth = captures.information(2, 0.04)
    assert (
        0.2 < np.mean(["stay in place" in result.notes[0] for result in results]) < 0.9
    )  # The hardest case.
    assert np.mean([result.lower.value <= truth <= result.upper.value for result in results]) >= 0.95


def test_any_window_of_pinned_traces_is_the_same_and_travels():
    data = jittered(0, 1, 1.5)
    x = align(ib.Dataset(np.round(4 * data.x[:]).astype(np.int16), data.y)).x
    whole, rows = x.read(), [7, 3, 500]
    assert whole[x.shifts == 0].tolist() == np.round(4 * data.x[x.shifts == 0]).tolist()
    for columns in [30], [90], [90, 30, 5]:
        window = pickle.loads(pickle.dumps(x.take(rows).take_columns(columns)))
        np.testing.assert_array_equal(window.read(), whole[np.ix_(rows, columns)])


@pytest.mark.parametrize("word", USUAL_WORDS, ids=lambda word: word.name)
def test_a_still_leak_is_found_before_a_target_is_named(word):
    public, key = captures.random_bytes(np.random.default_rng(0), 2, 1000, 16)
    x, fields = jittered(0, 0, 0).x[:].copy(), {word.public: public, "key": key}
    x[:, 90] += ib.Dataset(x, fields=fields).evaluate(f"hw({word.expression})")[3].values
    assert "stay in place" in align(ib.Dataset(x, fields=fields)).notes[0]
    other_labels = ib.Dataset(x, np.random.default_rng(1).integers(2, size=1000), fields=fields)
    assert "stay in place" in aligned(other_labels, None, "auto")[0].notes[0]


def test_shifts_that_follow_a_usual_target_are_leakage():
    plaintext, key = captures.random_bytes(np.random.default_rng(0), 2, 1000, 16)
    x = delayed(
        capture(rows=1000)[1], 2 * captures.HW[captures.SBOX[plaintext[:, 3] ^ key[:, 3]]].astype(int)
    )
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key})
    assert "shifts depend on 'first_sbox[3]'" in align(data).notes[0]
