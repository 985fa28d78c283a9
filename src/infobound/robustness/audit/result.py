"""What an audit found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.results import Result
from infobound.results.views import View
from infobound.robustness.audit.score import Score
from infobound.robustness.audit.view import audit_view
from infobound.robustness.threats.budgets import exact_fraction, format_budget
from infobound.runtime.output import PathLike, atomic_output

FIGURES = (
    "split", "epsilon", "clean_cross_entropy", "clean_error_rate", "robust_cross_entropy", "robust_error_rate",
    "certified_cross_entropy", "certified_error_rate", "constant_cross_entropy", "constant_error_rate", "floor",
    "floor_error_rate", "guarantee", "by_class", "attacks", "searched", "failed", "worst_found_by", "gap",
    "measured", "first_layer",
)  # fmt: skip
ARRAYS = ("rows", "labels", "losses", "wrong", "adversarial", "fooling")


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

    def save_points(self, path: PathLike) -> None:
        """Write every score's arrays to one .npz file, under keys such as "test_adversarial".

        `epsilon` lists the budgets. `rows` and `labels` have one entry a point, and the others one row a budget.
        """
        arrays: dict[str, Any] = {
            "format": 1,
            "epsilon": sorted({float(score.epsilon) for score in self.scores}),
        }
        for split in dict.fromkeys(score.split for score in self.scores):
            for name in ARRAYS:
                values = [getattr(score, name) for score in self.scores if score.split == split]
                arrays[f"{split}_{name}"] = values[0] if name in ("rows", "labels") else np.stack(values)
        with atomic_output(path, self.input_files()) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **arrays)

    def records(self) -> list[dict[str, Any]]:
        return [
            {name: getattr(score, name) for name in FIGURES} | {"points": len(score.rows)}
            for score in self.scores
        ]

    def view(self) -> View:
        return audit_view(self.scores, self.settings, self.diagnostics)
