"""Angles. Caps of the angle t share a direction just when l2 balls of radius sin t around their centres meet."""

import functools
import math
from fractions import Fraction

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import ROUNDING, Coordinates, as_integers
from infobound.robustness.points import Points

BITS = 256  # Of sines and square roots, which no fraction equals.
# No budget is exactly pi / 4. This widens it by a few roundings, so that the nearest float keeps its ties.
WIDENING = 1 + Fraction(1, 2**50)


class Directions(Coordinates):
    """The points scaled to length 1."""

    def __init__(self, points: Points) -> None:
        super().__init__(points)
        for point in np.flatnonzero(~points.x.any(axis=1))[:1]:
            raise DataError(
                f"Row {points.rows[point]} (counted from 0) is all zero, so it has no direction to measure an "
                "angle from. Leave it out."
            )
        self.error = 2 * (points.x.shape[1] + 8) * ROUNDING
        self._place(self.of(points.x), Fraction(1))

    def of(self, values: np.ndarray) -> np.ndarray:
        rows = values.astype(np.float64)
        rows = np.ldexp(
            rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]
        )  # So that no square overflows.
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(0.25)

    def radius(self, epsilon: Fraction) -> Fraction:
        return _sine(epsilon * WIDENING) if epsilon < math.pi / 2 else Fraction(1)

    def reach_of_one(self, epsilon: Fraction) -> float:
        return 2 * math.sin(epsilon * WIDENING / 2)

    def budget(self, distance: float) -> float:
        return math.asin(min(1.0, distance / 2))

    def measures(self, first: np.ndarray, second: np.ndarray) -> list[Fraction]:
        pairs = (as_integers(self.given.x[list(pair)])[0] for pair in zip(first, second, strict=True))
        return [_squared_chord(one @ other, (one @ one) * (other @ other)) for one, other in pairs]

    def within(self, first: np.ndarray, second: np.ndarray, reach: Fraction) -> np.ndarray:
        ends = [self.given.x[side].astype(np.float64) for side in (first, second)]
        sums = np.column_stack([np.einsum("ij,ij->i", ends[a], ends[b]) for a, b in ((0, 1), (0, 0), (1, 1))])
        if not (self.given.whole and sums.max() < 2**53):
            return super().within(first, second, reach)
        # Counts of words tie in many pairs, but in few ways.
        ways, which = np.unique(sums.astype(np.int64), axis=0, return_inverse=True)
        return np.array([_squared_chord(dot, a * b) <= reach for dot, a, b in ways.tolist()])[which.ravel()]


def _squared_chord(dot: int, squares: int) -> Fraction:
    """2 - 2 cos, from a dot product and the product of the squared lengths, in a form that does not cancel."""
    cosine = Fraction(dot << BITS, math.isqrt(squares << 2 * BITS))
    return 2 - 2 * cosine if dot <= 0 else 2 * Fraction(squares - dot * dot, squares) / (1 + cosine)


@functools.lru_cache(maxsize=4096)
def _sine(angle: Fraction) -> Fraction:
    """By Taylor's series of sin t / t, in fixed point."""
    square, term, total, power = angle * angle, 1 << BITS, 0, 1
    while term:
        total, power = total + term, power + 2
        term = -int(term * square / (power * (power - 1)))
    return angle * Fraction(total, 1 << BITS)
