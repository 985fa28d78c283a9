"""A covariance that may be diagonal, badly scaled or singular. Its inverse is never formed."""

import functools
import math
from collections.abc import Callable

import numpy as np

from infobound.errors import DataError

MAX_DENSE = 8192
ROUNDING = float(np.finfo(np.float64).eps)
INPUT_TOLERANCE = 1e-8  # How far a correlation may be from a valid one, through rounding alone.
RANGE_TOLERANCE = 1e-11  # The part of a vector outside the covariance's range that counts as rounding.

Solver = Callable[[np.ndarray], np.ndarray]


def check_dense_size(dimensions: int) -> None:
    if dimensions > MAX_DENSE:
        raise DataError(
            f"A full covariance in {dimensions:,} dimensions is over the limit of {MAX_DENSE:,}. "
            "Use fewer, or a diagonal covariance (--diagonal)."
        )


class Covariance:
    """Sigma = F F', where F has as many columns as Sigma has rank.

    The rank is judged on the correlations, so the unit of each dimension does not matter. A dimension without
    variance takes its unit from `mean`.
    """

    def __init__(self, values: np.ndarray, mean: np.ndarray) -> None:
        variances = values if values.ndim == 1 else np.diag(values)
        if variances.min() < 0:
            raise DataError(
                f"The variance of dimension {variances.argmin()} is negative: {variances.min():g}."
            )
        self.mean = mean
        self.units = np.where(variances > 0, np.sqrt(variances), np.where(mean != 0, np.abs(mean), 1))
        self.is_diagonal = np.count_nonzero(values) == np.count_nonzero(variances)
        if self.is_diagonal:
            self.values, self.rank = variances, np.count_nonzero(variances)
        else:
            self._factor(values)

    def _factor(self, values: np.ndarray) -> None:
        from scipy.linalg.lapack import dpstrf

        check_dense_size(len(values))
        correlations = values / self.units / self.units[:, None]
        if np.abs(correlations - correlations.T).max() > 100 * INPUT_TOLERANCE:
            raise DataError(
                "The covariance is not symmetric. Give the whole matrix, not a triangle or a factor."
            )
        self.values, correlations = (values + values.T) / 2, (correlations + correlations.T) / 2
        factor, pivots, self.rank, _ = dpstrf(correlations, tol=self._noise, lower=True)
        self._order, self._lower = pivots - 1, np.tril(factor[:, : self.rank])
        rest, rows = self._order[self.rank :], self._lower[self.rank :]
        if np.abs(correlations[np.ix_(rest, rest)] - rows @ rows.T).max(initial=0) > INPUT_TOLERANCE:
            raise DataError(
                "The covariance is not positive semidefinite: some direction has a negative variance. If it "
                "is a singular one that was rounded, save it as float64, or add a little to its diagonal."
            )

    @property
    def _noise(self) -> float:
        """The size of the rounding errors in a factorisation of the correlations."""
        return 4 * len(self.units) * ROUNDING

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.values * vector if self.is_diagonal else self.values @ vector

    def deviation(self, weights: np.ndarray) -> float:
        """The standard deviation of weights . x"""
        if self.is_diagonal:
            return float(np.linalg.norm(np.sqrt(self.values) * weights))
        return float(np.linalg.norm((weights * self.units)[self._order] @ self._lower))

    def mahalanobis(self, vector: np.ndarray) -> float:
        """The least norm of a u with F u = vector. It is infinite when there is none."""
        scaled = vector / self.units
        if self.is_diagonal:
            inside, outside = scaled[self.values > 0], scaled[self.values == 0]
        else:
            from scipy.linalg import solve_triangular

            head, tail = np.split(scaled[self._order], [self.rank])
            inside = solve_triangular(self._lower[: self.rank], head, lower=True, check_finite=False)
            outside = tail - self._lower[self.rank :] @ inside
        if np.abs(outside).max(initial=0) > RANGE_TOLERANCE * np.abs(self.mean / self.units).max():
            return math.inf
        return float(np.linalg.norm(inside))

    def solver(self, added: np.ndarray | float) -> Solver:
        """Solves (Sigma + diag(added)) x = b, with a ridge at rounding level where Sigma is singular."""
        if self.is_diagonal:
            total = np.where(self.values > 0, self.values, (ROUNDING * self.units) ** 2) + added
            return lambda right: right / total
        from scipy.linalg import LinAlgError, cho_factor, cho_solve

        ridge = 0.0 if self.rank == len(self.units) else self._noise
        while True:
            matrix = self.values.copy()
            matrix.flat[:: len(matrix) + 1] += added + ridge * self.units**2
            try:
                factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
                return functools.partial(cho_solve, factor, check_finite=False)
            except LinAlgError:
                ridge = max(10 * ridge, self._noise)

    def draw(self, random: np.random.Generator, rows: int) -> np.ndarray:
        """Rows from N(0, Sigma)."""
        if self.is_diagonal:
            return random.standard_normal((rows, len(self.units))) * np.sqrt(self.values)
        return random.standard_normal((rows, self.rank)) @ self._lower[np.argsort(self._order)].T * self.units
