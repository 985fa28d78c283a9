"""Finding the conflict sets that a solution violates, without listing the others."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.centres.intersections import Intersections
from infobound.robustness.solvers.hyperedges.search_kernels import Walk, deal_edges, repair, search
from infobound.runtime.parallel import ordered_map, spans

MAX_EDGES = 100_000_000  # At 20 bytes each while both programs search.
EDGES_PER_CALL = 1 << 22
VALUES_PER_CALL = 1 << 27
STEPS_PER_CALL = 1 << 24
SETS_PER_CALL = 1 << 14
ANGLE_BITS = 12
STALE = 0.01  # The mean fall in q that makes a new ranking worth its cost.

Check = Callable[[], None]


class Findings(NamedTuple):
    """Violated sets; q lowered until it violates none, if the search got that far; and the steps that this took."""

    sets: np.ndarray
    feasible: np.ndarray | None
    work: int


class _Step(NamedTuple):
    sets: np.ndarray
    violated: bool
    work: int


@dataclass(frozen=True, eq=False)
class Separator:
    """The conflicts as neighbour lists, each edge once and with its angle.

    complete: whether these are all the conflicts. If not, no search shows that a solution is feasible.
    """

    balls: Intersections
    labels: np.ndarray
    starts: np.ndarray
    entries: np.ndarray
    shift: int
    complete: bool

    @classmethod
    def build(cls, balls: Intersections, graph: ConflictGraph, check: Check) -> "Separator":
        """From a complete graph. Past `MAX_EDGES`, only the conflicts inside groups of points are kept."""
        shift = min(ANGLE_BITS, 32 - (graph.size - 1).bit_length())
        groups = math.ceil(graph.upper.counts().sum() / MAX_EDGES)
        degrees, blocks = np.zeros(graph.size, np.int64), [np.empty(0, np.uint32)]
        for first, second in graph.edges():
            check()
            if groups > 1:
                kept = first % groups == second % groups
                first, second = first[kept], second[kept]
            degrees += np.bincount(first, minlength=graph.size)
            blocks.append((second << shift).astype(np.uint32))
            if balls.curved:
                _add_angles(blocks[-1], balls, first, second, shift, check)
        starts, complete = np.concatenate([[0], np.cumsum(degrees)]), groups <= 1
        return cls(balls, graph.labels, starts, np.concatenate(blocks), shift, complete)

    def separate(
        self, q: np.ndarray, order: int, slack: float, check: Check, most_work: float = math.inf
    ) -> Findings:
        """Lower q on each set of up to `order` members that it violates by more than `slack`.

        Lowering q as the search goes spreads the sets over all the points, and prunes the rest of it.
        Past `most_work`, it ends as soon as it has found a set.
        """
        q, found, work = q.copy(), [np.empty((0, order), np.int32)], 0
        for step in self._lower(q, order, 1 + slack, check):
            work += step.work
            if len(step.sets):
                found.append(widened(step.sets, order))
            if work > most_work and len(found) > 1:
                return Findings(np.concatenate(found), None, work)
        return Findings(np.concatenate(found), q / (1 + slack), work)

    def satisfies(self, q: np.ndarray, order: int, slack: float, check: Check, most_work: int) -> bool:
        """Whether a search of limited length shows that no set is violated by more than `slack`."""
        for step in self._lower(q.copy(), order, 1 + slack, check):
            most_work -= step.work
            if step.violated or most_work < 0:
                return False
        return self.complete

    def _lower(self, q: np.ndarray, order: int, limit: float, check: Check) -> Iterator[_Step]:
        """Search in short steps, and leave the lowered values in q.

        Each set is reached from its member of highest q. Pruning goes by the q that the points were ranked
        by, so the points still to visit are ranked again once theirs has fallen.
        """
        top = (1 << self.shift) - 1
        squares = np.sin((np.arange(top + 1) - 1).clip(0) * (np.pi / 2 / top)) ** 2
        rule = self.balls.clique_limit, self.balls.curved, squares, limit
        names, done, ranking_work = np.arange(len(q)), 0, 6 * len(self.entries)
        while done < len(q):
            names[done:] = names[done:][np.argsort(-q[names[done:]], kind="stable")]
            starts, entries = self._ranked(names, check)
            degree = int(np.diff(starts).max())
            ceilings, lowered, labels = q[names], q[names], self.labels[names].astype(np.int32)
            graph = starts, entries, self.shift, labels, ceilings
            width = min(order, degree + 2)
            walk = Walk.start(len(q), width, degree, done)
            sure = np.empty((SETS_PER_CALL, width), np.int32)
            doubtful = np.empty((self.balls.batch_size(width), width), np.int32)
            yield _Step(sure[:0], False, ranking_work)
            searched = 0
            while done < len(q):
                check()
                count, doubts, work = search(graph, rule, lowered, walk, sure, doubtful, STEPS_PER_CALL)
                found, violated = _renamed(sure[:count], names), count > 0
                if doubts:
                    sets = _renamed(doubtful[:doubts], names)
                    meets, provable = self.balls.judge(sets, check)
                    broken = repair(lowered, doubtful[:doubts][meets], limit)
                    found = np.concatenate([found, sets[meets][broken & provable[meets]]])
                    violated |= broken.any()
                    work += doubts * width**2 * (self.balls.x.shape[1] // 4 + 30)
                yield _Step(found, violated, work)
                done, searched = int(walk.place[0]), searched + work
                if searched > 2 * ranking_work and (ceilings - lowered)[done:].sum() > STALE * len(q):
                    break
            q[names] = lowered

    def _ranked(self, names: np.ndarray, check: Check) -> tuple[np.ndarray, np.ndarray]:
        """With points renumbered in the order of `names`: each point's later neighbours, in order."""
        positions = np.arange(len(names), dtype=np.int32)
        ranks = np.empty_like(positions)
        ranks[names] = positions
        cursors = np.zeros((2, len(names)), np.int64)

        def deal(
            starts: np.ndarray, entries: np.ndarray, ranks: np.ndarray, to_later: bool, room: int
        ) -> np.ndarray:
            dealt = np.empty(room, np.uint32)
            cuts = np.searchsorted(starts, np.arange(0, len(entries), EDGES_PER_CALL)).tolist()
            for rows in zip(cuts, [*cuts[1:], len(names)], strict=False):
                check()
                deal_edges((starts, entries, self.shift), rows, ranks, to_later, cursors, dealt)
            return dealt

        deal(self.starts, self.entries, ranks, True, 0)
        starts = np.pad(np.cumsum(cursors, axis=1), ((0, 0), (1, 0)))
        cursors[:] = starts[:, :-1]
        by_later = deal(self.starts, self.entries, ranks, True, len(self.entries))
        return starts[0], deal(starts[1], by_later, positions, False, len(self.entries))


def widened(sets: np.ndarray, width: int) -> np.ndarray:
    """The same sets, padded with -1 to this width."""
    wide = np.full((len(sets), width), -1, np.int32)
    wide[:, : sets.shape[1]] = sets
    return wide


def _renamed(sets: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Members by their own numbers, largest first, so that a set has one spelling."""
    return -np.sort(-np.where(sets >= 0, names[sets], -1).astype(np.int32), axis=1)


def _add_angles(
    entries: np.ndarray, balls: Intersections, first: np.ndarray, second: np.ndarray, shift: int, check: Check
) -> None:
    parts = spans(len(entries), max(1, min(1 << 15, VALUES_PER_CALL // balls.x.shape[1])))
    measured = ordered_map(lambda part: balls.angles(first[part], second[part]), parts, local=True)
    for part, angles in zip(parts, measured, strict=True):
        check()
        entries[part] |= (angles * ((1 << shift) - 1)).astype(np.uint32)
