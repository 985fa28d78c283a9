"""A budget for each feature, which is a plain budget once each is divided by its own."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import ROUNDING, Coordinates, as_integers
from infobound.robustness.points import Points, whole_dtype


class Stretched(Coordinates):
    """Each feature times a factor. The factors are whole where they can be, which keeps whole points exact.

    A feature of budget 0 has the factor 0: points that differ in it are never compared.
    """

    def __init__(self, points: Points, budgets: Sequence[Fraction], order: float) -> None:
        super().__init__(points)
        moving = set(budgets) - {Fraction(0)} or {Fraction(1)}
        common = Fraction(math.lcm(*(budget.numerator for budget in moving)))
        integral = common / min(moving) <= 2**53
        common = common if integral else Fraction(1)
        factors = {budget: common / budget for budget in moving}
        self.factors, self.order = [factors.get(budget, Fraction(0)) for budget in budgets], order
        self._rounded = np.array(self.factors, np.float64)
        with np.errstate(over="ignore"):
            x = self.of(points.x)
        largest = np.abs(x).max(axis=0)
        if not largest.max() <= 1e150:
            raise DataError("A feature is over 1e150 times its budget. Rescale it, or hold it fixed.")
        whole = points.whole and integral and largest.max() < 2**53
        if whole:
            x = x.astype(whole_dtype(int(x.min()), int(x.max())))
        else:
            self.error = 8 * ROUNDING * float(np.linalg.norm(largest, order)) + 1e-150
        self._place(x, points.scale * common, whole)

    def of(self, values: np.ndarray) -> np.ndarray:
        return values * self._rounded

    def measures(self, first: np.ndarray, second: np.ndarray) -> list[Fraction]:
        factors, found = np.array(self.factors, object), []
        for pair in zip(first, second, strict=True):
            rows = self.given.x[list(pair)]
            differing = rows[0] != rows[1]
            (one, other), scale = as_integers(rows[:, differing]) if differing.any() else ((0, 0), 1)
            gaps = abs(one - other) * factors[differing] / scale
            total = max(gaps, default=0) if self.order == math.inf else sum(gaps ** int(self.order))
            found.append(Fraction(total))
        return found

    def within(self, first: np.ndarray, second: np.ndarray, reach: Fraction) -> np.ndarray:
        if self.order != math.inf:
            return super().within(first, second, reach)
        # A whole column beside one of floats ties in a large share of all pairs, so floats decide those.
        limits = np.array([_float_below(reach / factor) if factor else np.inf for factor in self.factors])
        one, other = (self.given.x[side].astype(np.float64) for side in (first, second))
        gaps = one - other
        exact = (gaps + other == one) & (one - gaps == other)
        inside = (abs(gaps) <= limits).all(axis=1)
        close = ~exact & (abs(abs(gaps) - limits) <= 4 * ROUNDING * abs(gaps))
        doubtful = np.flatnonzero(close.any(axis=1))
        inside[doubtful] = super().within(first[doubtful], second[doubtful], reach)
        return inside


def _float_below(value: Fraction) -> float:
    rounded = float(min(value, Fraction(10**308)))
    return rounded if rounded <= value else math.nextafter(rounded, 0)
