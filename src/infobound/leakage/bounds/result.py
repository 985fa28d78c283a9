"""The result of `information_bounds`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from infobound.data.ranges import describe_samples
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.results import Estimate, Limit, Result
from infobound.results.result import plain
from infobound.results.views import Cell, Chart, Column, IntervalChart, LineChart, NamedLimit, Table, View


@dataclass(frozen=True, eq=False)
class ModelBounds:
    """One model on one target, in bits. Each limit is one end of a two-sided interval at its level.

    gap: how far the certificate lets the best model of the family score above TI.
    hi, effective_pi, regret: estimates, where they were asked for. HI is no bound.
    ehi, ehi_bias: the histogram's empirical HI, and the most by which it exceeds the MI on average.
    """

    target: str
    model: str
    samples: np.ndarray
    prior: str
    entropy: float
    ti: Estimate
    pi: Estimate
    pi_method: str
    lower: Limit
    upper: Limit | None
    gap: float | None
    effective_pi: Estimate | None
    hi: Estimate | None
    ehi: float | None
    ehi_bias: Limit | None
    regret: Estimate | None
    fitted: Model


@dataclass(frozen=True)
class Summary:
    """The interval on the leakiest target, allowing for all targets and models. `model` gave its lower end."""

    target: str
    model: str
    lower: Limit
    upper: Limit | None
    sentence: str


def _value(number: Estimate | Limit | None) -> float | None:
    return None if number is None else number.value


_FIGURES: list[tuple[str, Callable[[ModelBounds], float | None]]] = [
    ("TI", lambda row: row.ti.value),
    ("PI", lambda row: row.pi.value),
    ("se of PI", lambda row: row.pi.se),
    ("Effective PI", lambda row: _value(row.effective_pi)),
    ("HI (no bound)", lambda row: _value(row.hi)),
    ("eHI", lambda row: row.ehi),
    ("Regret", lambda row: _value(row.regret)),
    ("At least", lambda row: row.lower.value),
    ("At most", lambda row: _value(row.upper)),
]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bounds(Result):
    """`results` has one entry for each target and model; `bounds["lr1"]` or `bounds[target, model]` picks one.

    `lower` and `upper` are the run's summary. `pi`, `ti` and the other figures of `ModelBounds` are those of
    `best`, the model that gave the lower limit, which with one target and one model is simply that model.
    """

    kind = "bounds"
    unit = "bit"

    results: tuple[ModelBounds, ...]
    best: ModelBounds
    summary: Summary
    snr: LineChart | None

    @property
    def lower(self) -> Limit:
        return self.summary.lower

    @property
    def upper(self) -> Limit | None:
        return self.summary.upper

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

    def records(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(ModelBounds) if field.name != "fitted"]
        return [{name: getattr(row, name) for name in names} for row in self.results]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"summary": plain(self.summary)}

    def view(self) -> View:
        several = len({row.target for row in self.results}) > 1
        labels = [f"{row.target}, {row.model}" if several else row.model for row in self.results]
        charts: list[Chart] = [] if self.snr is None else [self.snr]
        charts.append(
            IntervalChart(
                "Learnable information",
                "Information (bit a trace)",
                labels,
                [row.lower.value for row in self.results],
                [_value(row.upper) for row in self.results],
                [row.pi.value for row in self.results],
                "PI",
            )
        )
        limits = [
            NamedLimit(f"{label}: {name} (bit)", limit)
            for label, row in zip(labels, self.results, strict=True)
            for name, limit in (
                ("at least", row.lower),
                ("at most", row.upper),
                ("eHI bias at most", row.ehi_bias),
            )
            if limit is not None
        ]
        return View(
            "Leakage bounds",
            self.summary.sentence,
            self._facts(several),
            limits,
            self._tables(several),
            charts,
        )

    def _facts(self, several: bool) -> list[tuple[str, str]]:
        settings, first = self.settings, self.results[0]
        test = settings["test"]
        facts = [] if several else [("Target", first.target)]
        facts.append(
            ("Traces", f"{settings['data']['rows']:,}" + (f", and {test['rows']:,} to test" if test else ""))
        )
        samples = "" if several and settings["poi"] else describe_samples(first.samples)
        if settings["poi"]:
            rule = (
                f"up to {settings['poi']} for each share"
                if settings["shares"]
                else f"the {settings['poi']} best"
            )
            rule += " by SNR" if test else " by SNR, chosen anew inside each fold"
            samples = f"{samples} ({rule})" if samples else rule
        facts.append(("Samples", samples))
        if settings["shares"] and not several:
            facts.append(("Shares", ", ".join(settings["shares"])))
        facts.append(("Prior", settings["prior"] + ("" if several else f", H(Y) = {first.entropy:.5f} bit")))
        methods = {row.model: row.pi_method for row in self.results}
        alike = len(set(methods.values())) == 1
        facts.append(
            ("PI", first.pi_method if alike else "; ".join(f"{name}: {how}" for name, how in methods.items()))
        )
        return facts

    def _tables(self, several: bool) -> list[Table]:
        figures = [(name, get) for name, get in _FIGURES if any(get(row) is not None for row in self.results)]
        columns = [Column("Target")] * several + [Column("Model")] + [Column(name, 5) for name, _ in figures]
        rows: list[list[Cell]] = [
            [*[row.target] * several, row.model, *(get(row) for _, get in figures)] for row in self.results
        ]
        tables = [Table("Information (bit a trace)", columns, rows)]
        if several:
            targets = {row.target: row for row in self.results}.values()
            details = [(row.target, row.prior, row.entropy, describe_samples(row.samples)) for row in targets]
            headings = [Column("Target"), Column("Prior"), Column("H(Y) (bit)", 5), Column("Samples")]
            tables.insert(0, Table("Targets", headings, details))
        return tables
