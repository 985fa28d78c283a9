"""Conflicts between the norm balls around points."""

import copy
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Self

import numpy as np

from infobound.errors import DataError
from infobound.robustness.checker.proof import Relation
from infobound.robustness.checker.threats import relation_of
from infobound.robustness.conflicts.base import Conflicts, FirstConflict
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.conflicts.search import PairSearch
from infobound.robustness.findings import Kind, found
from infobound.robustness.geometry.centres.intersections import Intersections
from infobound.robustness.geometry.centres.rounded import intersections_in
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat


class BallConflicts(Conflicts[Points]):
    threat: Threat

    def __init__(self, points: Points, threat: Threat) -> None:
        self.points, self.threat, self.findings = points, threat, points.findings
        self.coordinates, self.norm = threat.coordinates(points), threat.norm.in_coordinates
        self._search = PairSearch(self.coordinates, self.norm)

    @property
    def radius(self) -> Fraction:
        """The one budget, in the coordinates."""
        return self.coordinates.radius(self.threat.epsilon)

    def at(self, budgets: Iterable[Fraction]) -> Self:
        """The conflicts at other budgets, which share what the search has prepared."""
        other = copy.copy(self)
        other.threat = self.threat.at(budgets)
        return other

    def by_budget(self) -> list[Self]:
        return [self.at([epsilon]) for epsilon in self.threat.budgets]

    def first_conflict(self) -> FirstConflict | None:
        if (nearest := self._search.nearest()) is None:
            return None
        return FirstConflict(
            self.coordinates.budget(nearest[0]), tuple(self.points.rows[nearest[1]].tolist())
        )

    def graphs(self) -> Iterator[list[ConflictGraph]]:
        return self._search.graphs(list(map(self.coordinates.radius, self.threat.budgets)))

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.points.take(chosen), self.threat)

    def relation(self) -> Relation:
        points, threat = self.points, self.threat
        fixed = [points.x[:, points.fixed]] * bool(points.fixed) + list(points.text.values())
        narrows = threat.through is not None and threat.through.rank < points.x.shape[1]
        through = (threat.through.matrix, threat.through.rows) if threat.through and narrows else None
        described = threat.norm, threat.epsilon, points.budgets, fixed, through
        return relation_of(points.x, points.whole, points.scale, *described)

    def intersections(self) -> Intersections:
        return intersections_in(self.coordinates, self.norm.intersections, self.radius)


class UncheckedBalls(BallConflicts, Relation):
    """For a norm that the checker does not know. It then takes the norm's word for each pair, as for a graph."""

    def __init__(self, points: Points, threat: Threat) -> None:
        super().__init__(points, threat)
        self.findings = [*self.findings, found(Kind.UNCHECKED_NORM, norm=str(threat.norm))]

    def relation(self) -> Relation:
        return self

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        x, reach = self.coordinates.points.x, self.norm.reach(self.radius)
        return np.array([self.norm.measure(*x[pair]) <= reach for pair in pairs], bool)

    def intersections(self) -> Intersections:
        raise DataError(
            f"The checker does not know the norm {self.threat.norm}, so it cannot prove sets of three or more "
            "points. Use --order 2."
        )
