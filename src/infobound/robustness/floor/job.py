"""The least loss that any classifier can have on a sample under attack."""

import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.robustness.certificates.certificate import certify
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.conflicts.search import ConflictFinder, conflict_graph
from infobound.robustness.floor.grid import budget_grid
from infobound.robustness.floor.result import BudgetFloor, ClassPairs, Floor, Subsamples
from infobound.robustness.points import Points, pick_points
from infobound.robustness.solvers.pairs import one_against_one, solve_pairs, solve_together
from infobound.robustness.solvers.solution import Solution
from infobound.robustness.threats.threat import Threat
from infobound.runtime.progress import track

MAX_MATRIX_CLASSES = 32


def loss_floor(
    data: Dataset,
    threat: Threat,
    *,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    weights: Any = None,
    order: int = 3,
    time_limit: float | None = None,
    tolerance: float = 1e-3,
    sizes: Sequence[int] = (),
    repeats: int = 5,
    confidence: float = 0.95,
    seed: int = 0,
) -> Floor:
    """The optimal cross-entropy and error rate under attack, with their proof (Bhagoji et al. 2021).

    Let q_v be the least probability that a classifier gives point v's class within v's ball. The floor is

        min -sum p_v ln q_v   subject to   sum of q_v <= 1 over differently labelled points whose balls meet.

    threat: with several budgets they share the distance work; with none, a grid is chosen.
    classes, per_class: the first `per_class` rows of each of these classes; everything by default.
    weights: one number a row, or a field's name. Whole weights act as repeated rows.
    order: with more than two classes, the largest conflict set to use. 2 is quickest.
    time_limit: seconds after which no more constraints are sought. The pairs' floor is always found.
    tolerance: the gap, in nats and in error rate, at which the search for larger sets may stop.
    sizes, repeats, seed: also solve `repeats` subsamples of each of these sizes, in points a class.
    confidence: the level of the limits on the population.

    >>> floor = loss_floor(Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), Threat("l2", 0.5))
    >>> floor.conflicts, round(floor.cross_entropy, 4), floor.error_rate
    (1, 0.3466, 0.25)
    """
    if not isinstance(threat, Threat):
        raise DataError('Give the attack as a Threat, such as infobound.Threat("l2", 3).')
    check_confidence(confidence)
    search = Search.of(order, time_limit, tolerance)
    points, threat = pick_points(data, threat, classes, per_class, weights)
    sizes = _checked_sizes(points, sizes, repeats, seed)
    finder = ConflictFinder(points, threat.norm)
    threat = threat if threat.budgets else threat.at(budget_grid(finder))
    entries = _sweep(finder, threat, search)
    notes = [*data.notes, *points.notes, *sample_notes(points)]
    if sizes and not _interrupted(entries):
        try:
            by_budget = zip(*_subsamples(points, threat, search, sizes, repeats, seed), strict=True)
            entries = [
                replace(entry, subsamples=draws) for entry, draws in zip(entries, by_budget, strict=True)
            ]
        except KeyboardInterrupt:
            notes.append("The subsamples were interrupted, and are left out.")
    if len(entries) < len(threat.budgets):
        notes.append(f"Interrupted after {len(entries)} of {len(threat.budgets)} budgets.")
    interrupted = (
        _interrupted(entries)
        or len(entries) < len(threat.budgets)
        or bool(sizes and not entries[0].subsamples)
    )
    threat = threat.at(threat.budgets[: len(entries)])
    settings = {
        "data": data.describe(),
        **threat.describe(),
        "scale": data.scale,
        "classes": points.classes.tolist(),
        "counts": points.counts.tolist(),
        "per_class": per_class,
        "weights": weights if isinstance(weights, str) else weights is not None,
        "order": order,
        "time_limit": time_limit,
        "tolerance": tolerance,
        "sizes": sizes,
        "repeats": repeats,
        "confidence": confidence,
        "seed": seed,
        **({"interrupted": True} if interrupted else {}),
    }
    return Floor(
        points=points,
        threat=threat,
        entries=tuple(entries),
        first_conflict=finder.first_conflict,
        confidence=confidence,
        settings=settings,
        notes=tuple(notes),
    )


def sample_notes(points: Points) -> Iterator[str]:
    if (points.weights != points.weights[0]).any():
        yield "The points are weighted, so there is no limit on the population: that needs independent draws."
    if len(points.classes) > MAX_MATRIX_CLASSES:
        yield f"One-against-one floors are left out above {MAX_MATRIX_CLASSES} classes. Use --classes."


@dataclass(frozen=True)
class Search:
    """How far to look for constraints, and whether to solve each pair of classes as well."""

    order: int = 2
    deadline: float = math.inf
    tolerance: float = 0.0
    matrix: bool = True

    @classmethod
    def of(cls, order: int, time_limit: float | None, tolerance: float) -> "Search":
        if not isinstance(order, int | np.integer) or order < 2:
            raise DataError(f"The order (--order) must be a whole number of at least 2, not {order}.")
        if time_limit is not None and not time_limit >= 0:
            raise DataError(f"The time limit (--time-limit) must be 0 or more seconds, not {time_limit}.")
        if not 0 < tolerance < 1:
            raise DataError(f"The tolerance (--tolerance) must lie between 0 and 1, not {tolerance}.")
        return cls(int(order), math.inf if time_limit is None else time.monotonic() + time_limit, tolerance)

    def share(self, parts: int) -> "Search":
        """The search with its fair part of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) / parts)


def _interrupted(entries: Sequence[BudgetFloor]) -> bool:
    return any(entry.certificate.solution.stopped == "interrupted" for entry in entries)


def _sweep(finder: ConflictFinder, threat: Threat, search: Search) -> list[BudgetFloor]:
    """The floor at each budget. After Ctrl-C, the budgets that have one by then."""
    points = finder.points
    entries: list[BudgetFloor] = []

    def solve(job: tuple[ConflictGraph, Any], stop: threading.Event | None = None) -> BudgetFloor:
        graph, epsilon = job
        return solve_budget(
            points, graph, threat.at(epsilon), search.share(len(threat.budgets) - len(entries)), stop
        )

    try:
        for graphs in finder.graphs(threat.budgets):
            jobs = list(zip(graphs, threat.budgets[len(entries) :], strict=False))
            together = len(points.classes) == 2 and all(graph.complete for graph in graphs)
            graphs.clear()  # So that each graph is freed once it is solved.
            if together:
                entries += solve_together(solve, jobs)
                jobs.clear()
            while jobs:  # These use every thread themselves, and answer Ctrl-C with their bound so far.
                entries.append(solve(jobs.pop(0)))
                if _interrupted(entries):
                    return entries
    except KeyboardInterrupt:
        if not entries:
            raise
    return entries


def solve_budget(
    points: Points,
    graph: ConflictGraph,
    conflicts: Threat | np.ndarray,
    search: Search,
    stop: threading.Event | None = None,
) -> BudgetFloor:
    """Solve one graph, and have the checker test the answer against a threat or a list of edges."""
    count, threat = len(points.classes), conflicts if isinstance(conflicts, Threat) else None
    pairs = (
        list(itertools.combinations(range(count), 2))
        if search.matrix and 2 < count <= MAX_MATRIX_CLASSES
        else []
    )
    solution: Solution
    if pairs and graph.complete:

        def job(pair: tuple[int, int] | None, stop: threading.Event) -> Any:
            if pair is None:
                return solve_pairs(graph, points.weights, stop=stop)
            return one_against_one(graph, points.weights, *pair, stop)

        solution, *floors = solve_together(job, [None, *pairs])
    else:
        solution = solve_pairs(graph, points.weights, search.deadline, stop)
        wanted = pairs if threat is not None and not solution.stopped else []
        floors = [_two_classes(points, conflicts, pair) for pair in wanted]
    if threat is not None and min(count, search.order) > 2 and graph.complete and not solution.exact:
        from infobound.robustness.solvers.hyperedges.rounds import tighten

        seconds = None if search.deadline == math.inf else max(0.0, search.deadline - time.monotonic())
        solution = tighten(
            points, threat, graph, solution, min(count, search.order), seconds, tolerance=search.tolerance
        )
    elif threat is not None and min(count, search.order) > 2 and not graph.complete and not solution.stopped:
        solution = replace(solution, stopped="too many conflicts to hold for larger sets")
    return BudgetFloor(
        epsilon=None if threat is None else threat.epsilon,
        conflicts=graph.count,
        collision_probability=graph.count / points.rival_pairs,
        certificate=certify(solution, points, conflicts),
        one_against_one=_class_pairs(count, floors) if floors else None,
    )


def _two_classes(points: Points, threat: Any, pair: tuple[int, int]) -> tuple[float, float]:
    part = points.take(np.flatnonzero(np.isin(points.labels, pair)))
    entry = solve_budget(part, conflict_graph(part, threat), threat, Search())
    return entry.cross_entropy, entry.error_rate


def _class_pairs(count: int, floors: Sequence[tuple[float, float]]) -> ClassPairs:
    matrices = np.full((2, count, count), np.nan)
    first, second = np.triu_indices(count, 1)
    matrices[:, first, second] = matrices[:, second, first] = np.transpose(floors)
    return ClassPairs(*matrices)


def _checked_sizes(points: Points, sizes: Sequence[int], repeats: int, seed: int) -> list[int]:
    most = len(points) // len(points.classes)
    for size in sizes:
        if not 1 <= size <= most or size != int(size):
            raise DataError(f"A subsample (--sizes) must have from 1 to {most:,} points a class, not {size}.")
    if repeats < 1 or seed < 0:
        raise DataError(f"--repeats must be at least 1 and --seed at least 0, not {repeats} and {seed}.")
    return sorted(set(map(int, sizes)))


def _subsamples(
    points: Points, threat: Threat, search: Search, sizes: list[int], repeats: int, seed: int
) -> Iterator[list[Subsamples]]:
    """For each size, its draws at each budget. Draws are without replacement, in the classes' proportions."""
    groups = np.split(np.arange(len(points)), np.cumsum(points.counts)[:-1])
    for size in track(sizes, "Subsamples", len(sizes)):
        counts = (
            np.rint(points.counts * (size * len(groups) / len(points))).astype(int).clip(1, points.counts)
        )
        random, values = np.random.default_rng([seed, size]), []
        for _ in range(repeats):
            chosen = [random.choice(*both, replace=False) for both in zip(groups, counts, strict=True)]
            finder = ConflictFinder(points.take(np.sort(np.concatenate(chosen))), threat.norm)
            entries = _sweep(finder, threat, replace(search, matrix=False))
            if len(entries) < len(threat.budgets) or _interrupted(entries):
                raise KeyboardInterrupt
            values.append([(e.cross_entropy, e.error_rate, e.collision_probability) for e in entries])
        yield [Subsamples(size, *measures) for measures in np.transpose(values, (1, 2, 0))]
