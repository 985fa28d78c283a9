"""The result of `loss_floor` and `graph_floor`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.results import LN2, Guarantee, Limit
from infobound.results.slack import sample_optimum_slack
from infobound.results.views import View
from infobound.robustness.certificates.certificate import Certificate, save_certificates
from infobound.robustness.conflicts.search import FirstConflict
from infobound.robustness.floor.classifier import OptimalClassifier
from infobound.robustness.floor.hardest import HardPoint, hardest_points
from infobound.robustness.floor.soft_labels import SoftLabels
from infobound.robustness.floor.sweep import Sweep
from infobound.robustness.points import Points
from infobound.runtime.output import PathLike


@dataclass(frozen=True, eq=False)
class Subsamples:
    """The floors of repeated draws of `size` points a class, one value a draw."""

    size: int
    cross_entropy: np.ndarray
    error_rate: np.ndarray
    collision_probability: np.ndarray


@dataclass(frozen=True, eq=False)
class ClassPairs:
    """The exact two-class floors of each pair of classes: classes x classes, with NaN on the diagonal."""

    cross_entropy: np.ndarray
    error_rate: np.ndarray


@dataclass(frozen=True, eq=False)
class BudgetFloor:
    """The floor at one budget, which is None for a user's own graph."""

    epsilon: Fraction | None
    conflicts: int
    collision_probability: float
    certificate: Certificate
    one_against_one: ClassPairs | None = None
    subsamples: tuple[Subsamples, ...] = ()

    @property
    def cross_entropy(self) -> float:
        return self.certificate.cross_entropy.lower

    @property
    def error_rate(self) -> float:
        return self.certificate.error_rate.lower

    @property
    def errors(self) -> float:
        """The error rate times the number of points, which whole weights count as repeats."""
        weights = self.certificate.sample.weights
        points = weights.sum() if (weights == np.rint(weights)).all() else len(weights)
        count = round(self.error_rate * float(points), 6)
        return int(count) if count.is_integer() else count

    @property
    def order(self) -> int:
        return self.certificate.solution.order

    @property
    def guarantee(self) -> Guarantee:
        """A floor that larger sets might raise is a proven bound, but only estimates the exact one."""
        return "exact" if self.certificate.solution.exact else "estimate"

    @property
    def capped(self) -> bool:
        """Whether the order is what holds the floor down: sets of k points never force a loss over ln k."""
        sample, solution = self.certificate.sample, self.certificate.solution
        if solution.exact or solution.stopped or self.order >= len(sample.classes):
            return False
        stuck = np.average(np.abs(solution.cross_entropy.q * self.order - 1) < 1e-3, weights=sample.weights)
        return bool(stuck >= 0.5 or self.cross_entropy >= 0.95 * math.log(self.order))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Floor(Sweep):
    """The least loss that any classifier can have on these points under attack, in nats.

    With one budget, `cross_entropy`, `error_rate`, `errors`, `conflicts` and `collision_probability` are
    numbers; with several they are arrays in the order of `budgets`. The other properties need one budget,
    which `at(epsilon)` picks. Arrays with one entry a point follow `rows`.
    """

    kind = "floor"

    points: Points
    entries: tuple[BudgetFloor, ...]
    first_conflict: FirstConflict | None = None
    confidence: float = 0.95

    @property
    def _only(self) -> BudgetFloor:
        self._require_one_budget()
        return self.entries[0]

    @property
    def errors(self) -> Any:
        return self._each("errors")

    @property
    def conflicts(self) -> Any:
        return self._each("conflicts")

    @property
    def collision_probability(self) -> Any:
        """The share of differently labelled pairs that conflict, whatever the weights."""
        return self._each("collision_probability")

    @property
    def guarantee(self) -> Guarantee:
        return "exact" if all(entry.guarantee == "exact" for entry in self.entries) else "estimate"

    @property
    def order(self) -> int:
        return min(entry.order for entry in self.entries)

    @property
    def rows(self) -> np.ndarray:
        """Each point's row number in the source."""
        return self.points.rows

    @property
    def certificate(self) -> Certificate:
        return self._only.certificate

    @property
    def q(self) -> np.ndarray:
        """The probability that the optimal classifier gives each point's class, anywhere in its ball."""
        return self.certificate.solution.cross_entropy.q

    @property
    def one_against_one(self) -> ClassPairs | None:
        return self._only.one_against_one

    @property
    def subsamples(self) -> tuple[Subsamples, ...]:
        return self._only.subsamples

    @cached_property
    def soft_labels(self) -> SoftLabels:
        return SoftLabels.of(self.points, self.certificate.solution.cross_entropy)

    @cached_property
    def classifier(self) -> OptimalClassifier:
        if self.threat is None:
            raise DataError("A floor from a graph has no inputs to classify. Use its soft labels.")
        return OptimalClassifier(self.points, self.threat, self.q)

    def hardest(self, count: int = 10) -> list[HardPoint]:
        """The points of least q, each with the rows that it collides with."""
        return hardest_points(self.points, self.certificate.solution.cross_entropy, count)

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificates of all the budgets to one .npz file, for `verify`."""
        save_certificates([entry.certificate for entry in self.entries], path, self.input_files())

    @property
    def entropy(self) -> float:
        """H(Y) of the class proportions in nats: the loss of a classifier that ignores its input."""
        shares = np.bincount(self.points.labels, self.points.probabilities)
        return float(-shares @ np.log(shares.clip(1e-300)))

    @property
    def population(self) -> Limit | None:
        """A lower limit, in nats, on any classifier's loss on the population. None for weighted points."""
        return self.population_limits(self._only)[0]

    @property
    def robust_pi(self) -> Limit | None:
        """The same limit as the most perceived information, in bits, that a classifier keeps under attack."""
        return self.population_limits(self._only)[1]

    def population_limits(self, entry: BudgetFloor) -> Sequence[Limit | None]:
        """The sample floor less its slack. It holds given the class counts, so those may be chosen."""
        if (self.points.weights != self.points.weights[0]).any():
            return None, None
        slack = sample_optimum_slack(len(self.points.classes), len(self.points), 1 - self.confidence)
        loss = max(0.0, entry.cross_entropy - slack)
        covers = (
            "every classifier under this attack, on the population from which these points were drawn "
            "independently, with these class proportions"
        )
        values = loss, (self.entropy - loss) / LN2
        return [Limit(value, "confidence", covers, self.confidence) for value in values]

    def records(self) -> list[dict[str, Any]]:
        return list(map(self._record, self.entries))

    def _record(self, entry: BudgetFloor) -> dict[str, Any]:
        certificate = entry.certificate
        names = ("epsilon", "conflicts", "collision_probability", "cross_entropy", "error_rate", "errors")
        population, robust_pi = self.population_limits(entry)
        return {
            **{name: getattr(entry, name) for name in (*names, "guarantee", "order", "capped")},
            "certificate": {
                "gap": certificate.gap,
                "error_gap": certificate.error_gap,
                "stopped": certificate.solution.stopped,
            },
            "first_conflict": self.first_conflict,
            "population": population,
            "robust_pi": robust_pi,
            "one_against_one": entry.one_against_one,
            "subsamples": entry.subsamples,
        }

    def view(self) -> View:
        from infobound.robustness.floor.view import floor_view

        return floor_view(self)
