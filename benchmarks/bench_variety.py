"""Shapes, class counts and dtypes that the kernels were not tuned for."""

import numpy as np
from bench_leakage import logistic_row, pooled_row, snr_row


def rows(quick):
    if quick:
        yield snr_row(500, 10, 9, dtype=np.float32)
        return
    yield snr_row(100_000, 5000, 2)
    yield snr_row(100_000, 1000, 9, 16)
    yield snr_row(1_000_000, 100, 65_536)
    for dtype in np.int8, np.float32, np.float64:
        yield snr_row(50_000, 2000, dtype=dtype)
    yield snr_row(10_000_000, 1)
    yield snr_row(10_000_000, 20, 9)
    yield snr_row(500, 5000, 9)
    yield pooled_row(1_000_000, 10, classes=2)
    yield pooled_row(1_000_000, 10, classes=9)
    yield pooled_row(10_000_000, 1, classes=9)
    yield pooled_row(200_000, 50, dtype=np.int8)
    yield pooled_row(200_000, 50, dtype=np.float64)
    yield pooled_row(20_000, 2000, classes=9)
    yield pooled_row(500, 5, classes=9)
    yield logistic_row(1_000_000, 10, 2, goal=2)
    yield logistic_row(200_000, 50, 9, goal=2)
    yield logistic_row(500, 5, 9, goal=2)
