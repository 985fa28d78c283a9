"""The one interface through which floors and certificates learn of conflicts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from infobound.results.findings import Finding
from infobound.robustness.checker.proof import Relation
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.centres.intersections import Intersections
from infobound.robustness.points import Sample
from infobound.robustness.threats.threat import Threat

S = TypeVar("S", bound=Sample)


@dataclass(frozen=True)
class FirstConflict:
    """The least budget at which any two differently labelled points conflict, and their rows."""

    epsilon: float
    rows: tuple[int, int]


class Conflicts(ABC, Generic[S]):
    """Which of some points an attacker can make equal: at each budget of `threat`, or once if it is None."""

    points: S
    threat: Threat | None = None
    findings: Sequence[Finding] = ()

    def by_budget(self) -> list[Self]:
        return [self]

    def first_conflict(self) -> FirstConflict | None:
        return None

    @abstractmethod
    def graphs(self) -> Iterator[list[ConflictGraph]]:
        """The graph of each budget, in batches that fit in memory."""

    @abstractmethod
    def take(self, chosen: np.ndarray) -> Self:
        """The conflicts among the points at these increasing positions."""

    @abstractmethod
    def relation(self) -> Relation:
        """What the checker tests a certificate of the one budget against."""

    def intersections(self) -> Intersections | None:
        """The test of sets of three or more at the one budget, or None if only pairs are known."""
        return None
