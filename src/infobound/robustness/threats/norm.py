"""What the jobs ask of a norm."""

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import Coordinates
from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.geometry.margins import Proposals
from infobound.robustness.geometry.tiles.frame import Frame
from infobound.robustness.points import Points

if TYPE_CHECKING:  # It loads numba, which the attacks and the Gaussian floor do without.
    from infobound.robustness.geometry.centres.intersections import Intersections

Distances = Callable[[np.ndarray, np.ndarray], np.ndarray]
Step = Callable[[Any, Any, float], Any]


class Norm(str):
    """A norm, which equals its name. `size` and `measure` are enough for the floor of pairs.

    Each further method opens another job, or makes one faster. Arguments of the type Any are NumPy arrays or
    torch tensors whose first axis counts the inputs.
    """

    power = 1  # A measure is a distance to this power, which keeps it rational.
    whole_distances = False  # Whether points of whole numbers lie a whole distance apart.
    is_length = True  # Whether a budget is a length in units of x / scale.
    budget_limit = math.inf  # Budgets are below this.

    def lacks(self, what: str) -> DataError:
        return DataError(f"The norm {self} has no {what}.")

    def size(self, vectors: Any) -> Any:
        """The norm of each row, in floating point."""
        raise self.lacks("size")

    def measure(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        """The exact distance between two points, to the `power`. It may be slow."""
        raise self.lacks("exact distance")

    def distance(self, first: Any, second: Any) -> Any:
        """The distance between corresponding rows, in floating point."""
        return self.size(as_rows(first) - as_rows(second))

    def reach(self, radius: Fraction) -> Fraction:
        """The conflict rule: two balls of this radius meet when their centres' measure is at most this."""
        return (2 * radius) ** self.power

    def check_budgets(self, budgets: Sequence[Fraction]) -> None:
        """Refuse budgets, in rising order, that have no meaning in this norm."""

    def coordinates(self, points: Points) -> Coordinates:
        """The points where this norm's balls are those of `in_coordinates`."""
        return Coordinates(points)

    @property
    def in_coordinates(self) -> "Norm":
        return self

    def stretched(self, points: Points) -> Coordinates:
        """The same, for points with a budget for each feature."""
        raise self.lacks("budget for each feature. Hold features fixed (--fixed), or use l2, linf or l1")

    def frame(self, points: Points) -> Frame:
        """How to compare all the pairs of these points."""
        return Frame(self.size, self.power)

    def distances_to(self, points: np.ndarray, radius: float) -> Distances:
        """A function of (inputs, radii) that gives inputs x points, to full precision from `radius` to `radii`."""
        return lambda inputs, _: np.array([self.size(points - row) for row in inputs])

    def intersections(self, x: np.ndarray, radius: Fraction) -> "Intersections":
        """The test of whether three or more balls around rows of x share a point."""
        raise self.lacks("test for sets of three or more points. Use --order 2")

    def centres(self, corners: np.ndarray) -> np.ndarray:
        """The centre of the smallest ball around each set that needs no witness: sets x members x values."""
        raise self.lacks("common points of its balls, which an audit needs")

    def dual_size(self, vectors: Any) -> Any:
        """For each row w, the most that w . z can be when z has norm 1."""
        raise self.lacks("dual norm")

    def project(self, shifts: Any, radius: float) -> Any:
        """For each flat row, the nearest point of the ball of this positive radius around 0."""
        raise self.lacks("projection onto its balls")

    def random_shifts(self, x: Any, radius: float) -> Any:
        """A point of that ball for each row of the tensor x, from torch's generator."""
        raise self.lacks("random start for PGD")

    def stepper(self, x: Any, project: Callable[[Any], Any]) -> Step:
        """PGD's step around the tensor x: a function of (points, gradient, size) that ends within `project`."""
        raise self.lacks("step for PGD")

    def autoattack_name(self) -> str:
        raise self.lacks("AutoAttack. Use --attack pgd")

    def margin_proposals(self, mean: np.ndarray, covariance: Covariance, epsilon: float) -> Proposals:
        """Ever better directions and shifts for the margin of a Gaussian pair."""
        raise self.lacks("Gaussian floor")


def library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_rows(values: Any) -> Any:
    """Flat rows of floats, because differences of unsigned pixels would wrap."""
    if hasattr(values, "is_floating_point"):
        values = values if values.is_floating_point() else values.double()
    elif (values := np.asarray(values)).dtype.kind != "f":
        values = values.astype(np.float64)
    return values if values.ndim < 3 else values.reshape(len(values), math.prod(values.shape[1:]))
