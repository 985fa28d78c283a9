"""How a floor reads: its sentence, limits, tables and charts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from infobound.results import Limit
from infobound.results.findings import Finding
from infobound.results.rounding import rounded_down, rounded_up
from infobound.results.views import Chart, Column, HeatMap, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.conflicts.base import FirstConflict
from infobound.robustness.findings import Claim, Kind, at_budget, is_void
from infobound.robustness.floor import bracket
from infobound.robustness.floor.entry import BudgetFloor
from infobound.robustness.floor.hardest import PARTNERS, hardest_gallery, hardest_points
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.features import in_words
from infobound.robustness.threats.registry import FLOOR_ONLY
from infobound.robustness.wording import at, concluded

HARDEST = 6
LOSS = "Cross-entropy (nat)"
MEASURES = {
    "cross_entropy": LOSS,
    "error_rate": "Error rate",
    "collision_probability": "Collision probability",
}
EPSILON, ERROR_RATE = Column("Epsilon"), Column("Error rate", 6, "lower")


class FloorView:
    """A sweep shows one budget in detail: the `featured` one, nearest to half its highest floor."""

    def __init__(
        self,
        entries: Sequence[BudgetFloor],
        first: FirstConflict | None,
        confidence: float,
        findings: Sequence[Finding],
    ) -> None:
        self.entries, self.first_conflict, self.confidence = entries, first, confidence
        self.level = f"{100 * confidence:g}%"
        telling = [entry for entry in entries if entry.conflicts] or entries[-1:]
        half = entries[-1].cross_entropy / 2
        self.featured = min(telling, key=lambda entry: abs(entry.cross_entropy - half))
        self.points, self.threat = self.featured.certificate.sample, self.featured.certificate.threat
        self.optimum, self.at = self.featured.certificate.solution.cross_entropy, at(self.featured.epsilon)
        self.inexact = any(entry.guarantee != "exact" for entry in entries)
        self.own = at_budget(findings, self.featured.epsilon)
        self.findings = (*self.own, *findings)  # Of each kind, the conclusion quotes the first.
        self.sound = () if is_void(Claim.POPULATION, findings) else entries  # Whose population limits hold.
        self.population = [entry.population_limits(confidence) for entry in self.sound if len(entries) > 1]

    def view(self) -> View:
        return View(
            title="Loss floor",
            conclusion=" ".join(self._sentences()),
            facts=[
                *self.featured.certificate.facts(),
                ("H(Y)", f"{self.points.entropy:.6f} nat"),
                *bracket.ceiling_facts(self.featured),
            ],
            limits=self._limits(),
            tables=[table for table in self._tables() if table.rows],
            charts=list(self._charts()),
        )

    def _sentences(self) -> Iterator[str]:
        points, featured, last = f"these {len(self.points):,} points", self.featured, self.entries[-1]
        attack = "Under the given conflicts" if self.threat is None else f"Under {self.threat.norm} attack"
        yield from concluded(self.own, Kind.ENDS_CROSS)
        if self.sound:
            yield from bracket.bracket_sentences(featured, self.confidence)
            yield from concluded(self.own, Kind.CONSTANT_CEILING)
        attack = "On the sample" if featured.ceiling else attack
        fixed = in_words(self.threat.fixed) if self.threat is not None and self.threat.fixed else ""
        if empty := concluded(at_budget(self.findings, last.epsilon), Kind.NEVER_CONFLICT, Kind.NO_CONFLICTS):
            yield from empty
        else:
            yield (
                f"{attack}{self.at}{self._features(fixed)}, no {featured.certificate.classifiers} can have a "
                "cross-entropy below "
                f"{rounded_down(featured.cross_entropy)} nat or an error rate below "
                f"{rounded_down(featured.error_rate)} on {points}."
            )
            if featured is not last:
                yield f"The floor rises to {rounded_down(last.cross_entropy)} nat{at(last.epsilon)}."
            if self.entries[0].conflicts == 0:
                yield "Where the floor is 0, the bound is empty."
            yield from self._tightness()
            if rising := concluded(self.findings, Kind.STILL_RISING):
                yield from rising
                if (
                    self.threat
                    and self.threat.norm not in FLOOR_ONLY
                    and not self.threat.through
                    and not featured.ceiling
                ):
                    yield "--ceiling bounds that from above."
        if self.first_conflict is not None:
            epsilon, (first, second) = self.first_conflict.epsilon, self.first_conflict.rows
            yield f"The first conflict is at epsilon {epsilon:.6g} (rows {first} and {second})."

    def _features(self, fixed: str) -> str:
        own = self.threat is not None and bool(self.threat.feature_budgets)
        return " times each feature's own budget" * own + f", with {fixed} fixed" * bool(fixed)

    def _tightness(self) -> Iterator[str]:
        if not self.inexact:
            gap = max(max(entry.certificate.gap, entry.certificate.error_gap) for entry in self.entries)
            within = f" to within {float(rounded_up(gap, 2, 0)):.1e}" if gap > 1e-9 else ""
            yield f"The floor is exact: a classifier attains it{within}."
        yield from concluded(self.findings, Kind.LOW_ORDER, Kind.ENDED_EARLY)
        if capped := concluded(self.findings, Kind.CAPPED):
            yield from capped
            if self.threat is not None:
                yield "Raise --order."

    def _limits(self) -> list[NamedLimit]:
        entry = self.featured
        covers = f"every {entry.certificate.classifiers} under this attack, on these points"
        if entry.guarantee != "exact":
            covers += "; it is a proven lower bound, and the exact floor may be higher"
        population, robust_pi = entry.population_limits(self.confidence)
        limits: dict[str, Limit | None] = {
            "cross-entropy at least (nat)": Limit(entry.cross_entropy, entry.guarantee, covers),
            "error rate at least": Limit(entry.error_rate, entry.guarantee, covers),
        }
        if self.sound:
            limits |= {
                "population cross-entropy at least (nat)": population,
                "population error rate at least": entry.population_error(self.confidence),
                "robust PI at most (bit)": robust_pi,
            }
        place = "" if entry.epsilon is None else f"epsilon {_budget(entry)}: "
        named = [
            NamedLimit(place + name, limit, "upper" if limit is robust_pi else "lower")
            for name, limit in limits.items()
            if limit
        ]
        return [*named, *bracket.ceiling_limits(entry, place)] if self.sound else named

    def _tables(self) -> Iterator[Table]:
        columns = {
            "conflicts": Column("Conflicts"),
            "collision_probability": Column("Collision probability"),
            "cross_entropy": Column(LOSS, 10, "lower"),
            "error_rate": ERROR_RATE,
            "errors": Column("Errors", None, "lower"),
        }
        if len(self.points.classes) > 2 or self.inexact:
            columns |= {"order": Column("Order"), "guarantee": Column("Guarantee")}
        rows = [
            [_budget(e), *(getattr(e, name) for name in columns), e.certificate.gap] for e in self.entries
        ]
        yield Table(
            "Floor on these points", [EPSILON, *columns.values(), Column("Gap (nat)", 10, "upper")], rows
        )
        yield from bracket.bracket_tables(self.sound, self.confidence)
        limits = zip(self.entries, self.population, strict=False)
        least = Column("Cross-entropy at least (nat)", 6, "lower")
        most = Column("Robust PI at most (bit)", 6, "upper")
        yield Table(
            f"Limits on the population, each at {self.level} confidence",
            [EPSILON, least, most],
            [[_budget(entry), loss.value, pi.value] for entry, (loss, pi) in limits if loss and pi],
        )
        yield Table(
            "Floor against sample size",
            [EPSILON, Column("Points a class"), Column(LOSS, 6, "lower"), Column("sd", 6), ERROR_RATE],
            [
                [_budget(entry), draws.size, *_mean_and_sd(draws.cross_entropy), draws.error_rate.mean()]
                for entry in self.entries
                for draws in entry.subsamples
            ],
        )
        hardest = hardest_points(self.points, self.optimum, HARDEST)
        yield Table(
            f"Hardest points{self.at}",
            [Column("Row"), Column("Class"), Column("Best probability q", 4), Column("Collides with rows")],
            [[str(point.row), str(point.label), point.q, _some(point.collides_with)] for point in hardest],
        )
        if matrices := self.featured.one_against_one:
            losses, errors, names = matrices.cross_entropy, matrices.error_rate, self.points.classes
            pairs = sorted(np.argwhere(np.triu(losses > 0)).tolist(), key=lambda pair: -losses[*pair])
            yield Table(
                f"Most confusable classes{self.at}",
                [Column("Classes"), Column(LOSS, 6, "lower"), ERROR_RATE],
                [[f"{names[a]} and {names[b]}", losses[a, b], errors[a, b]] for a, b in pairs[:HARDEST]],
            )

    def _charts(self) -> Iterator[Chart]:
        featured, points = self.featured, self.points
        if self.threat is None:
            q = np.sort(self.optimum.q)[np.linspace(0, len(points) - 1, min(200, len(points))).astype(int)]
            series = [Series("q", np.linspace(0, 1, len(q)), q)]
            yield LineChart("Optimal probabilities", "Share of the points", "q", series)
        elif len(self.entries) > 1:
            yield from (self._budget_chart(name, self.threat.norm) for name in MEASURES)
        elif not featured.subsamples:
            yield self._budget_chart("cross_entropy", self.threat.norm)
        if parts := featured.subsamples:
            sizes, draws = [part.size for part in parts], [part.cross_entropy for part in parts]
            series = [
                _band("subsamples (mean and range)", sizes, draws),
                Series(
                    "all points",
                    [len(points) / len(points.classes)],
                    [featured.cross_entropy],
                    style="points",
                ),
            ]
            yield LineChart(f"Floor against sample size{self.at}", "Points a class", LOSS, series, log_x=True)
        if matrices := featured.one_against_one:
            names = list(map(str, points.classes))
            yield HeatMap(f"One-against-one floors{self.at}", LOSS, names, matrices.cross_entropy)
        title = f"Hardest points{self.at} (left) and the points they collide with"
        if gallery := hardest_gallery(title, points, self.optimum, HARDEST):
            yield gallery

    def _budget_chart(self, name: str, norm: str) -> LineChart:
        entries, label = self.entries, MEASURES[name]
        budgets = [float(entry.epsilon or 0) for entry in entries]
        series = [
            _band(f"{parts[0].size:,} a class", budgets, [getattr(part, name) for part in parts])
            for parts in zip(*(entry.subsamples for entry in entries), strict=True)
        ]
        values, everything = [getattr(entry, name) for entry in entries], f"all {len(self.points):,} points"
        series.append(Series(everything, budgets, values, style="line" if len(budgets) > 1 else "points"))
        if name == "cross_entropy" and (lowest := [loss.value for loss, _ in self.population if loss]):
            series.append(Series(f"population, {self.level} limit", budgets, lowest, style="dashed"))
        series += bracket.ceiling_series(self.sound, name, self.level)
        title = label if name == "collision_probability" else f"{label.removesuffix(' (nat)')} floor"
        return LineChart(title, f"Budget ({norm})", label, series)


def _budget(entry: BudgetFloor) -> str:
    return "graph" if entry.epsilon is None else format_budget(entry.epsilon)


def _band(label: str, x: Sequence[float], draws: Any) -> Series:
    return Series(label, x, np.mean(draws, axis=1), np.min(draws, axis=1), np.max(draws, axis=1))


def _mean_and_sd(values: np.ndarray) -> tuple[float, float | None]:
    return values.mean(), float(values.std(ddof=1)) if len(values) > 1 else None


def _some(rows: tuple[int, ...]) -> str:
    more = f" and {len(rows) - PARTNERS:,} more" if len(rows) > PARTNERS else ""
    return ", ".join(map(str, rows[:PARTNERS])) + more
