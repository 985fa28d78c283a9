"""The change of coordinates that turns a threat into one length and a box, for the jobs that move points."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.points import Points
from infobound.robustness.threats import features
from infobound.robustness.threats.norm import as_rows, library
from infobound.robustness.threats.sides import Sides
from infobound.robustness.threats.threat import Threat


def directions(inputs: Any) -> Any:
    """Each input at length 1."""
    rows = as_rows(inputs)
    return (rows / library(rows).linalg.norm(rows, 2, -1).clip(1e-30)[:, None]).reshape(inputs.shape)


@dataclass(frozen=True, eq=False)
class PlainForm:
    """Its coordinates are the inputs over `units`, which are the features' own budgets, or their `directions`.

    The directions within an angle t of a point are those of the l2 ball of radius sin t around it.
    plain: the threat in these coordinates, without a budget.
    """

    plain: Threat
    units: np.ndarray
    is_angular: bool = False

    @classmethod
    def of(cls, threat: Threat, points: Points) -> "PlainForm":
        width = points.x.shape[1]
        plain = threat.replace(budgets=(), fixed=(), feature_budgets=(), feature_boxes=(), width=None)
        if threat.norm == "angle":
            if threat.fixed or threat.feature_boxes or not threat.bounds[0] <= 0 < threat.bounds[1]:
                raise DataError(
                    "An attack by an angle changes the length too, so it takes no fixed features and no box but one "
                    "that holds 0. Only floor takes those."
                )
            box = (0.0, math.inf) if threat.bounds[0] == 0 else None
            return cls(plain.replace(norm=threat.norm.in_coordinates, box=box), np.ones(width), True)
        if threat.is_plain:
            return cls(plain, np.ones(width))
        budgets = np.array(threat.budget_of_each(points.columns, width), np.float64)
        lows, highs = (np.full(width, end) for end in threat.bounds)
        for key, (low, high) in threat.feature_boxes:
            places = features.positions(key, points.columns, width, "--box")
            lows[places], highs[places] = lows[places].clip(low), highs[places].clip(None, high)
        fixed = (budgets == 0) | (lows == highs)
        units, lows[fixed], highs[fixed] = np.where(fixed, 1, budgets), -np.inf, np.inf
        return cls(plain.replace(box=None, sides=Sides(lows / units, highs / units, fixed)), units)

    @property
    def is_stretched(self) -> bool:
        return bool((self.units != 1).any())

    def at(self, epsilon: Fraction) -> Threat:
        return self.plain.at(Fraction(math.sin(epsilon)) if self.is_angular else epsilon)

    def into(self, inputs: np.ndarray) -> np.ndarray:
        """The coordinates of flat inputs in units of x / scale."""
        return directions(inputs) if self.is_angular else inputs / self.units if self.is_stretched else inputs

    def back(self, moved: Any) -> Any:
        """The inputs that a model is given for these coordinates, which are an array or a tensor of any shape."""
        if not self.is_stretched:
            return directions(moved) if self.is_angular else moved
        units = self.units if isinstance(moved, np.ndarray) else moved.new_tensor(self.units)
        return moved * units.reshape(moved.shape[1:])

    def points(self, points: Points) -> Points:
        if not (self.is_angular or self.is_stretched):
            return points
        return replace(points, x=self.into(points.inputs()), scale=Fraction(1), whole=False, grid=1)

    def centres(self, clean: np.ndarray, threat: Threat) -> np.ndarray:
        """Where to put the balls of a proof, so that they hold all that `back` can give: at cos t times a point."""
        return clean * math.sqrt(1 - threat.epsilon**2) if self.is_angular else clean

    def in_ball(self, clean: np.ndarray, moved: np.ndarray, threat: Threat) -> np.ndarray:
        """For points of the balls around `centres`, the nearest directions in the balls around `clean`."""
        if not self.is_angular:
            return moved
        turned = directions(moved)
        return threat.project(clean, turned * np.einsum("ij,ij->i", turned, clean)[:, None])
