"""The largest change of any one value."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.geometry.margins import Proposals, interior_steps
from infobound.robustness.geometry.tiles.frame import Frame
from infobound.robustness.points import Points
from infobound.robustness.threats.lp import Lp, exact_gaps, midranges
from infobound.robustness.threats.norm import Step, library


class Linf(Lp):
    order, dual_order, whole_distances = math.inf, 1, True

    def measure(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        with np.errstate(over="ignore"):
            rough = np.abs(np.subtract(first, second, dtype=np.float64))
        # Rounding keeps order, so the largest difference is among the largest rounded ones.
        return max(exact_gaps(first, second, (rough > 0) & (rough == rough.max())), default=Fraction(0))

    def frame(self, points: Points) -> Frame:
        from infobound.robustness.geometry.tiles.panels import LargestFrame

        return LargestFrame(self.size, points)

    def intersections(self, x: np.ndarray, radius: Fraction) -> Any:
        from infobound.robustness.geometry.centres.intersections import BoxIntersections

        return BoxIntersections(x, radius)

    def centres(self, corners: np.ndarray) -> np.ndarray:
        return midranges(corners)

    def project(self, shifts: Any, radius: float) -> Any:
        return shifts.clip(-radius, radius)

    def random_shifts(self, x: Any, radius: float) -> Any:
        return library(x).empty_like(x).uniform_(-radius, radius)

    def stepper(self, x: Any, project: Callable[[Any], Any]) -> Step:
        low, high = project(x - math.inf), project(x + math.inf)  # The ball is a box: find its corners once.
        return lambda points, gradient, size: points.add(gradient.sign(), alpha=size).clamp_(low, high)

    def autoattack_name(self) -> str:
        return "Linf"

    def margin_proposals(self, mean: np.ndarray, covariance: Covariance, epsilon: float) -> Proposals:
        return interior_steps(mean, covariance, epsilon, shared=False)
