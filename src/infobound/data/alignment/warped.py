"""Traces that are warped when they are read."""

from typing import Any

import numpy as np

from infobound.data.alignment.warp import Warp
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.spool import collect, has_room
from infobound.runtime.parallel import ordered_map, resources, spans

TASK_VALUES = 1 << 19


class Warped(Matrix):
    """Any one sample takes its whole trace's path, so jobs `hold` the values where there is room."""

    addressable = False

    def __init__(self, x: Matrix, warp: Warp, columns: Index | None = None) -> None:
        self._inputs, self.warp = x, warp
        self._held: Matrix | None = None
        self.source, self.item_shape, self.dtype = x.source, (x.shape[1],), x.dtype
        self.row_numbers, self.column_numbers = (
            x.row_numbers,
            range(x.shape[1]) if columns is None else columns,
        )

    def own_inputs(self) -> Matrix:
        """All samples of these rows, as they were captured."""
        return self._inputs._window(self.row_numbers, self._inputs.column_numbers)

    def _tasks(self, x: Matrix) -> list[Matrix]:
        return [x.take(span) for span in spans(len(x), max(32, TASK_VALUES // x.shape[1] // 32 * 32))]

    def _warp(self, x: Matrix) -> np.ndarray:
        return self.warp.apply(x.read())

    def hold(self) -> "Warped":
        """For jobs of many passes. A cluster's workers warp what they read instead."""
        x = self._inputs
        if self._held is None and resources().executor is None and (x.resident or has_room(x.nbytes)):
            self._held = Matrix(collect(ordered_map(self._warp, self._tasks(x), "Warping"), x.shape, x.dtype))
            numbers = as_positions(x.row_numbers)
            self._places = np.zeros(numbers.max() + 1, np.min_scalar_type(len(x)))
            self._places[numbers] = np.arange(len(x))
        return self

    def _fetch(self) -> np.ndarray:
        if self._held is not None:
            rows = self._held.take(self._places[as_positions(self.row_numbers)])
            return rows.take_columns(self.column_numbers).read()
        parts = (
            Matrix(self._warp(x), columns=self.column_numbers).read() for x in self._tasks(self.own_inputs())
        )
        return np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return Warped, (self.own_inputs(), self.warp, self.column_numbers)
