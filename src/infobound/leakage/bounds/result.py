"""The result of `information_bounds`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from infobound.errors import DataError
from infobound.leakage.bounds.rows import ModelBounds, Summary, TargetBounds
from infobound.leakage.bounds.view import bounds_view
from infobound.leakage.limits.worst_case.shares import Shares
from infobound.leakage.wording import clause
from infobound.results import Limit, Result
from infobound.results.findings import Finding
from infobound.results.result import plain
from infobound.results.views import LineChart, NamedLimit, View


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bounds(Result):
    """`results` has one entry for each target and model; `bounds["lr1"]` or `bounds[target, model]` picks one.

    `targets` has each target's interval. `lower`, `upper` and `attack_traces` are the run's summary. `pi`, `ti` and
    the other figures of `ModelBounds` are those of `best`, the model that reached furthest on the leakiest target.
    `device` is the fitted leak of that target, where the data supports its model. `what_if` takes it.
    With a word of more than 16 bits, `words` has each target's lower limit, and `lower` is the largest. `results`,
    `best` and `targets` are then those of the parts.
    """

    kind = "bounds"
    unit = "bit"

    results: tuple[ModelBounds, ...]
    best: ModelBounds
    targets: tuple[TargetBounds, ...]
    summary: Summary
    snr: LineChart | None
    alignment: tuple[LineChart, ...] = ()
    best_attack: tuple[LineChart, ...] = ()
    device: Shares | None = None
    words: Mapping[str, Limit] | None = None
    blind_to: str = ""  # What can hide a leak from the upper limits.

    @property
    def lower(self) -> Limit:
        return self.summary.lower

    @property
    def upper(self) -> Limit | None:
        return self.summary.upper

    @property
    def attack_traces(self) -> Limit | None:
        return self.summary.attack_traces

    @property
    def key_traces(self) -> Limit | None:
        return self.summary.key_traces

    @property
    def sensitivity(self) -> Limit | None:
        return self.summary.sensitivity

    @property
    def limited(self) -> list[TargetBounds]:
        """The targets whose limit on the whole trace lies below their entropy."""
        return [
            each for each in self.targets if self.blind_to and each.upper and each.upper.value < each.entropy
        ]

    def __getitem__(self, key: int | str | tuple[str, str]) -> ModelBounds:
        if isinstance(key, int):
            return self.results[key]
        found = [row for row in self.results if key in (row.model, row.target, (row.target, row.model))]
        if len(found) != 1:
            raise DataError(
                f"{len(found)} results match {key!r}. Pick one by position, or by target and model."
            )
        return found[0]

    def __getattr__(self, name: str) -> Any:
        if name not in ModelBounds.__dataclass_fields__:
            raise AttributeError(f"'Bounds' object has no attribute '{name}'")
        return getattr(self.best, name)

    def without_upper_limits(self, why: Finding) -> "Bounds":
        """For where other evidence voids them. The lower limits hold for whatever the labels mean."""
        rows = {row: replace(row, upper=None) for row in self.results}
        reason = clause(why)
        sentence = f"No upper limit is given: {reason}."
        return replace(
            self,
            results=tuple(rows.values()),
            best=rows[self.best],
            best_attack=(),
            device=None,
            diagnostics=(why, *self.diagnostics),
            targets=tuple(
                replace(each, upper=None, attack_traces=None, sensitivity=None, no_upper=reason)
                for each in self.targets
            ),
            summary=replace(
                self.summary,
                upper=None,
                attack_traces=None,
                key_traces=None,
                sensitivity=None,
                sentence=sentence,
            ),
        )

    def records(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(ModelBounds) if field.name != "fitted"]
        return [{name: getattr(row, name) for name in names} for row in self.results]

    def to_dict(self) -> dict[str, Any]:
        return (
            super().to_dict()
            | {
                "summary": plain(self.summary),
                "targets": plain(self.targets),
                "device": plain(self.device),
            }
            | ({"words": plain(self.words)} if self.words else {})
        )

    def view(self) -> View:
        view = bounds_view(self.results, self.targets, self.summary, self.snr, self.settings)
        if self.words:
            limits = [
                NamedLimit(f"{name}: at least (bit)", each, "lower") for name, each in self.words.items()
            ]
            view = replace(view, limits=limits)
        return replace(view, charts=[*view.charts, *self.best_attack, *self.alignment])
