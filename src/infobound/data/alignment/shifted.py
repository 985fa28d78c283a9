"""Traces that are moved along their samples when they are read."""

from typing import Any

import numpy as np

from infobound.data.matrix import Index, Matrix, as_positions
from infobound.runtime.jit import jit, read_only
from infobound.runtime.parallel import spans


@jit
def _move(
    values: np.ndarray, places: np.ndarray, columns: np.ndarray, shifts: np.ndarray, fill: np.ndarray,
    moved: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(values)):
        source, target, shift = values[row], moved[row], shifts[row]
        for column in range(len(columns)):
            place = places[np.uint64(columns[column] + shift)]
            target[column] = source[np.uint64(place)] if place >= 0 else fill[column]


class Shifted(Matrix):
    """Sample j of row i is sample `j + shifts[i]` of `x`, or `fill[j]` where the trace has no such sample."""

    addressable = False

    def __init__(self, x: Matrix, shifts: np.ndarray, fill: np.ndarray, columns: Index | None = None) -> None:
        self._inputs, self._fill = x, fill
        self.source, self.item_shape, self.dtype = x.source, (x.shape[1],), x.dtype
        self.row_numbers = x.row_numbers
        self.column_numbers = range(x.shape[1]) if columns is None else columns
        rows = as_positions(x.row_numbers)
        self._shifts = np.zeros(rows.max(initial=0) + 1, np.int16)  # By row number, which outlasts `take`.
        self._shifts[rows] = shifts

    @property
    def shifts(self) -> np.ndarray:
        return self._shifts[as_positions(self.row_numbers)]

    @property
    def total_shifts(self) -> np.ndarray:
        """With those of any earlier alignment."""
        inputs = self.own_inputs()
        return self.shifts + inputs.total_shifts if isinstance(inputs, Shifted) else self.shifts

    def own_inputs(self) -> Matrix:
        """All samples of these rows, before the shift."""
        return self._inputs._window(self.row_numbers, self._inputs.column_numbers)

    def _fetch(self) -> np.ndarray:
        moved = np.empty(self.shape, self.dtype)
        if moved.size == 0:
            return moved
        shifts, columns = self.shifts.astype(np.intp), as_positions(self.column_numbers)
        least, most, width = int(shifts.min()), int(shifts.max()), self.item_shape[0]
        # Of the positions from `least` on, those that some row takes a sample from.
        wanted = np.zeros(width + most - least, np.intp)
        wanted[columns] = 1
        reached = np.cumsum(wanted)
        reached[most - least + 1 :] -= reached[: width - 1].copy()
        positions = np.arange(len(wanted)) + least
        needed = (reached > 0) & (positions >= 0) & (positions < width)
        places, read = np.where(needed, np.cumsum(needed) - 1, -1), positions[needed]
        inputs = self.own_inputs()
        if 2 * len(read) > width:  # Whole rows are read without a copy.
            places = np.where(needed, positions, -1)
        else:
            inputs = inputs.take_columns(read)
        for span in spans(len(self), inputs.rows_a_read()):
            values = inputs.take(span).read()
            _move(values, places, read_only(columns), shifts[span] - least, self._fill[columns], moved[span])
        return moved

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.own_inputs(), self.shifts, self._fill, self.column_numbers)


class Steadied(Shifted):
    """The rows of `x` in place, less the shape `fill` at their shifts. A leak that keeps its time then stands clear."""

    def __init__(self, x: Matrix, shifts: np.ndarray, fill: np.ndarray, columns: Index | None = None) -> None:
        super().__init__(x, shifts, fill, columns)
        self.dtype = np.result_type(x.dtype, np.float32)

    def _fetch(self) -> np.ndarray:
        values = self.own_inputs().take_columns(self.column_numbers).read().astype(self.dtype, order="C")
        shifts, columns = self.shifts, as_positions(self.column_numbers)
        for shift in np.unique(shifts):
            values[shifts == shift] -= self._fill.take(columns - shift, mode="clip")
        return values
