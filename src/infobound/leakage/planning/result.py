"""A plan, and how it reads."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from infobound.errors import DataError
from infobound.results import Guarantee, Limit, Result
from infobound.results.views import Cell, Column, LineChart, Series, Table, View

MAX_TRACES = 10**18


@dataclass(frozen=True)
class PlanRow:
    """What one theorem says of one model.

    With `traces` profiling traces, the `quantity` is at most `slack` bits; `given` names the one that was
    asked for, and `limit` holds the statement. The other is None when the row `needs` more settings, when it
    has only an estimate, or when over 1e18 traces would be needed. A `vacuous` limit is no smaller than H(Y).

    The practical law `constant` / N gives `estimated_slack` or `estimated_traces`. It is no bound, and it is
    `rough` with fewer than ten traces a parameter.
    """

    model: str
    source: str
    quantity: str
    guarantee: Guarantee
    rate: str
    assumptions: str
    given: Literal["traces", "slack"]
    traces: int | None
    slack: float | None
    limit: Limit | None
    vacuous: bool
    needs: str | None
    estimated_slack: float | None
    estimated_traces: int | None
    rough: bool
    constant: float | None
    bound: Callable[[int], float] | None = dataclasses.field(repr=False, compare=False)

    @property
    def asked(self) -> tuple[str, float | None]:
        return self.given, getattr(self, self.given)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan(Result):
    """One row for each question, model and theorem. `entropy` is H(Y) in bits."""

    kind = "plan"
    unit = "bit"

    rows: tuple[PlanRow, ...]
    entropy: float

    def row(self, model: str, source: str) -> PlanRow:
        """The first row of a model and a theorem, such as ("lr1", "Cor. 2")."""
        for row in self.rows:
            if (row.model, row.source) == (model, source):
                return row
        known = "; ".join(dict.fromkeys(f"{row.model}, {row.source}" for row in self.rows))
        raise DataError(f"The plan has no row for {model}, {source}. It has: {known}.")

    def records(self) -> list[dict[str, Any]]:
        return [{name: value for name, value in vars(row).items() if name != "bound"} for row in self.rows]

    def view(self) -> View:
        questions: dict[tuple[str, float | None], list[PlanRow]] = {}
        for row in self.rows:
            questions.setdefault(row.asked, []).append(row)
        first = next(iter(questions.values()))
        return View(
            title="Profiling plan",
            conclusion=_conclusion(first),
            facts=[
                ("Classes", f"{self.settings['classes']:,}, {self.settings['prior']}"),
                ("H(Y)", f"{self.entropy:.5g} bit; a limit this large is vacuous"),
                ("Samples", f"{self.settings['dimensions']:,}"),
            ],
            tables=[*map(self._table, questions.values()), _assumptions(first)],
            charts=[
                LineChart(
                    "Slack against traces", "Traces", "Slack (bit)", list(self._series(first)), True, True
                )
            ],
        )

    def _table(self, rows: list[PlanRow]) -> Table:
        if rows[0].given == "traces":
            title, unit = f"Slack with {rows[0].traces:,} traces", "bit"
        else:
            title, unit = f"Traces for a slack of {rows[0].slack:g} bit", "traces"
        headings = [
            "Model",
            "Theorem",
            "Slack",
            "Guarantee",
            f"Proven ({unit})",
            f"Estimate ({unit})",
            "Remark",
        ]
        level = f"{100 * self.settings['confidence']:.10g}% confidence"
        cells: list[list[Cell]] = [
            [
                row.model,
                row.source,
                row.quantity,
                level if row.guarantee == "confidence" else row.guarantee,
                *_answers(row),
                _remark(row),
            ]
            for row in rows
        ]
        return Table(title, [Column(heading) for heading in headings], cells)

    def _series(self, rows: list[PlanRow]) -> Iterator[Series]:
        """Each model's tightest limit on what it loses, where that says anything, and its practical law."""
        reach = max(10**9, *(10 * (row.traces or 0) for row in rows if row.given == "traces"), 0)
        sizes = np.geomspace(100, float(min(reach, MAX_TRACES)), 36).round()
        for model, main in _main_rows(rows).items():
            bounds = [row.bound for row in rows if row.model == model and _is_loss(row) and row.bound]
            proven = [min((bound(int(size)) for bound in bounds), default=math.inf) for size in sizes]
            estimated = (main.constant or math.inf) / sizes
            averaged = any(row.model == model and row.guarantee == "expectation" for row in rows)
            bound_name = "proven on average" if averaged else "proven"
            for name, values in ((bound_name, np.array(proven)), ("estimate", estimated)):
                shown = values < self.entropy
                if shown.any():
                    style: Literal["line", "dashed"] = "dashed" if name == "estimate" else "line"
                    yield Series(f"{model}, {name}", sizes[shown], values[shown], style=style, group=model)


def _is_loss(row: PlanRow) -> bool:
    """Whether the row measures a model's distance from its own limit."""
    return row.quantity in ("MI - PI", "LI - PI", "eHI - MI")


def _main_rows(rows: list[PlanRow]) -> dict[str, PlanRow]:
    """The row with each model's most specific estimate."""
    return {row.model: row for row in rows if _is_loss(row) and row.constant is not None}


def _assumptions(rows: list[PlanRow]) -> Table:
    sources: dict[tuple[str, str, str], list[str]] = {}
    for row in rows:
        sources.setdefault((row.model, row.rate, row.assumptions), []).append(row.source)
    return Table(
        "What each theorem assumes, besides independent traces",
        [Column("Model"), Column("Theorem"), Column("Rate"), Column("Assumptions")],
        [[model, "; ".join(names), rate, text] for (model, rate, text), names in sources.items()],
    )


def _answers(row: PlanRow) -> tuple[Cell, Cell]:
    if row.given == "traces":
        return "unbounded" if row.slack == math.inf else row.slack, row.estimated_slack
    return _count(row.traces, row.bound is not None), _count(row.estimated_traces, row.constant is not None)


def _count(traces: int | None, computed: bool) -> Cell:
    if traces is None:
        return f"over {MAX_TRACES:.0e}" if computed else None
    return traces if traces < 10**12 else float(traces)


def _remark(row: PlanRow) -> str:
    rough = "rough estimate" if row.estimated_slack or row.estimated_traces else "no estimate yet"
    remarks = {"vacuous": row.vacuous, f"needs {row.needs}": row.needs, rough: row.rough}
    return "; ".join(text for text, applies in remarks.items() if applies)


def _conclusion(rows: list[PlanRow]) -> str:
    main, asked = _main_rows(rows), rows[0]
    if asked.given == "traces":
        answers = {
            m: f"{row.estimated_slack:.2g} bit"
            for m, row in main.items()
            if row.estimated_slack is not None and not row.rough
        }
        opening = (
            f"With {asked.traces:,} traces, the slack (how far a model stays from its own limit) is about"
        )
        missing = f"{asked.traces:,} traces are too few to estimate the slack of"
    else:
        answers = {m: _about(row) for m, row in main.items() if row.estimated_traces}
        opening = f"A slack of {asked.slack:g} bit (how far a model stays from its own limit) takes about"
        missing = f"Over {MAX_TRACES:.0e} traces would be needed for"
    sentences = []
    if answers:
        listed = ", ".join(f"{answer} for {model}" for model, answer in answers.items())
        sentences.append(f"{opening} {listed}. That is the 1/N estimate, not a bound.")
    if left_out := [model for model in main if model not in answers]:
        sentences.append(f"{missing} {', '.join(left_out)}.")
    if vacuous := sum(row.vacuous for row in rows):
        proven = sum(row.bound is not None for row in rows)
        sentences.append(
            f"Of the {proven} proven limits, {vacuous} {'is' if vacuous == 1 else 'are'} vacuous."
        )
    return " ".join([*sentences, "A learning curve on a small pilot measures the rate of a real device."])


def _about(row: PlanRow) -> str:
    rounded = float(f"{row.estimated_traces:.2g}")
    return f"{rounded:{',.0f' if rounded < 1e12 else '.1e'}} traces" + " (roughly)" * row.rough
