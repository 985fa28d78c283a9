"""What an audit found."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from operator import attrgetter
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.results import Guarantee, Limit, Result
from infobound.results.rounding import rounded_down
from infobound.results.views import Cell, Column, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.threats.budgets import exact_fraction, format_budget

FIGURES = (
    "split", "epsilon", "clean_cross_entropy", "clean_error_rate", "robust_cross_entropy", "robust_error_rate",
    "floor", "floor_error_rate", "guarantee", "attacks", "worst_found_by",
)  # fmt: skip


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


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit(Result):
    """A model's losses under attack beside the floor: one `Score` for each part of the data and each budget."""

    kind = "audit"
    unit = "nat"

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
            {name: getattr(score, name) for name in FIGURES}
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

    def _table(self, title: str, columns: list[Column], cells: Callable[[Score], Iterable[Cell]]) -> Table:
        rows = [(score.split, format_budget(score.epsilon), *cells(score)) for score in self.scores]
        shown = [["infinite" if cell == math.inf else cell for cell in row] for row in rows]
        return Table(title, [Column("Data"), Column("Epsilon"), *columns], shown)

    def _chart(self, title: str, label: str, measured: str, floor: str) -> LineChart:
        series = []
        for split in dict.fromkeys(score.split for score in self.scores):
            scores = [score for score in self.scores if score.split == split]
            budgets = [float(score.epsilon) for score in scores]
            values = {name: [getattr(score, name) for score in scores] for name in (measured, floor)}
            series.append(Series(f"model, {split} (lower estimate)", budgets, values[measured], group=split))
            series.append(Series(f"floor, {split}", budgets, values[floor], style="dashed", group=split))
        return LineChart(title, f"Budget epsilon ({self.settings['threat']['norm']})", label, series)

    def view(self) -> View:
        settings, threat, finders = self.settings, self.settings["threat"], ("clean", *self.scores[0].attacks)
        box = "none" if threat["box"] is None else "[{:g}, {:g}]".format(*threat["box"])
        columns = [Column(name, 4) for name in ("Clean", "Robust (lower estimate)", "Floor")]
        losses = attrgetter("clean_cross_entropy", "robust_cross_entropy", "floor", "gap")
        errors = attrgetter("clean_error_rate", "robust_error_rate", "floor_error_rate")
        return View(
            title="Audit against the floor",
            conclusion=self._conclusion(),
            facts=[
                ("Model", ", weights ".join(filter(None, (settings["model"], settings["weights"])))),
                ("Classes", ", ".join(map(str, settings["classes"]))),
                ("Threat", f"{threat['norm']}, box {box}"),
                ("Attacks", ", ".join(self.scores[0].attacks)),
            ],
            limits=[
                NamedLimit(f"Floor, {score.split}, epsilon {format_budget(score.epsilon)} (nat)", score.limit)
                for score in self.scores
            ],
            tables=[
                self._table("Cross-entropy (nat)", [*columns, Column("Gap", 4)], losses),
                self._table("Error rate", columns, errors),
                self._table(
                    "Points at which each attack found the worst loss",
                    list(map(Column, finders)),
                    lambda score: [score.worst_found_by.get(name, 0) for name in finders],
                ),
            ],
            charts=[
                self._chart("Robust cross-entropy", "Cross-entropy (nat)", "robust_cross_entropy", "floor"),
                self._chart("Robust error rate", "Error rate", "robust_error_rate", "floor_error_rate"),
            ],
        )
