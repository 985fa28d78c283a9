"""The sum of the changes."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.geometry.margins import Proposals, interior_steps
from infobound.robustness.geometry.tiles.frame import Frame
from infobound.robustness.points import Points
from infobound.robustness.threats.lp import Lp, midranges
from infobound.robustness.threats.norm import library


class L1(Lp):
    order, dual_order, whole_distances = 1, math.inf, True
    step_order = math.inf  # The largest value moves by the whole step, and projection thins out the rest.

    def frame(self, points: Points) -> Frame:
        from infobound.robustness.geometry.tiles.panels import SumFrame

        return SumFrame(self.size, points)

    def intersections(self, x: np.ndarray, radius: Fraction) -> Any:
        from infobound.robustness.geometry.centres.intersections import L1Intersections

        return L1Intersections(x, radius)

    def centres(self, corners: np.ndarray) -> np.ndarray:
        if corners.shape[1] == 2:
            return midranges(corners)
        # Walk from the median towards the farthest member, until the second farthest is as far.
        median = np.median(corners, axis=1)
        lengths = np.abs(corners - median[:, None]).sum(axis=2)
        _, second, longest = np.sort(lengths, axis=1).T
        step = (longest - second) / (2 * np.where(longest > 0, longest, 1))
        return median + step[:, None] * (corners[np.arange(len(corners)), lengths.argmax(axis=1)] - median)

    def project(self, shifts: Any, radius: float) -> Any:
        """Soft thresholding. The threshold is the largest (sum of the k largest sizes - radius) / k."""
        arrays, sizes = library(shifts), abs(shifts)
        ascending = arrays.sort(-sizes)
        descending = -(ascending if arrays is np else ascending.values)
        thresholds = (descending.cumsum(-1) - radius) / arrays.ones_like(sizes).cumsum(-1)
        threshold = arrays.amax(thresholds, -1).clip(0, None)[:, None]
        return arrays.sign(shifts) * (sizes - threshold).clip(0, None)

    def autoattack_name(self) -> str:
        return "L1"

    def margin_proposals(self, mean: np.ndarray, covariance: Covariance, epsilon: float) -> Proposals:
        return interior_steps(mean, covariance, epsilon, shared=True)
