"""What an audit found."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from infobound.errors import DataError
from infobound.results import Guarantee, Limit, Result
from infobound.results.rounding import rounded_down
from infobound.results.views import Cell, Column, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.threats.threat import exact_fraction, format_budget


@dataclass(frozen=True, eq=False)
class Score:
    """The model and the floor on one part of the data at one budget. Cross-entropies are in nats.

    The robust figures are lower estimates. `guarantee` is the floor's. `losses` holds the worst loss of each
    of `rows`, and `worst_found_by` counts the points at which each attack found it.
    """

    split: str
    epsilon: Fraction
    clean_cross_entropy: float
    clean_error_rate: float
    robust_cross_entropy: float
    robust_error_rate: float
    floor: float
    floor_error_rate: float
    guarantee: Guarantee
    attacks: tuple[str, ...]
    worst_found_by: Mapping[str, int]
    rows: np.ndarray = field(repr=False)
    losses: np.ndarray = field(repr=False)

    @property
    def gap(self) -> float:
        """The model's distance to the floor is at least this."""
        return max(self.robust_cross_entropy - self.floor, 0.0)

    @property
    def limit(self) -> Limit:
        covers = f"every classifier, on the {len(self.rows):,} audited {self.split} points"
        if self.guarantee != "exact":
            covers += "; a proven lower bound that larger conflict sets may raise"
        return Limit(self.floor, self.guarantee, covers)


def _cell(loss: float) -> Cell:
    return loss if math.isfinite(loss) else "infinite"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit(Result):
    """One `Score` for each part of the data and each budget."""

    kind: ClassVar[str] = "audit"
    unit: ClassVar[str] = "nat"

    scores: tuple[Score, ...]

    def score(self, epsilon: Any = None, split: str | None = None) -> Score:
        """The score at a budget, which may be left out when there is only one. By default, on `data`."""
        split = split or self.scores[0].split
        budget = None if epsilon is None else exact_fraction(epsilon)
        found = [score for score in self.scores if score.split == split and budget in (None, score.epsilon)]
        if len(found) != 1:
            held = ", ".join(f"{score.split} at {format_budget(score.epsilon)}" for score in self.scores)
            raise DataError(f"Name one of the audit's scores: {held}.")
        return found[0]

    def records(self) -> list[dict[str, Any]]:
        return [
            {entry.name: getattr(score, entry.name) for entry in fields(score) if entry.repr}
            | {"points": len(score.rows), "gap": score.gap, "measured": "lower estimate"}
            for score in self.scores
        ]

    def _conclusion(self) -> str:
        split = self.scores[0].split
        score = max((score for score in self.scores if score.split == split), key=lambda score: score.gap)
        several = "the gap is widest at" if len(self.settings["threat"]["epsilon"]) > 1 else "at"
        place = f"On the {split} points, {several} epsilon {format_budget(score.epsilon)}"
        floor = f"no classifier can lose less than {rounded_down(score.floor)} nat there"
        floor = floor if score.floor else "that floor is 0, so the budget is not the obstacle"
        if math.isinf(score.gap):
            return f"{place}: the model's loss under attack is infinitely far above the floor; {floor}."
        return (
            f"{place}: the attacks raise the model's loss to {score.robust_cross_entropy:.4f} nat, "
            f"{score.gap:.4f} above the floor; {floor}. The measured loss is a lower estimate: a stronger "
            "attack may raise it."
        )

    def _series(self, measured: str, floor: str) -> Iterator[Series]:
        for split in dict.fromkeys(score.split for score in self.scores):
            scores = [score for score in self.scores if score.split == split]
            budgets = [float(score.epsilon) for score in scores]
            values = {name: [getattr(score, name) for score in scores] for name in (measured, floor)}
            yield Series(f"model, {split} (lower estimate)", budgets, values[measured], group=split)
            yield Series(f"floor, {split}", budgets, values[floor], style="dashed", group=split)

    def view(self) -> View:
        threat, places = self.settings["threat"], [Column("Data"), Column("Epsilon")]
        losses: list[tuple[Cell, ...]] = []
        errors: list[tuple[Cell, ...]] = []
        finders: list[tuple[Cell, ...]] = []
        for score in self.scores:
            place = score.split, format_budget(score.epsilon)
            measured = score.clean_cross_entropy, score.robust_cross_entropy, score.floor, score.gap
            losses.append((*place, *map(_cell, measured)))
            errors.append((*place, score.clean_error_rate, score.robust_error_rate, score.floor_error_rate))
            finders.append(
                (*place, *(score.worst_found_by.get(name, 0) for name in ("clean", *score.attacks)))
            )
        headings = "Clean", "Robust (lower estimate)", "Floor"
        x_label = f"Budget epsilon ({threat['norm']})"
        box = "none" if threat["box"] is None else "[{:g}, {:g}]".format(*threat["box"])
        return View(
            title="Audit against the floor",
            conclusion=self._conclusion(),
            facts=[
                (
                    "Model",
                    ", weights ".join(filter(None, (self.settings["model"], self.settings["weights"]))),
                ),
                ("Classes", ", ".join(map(str, self.settings["classes"]))),
                ("Threat", f"{threat['norm']}, box {box}"),
                ("Attacks", ", ".join(self.scores[0].attacks)),
            ],
            limits=[
                NamedLimit(f"Floor, {score.split}, epsilon {format_budget(score.epsilon)} (nat)", score.limit)
                for score in self.scores
            ],
            tables=[
                Table(
                    "Cross-entropy (nat)", places + [Column(name, 4) for name in (*headings, "Gap")], losses
                ),
                Table("Error rate", places + [Column(name, 4) for name in headings], errors),
                Table(
                    "Points at which each attack found the worst loss",
                    places + [Column(name) for name in ("clean", *self.scores[0].attacks)],
                    finders,
                ),
            ],
            charts=[
                LineChart(title, x_label, y_label, list(self._series(*names)))
                for title, y_label, *names in (
                    ("Robust cross-entropy", "Cross-entropy (nat)", "robust_cross_entropy", "floor"),
                    ("Robust error rate", "Error rate", "robust_error_rate", "floor_error_rate"),
                )
            ],
        )
