"""The frames that bound each pair in float32, and leave the rest to the kernels."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.geometry.tiles.frame import LANES, Frame, Nearest, Tile
from infobound.robustness.points import Points
from infobound.runtime.parallel import ordered_map, spans

MAX_VALUES = 1 << 22
ROUNDING = 2.0**-24


class CompiledFrame(Frame):
    """Floats are centred and multiplied by `unit`, a power of two that brings them near 1.

    Neither an offset nor a scale then costs accuracy. `order` lists first the columns that vary most.
    """

    reduction: int
    power = 1

    def __init__(self, size: Callable[[np.ndarray], np.ndarray], points: Points) -> None:
        x, self.size, self.whole = points.x, size, points.whole
        if x.shape[1] > MAX_VALUES:
            raise DataError(f"Each point has {x.shape[1]:,} values; the limit is {MAX_VALUES:,}.")
        sample = np.sort(x[:: len(x) // 64 + 1].astype(np.float64), axis=0)
        self.order = np.argsort(sample[len(sample) // 8] - sample[-1 - len(sample) // 8], kind="stable")
        self.centre = sample[len(sample) // 2]
        if x.dtype != np.uint8:
            spread = max((x.max(axis=0) - self.centre).max(), (self.centre - x.min(axis=0)).max())
            self.unit = math.ldexp(1, min(1000, -math.frexp(spread)[1]))
        self.sums = self.reduction != kernels.LARGEST

    def rough(self, tile: Tile, limits: np.ndarray) -> np.ndarray:
        """The tile's entries in float32, for `kernels.decide_tile`."""
        raise NotImplementedError

    def limits(self, reaches: Sequence[Fraction]) -> tuple[np.ndarray, np.ndarray]:
        """Each reach in the kernels' units, and how near to it float64 cannot decide."""
        factor = Fraction(self.unit) ** self.power
        exact = np.array([self.whole and reach < 2**52 for reach in reaches], bool)
        scaled = [(math.floor(reach) if self.whole else reach) * factor for reach in reaches]
        limits = np.array([float(min(limit, Fraction(10**30))) for limit in scaled])
        terms = len(self.order) if self.sums else 1
        return limits, np.where(exact, 0, limits * (terms + 4) * 2.0**-52 + 1e-290)

    def slack(self, own: np.ndarray) -> np.ndarray:
        """What points with these measures from the centre add to the error of a float32 tile's entry.

        In any order of summation, a float32 measure of n terms is off by less than n roundings of the two
        points' own measures. The other 16 cover centring and the comparison. Small whole numbers are exact,
        and the factor 2 lets a large point cover a small partner's share.
        """
        terms = 16 + (len(self.order) if self.sums else 0)
        slack = 2 * own * terms * ROUNDING / (1 - 2 * terms * ROUNDING) + terms * 2.0**-120
        return np.where(own <= 2.0**22 * self.unit**self.power, 0, slack) if self.whole else slack

    def measure(self, x: np.ndarray, first: int, second: int) -> float:
        return max(0.0, kernels.measure_pair(x, first, x, second, self.reduction, self.unit))

    def compare(self, tile: Tile, bits: np.ndarray) -> Nearest:
        left, right, (limits, margins) = tile.left, tile.right, self.limits(tile.reaches)
        right_ranks = np.zeros(bits.shape[2] * LANES, np.float32)
        right_ranks[: len(right.x)] = tile.right_ranks
        sides = left.x, left.bounds, tile.left_ranks, tile.first_columns, right.x, right.bounds, right_ranks
        rule = self.reduction, self.unit, limits, margins
        return kernels.decide_tile(self.rough(tile, limits), sides, tile.groups, rule, tile.nearest, bits)


def fill_in_parts(fill: Callable[[slice], None], x: np.ndarray) -> None:
    for _ in ordered_map(fill, spans(len(x), max(1, (1 << 20) // x.shape[1])), local=True):
        pass
