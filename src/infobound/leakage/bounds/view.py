"""What the bounds show: first one row and one bar for each target, and then each model's detail."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from infobound.data.ranges import describe_samples
from infobound.leakage.bounds.rows import ModelBounds, Summary, TargetBounds
from infobound.results import Estimate, Limit
from infobound.results.views import (
    Cell,
    Chart,
    Column,
    IntervalChart,
    LineChart,
    NamedLimit,
    Side,
    Table,
    View,
)


def _value(number: Estimate | Limit | None) -> float | None:
    return None if number is None else number.value


_FIGURES: list[tuple[Column, Callable[[ModelBounds], float | None]]] = [
    (Column("TI", 5), lambda row: row.ti.value),
    (Column("PI", 5), lambda row: row.pi.value),
    (Column("se of PI", 5), lambda row: row.pi.se),
    (Column("Effective PI", 5), lambda row: _value(row.effective_pi)),
    (Column("HI (no bound)", 5), lambda row: _value(row.hi)),
    (Column("eHI", 5), lambda row: row.ehi),
    (Column("Regret", 5), lambda row: _value(row.regret)),
]


def bounds_view(
    rows: Sequence[ModelBounds],
    targets: Sequence[TargetBounds],
    summary: Summary,
    snr: LineChart | None,
    settings: Mapping[str, Any],
) -> View:
    several = len(targets) > 1
    tables = [target_table(targets)] * several + [_models(rows, several), *addition_tables(rows, summary)]
    charts: list[Chart] = [target_bars(rows, targets), *([] if snr is None else [snr])]
    facts = _facts(rows, settings, several)
    return View("Leakage bounds", summary.sentence, facts, _limits(rows, summary, several), tables, charts)


def target_bars(rows: Sequence[ModelBounds], targets: Sequence[TargetBounds]) -> IntervalChart:
    shown: Sequence[ModelBounds | TargetBounds] = targets if len(targets) > 1 else rows
    pis = {(row.target, row.model): row.pi.value for row in rows}
    return IntervalChart(
        "Information",
        "Information (bit a trace)",
        [each.target if len(targets) > 1 else each.model for each in shown],
        [each.lower.value for each in shown],
        [each.upper.value if each.upper and each.upper.value < each.entropy else None for each in shown],
        [pis[each.target, each.model] for each in shown],
        "PI",
    )


def _limits(rows: Sequence[ModelBounds], summary: Summary, several: bool) -> list[NamedLimit]:
    """The run's own, and for one target each model's, with what they cover."""
    run = "The leakiest target" if several else "All models"
    limits: list[tuple[str, Limit | None, Side]] = []
    if len(rows) > 1:
        limits += [
            (f"{run}: at least (bit)", summary.lower, "lower"),
            (f"{run}: at most (bit)", summary.upper, "upper"),
        ]
    limits.append(("Attack traces: at least", summary.attack_traces, "lower"))
    limits.append(("Attack traces for all parts: at least", summary.key_traces, "lower"))
    limits.append(("Sensitivity of the search, no limit on the device (bit)", summary.sensitivity, "upper"))
    for row in () if several else rows:
        limits += [
            (f"{row.model}: at least (bit)", row.lower, "lower"),
            (f"{row.model}: at most (bit)", row.upper, "upper"),
            (f"{row.model}: eHI bias at most (bit)", row.ehi_bias, "upper"),
        ]
    return [NamedLimit(name, limit, side) for name, limit, side in limits if limit is not None]


def _facts(rows: Sequence[ModelBounds], settings: Mapping[str, Any], several: bool) -> list[tuple[str, str]]:
    first, test = rows[0], settings["test"]
    facts = [] if several else [("Target", first.target)]
    facts.append(
        ("Traces", f"{settings['data']['rows']:,}" + (f", and {test['rows']:,} to test" if test else ""))
    )
    if given := [row for row in rows if not row.choices]:
        samples = "" if several and settings["poi"] else describe_samples(given[0].samples)
        if settings["poi"]:
            rule = (
                f"up to {settings['poi']} for each share"
                if settings["shares"]
                else f"the {settings['poi']} best"
            )
            rule += " by SNR" if test else " by SNR, chosen anew inside each fold"
            samples = f"{samples} ({rule})" if samples else rule
        names = ", ".join(dict.fromkeys(row.model for row in given))
        facts.append(("Samples", samples if len(given) == len(rows) else f"{samples}, for {names}"))
    for row in rows:
        if row.choices and not several:
            facts.append((f"Model {row.model}", "chose " + _choices(row.choices)))
    if settings["shares"] and not several:
        facts.append(("Shares", ", ".join(settings["shares"])))
    if settings["shuffled_by"]:
        facts.append(("Shuffled by", f"{settings['shuffled_by']}, which only profiling reads"))
    facts.append(("Prior", settings["prior"] + ("" if several else f", H(Y) = {first.entropy:.5f} bit")))
    methods = {row.model: row.pi_method for row in rows}
    alike = len(set(methods.values())) == 1
    facts.append(
        ("PI", first.pi_method if alike else "; ".join(f"{name}: {how}" for name, how in methods.items()))
    )
    if several:  # With one target, each of these stands beside its limit.
        scopes = {row.model: row.upper.covers for row in rows if row.upper and not row.choices}
        facts += [(f"Limit of {model}", f"covers {covers}") for model, covers in scopes.items()]
    return facts


def _choices(choices: Mapping[str, Any]) -> str:
    def spelled(value: Any) -> str:
        if isinstance(value, list):
            return " and ".join(f"({_choices(each)})" for each in value)
        return f"{value:g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name} {spelled(value)}" for name, value in choices.items())


def target_table(targets: Sequence[TargetBounds]) -> Table:
    columns = [
        Column("Target"),
        Column("At least", side="lower", digits=3),
        Column("At most", side="upper", digits=3),
        Column("H(Y)", side="upper", digits=3),
    ]
    columns += [Column("Model"), Column("Attack traces, at least")]
    rows: list[list[Cell]] = [
        [
            each.target,
            each.lower.value,
            _value(each.upper),
            each.entropy,
            each.model if each.lower.value else None,
            _value(each.attack_traces),
        ]
        for each in targets
    ]
    count = len(columns) - all(each.attack_traces is None for each in targets)
    return Table(
        "Each target, allowing for all (bit a trace)", columns[:count], [row[:count] for row in rows]
    )


def addition_tables(rows: Sequence[ModelBounds], summary: Summary) -> list[Table]:
    """For the leakiest target."""
    columns = [Column("Intermediate"), Column("PI lost without it", 5), Column("se", 5)]
    return [
        Table(
            f"What each intermediate adds to {row.target} (bit a trace, estimates)",
            columns,
            [[name, each.value, each.se] for name, each in row.adds.items()],
        )
        for row in rows
        if row.adds and row.target == summary.target
    ]


def _models(rows: Sequence[ModelBounds], several: bool) -> Table:
    figures = [
        *_FIGURES,
        (Column("At least", 5, "lower"), lambda row: row.lower.value),
        (Column("At most", 5, "upper"), lambda row: _value(row.upper)),
    ]
    figures = [(column, get) for column, get in figures if any(get(row) is not None for row in rows)]
    columns = [Column("Target")] * several + [Column("Model"), *(column for column, _ in figures)]
    cells: list[list[Cell]] = [
        [*[row.target] * several, row.model, *(get(row) for _, get in figures)] for row in rows
    ]
    if several:
        columns.append(Column("Samples"))
        for line, row in zip(cells, rows, strict=True):
            line.append(_choices(row.choices) if row.choices else describe_samples(row.samples))
    return Table("Information (bit a trace)", columns, cells)
