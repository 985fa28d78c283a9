"""The floor from conflicts between pairs: exact for two classes, and a lower bound for more."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.solvers.flow.blocks import MAX_MASS, Balance, balance
from infobound.robustness.solvers.solution import Constraints, Optimum, Solution, Stop
from infobound.robustness.threats.budgets import exact_fraction
from infobound.runtime.parallel import ordered_map

T = TypeVar("T")
R = TypeVar("R")


def whole_masses(weights: np.ndarray) -> np.ndarray:
    """Whole numbers in the proportions of the weights: exactly, when their sum can stay within `MAX_MASS`.

    Otherwise they are rounded. The certificate is checked under the true weights, so its gap shows the cost.
    """
    if (weights == weights[0]).all():
        return np.ones(len(weights), np.int64)
    if weights.sum() <= MAX_MASS and (weights == np.rint(weights)).all():
        return weights.astype(np.int64)
    distinct, places = np.unique(weights, return_inverse=True)
    common, fractions = 1, []
    for weight in distinct.tolist():
        fractions.append(exact_fraction(weight) / exact_fraction(distinct[0]))
        common = math.lcm(common, fractions[-1].denominator)
        if common * fractions[-1] > MAX_MASS:
            break
    else:
        masses = np.array([int(fraction * common) for fraction in fractions])[places]
        if masses.sum() <= MAX_MASS:
            return masses
    return np.maximum(1, np.rint(weights / weights.sum() * (MAX_MASS - len(weights)))).astype(np.int64)


def solve_pairs(
    graph: ConflictGraph, weights: np.ndarray, deadline: float = math.inf, stop: threading.Event | None = None
) -> Solution:
    """Both programs under the pair constraints.

    A graph held in part is solved, searched for the conflicts that the solution violates, and solved again
    until there are none. Every round gives a true lower bound, so the search can end at `deadline` (on the
    clock of `time.monotonic`) or at Ctrl-C.
    """
    if (positions := graph.positions) is not None:
        graph = replace(graph, positions=None)
        return _renumbered(solve_pairs(graph, weights[positions], deadline, stop), positions)
    masses = whole_masses(weights)
    flow = _balance(graph, masses, stop)
    while graph.find_missing is not None:
        if time.monotonic() > deadline:
            return _unfinished(_solution(graph, flow, masses), Stop.TIME_LIMIT)
        try:
            # Equal ratios round to equal floats, so a tight edge never looks violated.
            missing = graph.find_missing(_left_share(flow.left), _left_share(flow.right))
            if len(missing.words) == 0:
                break
            graph = replace(graph, upper=graph.upper.union(missing))
            del missing
            flow = _balance(graph, masses, stop)
        except KeyboardInterrupt:
            return _unfinished(_solution(graph, flow, masses), Stop.INTERRUPTED)
    return _solution(graph, flow, masses)


def _renumbered(solution: Solution, positions: np.ndarray) -> Solution:
    """From a graph's vertices to the points that they stand for."""
    vertices = np.argsort(positions)
    cross_entropy, error_rate = (
        Optimum(one.q[vertices], replace(one.constraints, pairs=positions[one.constraints.pairs]))
        for one in solution.optima
    )
    return replace(solution, cross_entropy=cross_entropy, error_rate=error_rate)


def _left_share(totals: np.ndarray) -> np.ndarray:
    return totals[:, 0] / (totals[:, 0] + totals[:, 1])


def _balance(graph: ConflictGraph, masses: np.ndarray, stop: threading.Event | None) -> Balance:
    """More than two classes are solved on the double cover, where each point stands on both sides."""
    if graph.labels[-1] == 1:
        left, right = (np.flatnonzero(graph.labels == side) for side in (0, 1))
        return balance(graph.upper, left, right, masses, stop)
    everyone = np.arange(graph.size)
    return balance(graph.rows, everyone, everyone, masses, stop)


def _solution(graph: ConflictGraph, flow: Balance, masses: np.ndarray) -> Solution:
    two_classes = bool(graph.labels[-1] == 1)
    q = _left_share(flow.left)
    if two_classes:
        q = np.where(graph.labels == 0, q, _left_share(flow.right[:, ::-1]))
    keys = flow.pairs.min(axis=1) * graph.size + flow.pairs.max(axis=1)
    keys, places = np.unique(keys, return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, graph.size))
    weights = np.bincount(places, flow.weights, len(keys)) / (masses.sum() * (1 if two_classes else 2))
    # Thresholding q solves the 0-1 program. Two classes give ties to the first; more leave them at a half.
    correct = np.where(q == 0.5, graph.labels == 0 if two_classes else 0.5, q > 0.5).astype(np.float64)
    errors = Constraints(pairs, weights * np.minimum(q[pairs[:, 0]], q[pairs[:, 1]]))
    exact = two_classes or graph.count == 0
    return Solution(Optimum(q, Constraints(pairs, weights)), Optimum(correct, errors), exact=exact)


def _unfinished(solution: Solution, reason: Stop) -> Solution:
    """Capping q at a half satisfies the conflicts that were never seen."""
    cross_entropy, error_rate = (replace(one, q=np.minimum(one.q, 0.5)) for one in solution.optima)
    return Solution(cross_entropy, error_rate, stopped=reason)


def one_against_one(
    graph: ConflictGraph, weights: np.ndarray, first: int, second: int, stop: threading.Event | None = None
) -> tuple[float, float]:
    """The cross-entropy and error rate of two classes of a complete graph, with `first` < `second`."""
    left, right = (np.flatnonzero(graph.labels == label) for label in (first, second))
    flow = balance(graph.upper, left, right, whole_masses(weights), stop)
    q = np.concatenate([_left_share(flow.left[left]), _left_share(flow.right[right, ::-1])])
    masses = weights[np.concatenate([left, right])]
    wrong = 0.5 - np.sign(q - 0.5) / 2
    return -np.average(np.log(q), weights=masses) + 0.0, np.average(wrong, weights=masses)


def solve_together(job: Callable[[T, threading.Event], R], items: Iterable[T]) -> list[R]:
    """Run solves on this machine's threads. The event ends the others when one fails, or at Ctrl-C."""
    stop = threading.Event()
    try:
        return list(ordered_map(lambda item: job(item, stop), list(items), "Solving", local=True))
    finally:
        stop.set()
