"""The checker of certificates. It shares no code with the solvers: it is handed arrays, and trusts none.

A floor is proven by weights on sets of differently labelled points whose balls share a point. No classifier
can give the members of such a set probabilities that sum to over 1, and weak duality does the rest.
"""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from infobound.errors import DataError
from infobound.runtime.jit import jit, jit_sums, larger
from infobound.runtime.parallel import ordered_map, spans

TINY = 1e-290  # More than underflow can lose, in units of the radius.
SLACK = 1e-9  # How far over 1 a pair's probabilities may sum by rounding.


class CertificateError(DataError):
    """A certificate does not prove what it claims."""


def rejection(reason: str) -> CertificateError:
    return CertificateError(f"The certificate is rejected: {reason}.")


class Bracket(NamedTuple):
    """The proven floor, and the loss of the certificate's own probabilities."""

    lower: float
    upper: float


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


class Balls:
    """Balls of one radius around the rows of `x`. Float64 decides what it can, and fractions the rest."""

    def __init__(self, x: np.ndarray, norm: str, radius: Fraction, whole: bool) -> None:
        self.x, self.norm, self.radius = x, norm, radius
        self.power = 2 if norm == "l2" else 1
        # In units near the radius, a sum that overflows or underflows is far from the limit.
        exponent = radius.numerator.bit_length() - radius.denominator.bit_length()
        self.unit = 1.0 if whole and radius < 2**53 else math.ldexp(1, min(max(-exponent, -1000), 1000))
        self.rounding = (x.shape[1] + 16) * 2.0**-51
        self.exact_sums = whole and (2 * radius) ** self.power < 2**52

    def _rounded(self, pairs: np.ndarray) -> np.ndarray:
        ends = (np.ascontiguousarray(pairs[:, end], np.int64) for end in (0, 1))
        return _rounded_measures(self.x, *ends, self.unit)[("l2", "linf", "l1").index(self.norm)]

    def _scaled(self, length: Fraction) -> float:
        return float(min((length * Fraction(self.unit)) ** self.power, Fraction(10**300)))

    def _exact(self, first: np.ndarray, second: np.ndarray, factor: float = 1) -> Fraction:
        """The distance from `first` to `second / factor`, squared for l2."""
        with np.errstate(over="ignore"):
            rough = np.abs(first.astype(np.float64) - second)
        keep = (rough >= rough.max() if self.norm == "linf" else True) & (rough > 0) | (factor != 1)
        ends = zip(first[keep].tolist(), second[keep].tolist(), strict=True)
        sizes = [abs(Fraction(a) - Fraction(b) / Fraction(factor)) ** self.power for a, b in ends]
        return Fraction(max(sizes, default=0) if self.norm == "linf" else sum(sizes))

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
        order = {"l2": 2, "l1": 1}[self.norm]
        inside = np.empty(len(centres), bool)
        for part in spans(len(centres), max(1, (1 << 20) // self.x.shape[1])):
            with np.errstate(over="ignore", invalid="ignore"):
                places = witnesses[part] / denominators[part, None]
                lengths = np.linalg.norm((self.x[centres[part]] - places) * self.unit, order, axis=1)
                divided = denominators[part] != 1
                lengths[divided] += np.linalg.norm(places[divided] * self.unit, order, axis=1) * 2.0**-51
            inside[part] = lengths**self.power < self._scaled(self.radius) * (1 - self.rounding) - TINY
        for index in np.flatnonzero(~inside):
            measure = self._exact(self.x[centres[index]], witnesses[index], denominators[index].item())
            inside[index] = measure <= self.radius**self.power
        return inside

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A mask of first x second that holds every pair that meets, and few others."""
        left, right = (
            np.subtract(self.x[rows], self.x[first[0]], dtype=np.float64) for rows in (first, second)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            left, right = left * self.unit, right * self.unit
            if self.norm == "l2":
                sizes = np.add.outer(np.einsum("ij,ij->i", left, left), np.einsum("ij,ij->i", right, right))
                measures = sizes - 2 * (left @ right.T)
            else:
                from scipy.spatial.distance import cdist

                sizes = np.add.outer(np.abs(left).sum(axis=1), np.abs(right).sum(axis=1))
                measures = cdist(left, right, "cityblock" if self.norm == "l1" else "chebyshev")
            return ~(measures - 4 * self.rounding * sizes > self._scaled(2 * self.radius) * 1.000001 + TINY)


def _require(holds: Any, reason: str, sets: np.ndarray | None = None) -> None:
    if not np.all(holds):
        members = [] if sets is None else sets[np.argmin(holds)].tolist()
        raise rejection(reason.format(", ".join(str(member) for member in members if member >= 0)))


def check_sets(
    sets: Any, labels: np.ndarray, rows: np.ndarray, meet: Callable[..., Any], balls: Balls | None
) -> None:
    """Reject `Constraints` unless each set's members differ in label and their balls share a point.

    `meet` tests pairs. Without `balls` there is no geometry, and so no larger set can be accepted.
    """
    pairs, larger_sets = sets.pairs, sets.hyperedges
    _require(pairs.ndim == larger_sets.ndim == 2 and pairs.shape[1] == 2, "its sets are malformed")
    _require(larger_sets.shape[1] <= max(3, labels.max() + 1), "a set is wider than the number of classes")
    _require(pairs.dtype.kind == larger_sets.dtype.kind == "i", "its sets are malformed")
    _require((pairs >= 0) & (pairs < len(labels)), "a set names a point that does not exist")
    _require((larger_sets >= -1) & (larger_sets < len(labels)), "a set names a point that does not exist")
    sizes = (larger_sets >= 0).sum(axis=1)
    padded = np.arange(larger_sets.shape[1]) >= sizes[:, None]
    _require(((larger_sets < 0) == padded).all() and (sizes >= 3).all(), "its sets are malformed")
    columns = itertools.combinations(range(sizes.max(initial=0)), 2)
    inner = np.concatenate([pairs, *(larger_sets[sizes > last][:, [first, last]] for first, last in columns)])
    _require(labels[inner[:, 0]] != labels[inner[:, 1]], "the rows {} have the same label", rows[inner])
    _require(meet(inner), "the rows {} do not conflict", rows[inner])
    if len(larger_sets) == 0 or (balls is not None and balls.norm == "linf"):
        return  # Boxes that meet in pairs share a point.
    if balls is None:
        raise rejection("a graph proves no conflict of more than two points")
    if balls.norm == "l2":  # Three l1 balls that meet in pairs share a point near their median.
        triples = larger_sets[sizes == 3, :3]
        _require(balls.triples_meet(triples), "the balls of the rows {} share no point", rows[triples])
    witnessed = larger_sets[sizes > 3]
    if len(witnessed) == 0:
        return
    witnesses = sets.witnesses
    denominators = np.ones(len(witnessed)) if sets.denominators is None else sets.denominators
    _require(witnesses.shape == (len(witnessed), balls.x.shape[1]), "a set of four or more lacks its witness")
    _require(denominators.shape == (len(witnessed),), "a witness lacks its denominator")
    _require(np.isfinite(witnesses).all() and (denominators >= 1).all(), "a witness is not a point")
    _require(np.isfinite(denominators), "a witness is not a point")
    for members in witnessed.T:
        kept = members >= 0
        inside = balls.hold(members[kept], witnesses[kept], denominators[kept])
        _require(inside, "a witness lies outside the ball of row {}", rows[members[kept], None])


def bracket(optimum: Any, weights: np.ndarray, logarithmic: bool) -> Bracket:
    """The dual value of an `Optimum` whose sets are checked, and its q's cross-entropy or error rate."""
    sets, q, p = optimum.constraints, optimum.q, weights / weights.sum()
    _require(q.shape == p.shape and ((q >= 0) & (q <= 1 + SLACK)).all(), "its q are not probabilities")
    load, spent = np.zeros(len(p)), 0.0
    for members, z in ((sets.pairs, sets.pair_weights), (sets.hyperedges, sets.hyperedge_weights)):
        _require(
            z.shape == (len(members),) and ((z >= 0) & (z <= 1e3)).all(), "a dual weight is out of range"
        )
        spent += z.sum()
        for column in members.T:
            load += np.bincount(column + 1, z, len(p) + 1)[1:]
    with np.errstate(divide="ignore", invalid="ignore"):
        surplus = np.where((load > p) & (p > 0), p * (np.log(load) - np.log(p)), 0) if logarithmic else 0
        upper = np.sum(p * (-np.log(q) if logarithmic else 1 - q), where=p > 0)
    lower = np.sum(np.minimum(load, p) + surplus) - spent
    return Bracket(max(0.0, float(lower)), max(0.0, float(upper)))


def check_edges(answers: list[np.ndarray], edges: np.ndarray, rows: np.ndarray) -> None:
    """Reject the certificate if one of the `answers` sums to over 1 on one of these conflicts."""
    for q in answers:
        reason = "the rows {} conflict, but their probabilities sum to over 1"
        _require(q[edges].sum(axis=1) <= 1 + SLACK, reason, rows[edges])


def check_all_pairs(answers: list[np.ndarray], labels: np.ndarray, rows: np.ndarray, balls: Balls) -> None:
    """`check_edges` on every conflict of two classes. Tiles whose q are all low enough are not measured."""
    first, second = (np.flatnonzero(labels == side) for side in (0, 1))
    first, second = (side[np.argsort(answers[0][side], kind="stable")] for side in (first, second))

    def check(tile: tuple[slice, slice]) -> None:
        left, right = first[tile[0]], second[tile[1]]
        if all(q[left].max() + q[right].max() <= 1 + SLACK for q in answers):
            return
        excessive = np.any([np.add.outer(q[left], q[right]) > 1 + SLACK for q in answers], axis=0)
        down, across = np.nonzero(excessive & balls.nearby(left, right))
        pairs = np.column_stack([left[down], right[across]])
        check_edges(answers, pairs[balls.meet(pairs)], rows)

    tiles = list(itertools.product(spans(len(first), 768), spans(len(second), 768)))
    for _ in ordered_map(check, tiles, "Checking every pair", local=True):
        pass


def listed_in(edges: np.ndarray, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """A test of whether pairs of points are among `edges`, in either direction."""

    def keys(pairs: np.ndarray) -> np.ndarray:
        return np.minimum(*pairs.T).astype(np.int64) * size + np.maximum(*pairs.T)

    known = np.sort(np.append(keys(edges), size * size))
    return lambda pairs: known[np.searchsorted(known, keys(pairs))] == keys(pairs)
