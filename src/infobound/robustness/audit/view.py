"""How an audit reads: its sentences, limits, tables and charts."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from infobound.results import Limit
from infobound.results.findings import Finding
from infobound.results.rounding import rounded_down, rounded_up
from infobound.results.views import Cell, Column, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.audit.score import Score
from infobound.robustness.findings import Claim, Kind, is_void, of_kind
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.robustness.wording import concluded

MOST_CLASSES = 10  # Of more, the table shows those with the highest loss.
LOOSE = 2  # A certified loss of more than this many times the measured one says little.
UNSPLIT = [kind for kind in Kind if "FIRST_LAYER" in kind.name]


def audit_view(scores: Sequence[Score], settings: Mapping[str, Any], findings: Sequence[Finding]) -> View:
    threat = settings["threat"]
    box = "none" if threat["box"] is None else "[{:g}, {:g}]".format(*threat["box"])
    attacks = list(dict.fromkeys(attack for score in scores for attack in score.attacks))
    warning = concluded(findings, Kind.NEAR_CHANCE) if "mean" in settings else []
    return View(
        title="Audit against the floor",
        conclusion=" ".join([*warning, *_sentences(scores, findings)]),
        facts=[
            ("Model", ", weights ".join(filter(None, (settings["model"], settings["weights"])))),
            ("Classes", ", ".join(map(str, settings["classes"]))),
            ("Threat", f"{threat['norm']}, box {box}"),
            *Threat(**threat).feature_facts(),
            ("Attacks", ", ".join(attacks)),
            *(
                ("First layer", f"no share of the gap is split off: {why}")
                for why in concluded(findings, *UNSPLIT)
            ),
        ],
        limits=[limit for score in scores for limit in _limits(score)],
        tables=list(_tables(scores, attacks)),
        charts=[
            _chart(scores, threat["norm"], "Cross-entropy (nat)", "cross_entropy", "floor"),
            _chart(scores, threat["norm"], "Error rate", "error_rate", "floor_error_rate"),
        ],
    )


def _is_loose(score: Score) -> bool:
    """Whether its proof neither comes near the attacks, nor shows that the model beats a constant."""
    useful = max(LOOSE * score.robust_cross_entropy, score.constant_cross_entropy)
    return useful < (score.certified_cross_entropy or 0) < math.inf


def _outcome(score: Score, is_mean: bool) -> str:
    """What is known of the model's loss and error rate, and whether a constant does better."""
    loss, certified = score.robust_cross_entropy, score.certified_cross_entropy
    if is_mean:
        return f"is about {loss:.4f} nat, with about {score.robust_error_rate:.1%} errors"
    if math.isinf(loss):
        text = "is infinite"
    elif score.measured == "exact":
        text = f"is exactly {loss:.4f} nat"
    elif certified is not None and certified < math.inf and not _is_loose(score):
        text = f"lies between {rounded_down(loss)} and {rounded_up(certified)} nat"
    else:
        text = f"is at least {rounded_down(loss)} nat"
    errors, most = score.robust_error_rate, score.certified_error_rate
    if most == errors or not score.epsilon:
        text += f", with exactly {errors:.1%} errors"
    elif most is None or most == 1:
        text += f", with at least {errors:.1%} errors"
    else:
        text += f", with between {errors:.1%} and {math.ceil(1000 * most - 1e-9) / 1000:.1%} errors"
    if loss > score.constant_cross_entropy - 5e-5:
        verdict = "worse" if loss > score.constant_cross_entropy + 5e-5 else "no better"
        text += f": {verdict} than a constant answer ({score.constant_cross_entropy:.4f} nat)"
    return text


def _sentences(scores: Sequence[Score], findings: Sequence[Finding]) -> Iterator[str]:
    is_mean = is_void(Claim.MEASURED_LOSS, findings)
    own = [score for score in scores if score.split == scores[0].split]
    score = max(own, key=lambda score: score.gap)
    place = f"at epsilon {format_budget(score.epsilon)}" + ", where it is farthest from the floor" * (
        len(own) > 1
    )
    yield f"On the {score.split} points {place}, the model's loss under attack {_outcome(score, is_mean)}."
    shown = [other for other in scores if other.epsilon == score.epsilon]
    yield from (f"On the {other.split} points it {_outcome(other, is_mean)}." for other in shown[1:])
    if score.floor:
        yield f"No classifier can lose less than {rounded_down(score.floor)} nat on the {score.split} points."
    else:
        yield f"The floor of the {score.split} points is 0, which does not show that this budget can be withstood."
    if layer := score.first_layer:
        yield (
            f"Of the model's distance from that floor, its first layer (rank {layer.rank:,}) forfeits "
            f"{layer.forfeited:.4f} nat whatever follows it, and the rest is {layer.rest:.4f}."
        )
    yield "A sample's floor may be reached only by memorising it: `floor --ceiling` bounds what new points allow."
    if is_mean:
        yield from concluded(findings, Kind.RANDOM_MODEL)
    elif loose := [other for other in shown if _is_loose(other)]:
        most = max(other.certified_cross_entropy or 0 for other in loose)
        yield (
            f"A stronger attack may raise the measured loss: the proof is loose here, and only rules out more than "
            f"{rounded_up(most)} nat on the {' and '.join(other.split for other in loose)} points."
        )
        if "exact" not in score.searched:
            yield "A network's proof is tight at small budgets, or after `train --architecture interval`."
    elif any(
        other.certified_cross_entropy in (None, math.inf) and other.measured != "exact" for other in shown
    ):
        yield "The measured loss is a lower estimate: a stronger attack may raise it."
    if failed := dict.fromkeys(each.numbers["attack"] for each in of_kind(findings, Kind.ATTACK_FAILED)):
        yield f"These attacks failed, as the notes say: {', '.join(failed)}."


def _limits(score: Score) -> Iterator[NamedLimit]:
    place = f"{score.split}, epsilon {format_budget(score.epsilon)} (nat)"
    yield NamedLimit(f"Floor, {place}", score.limit, "lower")
    if layer := score.first_layer:
        covers = (
            f"every classifier with this first layer, on the {len(score.rows):,} audited {score.split} points"
        )
        yield NamedLimit(
            f"Floor through the first layer, {place}", Limit(layer.floor, layer.guarantee, covers), "lower"
        )
    if score.certified_cross_entropy is not None and score.certified_cross_entropy < math.inf:
        covers = f"this model under any attack, on the {len(score.rows):,} audited {score.split} points"
        limit = Limit(
            score.certified_cross_entropy, "exact" if score.measured == "exact" else "proven", covers
        )
        yield NamedLimit(f"Certified loss, {place}", limit, "upper")


def _tables(scores: Sequence[Score], attacks: Sequence[str]) -> Iterator[Table]:
    def table(title: str, columns: list[Column], cells: Callable[[Score], Iterable[Iterable[Cell]]]) -> Table:
        rows = [(score.split, format_budget(score.epsilon), *row) for score in scores for row in cells(score)]
        shown = [["infinite" if cell == math.inf else cell for cell in row] for row in rows]
        return Table(title, [Column("Data"), Column("Epsilon"), *columns], shown)

    def figures(title: str, measure: str, others: dict[str, Column]) -> Table:
        certified = scores[0].certified_cross_entropy is not None
        columns = {
            f"clean_{measure}": Column("Clean", 4),
            f"robust_{measure}": Column("Robust" if certified else "Robust (lower estimate)", 4),
            **({f"certified_{measure}": Column("Certified", 4, "upper")} if certified else {}),
            f"constant_{measure}": Column("Constant", 4),
            **others,
        }
        return table(
            title, list(columns.values()), lambda score: [[getattr(score, name) for name in columns]]
        )

    def classes(score: Score) -> list[tuple[Cell, ...]]:
        hardest = sorted(score.by_class, key=lambda each: -each.robust_cross_entropy)[:MOST_CLASSES]
        return [(str(each.label), *astuple(each)[1:]) for each in score.by_class if each in hardest]

    floor = Column("Floor", 4, "lower")
    yield figures("Cross-entropy (nat)", "cross_entropy", {"floor": floor, "gap": Column("Gap", 4)})
    yield figures("Error rate", "error_rate", {"floor_error_rate": floor})
    if scores[0].first_layer:
        yield table(
            "The gap, split at the first layer (nat)",
            [Column("Floor through it", 4, "lower"), Column("Forfeited", 4), Column("Rest", 4)],
            lambda score: [(one.floor, one.forfeited, one.rest) for one in [score.first_layer] if one],
        )
    headings = ("Clean loss (nat)", "Clean error", "Robust loss (nat)", "Robust error")
    title = (
        "Each class"
        if len(scores[0].by_class) <= MOST_CLASSES
        else f"The {MOST_CLASSES} classes of highest loss"
    )
    yield table(title, [Column("Class"), Column("Points"), *(Column(name, 4) for name in headings)], classes)
    yield table(
        "Points at which each attack found the worst loss, of those that it ran on",
        list(map(Column, attacks)),
        lambda score: [
            [f"{score.worst_found_by.get(name, 0)}/{score.searched.get(name, 0)}" for name in attacks]
        ],
    )


def _chart(scores: Sequence[Score], norm: str, label: str, measure: str, floor: str) -> LineChart:
    series = []
    for split in dict.fromkeys(score.split for score in scores):
        own = [score for score in scores if score.split == split]
        curves = {
            f"model, {split}": (f"robust_{measure}", "line"),
            f"certified, {split}": (f"certified_{measure}", "points"),
            f"floor, {split}": (floor, "dashed"),
        }
        for name, (attribute, style) in curves.items():
            if None not in (values := [getattr(score, attribute) for score in own]):
                budgets = [float(score.epsilon) for score in own]
                series.append(Series(name, budgets, values, style=style, group=split))  # type: ignore[arg-type]
    return LineChart(
        f"Robust {label.lower().removesuffix(' (nat)')}", f"Budget epsilon ({norm})", label, series
    )
