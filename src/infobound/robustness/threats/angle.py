"""The angle by which an input is turned, in radians. Its length is free."""

import math
from collections.abc import Sequence
from fractions import Fraction

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import Coordinates
from infobound.robustness.geometry.coordinates.directions import Directions
from infobound.robustness.points import Points
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.l2 import L2
from infobound.robustness.threats.norm import Norm


class Angle(Norm):
    is_length, budget_limit = False, math.pi / 2

    @property
    def in_coordinates(self) -> Norm:
        return L2("l2")

    def check_budgets(self, budgets: Sequence[Fraction]) -> None:
        if budgets and budgets[-1] >= self.budget_limit:
            raise DataError(
                f"An angle is in radians, and below pi / 2 = 1.5708, not {format_budget(budgets[-1])}. "
                "10 degrees are 0.1745."
            )

    def coordinates(self, points: Points) -> Coordinates:
        return Directions(points)
