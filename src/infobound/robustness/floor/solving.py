"""From conflicts to a certified floor at each budget."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.robustness.certificates.certificate import certify
from infobound.robustness.conflicts.base import Conflicts
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.floor.entry import BudgetFloor, ClassPairs, Subsamples
from infobound.robustness.solvers.hyperedges.rounds import tighten
from infobound.robustness.solvers.pairs import one_against_one, solve_pairs, solve_together
from infobound.robustness.solvers.solution import Search, Stop
from infobound.runtime.progress import track


def solve_budgets(
    conflicts: Conflicts, search: Search, most_classes: int = 2
) -> tuple[list[BudgetFloor], bool]:
    """The floor at each budget, and whether Ctrl-C ended the work. Up to `most_classes`, each pair is solved too."""
    budgets = conflicts.by_budget()
    entries: list[BudgetFloor] = []

    def solve(job: tuple[Conflicts, ConflictGraph], stop: threading.Event | None = None) -> BudgetFloor:
        return solve_graph(*job, search.share(len(budgets) - len(entries)), most_classes, stop)

    try:
        for graphs in conflicts.graphs():
            jobs = list(zip(budgets[len(entries) :], graphs, strict=False))
            together = len(conflicts.points.classes) == 2 and all(graph.complete for graph in graphs)
            graphs.clear()  # So that each graph is freed once it is solved.
            if together:
                entries += solve_together(solve, jobs)
                jobs.clear()
            while jobs:  # These use every thread themselves, and answer Ctrl-C with their bound so far.
                entries.append(solve(jobs.pop(0)))
                if entries[-1].certificate.solution.stopped == Stop.INTERRUPTED:
                    return entries, True
    except KeyboardInterrupt:
        if not entries:
            raise
    return entries, len(entries) < len(budgets)


def solve_graph(
    conflicts: Conflicts,
    graph: ConflictGraph,
    search: Search,
    most_classes: int,
    stop: threading.Event | None,
) -> BudgetFloor:
    """Solve the graph of one budget, and have the checker test the answer."""
    points, count = conflicts.points, len(conflicts.points.classes)
    balls = conflicts.intersections() if min(count, search.order) > 2 else None
    pairs = list(itertools.combinations(range(count), 2)) if 2 < count <= most_classes else []

    def job(pair: tuple[int, int] | None, stop: threading.Event | None) -> Any:
        if pair is None:
            return solve_pairs(graph, points.weights, search.deadline, stop)
        return one_against_one(graph, points.weights, *pair, stop)

    if pairs and graph.complete:
        solution, *floors = solve_together(job, [None, *pairs])
    else:
        solution = job(None, stop)
        floors = [_two_classes(conflicts, pair) for pair in pairs if not solution.stopped]
    if balls is not None and not (solution.exact or solution.stopped):
        if graph.complete:
            solution = tighten(solution, graph, balls, points.probabilities, search)
        else:
            solution = replace(solution, stopped=Stop.TOO_MANY_TO_HOLD)
    matrices = _class_pairs(count, floors) if floors else None
    return BudgetFloor(graph.count, certify(solution, conflicts), matrices)


def _two_classes(conflicts: Conflicts, pair: tuple[int, int]) -> tuple[float, float]:
    part = conflicts.take(np.flatnonzero(np.isin(conflicts.points.labels, pair)))
    entry = solve_graph(part, next(part.graphs())[0], Search(), 2, None)
    return entry.cross_entropy, entry.error_rate


def _class_pairs(count: int, floors: Sequence[tuple[float, float]]) -> ClassPairs:
    matrices = np.full((2, count, count), np.nan)
    first, second = np.triu_indices(count, 1)
    matrices[:, first, second] = matrices[:, second, first] = np.transpose(floors)
    return ClassPairs(*matrices)


def with_subsamples(
    entries: list[BudgetFloor],
    conflicts: Conflicts,
    search: Search,
    sizes: list[int],
    repeats: int,
    seed: int,
) -> list[BudgetFloor]:
    """Add the floors of draws of each size. Draws are without replacement, in the classes' proportions."""
    points, groups = conflicts.points, conflicts.points.by_class()
    for size in track(sizes, "Subsamples", len(sizes)):
        share = size * len(groups) / len(points)
        counts = np.rint(points.counts * share).astype(int).clip(1, points.counts)
        random, values = np.random.default_rng([seed, size]), []
        for _ in range(repeats):
            chosen = [random.choice(*both, replace=False) for both in zip(groups, counts, strict=True)]
            drawn, interrupted = solve_budgets(conflicts.take(np.sort(np.concatenate(chosen))), search)
            if interrupted:
                raise KeyboardInterrupt
            values.append([(e.cross_entropy, e.error_rate, e.collision_probability) for e in drawn])
        entries = [
            replace(entry, subsamples=(*entry.subsamples, Subsamples(size, *measures)))
            for entry, measures in zip(entries, np.transpose(values, (1, 2, 0)), strict=True)
        ]
    return entries
