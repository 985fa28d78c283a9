"""The checker's own budgets for each feature, angles and frozen maps: balls around points that are mapped first."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from infobound.robustness.checker.balls import ORDERS, Balls, Neighbourhoods, witnessed_sets
from infobound.robustness.checker.proof import require

EPSILON = 2.0**-53
DIGITS = 90

_exactly: Any = np.frompyfunc(Fraction, 1, 1)


class Mapped(Neighbourhoods):
    """Balls around `places`, whose distances are within `error` of the true ones that `exact` measures."""

    def __init__(self, x: np.ndarray, places: np.ndarray, norm: str, radius: Fraction, error: float) -> None:
        require(np.isfinite(places).all() and math.isfinite(error), "its points cannot be measured")
        self.x, self.radius, slack = x, radius, Fraction(error)
        self.outer = Balls(places, norm, radius + slack, whole=False)
        self.inner = Balls(places, norm, radius - slack, whole=False) if radius > slack else None

    def exact(self, first: int, second: int) -> Fraction:
        """The true distance, squared for l2."""
        raise NotImplementedError

    def decide(self, test: Callable[..., bool], pairs: np.ndarray) -> bool:
        """A test of some pairs' true distances, which shorter ones would pass too."""
        return test(*(self.exact(*pair) for pair in pairs))

    def place(self, witnesses: np.ndarray) -> np.ndarray:
        return witnesses

    def _surely(self, pairs: np.ndarray) -> np.ndarray:
        return np.zeros(len(pairs), bool) if self.inner is None else self.inner.meet(pairs)

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        meeting, reach = self._surely(pairs), (2 * self.radius) ** self.outer.power
        for index in np.flatnonzero(~meeting & self.outer.meet(pairs)):
            meeting[index] = self.decide(lambda measure: measure <= reach, pairs[[index]])
        return meeting

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.outer.nearby(first, second)

    def _triples_meet(self, triples: np.ndarray) -> np.ndarray:
        sides = ([0, 1], [0, 2], [1, 2])
        meeting = np.all([self._surely(triples[:, side]) for side in sides], axis=0)
        if self.inner is not None:
            meeting[meeting] = self.inner.triples_meet(triples[meeting])
        for index in np.flatnonzero(~meeting):
            meeting[index] = self.decide(self._encloses, triples[index][np.array(sides)])
        return meeting

    def _encloses(self, a: Fraction, b: Fraction, c: Fraction) -> bool:
        if 2 * max(a, b, c) >= a + b + c:
            return max(a, b, c) <= 4 * self.radius**2
        return self.radius**2 * (2 * (a * b + b * c + c * a) - a * a - b * b - c * c) >= a * b * c

    def check_larger(self, sets: Any, rows: np.ndarray) -> None:
        if self.outer.order == math.inf or self.radius == 0:
            return  # Boxes, or single points, that meet in pairs share a point.
        if self.outer.order == 2:
            triples = sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) == 3, :3]
            require(self._triples_meet(triples), "the balls of the rows {} share no point", rows[triples])
        for members, witnesses, denominators in witnessed_sets(sets, self.x.shape[1]):
            require(self.inner is not None and (denominators == 1).all(), "a witness is not a point")
            assert self.inner is not None
            inside = self.inner.hold(members, self.place(witnesses), denominators)
            require(inside, "a witness lies outside the ball of row {}", rows[members, None])


def per_feature(x: np.ndarray, norm: str, radius: Fraction, whole: bool, budgets: Sequence[Fraction]) -> Any:
    """Each change counts divided by its feature's budget. The caller tests the features of budget 0.

    Witnesses are in units of x / budget, times the numerators' common multiple if floats can hold that.
    """
    sizes = {budget for budget in budgets if budget} or {Fraction(1)}
    multiple = math.lcm(*(size.numerator for size in sizes))
    fits = multiple <= 2**53 * min(sizes)
    unit = Fraction(multiple if fits else 1)
    factors = np.array([unit / budget if budget else Fraction(0) for budget in budgets], object)
    places = x * factors.astype(np.float64)
    if whole and fits and np.abs(places).max() < 2**53:
        return Balls(places, norm, radius * unit, whole=True)
    return _Weighted(x, places, norm, radius * unit, factors)


class _Weighted(Mapped):
    def __init__(self, x: np.ndarray, places: np.ndarray, norm: str, radius: Fraction, factors: Any) -> None:
        extent = float(np.linalg.norm(np.abs(places).max(axis=0), ORDERS[norm]))
        super().__init__(x, places, norm, radius, 8 * EPSILON * extent + 1e-150)
        self.factors = factors

    def exact(self, first: int, second: int) -> Fraction:
        one, other = _exactly(self.x[[first, second]].astype(np.float64))
        sizes = (abs(one - other) * self.factors) ** self.outer.power
        return Fraction(max(sizes) if self.outer.order == math.inf else sum(sizes))


class Caps(Mapped):
    """The directions within an angle of each row. A budget stands for the angles up to 1 + 2^-50 times it."""

    def __init__(self, x: np.ndarray, angle: Fraction) -> None:
        require(x.any(axis=1).all() and angle < math.pi / 2, "its angles cannot be measured")
        places = x / np.abs(x).max(axis=1, keepdims=True).astype(np.float64)
        places /= np.sqrt((places * places).sum(axis=1, keepdims=True))
        with localcontext(prec=DIGITS):
            turn = _decimal(angle * (1 + Fraction(1, 2**50)))
            sine = sum((-1) ** k * turn ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(50))
        super().__init__(x, places, "l2", Fraction(sine), 2 * (x.shape[1] + 16) * EPSILON)

    def exact(self, first: int, second: int) -> Fraction:
        one, other = _exactly(self.x[[first, second]].astype(np.float64))
        dot = one @ other
        cosine_squared = dot * dot / (one @ one) / (other @ other)
        with localcontext(prec=DIGITS):
            beyond = 1 + Fraction(_decimal(cosine_squared).sqrt())
        return 2 * beyond if dot < 0 else 2 * (1 - cosine_squared) / beyond


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def _over_one_denominator(values: np.ndarray) -> tuple[np.ndarray, int]:
    exact = _exactly(values.astype(np.float64))
    denominator = max(value.denominator for value in exact.flat)
    tops = [value.numerator * (denominator // value.denominator) for value in exact.flat]
    return np.array(tops, object).reshape(values.shape), denominator


class Shadows(Mapped):
    """l2 balls as they look through a `matrix`, which independent `rows` must span. A witness is an input."""

    def __init__(self, x: np.ndarray, matrix: np.ndarray, rows: np.ndarray, radius: Fraction) -> None:
        self.rows, self.origin = rows, x.mean(axis=0, dtype=np.float64)
        left, sizes, self.axes = np.linalg.svd(rows, full_matrices=False)
        rounding = (sum(rows.shape) + 8) * EPSILON
        residual = np.linalg.norm(rows - (left * sizes) @ self.axes) + rounding * np.linalg.norm(rows)
        require(sizes[-1] > 2 * residual, "the rows of its map are not independent")
        self.inverse, self.least = left / sizes, Fraction(float(sizes[-1])) / 2
        unit = matrix / np.abs(matrix).max(axis=1, keepdims=True).clip(5e-324)
        beyond = np.linalg.norm(unit - unit @ self.axes.T @ self.axes, axis=1)
        require(beyond <= 1e-10 * math.sqrt(x.shape[1]), "its map sees more than the proof allows for")
        skew = np.linalg.norm(self.axes @ self.axes.T - np.eye(len(rows))) + rounding * len(rows)
        self.extent = float(np.linalg.norm(x - self.origin, axis=1).max())
        error = 8 * (2 * residual / sizes[-1] + skew) * self.extent + 1e-150
        super().__init__(x, (x - self.origin) @ self.axes.T, "l2", radius, float(error))

    def place(self, witnesses: np.ndarray) -> np.ndarray:
        shifts = witnesses - self.origin  # The error was allowed for inputs no farther out than this.
        require(np.linalg.norm(shifts, axis=1) <= 4 * self.extent, "a witness lies far from all the points")
        return shifts @ self.axes.T

    @cached_property
    def _integers(self) -> tuple[np.ndarray, int]:
        return _over_one_denominator(self.rows)

    def decide(self, test: Callable[..., bool], pairs: np.ndarray) -> bool:
        lows, highs = zip(*(self._closely(*pair) for pair in pairs), strict=True)
        return test(*lows) and (test(*highs) or super().decide(test, pairs))

    def _closely(self, first: int, second: int) -> tuple[Fraction, Fraction]:
        """Ends for `exact`, by least squares in floats with residuals in integers. They leave only ties open."""
        (rows, scale), ((one, other), unit) = self._integers, _over_one_denominator(self.x[[first, second]])
        hidden, whole = one - other, Fraction((one - other) @ (one - other), unit**2)
        for _ in range(3):
            outputs = rows @ hidden
            largest = max(abs(outputs)) or 1
            shares, bottom = _over_one_denominator(
                self.inverse @ ((outputs / largest).astype(float) @ self.inverse)
            )
            hidden, unit = hidden * bottom * scale**2 - largest * (shares @ rows), unit * bottom * scale**2
        outputs, low = rows @ hidden, whole - Fraction(hidden @ hidden, unit**2)
        return low, low + Fraction(outputs @ outputs, (unit * scale) ** 2) / self.least**2

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows as integers, and their Gram matrix after Bareiss' elimination, with its multipliers kept."""
        rows = self._integers[0]
        table, previous = rows @ rows.T, 1
        for k in range(len(table)):
            rest = table[k + 1 :, k + 1 :]
            rest[:] = (rest * table[k, k] - np.outer(table[k + 1 :, k], table[k, k + 1 :])) // previous
            previous = table[k, k]
        return rows, table

    def exact(self, first: int, second: int) -> Fraction:
        """z' inverse(Gram) z, for the difference z of the two outputs."""
        differing = self.x[first] != self.x[second]
        if not differing.any():
            return Fraction(0)
        one, other = _exactly(self.x[[first, second]][:, differing].astype(np.float64))
        rows, table = self._factors
        z, total, previous = rows[:, differing] @ (one - other), Fraction(0), 1
        for k in range(len(z)):
            total += z[k] ** 2 / (table[k, k] * previous)
            z[k + 1 :] = (z[k + 1 :] * table[k, k] - table[k + 1 :, k] * z[k]) / previous
            previous = table[k, k]
        return total
