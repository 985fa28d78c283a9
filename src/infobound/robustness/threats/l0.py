"""The number of features that are changed, by any amount."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import Coordinates, Counts
from infobound.robustness.geometry.tiles.frame import Frame
from infobound.robustness.points import Points
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.norm import Norm, as_rows


class L0(Norm):
    whole_distances, is_length = True, False

    def size(self, vectors: Any) -> Any:
        return (as_rows(vectors) != 0).sum(-1) * 1.0

    def measure(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        return Fraction(int((first != second).sum()))

    def check_budgets(self, budgets: Sequence[Fraction]) -> None:
        for budget in budgets:
            if budget.denominator != 1:
                raise DataError(
                    f"An l0 budget counts the features that may change, so it is whole, not {format_budget(budget)}."
                )

    def coordinates(self, points: Points) -> Coordinates:
        return Counts(points)

    def frame(self, points: Points) -> Frame:
        from infobound.robustness.geometry.tiles.panels import CountFrame

        return CountFrame(self.size, points)

    def intersections(self, x: np.ndarray, radius: Fraction) -> Any:
        from infobound.robustness.geometry.centres.changes import ChangeIntersections

        return ChangeIntersections(x, radius)
