"""Residuals that, unlike deviations from a class's mean, are uncorrelated and have the noise's own variance."""

import numpy as np

from infobound.runtime.jit import jit_sums, read_only


@jit_sums
def _contrast(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, before: np.ndarray, residuals: np.ndarray
) -> None:
    mean, line, place = np.zeros(len(columns), np.float32), np.empty(len(columns), np.float32), 0
    for at in range(len(rows)):
        source, count = values[rows[at]], before[at]
        if len(columns) < len(source):
            for column in range(len(line)):
                line[column] = source[columns[column]]
            source = line
        if count == 0:
            for column in range(len(mean)):
                mean[column] = source[column]
            continue
        target, share, scale = (
            residuals[place],
            np.float32(1 / (count + 1)),
            np.float32(np.sqrt(count / (count + 1))),
        )
        for column in range(len(mean)):
            step = source[column] - mean[column]
            target[column] = scale * step
            mean[column] += share * step
        place += 1


def contrasts(
    values: np.ndarray, codes: np.ndarray, rows: np.ndarray, columns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Helmert's, with their rising codes: each of the `rows` less the mean of those before it in its class.

    That leaves out the first of each class. Any `columns` must rise.
    """
    columns = (np.arange(values.shape[1]) if columns is None else columns).astype(np.uintp)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    ordered = codes[rows].astype(np.intp)
    before = np.arange(len(rows)) - ordered.searchsorted(ordered)
    residuals = np.empty((np.count_nonzero(before), len(columns)), np.float32)
    _contrast(read_only(values.astype(np.float32, copy=False)), rows, columns, before, residuals)
    return residuals, ordered[before > 0]
