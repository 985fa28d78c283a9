"""The Euclidean norm."""

from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.geometry.margins import Proposals, newton_steps
from infobound.robustness.geometry.tiles.frame import Frame
from infobound.robustness.points import Points
from infobound.robustness.threats.lp import Lp, midranges
from infobound.robustness.threats.norm import Distances
from infobound.runtime.parallel import spans
from infobound.runtime.products import product


class L2(Lp):
    order = dual_order = step_order = power = 2

    def frame(self, points: Points) -> Frame:
        from infobound.robustness.geometry.tiles.products import ProductFrame

        return ProductFrame(self.size, points)

    def intersections(self, x: np.ndarray, radius: Fraction) -> Any:
        from infobound.robustness.geometry.centres.intersections import L2Intersections

        return L2Intersections(x, radius)

    def distances_to(self, points: np.ndarray, radius: float) -> Distances:
        point_squares = np.einsum("ij,ij->i", points, points)

        def distances(inputs: np.ndarray, radii: np.ndarray) -> np.ndarray:
            sizes = np.add.outer(np.einsum("ij,ij->i", inputs, inputs), point_squares)
            squares = sizes - 2 * product(inputs, points.T)
            error = sizes * (inputs.shape[1] + 8) * 2.0**-51
            # The product form cancels, so pairs at a ball's edge are measured again directly.
            edge = np.argwhere((squares + error >= radius**2) & (squares - error <= radii**2))
            found = np.sqrt(squares.clip(0))
            for part in spans(len(edge), max(1, (1 << 21) // inputs.shape[1])):
                rows, columns = edge[part].T
                found[rows, columns] = self.distance(inputs[rows], points[columns])
            return found

        return distances

    def centres(self, corners: np.ndarray) -> np.ndarray:
        if corners.shape[1] == 2:
            return midranges(corners)
        edges = np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1)
        opposite = np.square(edges / np.abs(edges).max(axis=(1, 2), keepdims=True).clip(1e-300)).sum(axis=2)
        shares = opposite * (opposite.sum(axis=1, keepdims=True) - 2 * opposite)  # Of the circumcentre.
        flat = shares.min(axis=1) <= 0
        shares[flat] = np.arange(3) != opposite[flat].argmax(axis=1)[:, None]  # The longest side's middle.
        shares /= shares.sum(axis=1, keepdims=True)
        return corners[:, 0] + np.einsum("sm,smv->sv", shares, corners - corners[:, :1])

    def project(self, shifts: Any, radius: float) -> Any:
        return shifts * (radius / self.size(shifts).clip(radius, None))[:, None]

    def autoattack_name(self) -> str:
        return "L2"

    def margin_proposals(self, mean: np.ndarray, covariance: Covariance, epsilon: float) -> Proposals:
        return newton_steps(mean, covariance, epsilon)
