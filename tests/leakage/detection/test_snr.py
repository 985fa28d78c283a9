import ctypes
import mmap

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import profiling
from scalib.metrics import SNR

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.profiling.validation import fold_subsets
from infobound.statistics.snr import snr_table

DTYPES = ["int8", "uint8", "int16", "uint16", ">i2", "int32", "float16", "float32", "float64"]


@given(
    st.integers(0, 2**32),
    st.sampled_from(DTYPES),
    st.integers(1, 70),
    st.integers(2, 40),
    st.sampled_from([1, 3]),
)
def test_matches_the_definition(seed, dtype, samples, classes, targets):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=(203, targets))
    x = (rng.normal(60, 5, (203, samples)) + y[:, :1]).astype(dtype)
    expected = [profiling.snr(x, column) for column in y.T]
    np.testing.assert_allclose(ib.snr(ib.Dataset(x, y)).values, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("targets", [1, 4])
@pytest.mark.parametrize(
    ("dtype", "values"), [("int16", [-32768, -32767]), ("uint16", [65535, 65534]), ("int16", [-32768, 32767])]
)
def test_extreme_integers_do_not_overflow(targets, dtype, values):
    rng = np.random.default_rng(0)
    y = (rng.random((150_000, targets)) < 0.05).astype(int)
    x = np.array(values, dtype)[(rng.random((150_000, 2)) < 0.1 + 0.3 * y[:, :1]).astype(int)]
    np.testing.assert_allclose(ib.snr(ib.Dataset(x, y)).values[0], profiling.snr(x, y[:, 0]), rtol=1e-5)


def test_matches_scalib_on_many_strips():
    rng = np.random.default_rng(1)
    y = rng.integers(256, size=(9000, 16)).astype(np.uint16)
    x = (rng.normal(0, 50, (9000, 700)) + y[:, :1]).astype(np.int16)
    peer = SNR(256)
    peer.fit_u(x, y)
    np.testing.assert_allclose(ib.snr(ib.Dataset(x, y)).values, peer.get_snr(), rtol=1e-4)


@pytest.mark.parametrize("targets", [1, 3])
def test_each_fold_sees_only_its_own_rows(targets):
    rng = np.random.default_rng(2)
    x, codes = rng.normal(size=(500, 40)), rng.integers(5, size=(targets, 500)).astype(np.uint16)
    folds = fold_subsets(Dependence(500, None, False, ()), 5, 0)
    expected = [[profiling.snr(x[folds.rows(k)], y[folds.rows(k)]) for y in codes] for k in range(6)]
    np.testing.assert_allclose(snr_table(Matrix(x), list(codes), folds), expected, rtol=1e-9)


def test_sixteen_bit_targets_from_a_compressed_file(tmp_path):
    rng = np.random.default_rng(3)
    y = rng.integers(1 << 16, size=100_000)
    x = (rng.normal(0, 300, (100_000, 3)) + y[:, None] // [16, 64, 1 << 20]).astype(np.int16)
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file.create_dataset("traces", data=x, compression="gzip")
        file["labels"] = y
    means = np.column_stack([np.bincount(y, column) / np.maximum(np.bincount(y), 1) for column in x.T])[y]
    np.testing.assert_allclose(
        ib.snr(ib.load(tmp_path / "wide.h5")).values[0], means.var(0) / (x - means).var(0)
    )


def test_constant_and_noiseless_samples_are_finite():
    y = np.arange(100) % 4
    values = ib.snr(ib.Dataset(np.column_stack([np.full(100, 0.1), 0.1 * y]), y)).values[0]
    assert values[0] == 0
    assert 1e12 < values[1] < np.inf


def test_noise_is_called_inconclusive_in_95_percent_of_runs():
    rng = np.random.default_rng(4)
    runs = [ib.snr(ib.Dataset(rng.normal(size=(200, 50)), rng.integers(4, size=200))) for _ in range(400)]
    assert np.mean(["inconclusive" in run.conclusion for run in runs]) >= 0.93


def test_nan_is_named_by_row_and_column():
    x = np.random.default_rng(0).normal(size=(100, 9))
    x[41, 7] = np.nan
    with pytest.raises(ib.DataError, match="NaN at row 41, column 7"):
        ib.snr(ib.Dataset(x, np.arange(100) % 2), samples="5:9")


def by_counting(x, y):
    """The definition, in a form that suits many classes."""
    x = np.asarray(x, np.float64)
    means = np.column_stack([np.bincount(y, column) / np.maximum(np.bincount(y), 1) for column in x.T])[y]
    return means.var(axis=0) / (x - means).var(axis=0)


@pytest.mark.parametrize(("dtype", "offset"), [("int16", 0), ("uint16", 60_000), ("float64", 1e7)])
@pytest.mark.parametrize("samples", [2, 21, 70])
def test_many_classes_in_folds(dtype, offset, samples):
    rng = np.random.default_rng(5)
    y = rng.choice(np.r_[:5000, 9000:12_000, 65_535], 40_000).astype(np.uint16)
    y[0] = 30_000  # Alone in its range of classes, which one fold then lacks.
    x = (rng.normal(offset, 30, (40_000, samples)) + y[:, None] % 97 + y[:, None] // 500).astype(dtype)
    folds = fold_subsets(Dependence(40_000, None, False, ()), 3, 0)
    expected = [[by_counting(x[folds.rows(k)], y[folds.rows(k)])] for k in range(4)]
    np.testing.assert_allclose(snr_table(Matrix(x), [y], folds), expected, rtol=1e-7)


@given(st.integers(0, 2**32), st.sampled_from(DTYPES), st.integers(1, 700), st.sampled_from([1, 2]))
def test_chosen_rows_in_any_order(seed, dtype, samples, targets):
    rng = np.random.default_rng(seed)
    y = rng.choice([0, 2, 3, 5], size=(120, targets))
    x, rows = (rng.normal(60, 5, (120, samples)) + y[:, :1]).astype(dtype), rng.permutation(120)[:100]
    expected = [profiling.snr(x[rows], column) for column in y[rows].T]
    np.testing.assert_allclose(ib.snr(ib.Dataset(x, y).take(rows)).values, expected, rtol=1e-9, atol=1e-12)


def test_nan_in_the_rows_left_out_does_no_harm():
    rng = np.random.default_rng(6)
    x, y = rng.normal(size=(100, 5)), np.arange(100) // 2 % 2
    x[1::2] = np.nan
    values = ib.snr(ib.Dataset(x, y).take(slice(None, None, 2))).values[0]
    np.testing.assert_allclose(values, profiling.snr(x[::2], y[::2]))


@pytest.mark.parametrize("samples", [3, 17, 601])
def test_nothing_is_read_past_the_last_row(samples):
    """The page after the traces is barred, so a vector that reached into it would end the process."""
    rng, size = np.random.default_rng(7), 64 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    x, y = memory[size - 200 * samples : size].view(np.int16).reshape(100, samples), np.arange(100) // 4 % 2
    x[:] = rng.integers(-999, 999, x.shape)
    np.testing.assert_allclose(ib.snr(ib.Dataset(x, y)).values[0], profiling.snr(x, y), rtol=1e-9)


def campaign(kind, seed, leak=0.0):
    """Only `leak` is the target's own."""
    rng = np.random.default_rng(seed)
    plaintext, x = rng.integers(256, size=(2000, 16), dtype=np.uint8), rng.normal(size=(2000, 20))
    key = rng.choice([0x2B, 0x7E], 2000) if kind == "two keys" else np.full(2000, 0x2B)
    if kind == "repeats":
        plaintext = np.repeat(plaintext[:200], 10, axis=0)
        x[:, :15] += np.bitwise_count(plaintext[:, 1:])
    elif kind == "blocks":
        return ib.Dataset(x + np.linspace(0, 1, 2000)[:, None], np.repeat([0, 1], 1000))
    else:
        x[:, :10] += np.bitwise_count(plaintext[:, :1])
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target="sbox(plaintext[0] ^ key)")
    x[:, 19] += leak * np.bitwise_count(data.y)
    return data.replace(target="hw(sbox(plaintext[0] ^ key))") if kind == "repeats" else data


@pytest.mark.parametrize("kind", ["repeats", "blocks", "two keys"])
def test_an_artefact_of_the_campaign_is_a_leak_in_at_most_one_run_of_twenty(kind):
    assert sum("inconclusive" not in ib.snr(campaign(kind, seed)).conclusion for seed in range(40)) <= 2


@pytest.mark.parametrize("kind", ["repeats", "blocks", "two keys"])
def test_a_leak_beside_the_artefact_still_counts(kind):
    assert ib.snr(campaign(kind, 0, 0.7), independent=kind == "blocks").records()[0]["leaks"]


def test_a_far_value_in_a_rare_class_is_no_leak():
    rng = np.random.default_rng(0)
    y, x = np.r_[8, rng.binomial(7, 0.5, 599)], rng.normal(size=(600, 20))
    x[0, 3] = 12
    result = ib.snr(ib.Dataset(x, y))
    assert result.values.max() > result.noise_levels[0] and "heavy tails" in result.conclusion
    x[:, 7] += 0.3 * y
    assert ib.snr(ib.Dataset(x, y)).records()[0]["leaks"]
