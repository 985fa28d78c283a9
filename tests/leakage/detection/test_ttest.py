import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scalib.metrics import MTtest, Ttest
from scipy import stats
from scipy.signal import lfilter

import infobound as ib


def welch(first, second):
    return (first.mean(0) - second.mean(0)) / np.sqrt(first.var(0) / len(first) + second.var(0) / len(second))


def plain_t(x, y, order):
    groups = [x[y == group].astype(np.longdouble) for group in (0, 1)]
    if order > 1:
        groups = [((each - each.mean(0)) / (each.std(0) if order > 2 else 1)) ** order for each in groups]
    return welch(*groups).astype(float)


def fixed_against_random(seed=0, rows=20_000, samples=40):
    """Sample 10 differs in its mean, sample 20 in its variance, and samples 5 and 30 in their product."""
    rng = np.random.default_rng(seed)
    y, x = rng.integers(2, size=rows), rng.normal(size=(rows, samples))
    x[:, 10] += 0.15 * y
    x[:, 20] *= 1 + 0.15 * y
    mask = rng.choice([-1, 1], rows)
    x[:, 5] += 0.6 * mask
    x[:, 30] += 0.6 * np.where(y, mask, rng.choice([-1, 1], rows))
    return x, y


@given(
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from(["int16", "float64"]),
    width=st.integers(1, 40),
    offset=st.sampled_from([0, 20_000]),
    apart=st.sampled_from([0, 5000]),
)
def test_every_order_matches_the_definition(seed, dtype, width, offset, apart):
    rng = np.random.default_rng(seed)
    y = (rng.random(301) < 0.4).astype(int)
    x = (rng.normal(offset, 8, (301, width)) + apart * y[:, None] * rng.integers(2, size=width)).astype(dtype)
    result = ib.ttest(ib.Dataset(x, y), 4)
    np.testing.assert_allclose(
        result.values, [plain_t(x, y, order) for order in range(1, 5)], rtol=1e-7, atol=1e-7
    )
    assert [test.growth[-1] for test in result.results] == pytest.approx(np.abs(result.values).max(axis=1))


@pytest.mark.parametrize("offset", [0, 25_000])
def test_equals_scalib_on_measured_traces(test_data, offset):
    data = ib.load(test_data / "traces/dpa_v2_sub.ets")
    x, y = data.x[:] + np.int16(offset), (data.fields["ciphertext"][:, 0] & 1).astype(np.uint16)
    result = ib.ttest(ib.Dataset(x, y), 3, pairs=True)
    single, pairs = Ttest(3), np.array(np.triu_indices(50), np.uint32)
    joint = MTtest(2, pairs)
    single.fit_u(x, y)
    joint.fit_u(x, y)
    np.testing.assert_allclose(result.values, single.get_ttest(), atol=1e-6)
    np.testing.assert_allclose(result.pair_values[*pairs], joint.get_ttest(), atol=1e-6)


def test_pairs_in_tiles_match_the_definition(monkeypatch):
    monkeypatch.setattr("infobound.leakage.detection.ttest.pairs.TILE", 16)
    x, y = fixed_against_random(rows=3000)
    groups = [x[y == group] - x[y == group].mean(0) for group in (0, 1)]
    plain = welch(*(each[:, :, None] * each[:, None] for each in groups))
    result = ib.ttest(ib.Dataset(x + 1e6, y), pairs=True)
    np.testing.assert_allclose(result.pair_values, plain, atol=1e-6)
    assert result["pairs"].growth[-1] == pytest.approx(result["pairs"].max_t)


def test_each_leak_shows_at_its_own_order():
    x, y = fixed_against_random()
    result = ib.ttest(ib.Dataset(x, y), 3, pairs=True, samples="2:40")
    assert [test.samples.tolist() for test in result.results] == [[10], [20], [], [[5, 30]]]
    assert result.conclusion.startswith("The traces leak")
    for count, largest in zip(result.counts, result[1].growth, strict=True):
        shares = [np.flatnonzero(y == group) for group in (0, 1)]
        near = [
            np.r_[shares[0][:first], shares[1][: count - first]]
            for first in round(count * len(shares[0]) / len(y)) + np.arange(-1, 2)
        ]
        assert min(abs(np.abs(plain_t(x[rows, 2:], y[rows], 1)).max() - largest) for rows in near) < 1e-9


@pytest.mark.parametrize(
    ("noise", "share"),
    [("normal", 0.5), ("normal", 0.1), ("skewed", 0.1), ("spikes", 0.1), ("correlated", 0.2)],
)
@pytest.mark.study
def test_noise_passes_the_threshold_in_at_most_one_run_of_twenty(noise, share):
    alarms = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.exponential(size=(600, 30)) if noise == "skewed" else rng.normal(size=(600, 30))
        x = lfilter([1], [1, -0.9], x) if noise == "correlated" else x
        x = x + 8 * (rng.random(x.shape) < 0.02) if noise == "spikes" else x
        result = ib.ttest(ib.Dataset(x, rng.random(600) < share), 4, pairs=True)
        alarms += result.leaks
        assert result.leaks or ("Inconclusive" in result.conclusion and "not show that" in result.conclusion)
    assert alarms <= 5


@pytest.mark.parametrize(("order", "pairs", "tests"), [(1, False, 6), (3, False, 18), (2, True, 12 + 15)])
def test_the_threshold_is_students_on_both_sides_for_every_test(order, pairs, tests):
    rng = np.random.default_rng(0)
    data = ib.Dataset(rng.normal(size=(100, 6)), rng.permutation(100) < 30)
    result = ib.ttest(data, order, pairs, confidence=0.9)
    assert result.tests == tests and result[1].threshold == pytest.approx(stats.t.isf(0.1 / 2 / tests, 29))


def test_groups_in_blocks_are_no_leak_unless_independent():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 2000)
    data = ib.Dataset(rng.normal(size=(4000, 20)) + np.linspace(0, 0.5, 4000)[:, None], y)
    result = ib.ttest(data)
    assert result[1].max_t > 6
    assert not result.leaks
    assert "drift" in result.conclusion
    assert ib.ttest(data, independent=True).leaks


def test_runs_of_a_group_under_drift_raise_no_alarm_but_show_a_real_leak():
    alarms = found = plain = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        y = np.repeat(rng.integers(2, size=120), 30)
        x = rng.normal(size=(3600, 8)) + 0.15 * lfilter([1], [1, -0.99], rng.normal(size=(3600, 8)), axis=0)
        result = ib.ttest(ib.Dataset(x, y))
        alarms, plain = alarms + result.leaks, plain + (result[1].max_t > 4.5)
        found += ib.ttest(ib.Dataset(x + 1.5 * np.outer(y, np.arange(8) == 3), y))[1].samples.tolist() == [3]
    assert alarms <= 2
    assert min(plain, found) >= 30


def test_the_command_finds_the_groups_from_a_repeated_plaintext(cli, tmp_path):
    x, y = fixed_against_random()
    plaintext = np.random.default_rng(1).integers(256, size=(len(y), 16), dtype=np.uint8)
    plaintext[y == 0] = 0xDA
    with h5py.File(tmp_path / "tvla.h5", "w") as file:
        file.create_dataset("traces", data=x, chunks=(1000, 40))
        file["plaintext"] = plaintext
    shown = cli("ttest", tmp_path / "tvla.h5", "--pairs", "--json", "--report", tmp_path / "t.html")
    rows = json.loads(shown.stdout)["results"]
    assert [(row["order"], row["leaks"], row["samples"]) for row in rows] == [
        (1, True, [10]),
        (2, True, [20]),
        (2, True, [[5, 30]]),
    ]
    np.testing.assert_allclose(rows[0]["values"], plain_t(x, y, 1), atol=1e-9)
    assert "field 'plaintext'" in shown.stderr
    (tmp_path / "t.json").write_text(shown.stdout)
    assert "The traces leak" in ib.load_result(tmp_path / "t.json").conclusion


def test_constant_and_noiseless_samples():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 20)), rng.integers(2, size=500)
    x[:, 3], x[:, 7] = 0.1, 0.3 + 0.4 * y
    result = ib.ttest(ib.Dataset(x, y), 4, pairs=True)
    assert not result.values[:, 3].any()
    assert [test.samples.tolist() for test in result.results] == [[7], [], [], [], []]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "no plaintext that repeats"),
        (np.arange(100) % 3, {}, "3 value"),
        (np.arange(100) < 2, {}, "at least 5"),
        (np.arange(100) % 2, {"order": 5}, "from 1 to 4"),
        (np.arange(100) % 2, {"pairs": True}, "2 to 5,000 samples"),
    ],
)
def test_bad_input_gets_a_message(y, options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.ttest(ib.Dataset(np.random.default_rng(0).normal(size=(100, 5001)), y), **options)


def test_a_bad_value_is_named():
    x = np.random.default_rng(0).normal(size=(100, 30))
    with pytest.raises(ib.DataError, match="too large"):
        ib.ttest(ib.Dataset(x * 1e90, np.arange(100) % 2))
    x[70, 4] = np.nan
    with pytest.raises(ib.DataError, match="row 70, column 4"):
        ib.ttest(ib.Dataset(x, np.arange(100) % 2))


@pytest.mark.parametrize("delay", [0, 1])
def test_alignment_hides_no_difference_in_timing(delay):
    rng = np.random.default_rng(0)
    y, shape = rng.integers(2, size=6000), rng.normal(size=200)
    starts = 30 + rng.integers(-8, 9, 6000) + delay * y
    x = shape[starts[:, None] + np.arange(128)] + 0.2 * rng.normal(size=(6000, 128))
    assert ib.ttest(ib.Dataset(x, y), samples="20:108").leaks == bool(delay)
    result = ib.ttest(ib.Dataset(x, y), samples="20:108", align="shift")
    assert result.leaks == ("in the traces' shifts" in result.conclusion) == bool(delay)


@pytest.mark.parametrize("share", [0.05, 0.02])
def test_a_small_fixed_group_is_a_group_and_no_overused_input(share):
    rng = np.random.default_rng(0)
    fixed, plaintext = rng.random(5000) < share, rng.integers(256, size=(5000, 16), dtype=np.uint8)
    plaintext[fixed] = 7
    result = ib.ttest(
        ib.Dataset(rng.normal(size=(5000, 20)) + fixed[:, None], fields={"plaintext": plaintext})
    )
    assert result.leaks
    assert result.group_sizes[0] == fixed.sum()


@pytest.mark.parametrize(("share", "noise"), [(0.5, 0), (0.5, 0.1), (0.4, 0)])
def test_values_of_two_levels_raise_no_false_alarm(share, noise):
    alarms = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = (rng.random((2000, 50)) < share) + noise * rng.normal(size=(2000, 50))
        alarms += ib.ttest(ib.Dataset(x, rng.integers(2, size=2000)), 4).leaks
    assert alarms <= 1


def test_a_specific_test_leaves_out_the_fixed_input():
    rng = np.random.default_rng(0)
    plaintext = rng.integers(256, size=(4000, 16), dtype=np.uint8)
    fixed = rng.random(4000) < 0.5
    plaintext[fixed] = 255
    x = np.bitwise_count(plaintext) + rng.normal(size=(4000, 16))
    result = ib.ttest(ib.Dataset(x, fields={"plaintext": plaintext}, target="plaintext[3] & 1"), 1)
    np.testing.assert_allclose(result.values[0], plain_t(x[~fixed], plaintext[~fixed, 3] & 1, 1))
    assert result[1].samples.tolist() == [3]


@pytest.mark.parametrize("one_sided", [False, True])
def test_screening_out_one_groups_traces_is_named(one_sided):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 20)), rng.integers(2, size=2000)
    x[np.flatnonzero(y | (not one_sided))[:30]] = 0
    result = ib.ttest(ib.Dataset(x, y))
    assert ("left out 0 and 30 traces" in result.conclusion) == (result.left_out is not None) == one_sided


def test_timing_leaks_through_a_second_alignment():
    rng = np.random.default_rng(0)
    shape, y = np.convolve(rng.normal(size=400), np.ones(5), "same"), rng.integers(2, size=1000)
    delays = rng.integers(-5, 6, 1000) + 2 * y
    x = shape[np.arange(100, 300) + delays[:, None]] + 0.3 * rng.normal(size=(1000, 200))
    result = ib.ttest(ib.align(ib.Dataset(x, y), "20:100"), align="100:180")
    assert result.timing == pytest.approx(abs(plain_t(delays[:, None], y, 1)[0]))


def test_pairs_can_be_tested_beside_the_first_order_alone():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 5)), rng.integers(2, size=2000)
    x[:, 3] = np.where(y, x[:, 1], x[:, 3])
    single, pairs = ib.ttest(ib.Dataset(x, y), 1, pairs=True).results
    assert not single.leaks and pairs.samples.tolist() == [[1, 3]]
