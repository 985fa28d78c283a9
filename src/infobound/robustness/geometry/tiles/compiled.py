"""One tile of pairs: the task that threads, a cluster's workers and a torch device all run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.points import Points, stored_values
from infobound.robustness.threats.threat import NORMS, Threat
from infobound.runtime.parallel import ordered_map, spans
from infobound.runtime.products import product

MAX_VALUES = 1 << 22
LANES = kernels.LANES
ROUNDING = 2.0**-24


@dataclass(frozen=True, eq=False)
class Frame:
    """How points are laid out for the kernels.

    Floats are centred and multiplied by `unit`, a power of two that brings them near 1, so that neither an
    offset nor a scale costs accuracy. For linf and l1, bytes stay bytes (`centre` is None), and the columns
    that vary most come first, which lets a far pair be given up early. For l2, a `basis` of a few
    orthonormal columns lets the tiles hold projections, whose distances only rule pairs out.
    """

    norm: str
    centre: np.ndarray | None
    unit: float
    order: np.ndarray
    whole: bool
    grid: int | None
    dtype: np.dtype
    basis: np.ndarray | None = None

    @classmethod
    def of(cls, points: Points, norm: str) -> "Frame":
        x = points.x
        if x.shape[1] > MAX_VALUES:
            raise DataError(f"Each point has {x.shape[1]:,} values; the limit is {MAX_VALUES:,}.")
        sample = np.sort(x[:: len(x) // 64 + 1].astype(np.float64), axis=0)
        order = np.argsort(sample[len(sample) // 8] - sample[-1 - len(sample) // 8], kind="stable")
        centre, unit = sample[len(sample) // 2], 1.0
        if x.dtype != np.uint8:
            spread = max((x.max(axis=0) - centre).max(), (centre - x.min(axis=0)).max())
            unit = math.ldexp(1, min(1000, -math.frexp(spread)[1]))
        as_bytes = x.dtype == np.uint8 and norm != "l2" and 255 * x.shape[1] < 2**24
        return cls(norm, None if as_bytes else centre, unit, order, points.whole, points.grid, x.dtype)

    @property
    def power(self) -> int:
        return 2 if self.norm == "l2" else 1

    def limits(self, reaches: Sequence[Fraction]) -> tuple[np.ndarray, np.ndarray]:
        """Each reach in the kernels' units, and how near to it float64 cannot decide."""
        factor = Fraction(self.unit) ** self.power
        exact = np.array([self.whole and reach < 2**52 for reach in reaches], bool)
        scaled = [(math.floor(reach) if self.whole else reach) * factor for reach in reaches]
        limits = np.array([float(min(limit, Fraction(10**30))) for limit in scaled])
        terms = 1 if self.norm == "linf" else len(self.order)
        return limits, np.where(exact, 0, limits * (terms + 4) * 2.0**-52 + 1e-290)

    def distance(self, measure: float) -> float:
        """A kernel's measure as a distance in units of x."""
        return measure ** (1 / self.power) / self.unit

    def bounds(self, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """What each point adds to a float32 tile's entry, to bound the true measure from below and above.

        In any order of summation, a float32 measure of n terms is off by less than n roundings of the two
        points' own measures. The other 16 cover centring and the comparison. Small whole numbers are exact,
        and the factor 2 lets a large point cover a small partner's share.
        """
        if self.basis is not None:
            # Rounding moves a projection by less than this share of the point's length.
            error = math.sqrt(values.shape[1]) * (len(self.basis) + 4) * ROUNDING
            low = np.square(values, dtype=np.float64).sum(axis=1) - 6 * error * squares - 2.0**-100
            return np.array([low, np.full_like(low, np.inf)], np.float32)
        terms = 16 + (0 if self.norm == "linf" else values.shape[1])
        sizes = squares if self.norm == "l2" else Threat(self.norm).size(values).astype(np.float64)
        slack = 2 * sizes * terms * ROUNDING / (1 - 2 * terms * ROUNDING) + terms * 2.0**-120
        if self.whole:
            slack[sizes <= 2.0**22 * self.unit**self.power] = 0
        base = squares if self.norm == "l2" else 0
        return np.array([base - slack, base + slack], np.float32)


@dataclass(frozen=True, eq=False)
class Block:
    """Points made ready for tiles. A worker is sent only where to read them, and prepares them itself."""

    frame: Frame
    source: Matrix
    x: np.ndarray
    values: np.ndarray
    bounds: np.ndarray
    panels: np.ndarray | None

    @classmethod
    def prepare(cls, frame: Frame, source: Matrix, x: np.ndarray | None = None) -> "Block":
        raw = stored_values(source.read(), frame.grid, frame.dtype) if x is None else x
        count, width = raw.shape
        kept = width if frame.basis is None else frame.basis.shape[1]
        values = np.empty(
            (-(-count // LANES) * LANES, kept), np.uint8 if frame.centre is None else np.float32
        )
        values[count:] = values.dtype.type(0)
        bounds = np.zeros((2, count), np.float32)

        def fill(part: slice) -> None:
            if frame.centre is None:
                values[part] = raw[part].take(frame.order, axis=1)
                return
            squares = np.empty(part.stop - part.start)
            centred = values[part] if frame.basis is None else np.empty(raw[part].shape, np.float32)
            kernels.centre_rows(raw[part], frame.centre, frame.unit, centred, squares)
            if frame.basis is not None:
                np.matmul(centred, frame.basis, out=values[part])
            bounds[:, part] = frame.bounds(values[part], squares)
            if frame.norm != "l2":
                values[part] = values[part].take(frame.order, axis=1)

        for _ in ordered_map(fill, spans(count, max(1, (1 << 20) // width)), local=True):
            pass
        panels = None if frame.norm == "l2" else values.reshape(-1, LANES, width).transpose(0, 2, 1).copy()
        return cls(frame, source, raw, values[:count], bounds, panels)

    def rows(self, chosen: np.ndarray) -> "Block":
        """Some points, by increasing positions, as the rows of a tile."""
        run = chosen[-1] - chosen[0] == len(chosen) - 1
        return self._part(slice(int(chosen[0]), int(chosen[-1]) + 1) if run else chosen, None)

    def columns(self, span: slice) -> "Block":
        """A run of points that starts at a multiple of 64, as the columns of a tile."""
        lanes = slice(span.start // LANES, -(-span.stop // LANES))
        return self._part(span, None if self.panels is None else self.panels[lanes])

    def _part(self, key: Any, panels: np.ndarray | None) -> "Block":
        x, bounds = self.x[key], np.ascontiguousarray(self.bounds[:, key])
        x.flags.writeable = False
        return Block(self.frame, self.source.take(key), x, self.values[key], bounds, panels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block.prepare, (self.frame, self.source)


class Tile(NamedTuple):
    """The pairs of `left` and `right` to test against each reach.

    A row is paired with the columns from its `first_columns` on whose rank is at most its own.
    `nearest` is a measure that some pair attains, or 0 when the nearest pair is not wanted.
    """

    left: Block
    right: Block
    first_columns: np.ndarray
    left_ranks: np.ndarray
    right_ranks: np.ndarray
    reaches: tuple[Fraction, ...]
    nearest: float


def conflicts_in(tile: Tile) -> tuple[np.ndarray, tuple[float, int, int]]:
    """The bits, as reaches x rows x words; and a pair nearer than `nearest` as (measure, row, column)."""
    left, right, frame = tile.left, tile.right, tile.left.frame
    norm, words = NORMS.index(frame.norm), -(-len(right.x) // LANES)
    limits, margins = frame.limits(tile.reaches)
    if right.panels is None:
        rough = product(left.values, right.values.T)
    else:
        rough = np.zeros((len(left.x), words * LANES), np.float32)
        slack = left.bounds[1] + right.bounds[1].max()
        cutoff = max([tile.nearest, *limits])
        kernels.fill_distances(left.values, right.panels, norm, cutoff, 2 * slack, rough)
    right_ranks = np.zeros(words * LANES, np.float32)
    right_ranks[: len(right.x)] = tile.right_ranks
    bits = np.zeros((len(limits) + 1, len(left.x), words), np.uint64)
    sides = left.x, left.bounds, right.x, right.bounds, tile.first_columns, tile.left_ranks, right_ranks
    measure, row, column, doubts = kernels.decide_tile(
        rough, *sides, norm, frame.unit, limits, margins, tile.nearest, bits
    )
    if doubts:
        _settle_exactly(tile, bits.view(np.uint8))
    return bits[:-1], (measure, row, column)


def _settle_exactly(tile: Tile, bits: np.ndarray) -> None:
    rule = Threat(tile.left.frame.norm)
    for row, column in np.argwhere(np.unpackbits(bits[-1], axis=1, bitorder="little")).tolist():
        separation = rule.separation(tile.left.x[row], tile.right.x[column])
        for budget, reach in enumerate(tile.reaches):
            bits[budget, row, column >> 3] |= (separation <= reach) << (column & 7)
