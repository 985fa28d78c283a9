"""The typical shape of some windows of a trace, and the shift at which each trace fits it best."""

from collections.abc import Sequence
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
    """`shapes` is windows x samples, and they begin at `starts`. Shifts of up to `reach` either way are tried."""

    starts: Sequence[int]
    shapes: np.ndarray
    reach: int

    @classmethod
    def of(
        cls, rows: np.ndarray, shifts: np.ndarray, starts: Sequence[int], length: int, reach: int
    ) -> "Reference":
        """The mean of rows whose `shifts` are known."""
        shapes = [window_of(rows, start + shifts, length).mean(axis=0) for start in starts]
        return cls(starts, np.array(shapes), reach)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Windows x rows x shifts, from -reach to reach."""
        length = self.shapes.shape[1] + 2 * self.reach
        return np.array(
            [
                sliding_distances(window_of(rows, start - self.reach, length), shape)
                for start, shape in zip(self.starts, self.shapes, strict=True)
            ]
        )

    def best(self, distances: np.ndarray) -> np.ndarray:
        """The shifts of least distance, along the last axis. Among equals, the smallest."""
        sizes = np.abs(np.arange(-self.reach, self.reach + 1))
        return (distances + 1e-12 * np.square(self.shapes).sum() * sizes).argmin(axis=-1) - self.reach

    def shifts(self, rows: np.ndarray) -> np.ndarray:
        blocks = spans(len(rows), BLOCK_VALUES // (self.shapes.shape[1] + 2 * self.reach) + 1)
        shifts = [self.best(self.distances(rows[block]).sum(axis=0)) for block in blocks]
        return np.concatenate(shifts).astype(np.int16)

    def _read_shifts(self, x: Matrix) -> np.ndarray:
        return self.shifts(x.read())

    def all_shifts(self, x: Matrix) -> np.ndarray:
        """One pass over the samples within reach of the windows."""
        first = max(0, self.starts[0] - self.reach)
        x = x.take_columns(slice(first, self.starts[-1] + self.shapes.shape[1] + self.reach))
        moved = replace(self, starts=[start - first for start in self.starts])
        parts = [x.take(span) for span in spans(len(x), min(x.rows_a_read(), 1024))]
        return np.concatenate(list(ordered_map(moved._read_shifts, parts, "Aligning", local=not x.stored)))


def mutual_shifts(rows: np.ndarray, start: int, length: int, reach: int) -> np.ndarray:
    """The shifts, of median 0, that bring one window of some rows into line with each other.

    The mean of shifted rows is blurred, so the first reference is a single row: a typical one, not a mis-triggered one.
    """
    windows = window_of(rows, start, length)
    typical = int(np.square(windows - np.median(windows, axis=0)).sum(axis=1).argmin())
    reference = Reference([start], windows[typical][None], reach)
    for _ in range(REFINEMENTS):
        shifts = reference.shifts(rows)
        shifts -= np.sort(shifts)[len(shifts) // 2]
        reference = Reference.of(rows, shifts, [start], length, reach)
    return shifts
