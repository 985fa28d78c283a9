"""The typical shape of a window of a trace, and the shift at which each trace fits it best."""

from dataclasses import dataclass, replace

import numpy as np

from infobound.data.matrix import Matrix
from infobound.runtime.parallel import ordered_map, spans

REFINEMENTS = 3
BLOCK_VALUES = 1 << 17


def window_of(rows: np.ndarray, start: int | np.ndarray, length: int) -> np.ndarray:
    """So many samples of each row from its `start` on, less their mean. Past its ends a row keeps its last value."""
    if isinstance(start, int) and 0 <= start <= rows.shape[1] - length:
        values = rows[:, start : start + length].astype(np.float64)
    else:
        columns = np.clip(np.reshape(start, (-1, 1)) + np.arange(length), 0, rows.shape[1] - 1)
        values = np.take_along_axis(rows, columns, axis=1).astype(np.float64)
    if rows.dtype.kind == "f":  # It is for the job to refuse these, if it reads them.
        values[~(np.abs(values) < 1e100)] = 0
    return values - values.mean(axis=1, keepdims=True)


def sliding_distances(rows: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Rows x positions: the squared distance from a `shape` of mean 0 to each stretch of a row, less its mean."""
    length, width = len(shape), rows.shape[1]
    size = min(factor << max(0, (width - 1) // factor).bit_length() for factor in (2, 3, 5))
    spectrum = np.fft.rfft(rows, size) * np.fft.rfft(shape, size).conj()
    products = np.fft.irfft(spectrum, size)[:, : width - length + 1]

    def sliding_sums(values: np.ndarray) -> np.ndarray:
        first = values[:, :length].sum(axis=1, keepdims=True)
        return np.cumsum(np.hstack([first, values[:, length:] - values[:, : width - length]]), axis=1)

    return sliding_sums(rows * rows) - sliding_sums(rows) ** 2 / length - 2 * products + shape @ shape


@dataclass(frozen=True, eq=False)
class Reference:
    """The `shape` of a window from `start` on. Shifts of up to `reach` either way are tried."""

    start: int
    shape: np.ndarray
    reach: int

    @classmethod
    def fitted(cls, rows: np.ndarray, start: int, length: int, reach: int) -> "Reference":
        """The mean of some rows, in line with each other and with the row of the median shift.

        The mean of shifted rows is blurred, so it starts as a single row: a typical one, not a mis-triggered one.
        """
        windows = window_of(rows, start, length)
        reference = cls(
            start, windows[np.square(windows - np.median(windows, axis=0)).sum(axis=1).argmin()], reach
        )
        for _ in range(REFINEMENTS):
            shifts = reference.shifts(rows).astype(np.intp)
            shifts -= np.sort(shifts)[len(shifts) // 2]
            reference = cls(start, window_of(rows, start + shifts, length).mean(axis=0), reach)
        return reference

    def shifts(self, rows: np.ndarray) -> np.ndarray:
        """Those of least distance. Among equals, the smallest."""
        length = len(self.shape) + 2 * self.reach
        ties = 1e-12 * (self.shape @ self.shape) * np.abs(np.arange(-self.reach, self.reach + 1))
        blocks = (
            window_of(rows[some], self.start - self.reach, length)
            for some in spans(len(rows), BLOCK_VALUES // length + 1)
        )
        places = [(sliding_distances(block, self.shape) + ties).argmin(axis=1) for block in blocks]
        return (np.concatenate(places) - self.reach).astype(np.int16)

    def _read_shifts(self, x: Matrix) -> np.ndarray:
        return self.shifts(x.read())

    def all_shifts(self, x: Matrix) -> np.ndarray:
        """One pass over the samples within reach of the window."""
        first = max(0, self.start - self.reach)
        x = x.take_columns(slice(first, self.start + len(self.shape) + self.reach))
        parts = [x.take(span) for span in spans(len(x), min(x.rows_a_read(), 1024))]
        task = replace(self, start=self.start - first)._read_shifts
        return np.concatenate(list(ordered_map(task, parts, "Aligning", local=not x.stored)))
