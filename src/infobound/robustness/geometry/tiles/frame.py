"""One tile of pairs: the task that threads, a cluster's workers and a torch device all run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from infobound.data.matrix import Matrix
from infobound.robustness.points import Points, stored_values

LANES = 64
MARGIN = 1e-9  # Far more than the relative rounding of a norm in float64.

Nearest = tuple[float, int, int]  # A measure, with its row and column.


@dataclass(frozen=True, eq=False)
class Block:
    """Points as a frame lays them out. A worker is sent only where to read them, and prepares them itself."""

    frame: "Frame"
    source: Matrix
    grid: int
    x: np.ndarray
    values: np.ndarray
    bounds: np.ndarray
    panels: np.ndarray

    @classmethod
    def read(cls, frame: "Frame", source: Matrix, grid: int, dtype: np.dtype) -> "Block":
        x = stored_values(source.read(), grid, dtype)
        return cls(frame, source, grid, x, *frame.lay_out(x))

    def rows(self, chosen: np.ndarray) -> "Block":
        """Some points, by increasing positions, as the rows of a tile."""
        run = chosen[-1] - chosen[0] == len(chosen) - 1
        return self._part(slice(int(chosen[0]), int(chosen[-1]) + 1) if run else chosen, self.panels[:0])

    def columns(self, span: slice) -> "Block":
        """A run of points that starts at a multiple of 64, as the columns of a tile."""
        return self._part(span, self.panels[span.start // LANES : -(-span.stop // LANES)])

    def _part(self, key: Any, panels: np.ndarray) -> "Block":
        x, bounds = self.x[key], np.ascontiguousarray(self.bounds[:, key])
        x.flags.writeable = False
        return Block(self.frame, self.source.take(key), self.grid, x, self.values[key], bounds, panels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block.read, (self.frame, self.source, self.grid, self.x.dtype)


class Tile(NamedTuple):
    """The pairs of `left` and `right` to test against each reach.

    A row is paired with the columns from its `first_columns` on whose rank is at most its own.
    `nearest` is a measure that some pair attains, or 0 when the nearest pair is not wanted.
    `groups` numbers the rows and the columns, of which only equal ones are paired; or both are empty.
    """

    left: Block
    right: Block
    first_columns: np.ndarray
    left_ranks: np.ndarray
    right_ranks: np.ndarray
    reaches: tuple[Fraction, ...]
    nearest: float
    groups: tuple[np.ndarray, np.ndarray]


class Frame:
    """Compares tiles by a norm's own `size`, which suits any norm. Subclasses are faster for one each.

    A frame's measure is (distance * unit) ** power.
    """

    unit = 1.0
    basis: np.ndarray | None = None

    def __init__(self, size: Callable[[np.ndarray], np.ndarray], power: int) -> None:
        self.size, self.power = size, power

    def projected(self, points: Points, reaches: Sequence[Fraction]) -> "Frame":
        """The frame, with a `basis` if one rules out most pairs at these reaches."""
        return self

    def lay_out(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A block's `values` (a row a point), `bounds` (a column a point) and `panels` (one for 64 points)."""
        return x.astype(np.float64), np.empty((0, len(x))), np.empty(0)

    def measure(self, x: np.ndarray, first: int, second: int) -> float:
        return float(self.size(np.subtract(x[[first]], x[[second]], dtype=np.float64))[0] ** self.power)

    def compare(self, tile: Tile, bits: np.ndarray) -> Nearest:
        """Mark each reach's pairs in `bits[reach, row]`, and in `bits[-1, row]` those too close to call.

        Returns the least measure, or any that is no less than `tile.nearest`.
        """
        with np.errstate(over="ignore"):
            distances = np.array([self.size(tile.right.values - row) for row in tile.left.values])
            measures = distances**self.power
        paired = np.arange(measures.shape[1]) >= tile.first_columns[:, None]
        if len(tile.groups[0]):
            paired &= np.equal.outer(*tile.groups)
        allowed = paired & (tile.right_ranks <= tile.left_ranks[:, None])
        limits = np.array([float(min(reach, Fraction(10**300))) for reach in tile.reaches])[:, None, None]
        near = (abs(measures - limits) <= MARGIN * limits + 1e-150).any(axis=0) | ~(measures < 1e150)
        marks = np.packbits(allowed & np.array([*(measures < limits) & ~near, near]), -1, "little")
        bits.view(np.uint8)[:, :, : marks.shape[2]] = marks
        measures[~paired] = np.inf
        return measures.min(), *divmod(int(measures.argmin()), measures.shape[1])
