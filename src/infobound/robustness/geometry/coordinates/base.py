"""The points as they are stored, and what all other coordinates share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from infobound.data.matrix import Matrix
from infobound.robustness.points import Points

ROUNDING = 2.0**-53

Test = Callable[[Sequence[Fraction]], bool]


class Coordinates:
    """`points` as the searches see them. Their radii and distances are in these coordinates.

    error: the most by which rounding has moved a distance. Where it is not 0, `measures` settles close pairs.
    """

    error = 0.0

    def __init__(self, points: Points) -> None:
        self.given = self.points = points

    def of(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of rows that are in the units of the given points' x."""
        return values

    def radius(self, epsilon: Fraction) -> Fraction:
        """The radius of balls that share a point just when the attacker's do."""
        return epsilon * self.points.scale

    def reach_of_one(self, epsilon: Fraction) -> float:
        """How far the attacker can move one point."""
        return float(self.radius(epsilon))

    def budget(self, distance: float) -> float:
        """The least budget at which points this far apart conflict."""
        return distance / 2 / float(self.points.scale)

    @property
    def whole_step(self) -> Fraction:
        """The step between the budgets that matter, if distances are whole numbers."""
        return 1 / (2 * self.points.scale)

    def measures(self, first: np.ndarray, second: np.ndarray) -> list[Fraction]:
        """The norm's exact measure between the points at these positions."""
        raise NotImplementedError

    def pass_test(self, test: Test, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether these pairs' measures pass a test that smaller ones would pass too."""
        return test(self.measures(first, second))

    def within(self, first: np.ndarray, second: np.ndarray, reach: Fraction) -> np.ndarray:
        pairs = zip(first[:, None], second[:, None], strict=True)
        return np.array([self.pass_test(lambda found: found[0] <= reach, *pair) for pair in pairs], bool)

    def witnesses(self, centres: np.ndarray) -> np.ndarray:
        """Common points in the form in which the checker takes them."""
        return centres

    def _place(self, x: np.ndarray, scale: Fraction, whole: bool = False) -> None:
        x.flags.writeable = False
        self.points = replace(self.given, x=x, scale=scale, whole=whole, source=Matrix(x), grid=1)


class Counts(Coordinates):
    """A budget counts features, so it is whole, and has nothing to do with the data's scale."""

    def radius(self, epsilon: Fraction) -> Fraction:
        return Fraction(math.floor(epsilon))

    def budget(self, distance: float) -> float:
        return float(math.ceil(distance / 2))

    @property
    def whole_step(self) -> Fraction:
        return Fraction(1)


def as_integers(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Python integers and a power of two, whose quotients are these floats exactly."""
    ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
    scale = max(bottom for _, bottom in ratios)
    return np.array([top * (scale // bottom) for top, bottom in ratios], object).reshape(values.shape), scale
