"""The checker's own geometry. It is written apart from the norms', so that a fault in theirs shows."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.checker.proof import SLACK, Relation, check_edges, require
from infobound.runtime.jit import jit, jit_sums, larger
from infobound.runtime.parallel import ordered_map, spans

TINY = 1e-290  # More than underflow can lose, in units of the radius.
ORDERS = {"l2": 2, "linf": math.inf, "l1": 1}  # The p of each norm.


@jit
def _difference(first: Any, second: Any, unit: float) -> float:
    return abs(np.float64(first) - np.float64(second)) * unit


@jit_sums
def _rounded_measures(x: np.ndarray, first: np.ndarray, second: np.ndarray, unit: float) -> np.ndarray:
    """Each pair's squared l2, linf and l1 distance."""
    measures = np.empty((3, len(first)))
    for pair in range(len(first)):
        u, v = first[pair], second[pair]
        squares = most = total = 0.0
        for column in range(x.shape[1]):
            size = _difference(x[u, column], x[v, column], unit)
            squares, most, total = squares + size * size, larger(most, size), total + size
        measures[0, pair], measures[1, pair], measures[2, pair] = squares, most, total
    return measures


class Neighbourhoods(Relation):
    """Conflicts that are measured between points."""

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A mask of first x second that holds every pair that meets, and few others."""
        raise NotImplementedError

    def check_all_pairs(self, answers: list[np.ndarray], labels: np.ndarray, rows: np.ndarray) -> None:
        """Tiles whose q are all low enough are not measured."""
        first, second = (np.flatnonzero(labels == side) for side in (0, 1))
        first, second = (side[np.argsort(answers[0][side], kind="stable")] for side in (first, second))

        def check(tile: tuple[slice, slice]) -> None:
            left, right = first[tile[0]], second[tile[1]]
            if all(q[left].max() + q[right].max() <= 1 + SLACK for q in answers):
                return
            excessive = np.any([np.add.outer(q[left], q[right]) > 1 + SLACK for q in answers], axis=0)
            down, across = np.nonzero(excessive & self.nearby(left, right))
            pairs = np.column_stack([left[down], right[across]])
            check_edges(answers, pairs[self.meet(pairs)], rows)

        tiles = list(itertools.product(spans(len(first), 768), spans(len(second), 768)))
        for _ in ordered_map(check, tiles, "Checking every pair", local=True):
            pass


def witnessed_sets(sets: Any, width: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """One member at a time of the sets of four or more, with their sets' witnesses and denominators."""
    witnessed = sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) > 3]
    if len(witnessed) == 0:
        return
    witnesses = sets.witnesses
    denominators = np.ones(len(witnessed)) if sets.denominators is None else sets.denominators
    require(witnesses.shape == (len(witnessed), width), "a set of four or more lacks its witness")
    require(denominators.shape == (len(witnessed),), "a witness lacks its denominator")
    require(np.isfinite(witnesses).all() and (denominators >= 1).all(), "a witness is not a point")
    require(np.isfinite(denominators), "a witness is not a point")
    for members in witnessed.T:
        yield members[members >= 0], witnesses[members >= 0], denominators[members >= 0]


class Balls(Neighbourhoods):
    """Balls of one radius around the rows of `x`. Float64 decides what it can, and fractions the rest."""

    def __init__(self, x: np.ndarray, norm: str, radius: Fraction, whole: bool) -> None:
        self.x, self.radius, self.order = x, radius, ORDERS[norm]
        self.power = 2 if self.order == 2 else 1
        # In units near the radius, a sum that overflows or underflows is far from the limit.
        exponent = radius.numerator.bit_length() - radius.denominator.bit_length()
        self.unit = 1.0 if whole and radius < 2**53 else math.ldexp(1, min(max(-exponent, -1000), 1000))
        self.rounding = (x.shape[1] + 16) * 2.0**-51
        self.exact_sums = whole and (2 * radius) ** self.power < 2**52

    def _rounded(self, pairs: np.ndarray) -> np.ndarray:
        ends = (np.ascontiguousarray(pairs[:, end], np.int64) for end in (0, 1))
        return _rounded_measures(self.x, *ends, self.unit)[(2, math.inf, 1).index(self.order)]

    def _scaled(self, length: Fraction) -> float:
        return float(min((length * Fraction(self.unit)) ** self.power, Fraction(10**300)))

    def _exact(self, first: np.ndarray, second: np.ndarray, factor: float = 1) -> Fraction:
        """The distance from `first` to `second / factor`, squared for l2."""
        with np.errstate(over="ignore"):
            rough = np.abs(first.astype(np.float64) - second)
        keep = (rough >= rough.max() if self.order == math.inf else True) & (rough > 0) | (factor != 1)
        ends = zip(first[keep].tolist(), second[keep].tolist(), strict=True)
        sizes = [abs(Fraction(a) - Fraction(b) / Fraction(factor)) ** self.power for a, b in ends]
        return Fraction(max(sizes, default=0) if self.order == math.inf else sum(sizes))

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        measures, limit = self._rounded(pairs), self._scaled(2 * self.radius)
        if self.exact_sums:
            return measures <= math.floor((2 * self.radius) ** self.power)
        meeting = measures <= limit
        for index in np.flatnonzero(np.abs(measures - limit) <= self.rounding * limit + TINY):
            meeting[index] = self._exact(*self.x[pairs[index]]) <= (2 * self.radius) ** self.power
        return meeting

    def triples_meet(self, triples: np.ndarray) -> np.ndarray:
        """For l2 triples that meet in pairs: whether the triangle is not acute, or its circumcircle fits."""
        sides = ([0, 1], [0, 2], [1, 2])

        def room(squares: Any, radius_squared: Any) -> Any:
            a, b, c = squares
            return radius_squared * (2 * (a * b + b * c + c * a) - a * a - b * b - c * c) - a * b * c

        rough = np.array([self._rounded(triples[:, side]) for side in sides])
        limit, total = self._scaled(self.radius), rough.sum(axis=0)
        meeting = 2 * rough.max(axis=0) > total * (1 + 4 * self.rounding) + TINY
        meeting |= room(rough, limit) > 16 * self.rounding * limit * total**2 + TINY
        for index in np.flatnonzero(~meeting):
            exact = [
                int(rough[place, index]) if self.exact_sums else self._exact(*self.x[triples[index, side]])
                for place, side in enumerate(sides)
            ]
            meeting[index] = 2 * max(exact) >= sum(exact) or room(exact, self.radius**2) >= 0
        return meeting

    def hold(self, centres: np.ndarray, witnesses: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        """Whether each ball around a row of `centres` holds its witness over its denominator."""
        inside = np.empty(len(centres), bool)
        for part in spans(len(centres), max(1, (1 << 20) // self.x.shape[1])):
            with np.errstate(over="ignore", invalid="ignore"):
                places = witnesses[part] / denominators[part, None]
                lengths = np.linalg.norm((self.x[centres[part]] - places) * self.unit, self.order, axis=1)
                divided = denominators[part] != 1
                lengths[divided] += np.linalg.norm(places[divided] * self.unit, self.order, axis=1) * 2.0**-51
            inside[part] = lengths**self.power < self._scaled(self.radius) * (1 - self.rounding) - TINY
        for index in np.flatnonzero(~inside):
            measure = self._exact(self.x[centres[index]], witnesses[index], denominators[index].item())
            inside[index] = measure <= self.radius**self.power
        return inside

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        origin = self.x[first[0]].astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            left, right = ((self.x[rows] - origin) * self.unit for rows in (first, second))
            if self.order == 2:
                sizes = np.add.outer(np.einsum("ij,ij->i", left, left), np.einsum("ij,ij->i", right, right))
                measures = sizes - 2 * (left @ right.T)
            else:
                from scipy.spatial.distance import cdist

                sizes = np.add.outer(np.abs(left).sum(axis=1), np.abs(right).sum(axis=1))
                measures = cdist(left, right, "minkowski", p=self.order)
            return ~(measures - 4 * self.rounding * sizes > self._scaled(2 * self.radius) * 1.000001 + TINY)

    def check_larger(self, sets: Any, rows: np.ndarray) -> None:
        if self.order == math.inf:
            return  # Boxes that meet in pairs share a point.
        triples = sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) == 3, :3]
        if self.order == 2:  # Three l1 balls that meet in pairs share a point near their median.
            require(self.triples_meet(triples), "the balls of the rows {} share no point", rows[triples])
        for members, witnesses, denominators in witnessed_sets(sets, self.x.shape[1]):
            inside = self.hold(members, witnesses, denominators)
            require(inside, "a witness lies outside the ball of row {}", rows[members, None])
