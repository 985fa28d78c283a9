"""Conflicts between the norm balls around points."""

import copy
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Self

import numpy as np

from infobound.errors import DataError
from infobound.robustness.checker.balls import Balls
from infobound.robustness.checker.proof import Relation
from infobound.robustness.conflicts.base import Conflicts, FirstConflict
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.conflicts.search import PairSearch
from infobound.robustness.geometry.centres.intersections import Intersections
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat


class BallConflicts(Conflicts[Points]):
    threat: Threat

    def __init__(self, points: Points, threat: Threat) -> None:
        self.points, self.threat, self.notes = points, threat, points.notes
        self._search = PairSearch(points, threat.norm)

    @property
    def radius(self) -> Fraction:
        """The one budget, in units of x."""
        return self.threat.epsilon * self.points.scale

    def at(self, budgets: Iterable[Fraction]) -> Self:
        """The conflicts at other budgets, which share what the search has prepared."""
        other = copy.copy(self)
        other.threat = self.threat.at(budgets)
        return other

    def by_budget(self) -> list[Self]:
        return [self.at([epsilon]) for epsilon in self.threat.budgets]

    def first_conflict(self) -> FirstConflict:
        distance, pair = self._search.nearest()
        return FirstConflict(distance / 2 / float(self.points.scale), tuple(self.points.rows[pair].tolist()))

    def graphs(self) -> Iterator[list[ConflictGraph]]:
        return self._search.graphs([epsilon * self.points.scale for epsilon in self.threat.budgets])

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.points.take(chosen), self.threat)

    def relation(self) -> Relation:
        return Balls(self.points.x, self.threat.norm, self.radius, self.points.whole)

    def intersections(self) -> Intersections:
        return self.threat.norm.intersections(self.points.x, self.radius)


class UncheckedBalls(BallConflicts, Relation):
    """For a norm that the checker does not know. It then takes the norm's word for each pair, as for a graph."""

    def __init__(self, points: Points, threat: Threat) -> None:
        super().__init__(points, threat)
        self._caveat = f"The checker does not know the norm {threat.norm}"
        self.notes = [*self.notes, f"{self._caveat}: the floor rests on that norm's own test of each pair."]

    def relation(self) -> Relation:
        return self

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        norm, reach = self.threat.norm, self.threat.norm.reach(self.radius)
        return np.array([norm.measure(*self.points.x[pair]) <= reach for pair in pairs], bool)

    def intersections(self) -> Intersections:
        raise DataError(f"{self._caveat}, so it cannot prove sets of three or more points. Use --order 2.")
