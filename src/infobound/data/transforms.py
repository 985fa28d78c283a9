"""Rows that are computed when they are read, so that no pass needs them all at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from infobound.data.matrix import Index, Matrix, as_positions
from infobound.runtime.parallel import spans

Transform = Callable[[np.ndarray], np.ndarray]


class Transformed(Matrix):
    """A matrix of `transform(rows)`, which gives `width` values for each finite row of `x`, all in float64.

    The transform must treat each row alone, and travels to a cluster's workers.
    """

    addressable = False

    def __init__(self, x: Matrix, transform: Transform, width: int, columns: Index | None = None) -> None:
        self._inputs, self._transform = x, transform
        self.source, self.item_shape, self.dtype = x.source, (width,), np.dtype(np.float64)
        self.row_numbers, self.column_numbers = x.row_numbers, range(width) if columns is None else columns

    def _own_inputs(self) -> Matrix:
        return self._inputs._window(self.row_numbers, self._inputs.column_numbers)

    def _apply(self, values: np.ndarray) -> np.ndarray:
        rows = self._transform(values.astype(np.float64))  # A product of 8-bit samples would wrap.
        return Matrix(np.asarray(rows, np.float64), columns=self.column_numbers).read()

    def _read(self, inputs: Matrix) -> np.ndarray:
        return inputs.read_finite()

    def _fetch(self) -> np.ndarray:
        return self._apply(self._read(self._own_inputs()))

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        values = self._read(self._own_inputs())
        return (self._apply(values[span]) for span in spans(len(self), rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._own_inputs(), self._transform, *self.item_shape, self.column_numbers)


class Computed(Matrix):
    """A matrix of `compute(values, beside)`, from finite rows of `x` and the same rows of an array `beside`."""

    addressable = False

    def __init__(
        self,
        x: Matrix,
        beside: np.ndarray,
        compute: Callable[[np.ndarray, np.ndarray], np.ndarray],
        width: int,
    ) -> None:
        self._x, self._compute = x, compute
        self.source, self.item_shape, self.dtype = beside, (width,), np.dtype(np.float64)
        self.row_numbers, self.column_numbers = range(len(x)), range(width)

    def _fetch(self) -> np.ndarray:
        rows, values = as_positions(self.row_numbers), np.empty(self.shape)
        for span in spans(len(rows), self._x.rows_a_read()):
            computed = self._compute(
                self._x.take(self.row_numbers[span]).read_finite(), self._array[rows[span]]
            )
            values[span] = computed[:, as_positions(self.column_numbers)]
        return values
