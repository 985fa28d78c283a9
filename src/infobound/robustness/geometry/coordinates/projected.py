"""What a linear map lets a classifier see: under l2, the points' projections onto its row space."""

import hashlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import ROUNDING, Coordinates, Test, as_integers
from infobound.robustness.points import Points
from infobound.runtime.parallel import single_threaded_blas, spans

DEPENDENT = 1e-11  # A row this near to the span of the others, for its length, counts as in it.
REFINEMENTS = 4


class LinearMap:
    """A frozen matrix of outputs x values. `rows` are independent ones among them that span the rest."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.ascontiguousarray(matrix, np.float64)
        if not np.isfinite(self.matrix).all():
            raise DataError("The map (--through) holds NaN or infinity.")
        if not self.matrix.any():
            raise DataError("The map (--through) is all zero, so a classifier would see nothing through it.")
        self.fingerprint = hashlib.sha256(self.matrix.data).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LinearMap) and np.array_equal(self.matrix, other.matrix)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return "<linear map of {:,} x {:,}>".format(*self.matrix.shape)

    @property
    def rank(self) -> int:
        return len(self.rows)

    @cached_property
    @single_threaded_blas
    def rows(self) -> np.ndarray:
        from scipy.linalg import qr

        # Powers of two bring the rows to one size, and change neither their digits nor their span.
        rows = np.ldexp(self.matrix, -np.frexp(np.abs(self.matrix).max(axis=1, keepdims=True))[1])
        triangle, order = qr(rows.T, mode="r", pivoting=True)
        heights = np.abs(triangle.diagonal())
        return rows[np.sort(order[: np.count_nonzero(heights > DEPENDENT * heights[0])])]

    @cached_property
    @single_threaded_blas
    def _factors(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The rows' QR factors, and their least singular value."""
        basis, triangle = np.linalg.qr(self.rows.T)
        return basis, triangle, float(np.linalg.svd(triangle, compute_uv=False)[-1])

    @cached_property
    @single_threaded_blas
    def basis(self) -> tuple[np.ndarray, float]:
        """Orthonormal columns that span the rows, and the share of a vector's length by which they may err."""
        basis, triangle, least = self._factors
        rounding = (sum(self.rows.shape) + 8) * ROUNDING
        missed = np.linalg.norm(self.rows.T - basis @ triangle) + rounding * np.linalg.norm(self.rows)
        skew = np.linalg.norm(basis.T @ basis - np.eye(self.rank)) + rounding * self.rank
        return basis, float(2 * missed / least + skew)

    @cached_property
    def _whole_rows(self) -> tuple[np.ndarray, int]:
        return as_integers(self.rows)

    def brackets(self, shift: np.ndarray) -> Iterator[tuple[Fraction, Fraction]]:
        """Ever closer ends for `squared_length`, which for a large map is far slower.

        Some of the rows are taken off the shift, exactly. What the rows still see of the rest bounds the error.
        """
        from scipy.linalg import cho_solve

        (rows, scale), (_, triangle, least) = self._whole_rows, self._factors
        rest, unit, square = shift, 1, shift @ shift
        for _ in range(REFINEMENTS):
            seen, low = rows @ rest, square - Fraction(rest @ rest, unit**2)
            yield low, low + Fraction(4 * (seen @ seen), (unit * scale) ** 2) / Fraction(least) ** 2
            size = max(abs(seen)) or 1
            weights, bottom = as_integers(cho_solve((triangle, False), (seen / size).astype(np.float64)))
            rest, unit = rest * (bottom * scale**2) - size * (weights @ rows), unit * bottom * scale**2

    @cached_property
    def _eliminated(self) -> tuple[np.ndarray, list[int]]:
        """Whole rows that are orthogonal, and their squared lengths: Gram-Schmidt without fractions."""
        rows = self._whole_rows[0]
        gram, minors = rows @ rows.T, [1]
        table = np.hstack([gram, np.eye(self.rank, dtype=int).astype(object)])
        for step in range(self.rank):
            pivot, below = table[step, step], table[step + 1 :]
            below[:] = (pivot * below - np.outer(below[:, step], table[step])) // minors[-1]
            minors.append(pivot)
        return table[:, self.rank :] @ rows, [a * b for a, b in itertools.pairwise(minors)]

    def squared_length(self, shift: np.ndarray) -> Fraction:
        """Of the projection of whole numbers, exactly."""
        if not shift.any():
            return Fraction(0)
        rows, squares = self._eliminated
        return sum(map(Fraction, (rows[:, shift != 0] @ shift[shift != 0]) ** 2, squares), Fraction(0))


class Projected(Coordinates):
    def __init__(self, points: Points, through: LinearMap) -> None:
        super().__init__(points)
        self.map, self._origin = through, points.x[0].astype(np.float64)
        parts = [points.x[part] for part in spans(len(points), max(1, (1 << 22) // points.x.shape[1]))]
        with np.errstate(over="ignore"):
            farthest = max(np.linalg.norm(part - self._origin, axis=1).max() for part in parts)
        if not farthest <= 1e150:
            raise DataError("The points lie too far apart to be projected. Rescale them.")
        self.error = 4 * through.basis[1] * float(farthest) + 1e-150
        self._place(np.concatenate(list(map(self.of, parts))), points.scale)

    @single_threaded_blas
    def of(self, values: np.ndarray) -> np.ndarray:
        return (values - self._origin) @ self.map.basis[0]

    def measures(self, first: np.ndarray, second: np.ndarray) -> list[Fraction]:
        pairs = (as_integers(self.given.x[list(pair)]) for pair in zip(first, second, strict=True))
        return [self.map.squared_length(one - other) / scale**2 for (one, other), scale in pairs]

    def pass_test(self, test: Test, first: np.ndarray, second: np.ndarray) -> bool:
        pairs = [as_integers(self.given.x[list(pair)]) for pair in zip(first, second, strict=True)]
        scales = np.array([scale**2 for _, scale in pairs], object)
        for ends in zip(*(self.map.brackets(one - other) for (one, other), _ in pairs), strict=True):
            lows, highs = np.transpose(ends) / scales
            if (verdict := test(highs)) == test(lows):
                return verdict
        return super().pass_test(test, first, second)  # Only a tie gets here.

    def witnesses(self, centres: np.ndarray) -> np.ndarray:
        """As inputs, since the checker has a basis of its own."""
        return self._origin + centres @ self.map.basis[0].T
