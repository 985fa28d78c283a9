"""Constraint generation: solve on a working list of sets, search for violated ones, and go round again.

At every moment each program holds a dual solution and a feasible q, so it can stop anywhere.
"""

import copy
import functools
import itertools
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.centres.intersections import Intersections
from infobound.robustness.solvers.hyperedges.programs import SWEEPS, CrossEntropy, DualProgram, ErrorRate
from infobound.robustness.solvers.hyperedges.separation import Check, Separator
from infobound.robustness.solvers.pairs import solve_together
from infobound.robustness.solvers.solution import Constraints, Optimum, Search, Solution, Stop
from infobound.runtime.progress import track

PASSING_GAP = 1e-2  # Enough for triples on the way to a higher order.
CLOSED_GAP = 1e-10
EXACT_SLACK = 5e-10
# Work counts steps of the search, not seconds, so that every machine gives the same answer.
POLISH_WORK = 200_000_000
CALL_WORK = 20_000
PATIENCE = 50


class _OutOfTimeError(Exception):
    pass


class _Dual(NamedTuple):
    value: float
    sets: np.ndarray
    weights: np.ndarray


class _Primal(NamedTuple):
    order: int
    q: np.ndarray


class _BestSoFar:
    """One program's best bounds so far. Each is replaced whole, so an interrupt cannot leave half of one."""

    def __init__(self, kind: type[DualProgram], p: np.ndarray, pairwise: Optimum, alone: np.ndarray) -> None:
        pairs, weights = pairwise.constraints.pairs, pairwise.constraints.pair_weights
        sets = np.ascontiguousarray(np.sort(pairs, axis=1)[:, ::-1], np.int32)
        self.program, self.alone = kind(p, sets, weights, pairwise.q), alone
        self.dual = _Dual(self.program.bound(), sets, weights)
        self.primal = _Primal(2, pairwise.q)
        self.work, self.gaps = 0, [math.inf]

    def feasible(self, order: int) -> np.ndarray:
        """If q sums to at most 1 on all sets of k, it sums to at most m / k on a set of m."""
        return np.where(self.alone, 1.0, self.primal.q * (self.primal.order / order))

    def gap(self, order: int) -> float:
        return self.program.loss(self.feasible(order)) - self.dual.value

    def finished(self, tolerance: float, polish: int) -> bool:
        """The gap must reach the tolerance, and up to `polish` work is spent on closing it altogether."""
        gap = self.gaps[-1]
        stalled = len(self.gaps) > PATIENCE and gap > 0.99 * self.gaps[-PATIENCE]
        return gap <= CLOSED_GAP or stalled or (gap <= tolerance and self.work >= polish)

    def advance(self, separator: Separator, order: int, tolerance: float, polish: int, check: Check) -> None:
        program, slack = self.program, max(min(self.gaps[-1], 0.2) / 20, CLOSED_GAP / 10)
        # A search of large sets can be very long. Cutting it short lets the lower bound rise meanwhile.
        most_work = math.inf if order == 3 else POLISH_WORK + 200 * len(separator.entries) + self.work
        found = separator.separate(program.q, order, slack, check, most_work)
        known = [self.feasible(order)]
        if found.feasible is not None:
            known.append(np.where(self.alone, 1.0, found.feasible))
        self.primal = _Primal(order, min(known, key=program.loss))
        self.work += found.work + 20 * CALL_WORK
        gap = self.gap(order)
        if gap > (CLOSED_GAP if polish else tolerance):
            program.exchange(found.sets)
            self._ascend(min(gap, slack) if found.feasible is None else gap, found.work, check)
        self.gaps.append(self.gap(order))

    def _ascend(self, gap: float, search_work: int, check: Check) -> None:
        """Sweep until the working list is solved well below the gap, or for about as long as a search."""
        program = self.program
        step_work = 2 * SWEEPS * program.sets.size + 3 * len(program.p) + CALL_WORK
        steps = max(search_work // 2 // step_work, 10 * len(self.gaps))
        for residual in itertools.islice(program.ascend(), min(steps, 400)):
            check()
            self.work += step_work
            if residual < gap / 100:
                break
        value, used = program.bound(), program.weights > 0
        if value > self.dual.value:
            self.dual = _Dual(value, program.sets[used], program.weights[used])

    def optimum(self, order: int, balls: Intersections) -> Optimum:
        _, sets, weights = self.dual
        sizes = (sets >= 0).sum(axis=1)
        pairs, wide = sizes == 2, sizes > 2
        constraints = Constraints(sets[pairs][:, 1::-1].astype(np.int64), weights[pairs])
        if wide.any():
            hyperedges = sets[wide][:, : sizes.max()].astype(np.int64)
            constraints = replace(constraints, hyperedges=hyperedges, hyperedge_weights=weights[wide])
        if sizes.max(initial=0) > 3 and balls.witnessed:
            witnesses, denominators = balls.witnesses(sets[sizes > 3])
            constraints = replace(constraints, witnesses=witnesses, denominators=denominators)
        return Optimum(self.feasible(order), constraints)


class _Steps:
    """Rounds have no known number, so their progress bar shows the gap."""

    status = ""

    def __iter__(self) -> Iterator[int]:
        return itertools.count()


class _Rounds:
    """Both programs, side by side on two threads."""

    def __init__(self, deadline: float) -> None:
        self.both: list[_BestSoFar] = []
        self.deadline = deadline

    def check(self, stop: threading.Event | None = None) -> None:
        if time.monotonic() >= self.deadline or (stop is not None and stop.is_set()):
            raise _OutOfTimeError

    def solve(self, separator: Separator, order: int, tolerance: float, polish: int) -> None:
        def advance(bounds: _BestSoFar, stop: threading.Event) -> None:
            bounds.advance(separator, order, tolerance, polish, functools.partial(self.check, stop))

        for bounds in self.both:
            bounds.work, bounds.gaps = 0, [bounds.gap(order)]
        steps = _Steps()
        for _ in track(steps, f"Adding conflicts of {order} classes"):
            unfinished = [one for one in self.both if not one.finished(tolerance, polish)]
            if not unfinished:
                return
            solve_together(advance, unfinished)
            steps.status = f"gap {max(one.gaps[-1] for one in self.both):.1e}, aiming at {tolerance:.1e}"

    def satisfied(self, separator: Separator, order: int, slack: float) -> bool:
        work = 5 * POLISH_WORK + 200 * len(separator.entries)
        return all(separator.satisfies(one.primal.q, order, slack, self.check, work) for one in self.both)

    def climb(self, separator: Separator, order: int, classes: int, tolerance: float) -> bool:
        """Returns whether it is exact. Triples come first, since they are cheap and prune the rest."""
        if order > 3:
            self.solve(separator, 3, max(tolerance, PASSING_GAP), polish=0)
        # With sets of every size in play, a closed gap makes the floor exact, which is worth more work.
        self.solve(separator, order, tolerance, polish=POLISH_WORK * (5 if order == classes else 1))
        if not separator.complete or max(one.gap(order) for one in self.both) > EXACT_SLACK:
            return False
        return order == classes or self.satisfied(separator, classes, EXACT_SLACK)


def tighten(
    solution: Solution, graph: ConflictGraph, balls: Intersections, p: np.ndarray, search: Search
) -> Solution:
    """Raise a finished pairwise `solution`, for points of the probabilities p, with larger conflict sets.

    It ends when both gaps are within the tolerance, at the deadline, or at Ctrl-C. The dual value is never
    below the pairwise one, and q is feasible at the order returned.
    """
    classes, tolerance = int(graph.labels[-1]) + 1, search.tolerance
    order = min(search.order, classes)
    rounds, exact, stopped, complete = _Rounds(search.deadline), False, None, True
    try:
        # A least mass keeps reciprocals finite, and is far below rounding in either loss.
        p, alone = np.maximum(p, 1e-100), graph.degrees == 0
        starts = (CrossEntropy, solution.cross_entropy), (ErrorRate, solution.error_rate)
        rounds.both = [_BestSoFar(kind, p, start, alone) for kind, start in starts]
        separator = Separator.build(balls, graph, rounds.check)
        complete = separator.complete
        if rounds.satisfied(separator, classes, CLOSED_GAP):
            return replace(solution, order=order, exact=True)
        exact = rounds.climb(separator, order, classes, tolerance)
        if not complete:
            stopped = Stop.TOO_MANY_TO_SEARCH
        elif max(one.gap(order) for one in rounds.both) > max(tolerance, CLOSED_GAP):
            stopped = Stop.NO_PROGRESS
    except _OutOfTimeError:
        stopped = Stop.TIME_LIMIT
    except KeyboardInterrupt:
        stopped = Stop.INTERRUPTED
    both = [copy.copy(one) for one in rounds.both]  # A thread may still be ending its step.
    reached = max((one.primal.order for one in both), default=2) if stopped else order
    if reached == 2:
        return replace(solution, stopped=stopped)
    if not complete:  # Only the pairwise q are known to respect the conflicts that were left out.
        for bounds, start in zip(both, solution.optima, strict=True):
            bounds.primal = _Primal(2, start.q)
    cross_entropy, error_rate = (one.optimum(reached, balls) for one in both)
    return Solution(cross_entropy, error_rate, reached, exact, stopped)
