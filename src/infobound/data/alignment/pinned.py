"""Aligned traces in which some samples stay at their time."""

from typing import Any

import numpy as np

from infobound.data.alignment.detection import spread_positions
from infobound.data.alignment.shifted import Shifted
from infobound.data.matrix import as_positions


class Pinned(Shifted):
    """The samples `still` of the `shifted` traces stay in place, and only their shared shape is brought into line.

    shape: that of a trace without a shift. gains: how much of it each sample holds.
    """

    def __init__(self, shifted: Shifted, still: np.ndarray, shape: np.ndarray, gains: np.ndarray) -> None:
        vars(self).update(vars(shifted))
        self._still, self._shape, self._gains, self.dtype = still, shape, gains, shape.dtype

    @classmethod
    def everywhere(cls, shifted: Shifted) -> "Pinned":
        """The shape and its gains are fitted to some rows, without their labels."""
        some, width = shifted.take(spread_positions(shifted)), shifted.shape[1]
        assert isinstance(some, Shifted)
        shape = some.read_finite().mean(axis=0, dtype=float).astype(np.result_type(shifted.dtype, np.float32))
        lag = _lag(shape, some.shifts, np.arange(width)).astype(float)
        lag -= lag.mean(axis=0)
        # What stays in place gets into the mean too, but the samples do not follow it there.
        gains = (lag * some.own_inputs().read_finite()).sum(axis=0) / ((lag * lag).sum(axis=0) + 1e-300)
        return cls(shifted, np.ones(width, bool), shape, gains.clip(0, 1).astype(shape.dtype))

    def for_traces(self, shifted: Shifted, still: np.ndarray) -> "Pinned":
        """Other traces, of any length, that were aligned to the same reference."""
        places = np.minimum(np.arange(shifted.shape[1]), len(still) - 1)
        dtype = np.result_type(shifted.dtype, self.dtype)
        return Pinned(shifted, still[places], self._shape[places].astype(dtype), self._gains[places])

    def _fetch(self) -> np.ndarray:
        columns = as_positions(self.column_numbers)
        still = self._still[columns]
        if 0 in self.shape or not still.any():
            return super()._fetch()
        values = _lag(self._shape, self.shifts, columns)
        values *= -self._gains[columns]
        values += self.own_inputs().take_columns(self.column_numbers).read()
        return values if still.all() else np.where(still, values, super()._fetch())

    def __reduce__(self) -> tuple[Any, ...]:
        kind, arguments = super().__reduce__()
        return Pinned, (kind(*arguments), self._still, self._shape, self._gains)


def _lag(shape: np.ndarray, shifts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Shifts x columns: how the shape in a trace with that shift differs from that in one without."""
    distinct, places = np.unique(shifts, return_inverse=True)
    return (shape.take(columns - distinct[:, None], mode="clip") - shape[columns])[places]
