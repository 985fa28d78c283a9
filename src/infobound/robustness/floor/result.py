"""The result of `loss_floor` and `graph_floor`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np

from infobound.errors import DataError
from infobound.results import Guarantee, Limit
from infobound.results.views import View
from infobound.robustness.certificates.certificate import save_certificates
from infobound.robustness.certified.base import CertifiedModel
from infobound.robustness.conflicts.base import FirstConflict, S
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.classifier import OptimalClassifier
from infobound.robustness.floor.entry import BudgetFloor
from infobound.robustness.floor.hardest import HardPoint, hardest_points
from infobound.robustness.floor.soft_labels import SoftLabels
from infobound.robustness.floor.sweep import Sweep, at_each_budget, at_one_budget, keyed
from infobound.robustness.floor.view import FloorView
from infobound.robustness.points import Points
from infobound.robustness.wording import reported
from infobound.runtime.output import PathLike

FIGURES = ("epsilon", "conflicts", "collision_probability", "cross_entropy", "error_rate", "errors")
SUBSAMPLE_FIGURES = ("size", "cross_entropy", "error_rate", "collision_probability")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Floor(Sweep, Generic[S]):
    """The least loss that any classifier can have on these points under attack, in nats.

    With one budget, `cross_entropy`, `error_rate`, `errors`, `conflicts` and `collision_probability` are
    numbers; with several they are arrays in the order of `budgets`. The other properties need one budget,
    which `at(epsilon)` picks. Arrays with one entry a point follow `rows`. `collision_probability` is the
    share of differently labelled pairs that conflict, whatever the weights.
    """

    kind = "floor"

    points: S
    entries: tuple[BudgetFloor, ...]
    first_conflict: FirstConflict | None

    errors = at_each_budget("errors")
    conflicts = at_each_budget("conflicts")
    collision_probability = at_each_budget("collision_probability")
    certificate = at_one_budget("certificate")
    one_against_one = at_one_budget("one_against_one")
    subsamples = at_one_budget("subsamples")
    growth = at_one_budget("growth")

    @property
    def confidence(self) -> float:
        return self.settings["confidence"]

    @property
    def guarantee(self) -> Guarantee:
        return "exact" if all(entry.guarantee == "exact" for entry in self.entries) else "proven"

    @property
    def order(self) -> int:
        return min(entry.order for entry in self.entries)

    @property
    def rows(self) -> np.ndarray:
        """Each point's row number in the source."""
        return self.points.rows

    @property
    def q(self) -> np.ndarray:
        """The probability that the optimal classifier gives each point's class, anywhere in its ball."""
        return self.certificate.solution.cross_entropy.q

    @cached_property
    def soft_labels(self) -> SoftLabels:
        return SoftLabels.of(self.points, self.certificate.solution.cross_entropy)

    def noting_hard_labels(self) -> Self:
        """With a note, for those who take its soft labels, that they are the hard ones."""
        finding = found(Kind.HARD_LABELS, epsilon=self._only_entry().epsilon)
        return replace(
            self, notes=reported([finding], self.notes)["notes"], diagnostics=(*self.diagnostics, finding)
        )

    @cached_property
    def classifier(self) -> OptimalClassifier:
        if self.threat is None or not isinstance(self.points, Points):
            raise DataError("A floor from a graph has no inputs to classify. Use its soft labels.")
        return OptimalClassifier(self.points, self.threat, self.q)

    def hardest(self, count: int = 10) -> list[HardPoint]:
        """The points of least q, each with the rows that it collides with."""
        return hardest_points(self.points, self.certificate.solution.cross_entropy, count)

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificates of all the budgets to one .npz file, for `verify`.

        It holds row numbers and no inputs, except for a common point of each conflict set of four or more.
        """
        save_certificates([entry.certificate for entry in self.entries], path, self.input_files())

    @property
    def entropy(self) -> float:
        """H(Y) of the class proportions in nats: the loss of a classifier that ignores its input."""
        return self.points.entropy

    @property
    def population(self) -> Limit | None:
        """A lower limit, in nats, on any classifier's loss on the population. None for weighted points."""
        return self._only_entry().population_limits(self.confidence)[0]

    @property
    def robust_pi(self) -> Limit | None:
        """The same limit as the most perceived information, in bits, that a classifier keeps under attack."""
        return self._only_entry().population_limits(self.confidence)[1]

    @property
    def population_error(self) -> Limit | None:
        """A lower limit on any classifier's error rate on the population. None for weighted points."""
        return self._only_entry().population_error(self.confidence)

    @property
    def ceiling(self) -> Limit | None:
        """With `ceiling=True`: an upper limit, in nats, on the best classifier's loss on the population."""
        return getattr(self._only_entry().ceiling, "cross_entropy", None)

    @property
    def error_ceiling(self) -> Limit | None:
        """The same for the best error rate."""
        return getattr(self._only_entry().ceiling, "error_rate", None)

    @property
    def ceiling_model(self) -> CertifiedModel | None:
        """The certified classifier behind the ceiling."""
        return getattr(self._only_entry().ceiling, "model", None)

    def records(self) -> list[dict[str, Any]]:
        return list(map(self._record, self.entries))

    def _record(self, entry: BudgetFloor) -> dict[str, Any]:
        certificate = entry.certificate
        population, robust_pi = entry.population_limits(self.confidence)
        scored = keyed(entry.ceiling, "held_out", "held_out_loss", "held_out_error") or {}
        return {
            **{name: getattr(entry, name) for name in (*FIGURES, "guarantee", "order", "capped")},
            "certificate": {
                "gap": certificate.gap,
                "error_gap": certificate.error_gap,
                "stopped": certificate.solution.stopped,
            },
            "first_conflict": keyed(self.first_conflict, "epsilon", "rows"),
            "population": population,
            "robust_pi": robust_pi,
            "population_error": entry.population_error(self.confidence),
            "ceiling": getattr(entry.ceiling, "cross_entropy", None),
            "error_ceiling": getattr(entry.ceiling, "error_rate", None),
            "certified_model": entry.ceiling and {"model": entry.ceiling.model.description, **scored},
            "growth": keyed(entry.growth, "rise", "rising"),
            "one_against_one": keyed(entry.one_against_one, "cross_entropy", "error_rate"),
            "subsamples": [keyed(draws, *SUBSAMPLE_FIGURES) for draws in entry.subsamples],
        }

    def view(self) -> View:
        return FloorView(self.entries, self.first_conflict, self.confidence, self.diagnostics).view()
