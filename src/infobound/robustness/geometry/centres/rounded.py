"""Common points in coordinates that rounding has moved."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from infobound.robustness.geometry.centres.intersections import BoxIntersections, Intersections
from infobound.robustness.geometry.coordinates.base import Coordinates

ROOM = 64  # A witness keeps so many errors from the edge, since the checker's coordinates have their own.

Test = Callable[[np.ndarray, Fraction], Intersections]


def intersections_in(coordinates: Coordinates, test: Test, radius: Fraction) -> Intersections:
    """A norm's `test`, made safe against the coordinates' error."""
    if not coordinates.error:
        return test(coordinates.points.x, radius)
    if radius == 0:  # Points then conflict only with their equals.
        return BoxIntersections(coordinates.points.x, radius)
    return _Rounded(coordinates, test, radius)


class _Rounded(Intersections):
    """Smaller balls prove that a set meets, and larger ones that it does not. In between, only triples can."""

    def __init__(self, coordinates: Coordinates, test: Test, radius: Fraction) -> None:
        self.x, self.radius, self.coordinates = coordinates.points.x, radius, coordinates
        error = Fraction(coordinates.error)
        self.outer = test(self.x, radius + error)
        self.inner = test(self.x, radius - ROOM * error) if radius > ROOM * error else None
        self.clique_limit, self.witnessed = self.outer.clique_limit, self.outer.witnessed
        self.curved = self.outer.curved and error < radius / 10**9

    def angles(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.outer.angles(first, second)

    def judge(self, sets: np.ndarray, check: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        meets, provable = self.outer.judge(sets, check)[0], np.zeros(len(sets), bool)
        if self.inner is not None and meets.any():
            provable[meets] = self.inner.judge(sets[meets], check)[1]
        for place in np.flatnonzero(meets & ~provable & ((sets >= 0).sum(axis=1) == 3)):
            check()
            triple = sets[place, :3]
            meets[place] = provable[place] = self.coordinates.pass_test(
                self._fits, triple, np.roll(triple, 1)
            )
        return meets, provable

    def _fits(self, squares: Sequence[Fraction]) -> bool:
        """Whether an l2 ball holds a triangle with these squared sides."""
        a, b, c = sorted(squares)
        if c >= a + b:
            return c <= 4 * self.radius**2
        return a * b * c <= self.radius**2 * (4 * a * b - (a + b - c) ** 2)

    def witnesses(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.inner is not None  # No set of four is provable without it.
        numerators, denominators = self.inner.witnesses(sets)
        return self.coordinates.witnesses(numerators / denominators[:, None]), np.ones(len(sets))
