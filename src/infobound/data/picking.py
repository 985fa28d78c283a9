"""Chosen columns of chosen rows. NumPy's indexing takes about four times as long."""

import numpy as np

from infobound.runtime.jit import jit, read_only


@jit
def _pick(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    picked = np.empty((len(rows), len(columns)), values.dtype)
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        for position in range(len(columns)):
            picked[place, position] = values[row, np.uint64(columns[position])]
    return picked


def pick(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`values[rows[:, None], columns]` of a C-ordered array, for valid positions that count from 0."""
    bits = read_only(values).view(f"u{values.itemsize}")  # One kernel serves all types of a size.
    return _pick(bits, read_only(rows), read_only(columns)).view(values.dtype)
