"""Shapes, class counts and dtypes that the kernels were not tuned for."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
from bench_leakage import logistic_row, pooled_row, shape_text, snr_row, traces
from harness import Row, best_time, measure
from scalib.metrics import SNR

import infobound as ib


def compressed_row(rows, samples):
    x, y = traces(rows, samples)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.h5")
        with h5py.File(path, "w") as file:
            file.create_dataset("traces", data=x, compression="gzip")
            file["labels"] = y[:, 0]

        def peer():
            accumulator = SNR(256)
            with h5py.File(path) as file:
                accumulator.fit_u(file["traces"][:], file["labels"][:][:, None])
            return accumulator.get_snr()

        (ours, result), (theirs, values) = measure(lambda: ib.snr(ib.load(path))), best_time(peer)
    np.testing.assert_allclose(result.values, values, rtol=1e-4)
    return Row(
        f"SNR, {shape_text(x, 256)}, from compressed HDF5", ours, "h5py and SCALib", theirs, 2, reads=x.nbytes
    )


def rows(quick):
    if quick:
        yield from (snr_row(500, 10, 9, dtype=np.float32, unequal=True), compressed_row(9000, 20))
        return
    yield snr_row(100_000, 5000, 2)
    yield snr_row(100_000, 1000, 9, 16)
    yield snr_row(1_000_000, 100, 65_536)
    for dtype in np.int8, np.float32, np.float64:
        yield snr_row(50_000, 2000, dtype=dtype)
    yield snr_row(10_000_000, 1)
    yield snr_row(10_000_000, 20, 9)
    yield snr_row(1_000_000, 200, 9, unequal=True)
    yield snr_row(1_000_000, 30, targets=16)
    yield snr_row(5000, 5000, 9)
    yield snr_row(500, 5000, 9)
    yield compressed_row(50_000, 2000)
    yield pooled_row(1_000_000, 10, classes=2)
    yield pooled_row(1_000_000, 10, classes=9)
    yield pooled_row(10_000_000, 1, classes=9)
    yield pooled_row(200_000, 50, dtype=np.int8)
    yield pooled_row(200_000, 50, dtype=np.float64)
    yield pooled_row(20_000, 2000, classes=9)
    yield pooled_row(500_000, 20, classes=9, dtype=np.float32, unequal=True)
    yield pooled_row(5000, 10, classes=256)
    yield pooled_row(500, 5, classes=9)
    yield logistic_row(1_000_000, 10, 2, goal=2)
    yield logistic_row(200_000, 50, 9, goal=2)
    yield logistic_row(500_000, 10, 9, goal=2, unequal=True)
    yield logistic_row(100_000, 8, 9, goal=2, degree=2)
    yield logistic_row(60_000, 10, 128, goal=2, apart=2)
    yield logistic_row(500, 5, 9, goal=2)
