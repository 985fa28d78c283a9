"""What the lp norms share."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.geometry.coordinates.base import Coordinates
from infobound.robustness.geometry.coordinates.stretched import Stretched
from infobound.robustness.points import Points
from infobound.robustness.threats.norm import Distances, Norm, Step, as_rows, library


class Lp(Norm):
    """order, dual_order: p and its conjugate. step_order: the norm in which a step of PGD has its size."""

    order: float
    dual_order: float
    step_order: float

    def size(self, vectors: Any) -> Any:
        return _sizes(as_rows(vectors), self.order)

    def dual_size(self, vectors: Any) -> Any:
        return _sizes(as_rows(vectors), self.dual_order)

    def measure(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        return sum((gap**self.power for gap in exact_gaps(first, second, first != second)), Fraction(0))

    def stretched(self, points: Points) -> Coordinates:
        return Stretched(points, points.budgets, self.order)

    def distances_to(self, points: np.ndarray, radius: float) -> Distances:
        from scipy.spatial.distance import cdist

        return lambda inputs, _: cdist(inputs, points, "minkowski", p=self.order)

    def random_shifts(self, x: Any, radius: float) -> Any:
        noise = library(x).randn_like(x)
        sizes = _divisors(noise, self.order)
        return noise * (radius * library(x).rand_like(sizes) / sizes)

    def stepper(self, x: Any, project: Callable[[Any], Any]) -> Step:
        return lambda points, gradient, size: project(
            points.addcdiv(gradient, _divisors(gradient, self.step_order), value=size)
        )


def exact_gaps(first: np.ndarray, second: np.ndarray, counted: np.ndarray) -> list[Fraction]:
    ends = zip(first[counted].tolist(), second[counted].tolist(), strict=True)
    return [abs(Fraction(one) - Fraction(other)) for one, other in ends]


def midranges(corners: np.ndarray) -> np.ndarray:
    return (corners.min(axis=1) + corners.max(axis=1)) / 2


def _sizes(rows: Any, order: float) -> Any:
    return library(rows).linalg.norm(rows, order, -1)


def _divisors(tensor: Any, order: float) -> Any:
    """Each row's norm, above 0 and shaped to divide the tensor."""
    torch = library(tensor)
    sizes = torch.linalg.vector_norm(tensor, order, dim=tuple(range(1, tensor.ndim)), keepdim=True)
    return sizes.clamp_min(torch.finfo(tensor.dtype).tiny)
