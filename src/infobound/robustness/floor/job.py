"""The two fronts of the floor: for points under a norm, and for a given graph."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.checks import check_confidence, proper_fraction, whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.ceiling.job import Ceilings
from infobound.robustness.checker.threats import KNOWN_NORMS
from infobound.robustness.conflicts.balls import BallConflicts, UncheckedBalls
from infobound.robustness.conflicts.base import Conflicts, S
from infobound.robustness.conflicts.given import GraphConflicts, read_graph
from infobound.robustness.conflicts.graph_files import vertex_values
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.diagnosis import ceiling_findings, floor_findings
from infobound.robustness.floor.grid import budget_grid
from infobound.robustness.floor.growth import with_growth
from infobound.robustness.floor.result import Floor
from infobound.robustness.floor.solving import solve_budgets, with_subsamples
from infobound.robustness.points import Points, Sample
from infobound.robustness.selection import holding_text, pick_rows, pick_under_any_threat
from infobound.robustness.solvers.solution import Search
from infobound.robustness.threats.threat import Threat, any_threat
from infobound.robustness.threats.through import read_map
from infobound.robustness.wording import reported

MAX_MATRIX_CLASSES = 32
MAX_REPEATS = 1000


def loss_floor(
    data: Dataset,
    threat: Threat,
    *,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    weights: Any = None,
    through: Any = None,
    order: int = 3,
    time_limit: float | None = None,
    tolerance: float = 1e-3,
    sizes: Sequence[int] = (),
    repeats: int = 5,
    ceiling: bool = False,
    ceiling_model: Any = None,
    independent: bool = False,
    growth: bool = True,
    confidence: float = 0.95,
    seed: int = 0,
) -> Floor[Points]:
    """The optimal cross-entropy and error rate under attack, with their proof (Bhagoji et al. 2021).

    Let q_v be the least probability that a classifier gives point v's class within v's ball. The floor is

        min -sum p_v ln q_v   subject to   sum of q_v <= 1 over differently labelled points whose balls meet.

    data: a `Dataset`, or anything that one is made from. A table's columns of text are held fixed.
    threat: with several budgets they share the distance work; with none, a grid is chosen.
    classes, per_class: the first `per_class` rows of each of these classes; everything by default.
    weights: one number a row, or a field's name. Whole weights act as repeated rows.
    through: a frozen linear map, for the floor of classifiers that see an input only through it: a matrix of
        outputs x values, a fitted PCA, a torch `Linear`, or a file. It needs l2 without a box.
    order: with more than two classes, the largest conflict set to use. 2 is quickest.
    time_limit: seconds after which no more constraints are sought. The pairs' floor is always found.
        With a ceiling the floor takes at most half of them, and the ceiling has the rest. Under linf its network
        trains for all of that time, up to 200 epochs.
    tolerance: the gap, in nats and in error rate, at which the search for larger sets may stop.
    sizes, repeats, seed: also solve `repeats` subsamples of each of these sizes, in points a class.
    ceiling: also train a certified model at each budget and score it on held-out points. That bounds the
        population's best loss and error rate from above.
    ceiling_model: your own model, in any form that `audit` can certify, in place of a trained one. It is scored
        on `data.test`, which it must not have seen.
    independent: the points are independent draws however close some lie, so the ceiling looks for no copies.
    growth: also solve a quarter of the points, to tell whether the floor is still rising with the sample size.
    confidence: the level of the limits on the population.

    Returns a `Floor`.

    >>> floor = ib.loss_floor(ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5))
    >>> floor.conflicts, round(floor.cross_entropy, 4), floor.error_rate
    (1, 0.3466, 0.25)
    """
    check_confidence(confidence)
    ceiling = ceiling or ceiling_model is not None
    search = _search(order, time_limit, tolerance)
    repeats = whole("--repeats", repeats, 1, MAX_REPEATS)
    data, threat = require_dataset(data), any_threat(threat)
    threat, findings = holding_text(data, threat) if through is None else (threat, [])
    points, threat = pick_under_any_threat(data, threat, classes, per_class, weights)
    mapped: dict[str, Any] = {}
    if through is not None:
        threat, mapped = _seen_through(through, threat, points)
    most = len(points) // len(points.classes)
    sizes = sorted({whole("A size (--sizes), in points a class,", size, 1, most) for size in sizes})
    conflicts = (BallConflicts if threat.norm in KNOWN_NORMS else UncheckedBalls)(points, threat)
    settings = {
        "data": data.describe(),
        **threat.describe(),
        **mapped,
        "scale": data.scale,
        **_described(points, per_class, weights),
        "order": order,
        "time_limit": time_limit,
        "tolerance": tolerance,
        "sizes": sizes,
        "repeats": repeats,
        "ceiling": bool(ceiling),
        "own_ceiling_model": ceiling_model is not None,
        "independent": bool(independent),
        "growth": bool(growth),
        "confidence": confidence,
        "seed": whole("--seed", seed, 0),
    }
    ceilings = None
    if ceiling:
        if through is not None:
            threat.require_plain("A ceiling (--ceiling)")
        rows = data if weights is None else data.take(np.sort(points.positions))
        ceilings = Ceilings(rows, points, threat, confidence, seed, independent, ceiling_model)
        findings += [found(Kind.TEXT_UNREAD, columns=list(points.text))] * bool(points.text)
    graphs = conflicts.at(threat.budgets or budget_grid(conflicts))
    floor = _floor(graphs, search.share(2) if ceiling else search, settings, findings, data.notes)
    return (
        floor
        if ceilings is None or "interrupted" in floor.settings
        else _with_ceilings(floor, ceilings, search)
    )


def graph_floor(
    graph: Any,
    labels: Any = None,
    *,
    classes: Any = None,
    per_class: int | None = None,
    weights: Any = None,
    confidence: float = 0.95,
) -> Floor[Sample]:
    """The optimal losses when the attacker can make the two ends of each edge look the same.

    graph: pairs of vertices counted from 0, in any direction and with any repeats; a SciPy sparse matrix or
        a boolean array; or a file of these (text, .npy, .npz from `scipy.sparse.save_npz`, or .mtx).
    labels: one for each vertex, as an array, a file or a Dataset. Without labels a matrix's rows are class 0
        and its columns are class 1, numbered after the rows.
    weights: one for each vertex, as an array or a file.
    classes, per_class, confidence: as for `loss_floor`.

    In a table, headings such as "source" and "target" choose the two columns. Edges inside a class are left out.
    Edges say nothing of larger conflict sets, so with more than two classes this is the pairwise bound.

    Returns a `Floor`.

    >>> round(ib.graph_floor([(0, 1), (0, 2), (0, 3)], [0, 1, 1, 1]).cross_entropy, 6)
    0.562335
    """
    check_confidence(confidence)
    edges, target, read = read_graph(graph, labels)
    weights, weight_files, weight_notes = vertex_values(weights, "weights")
    points, vertices = pick_rows(target, weights, classes, per_class), len(target.values)
    alike = int((target.values[edges[:, 0]] == target.values[edges[:, 1]]).sum())
    settings = {
        "graph": {"files": (*read.files, *weight_files), "vertices": vertices, "edges": len(edges)},
        **_described(points, per_class, weights),
        "confidence": confidence,
    }
    findings = [found(Kind.EDGES_IN_A_CLASS, edges=alike)] if alike else []
    return _floor(
        GraphConflicts(points, edges, vertices), Search(), settings, findings, (*read.notes, *weight_notes)
    )


def finished_floor(
    data: Dataset, threat: Threat, order: int, time_limit: float | None, through: Any = None
) -> Floor[Points]:
    """The floor as one step of a longer job, which Ctrl-C must end too. Its model sees no columns of text."""
    floor = loss_floor(
        data.replace(text={}), threat, through=through, order=order, time_limit=time_limit, growth=False
    )
    if floor.settings.get("interrupted"):
        raise KeyboardInterrupt
    return floor


def _seen_through(source: Any, threat: Threat, points: Points) -> tuple[Threat, dict[str, Any]]:
    """The threat with its map, and what a result records of that."""
    if threat.norm != "l2" or threat.fixed or threat.feature_budgets:
        raise DataError("A floor through a map (--through) needs l2, with one budget for all features.")
    if threat.box is not None or threat.feature_boxes:
        raise DataError(
            "A floor through a map (--through) is no bound inside a box, which weakens the attacker. Give "
            "--box none (box=None) for attacks that may leave the range of the data."
        )
    through, files = read_map(source, points.x.shape[1])
    described = {"files": files, "outputs": len(through.matrix), "rank": through.rank}
    return threat.replace(through=through), {"through": described | {"fingerprint": through.fingerprint}}


def _with_ceilings(floor: Floor[Points], ceilings: Ceilings, search: Search) -> Floor[Points]:
    """After Ctrl-C, the result holds every floor and the ceilings that were finished."""
    entries, settings, findings = list(floor.entries), dict(floor.settings), list[Finding]()
    try:
        for index, epsilon in enumerate(floor.budgets):
            deadline = search.share(len(entries) - index).deadline
            entries[index] = replace(entries[index], ceiling=ceilings.at(epsilon, deadline))
            findings += ceiling_findings(entries[index], floor.confidence)
    except KeyboardInterrupt:
        settings["interrupted"] = True
        findings.append(found(Kind.INTERRUPTED, done=index, total=len(entries), work="ceilings"))
    findings = [*ceilings.findings, *findings]
    notes, diagnostics = reported(findings, floor.notes)["notes"], (*floor.diagnostics, *findings)
    return replace(floor, entries=tuple(entries), settings=settings, notes=notes, diagnostics=diagnostics)


def _search(order: int, time_limit: float | None, tolerance: float) -> Search:
    if time_limit is not None and not time_limit >= 0:
        raise DataError(f"The time limit (--time-limit) must be 0 or more seconds, not {time_limit}.")
    proper_fraction("The tolerance (--tolerance)", tolerance)
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    return Search(whole("The order (--order)", order, 2), deadline, tolerance)


def _described(points: Sample, per_class: int | None, weights: Any) -> dict[str, Any]:
    named = weights if isinstance(weights, str) else weights is not None
    classes, counts = points.classes.tolist(), points.counts.tolist()
    return {"classes": classes, "counts": counts, "per_class": per_class, "weights": named}


def _floor(
    conflicts: Conflicts[S],
    search: Search,
    settings: dict[str, Any],
    findings: Sequence[Finding],
    notes: Sequence[str],
) -> Floor[S]:
    """Solve and certify any conflicts. After Ctrl-C, the result holds the budgets that have a floor by then."""
    points, threat, findings = conflicts.points, conflicts.threat, [*findings, *conflicts.findings]
    if points.weighted:
        findings.append(found(Kind.WEIGHTED))
    if len(points.classes) > MAX_MATRIX_CLASSES:
        findings.append(found(Kind.NO_CLASS_PAIRS, classes=MAX_MATRIX_CLASSES))
    entries, interrupted = solve_budgets(conflicts, search, MAX_MATRIX_CLASSES)
    if not interrupted:
        try:
            if settings.get("growth"):
                entries = with_growth(entries, conflicts, search, settings["seed"])
            if settings.get("sizes"):
                draws = settings["sizes"], settings["repeats"], settings["seed"]
                entries = with_subsamples(entries, conflicts, search, *draws)
        except KeyboardInterrupt:
            interrupted = True
            findings.append(found(Kind.NO_SUBSAMPLES))
    first_conflict = conflicts.first_conflict()
    if threat is not None:
        if first_conflict is None:
            findings.append(found(Kind.NEVER_CONFLICT, points=len(points), fixed=threat.fixed))
        if len(entries) < len(threat.budgets):
            findings.append(
                found(Kind.INTERRUPTED, done=len(entries), total=len(threat.budgets), work="budgets")
            )
        threat = threat.at(threat.budgets[: len(entries)])
        settings |= threat.describe()
    for entry in entries:
        findings += floor_findings(entry)
    return Floor(
        points=points,
        threat=threat,
        entries=tuple(entries),
        first_conflict=first_conflict,
        settings=settings | ({"interrupted": True} if interrupted else {}),
        **reported(findings, notes),
    )
