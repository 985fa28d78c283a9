"""How a floor reads: its sentence, limits, tables and charts."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from infobound.results import Limit
from infobound.results.rounding import rounded_down
from infobound.results.views import Cell, Chart, Column, HeatMap, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.floor.hardest import PARTNERS, hardest_gallery, hardest_points
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat, format_budget

if TYPE_CHECKING:
    from infobound.robustness.floor.result import BudgetFloor, Floor

HARDEST = 6
MEASURES = {
    "cross_entropy": "Cross-entropy (nat)",
    "error_rate": "Error rate",
    "collision_probability": "Collision probability",
}


def floor_view(floor: "Floor") -> View:
    featured = _featured(floor)
    return View(
        title="Loss floor",
        conclusion=" ".join(_sentences(floor, featured)),
        facts=list(_facts(floor)),
        limits=list(_limits(floor, featured)),
        tables=[table for table in _tables(floor, featured) if table.rows],
        charts=list(_charts(floor, featured)),
    )


def _featured(floor: "Floor") -> "BudgetFloor":
    """The budget that a sweep shows in detail: the one nearest to half its highest floor."""
    top = floor.entries[-1].cross_entropy
    telling = [entry for entry in floor.entries if entry.conflicts] or floor.entries[-1:]
    return min(telling, key=lambda entry: abs(entry.cross_entropy - top / 2))


def _budget(entry: "BudgetFloor") -> str:
    return "graph" if entry.epsilon is None else format_budget(entry.epsilon)


def _at(entry: "BudgetFloor") -> str:
    return "" if entry.epsilon is None else f" at epsilon {_budget(entry)}"


def _sentences(floor: "Floor", featured: "BudgetFloor") -> Iterator[str]:
    points, last = f"these {len(floor.points):,} points", floor.entries[-1]
    attack = "Under the given conflicts" if floor.threat is None else f"Under {floor.threat.norm} attack"
    if last.conflicts == 0:
        yield (
            f"No two of {points} conflict{_at(last)}, so the floor is 0 and the bound is empty: it does not "
            "show that a robust classifier exists for the population."
        )
    else:
        yield (
            f"{attack}{_at(featured)}, no classifier can have a cross-entropy below "
            f"{rounded_down(featured.cross_entropy)} nat or an error rate below "
            f"{rounded_down(featured.error_rate)} on {points}."
        )
        if featured is not last:
            yield f"The floor rises to {rounded_down(last.cross_entropy)} nat{_at(last)}."
        if floor.entries[0].conflicts == 0:
            yield "Where the floor is 0, the bound is empty."
        yield from _tightness(floor, featured)
    if floor.first_conflict is not None:
        epsilon, (first, second) = floor.first_conflict.epsilon, floor.first_conflict.rows
        yield f"The first conflict is at epsilon {epsilon:.6g} (rows {first} and {second})."


def _tightness(floor: "Floor", featured: "BudgetFloor") -> Iterator[str]:
    if floor.guarantee == "exact":
        gap = max(max(entry.certificate.gap, entry.certificate.error_gap) for entry in floor.entries)
        within = f" to within {gap:.1e}" if gap > 1e-9 else ""
        yield f"The floor is exact: a classifier attains it{within}."
        return
    loose = (
        featured
        if featured.guarantee != "exact"
        else next(e for e in floor.entries if e.guarantee != "exact")
    )
    place = _at(loose) if len(floor.entries) > 1 else ""
    stopped = loose.certificate.solution.stopped
    reason = (
        f"the search ended early ({stopped})"
        if stopped
        else f"conflict sets of up to {loose.order} points were used"
    )
    yield f"The bound is proven, but the exact floor{place} may be higher: {reason}."
    capped = next((entry for entry in floor.entries if entry.capped), None)
    if capped is not None:
        fix = " Raise --order." if floor.threat is not None else ""
        yield (
            f"Sets of {capped.order} can never force more than ln {capped.order} = "
            f"{math.log(capped.order):.4f} nat, and that limit is what binds{_at(capped)}.{fix}"
        )


def sample_facts(points: Points, threat: Threat | None) -> Iterator[tuple[str, str]]:
    classes = [f"{name} ({count:,})" for name, count in zip(points.classes, points.counts, strict=True)]
    weighted = ", weighted" if (points.weights != points.weights[0]).any() else ""
    yield "Points", f"{len(points):,}{weighted}"
    yield "Classes", ", ".join(classes) if len(classes) <= 12 else f"{len(classes):,}"
    if threat is not None:
        box = f", inside [{threat.box[0]:g}, {threat.box[1]:g}]" if isinstance(threat.box, tuple) else ""
        scale = float(points.scale / (points.grid or 1))
        yield "Attack", f"{threat.norm} on {'x' if scale == 1 else f'x / {scale:g}'}{box}"


def _facts(floor: "Floor") -> Iterator[tuple[str, str]]:
    yield from sample_facts(floor.points, floor.threat)
    yield "H(Y)", f"{floor.entropy:.6f} nat"


def _limits(floor: "Floor", entry: "BudgetFloor") -> Iterator[NamedLimit]:
    covers = "every classifier under this attack, on these points"
    if entry.guarantee != "exact":
        covers += "; it is a proven lower bound, and the exact floor may be higher"
    limits = {
        "{}cross-entropy at least (nat)": Limit(entry.cross_entropy, entry.guarantee, covers),
        "{}error rate at least": Limit(entry.error_rate, entry.guarantee, covers),
    }
    names = "{}population cross-entropy at least (nat)", "{}robust PI at most (bit)"
    for name, limit in (*limits.items(), *zip(names, floor.population_limits(entry), strict=True)):
        if limit is not None:
            yield NamedLimit(
                name.format("" if entry.epsilon is None else f"epsilon {_budget(entry)}: "), limit
            )


def _tables(floor: "Floor", featured: "BudgetFloor") -> Iterator[Table]:
    many = len(floor.points.classes) > 2 or floor.guarantee != "exact"
    columns = [
        Column("Epsilon"),
        Column("Conflicts"),
        Column("Collision probability"),
        Column("Cross-entropy (nat)", 10),
    ]
    columns += [Column("Error rate", 6), Column("Errors"), *[Column("Order"), Column("Guarantee")] * many]
    rows: list[list[Cell]] = [
        [
            *(_budget(entry), entry.conflicts, entry.collision_probability, entry.cross_entropy),
            *(entry.error_rate, entry.errors, *[entry.order, entry.guarantee] * many),
            entry.certificate.gap,
        ]
        for entry in floor.entries
    ]
    yield Table("Floor on these points", [*columns, Column("Gap (nat)", 10)], rows)
    limits = [(entry, floor.population_limits(entry)) for entry in floor.entries if len(floor.entries) > 1]
    yield Table(
        f"Limits on the population, each at {100 * floor.confidence:g}% confidence",
        [Column("Epsilon"), Column("Cross-entropy at least (nat)", 6), Column("Robust PI at most (bit)", 6)],
        [[_budget(entry), loss.value, pi.value] for entry, (loss, pi) in limits if loss and pi],
    )
    yield Table(
        "Floor against sample size",
        [
            Column("Epsilon"),
            Column("Points a class"),
            *(Column(name, 6) for name in ("Cross-entropy (nat)", "sd", "Error rate")),
        ],
        [
            [
                _budget(entry),
                draws.size,
                draws.cross_entropy.mean(),
                _spread(draws.cross_entropy),
                draws.error_rate.mean(),
            ]
            for entry in floor.entries
            for draws in entry.subsamples
        ],
    )
    yield Table(
        f"Hardest points{_at(featured)}",
        [Column("Row"), Column("Class"), Column("Best probability q", 4), Column("Collides with rows")],
        [
            [str(point.row), str(point.label), point.q, _some(point.collides_with)]
            for point in hardest_points(floor.points, featured.certificate.solution.cross_entropy, HARDEST)
        ],
    )
    if featured.one_against_one is not None:
        losses, errors, names = *vars(featured.one_against_one).values(), floor.points.classes
        pairs = sorted(np.argwhere(np.triu(losses > 0)).tolist(), key=lambda pair: -losses[*pair])[:HARDEST]
        yield Table(
            f"Most confusable classes{_at(featured)}",
            [Column("Classes"), Column("Cross-entropy (nat)", 6), Column("Error rate", 6)],
            [[f"{names[a]} and {names[b]}", losses[a, b], errors[a, b]] for a, b in pairs],
        )


def _spread(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def _some(rows: tuple[int, ...]) -> str:
    more = f" and {len(rows) - PARTNERS:,} more" if len(rows) > PARTNERS else ""
    return ", ".join(map(str, rows[:PARTNERS])) + more


def _charts(floor: "Floor", featured: "BudgetFloor") -> Iterator[Chart]:
    if len(floor.entries) > 1 or not featured.subsamples:
        yield from _budget_charts(floor)
    per_class = len(floor.points) / len(floor.points.classes)
    if featured.subsamples:
        draws = np.array([part.cross_entropy for part in featured.subsamples])
        sizes = [part.size for part in featured.subsamples]
        series = [
            Series(
                "subsamples (mean and range)", sizes, draws.mean(axis=1), draws.min(axis=1), draws.max(axis=1)
            ),
            Series("all points", [per_class], [featured.cross_entropy], style="points"),
        ]
        title = f"Floor against sample size{_at(featured)}"
        yield LineChart(title, "Points a class", MEASURES["cross_entropy"], series, log_x=True)
    if featured.one_against_one is not None:
        names = list(map(str, floor.points.classes))
        title = f"One-against-one floors{_at(featured)}"
        yield HeatMap(title, MEASURES["cross_entropy"], names, featured.one_against_one.cross_entropy)
    title = f"Hardest points{_at(featured)} (left) and the points they collide with"
    gallery = hardest_gallery(title, floor.points, featured.certificate.solution.cross_entropy, HARDEST)
    if gallery is not None:
        yield gallery


def _budget_charts(floor: "Floor") -> Iterator[LineChart]:
    if floor.threat is None:
        q = np.sort(floor.q)[np.linspace(0, len(floor.q) - 1, min(200, len(floor.q))).astype(int)]
        series = [Series("q", np.linspace(0, 1, len(q)), q)]
        yield LineChart("Optimal probabilities", "Share of the points", "q", series)
        return
    budgets = [float(budget) for budget in floor.budgets]
    for name, label in MEASURES.items() if len(budgets) > 1 else list(MEASURES.items())[:1]:
        series = []
        for index, part in enumerate(floor.entries[0].subsamples):
            draws = np.array([getattr(entry.subsamples[index], name) for entry in floor.entries])
            spread = draws.mean(axis=1), draws.min(axis=1), draws.max(axis=1)
            series.append(Series(f"{part.size:,} a class", budgets, *spread))
        values = [getattr(entry, name) for entry in floor.entries]
        everything = f"all {len(floor.points):,} points"
        series.append(Series(everything, budgets, values, style="line" if len(budgets) > 1 else "points"))
        limits = [floor.population_limits(entry)[0] for entry in floor.entries]
        if name == "cross_entropy" and len(budgets) > 1 and all(limits):
            lowest = [limit.value for limit in limits if limit]
            series.append(
                Series(f"population, {100 * floor.confidence:g}% limit", budgets, lowest, style="dashed")
            )
        title = label if name == "collision_probability" else f"{label.removesuffix(' (nat)')} floor"
        yield LineChart(title, f"Budget ({floor.threat.norm})", label, series)
