"""Belief propagation towards some variables (Veyrat-Charvillon, Gérard and Standaert 2014)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.targets.tree import Node
from infobound.models.combined.factors import Enumeration, Public
from infobound.models.combined.graph import Graph, joints
from infobound.models.combined.messages import FLOOR, TINY, normalise

MOST_SWEEPS = 50
SETTLED = 1e-4  # No probability of a root moves further in a sweep.


class Edge(NamedTuple):
    """From a factor to the variable at one of its places."""

    factor: int
    place: int


class Schedule:
    """`once`: the messages in from the branches, which are exact. `sweep`: out and back over what is left."""

    def __init__(self, graph: Graph, roots: Sequence[Node]) -> None:
        self.graph, self.numbers = graph, {node: number for number, node in enumerate(graph.sizes)}
        self.members = [[self.numbers[node] for node in factor.variables] for factor in graph.factors]
        self.roots = [self.numbers[root] for root in roots]
        self.maps = [] if graph.public else [factor.maps({}) for factor in graph.factors]
        self.once: list[Edge] = []
        core = joints(graph.factors, roots)
        while branches := [each for each, own in core.items() if len(own) < 2]:
            self.once += [self._edge(branch, node) for branch in branches for node in core[branch]]
            core = joints([each for each in core if each not in branches], roots)
        outward: list[Edge] = []
        inward: list[Edge] = []
        reached, waiting = set(roots), list(core)
        while ring := [each for each in waiting if any(node in reached for node in each.variables)]:
            edges = [(self._edge(each, node), node) for each in ring for node in core[each]]
            outward += [edge for edge, node in edges if node not in reached]
            inward = [*(edge for edge, node in edges if node in reached), *inward]
            reached, waiting = (
                reached | {node for _, node in edges},
                [each for each in waiting if each not in ring],
            )
        self.sweep = outward + inward

    def _edge(self, factor: Enumeration, node: Node) -> Edge:
        return Edge(self.graph.factors.index(factor), list(factor.variables).index(node))


class Beliefs:
    """For a block of traces, each variable's evidence times the messages that it has had."""

    def __init__(
        self, schedule: Schedule, evidence: Mapping[Node, np.ndarray], public: Public, rows: int
    ) -> None:
        self.schedule, graph = schedule, schedule.graph
        self.of = [
            evidence[node] if node in evidence else np.full((size, rows), 1 / size)
            for node, size in graph.sizes.items()
        ]
        self._maps = schedule.maps or [factor.maps(public) for factor in graph.factors]
        self._messages: dict[tuple[int, int], np.ndarray] = {}
        for edge in schedule.once:
            self._send(edge)
        self._messages.clear()

    def without(self, sender: int, variable: int) -> np.ndarray:
        """What the variable believes apart from one sender's message."""
        message = self._messages.get((sender, variable))
        return self.of[variable] if message is None else self.of[variable] / message

    def receive(self, sender: int, variable: int, message: np.ndarray) -> None:
        """In place of the sender's last one. Senders below 0 lie outside the graph."""
        rest = self.without(sender, variable)
        self._messages[sender, variable] = normalise(message, FLOOR)
        self.of[variable] = normalise(rest * message, TINY)

    def _send(self, edge: Edge) -> None:
        members = self.schedule.members[edge.factor]
        others = [
            self.without(edge.factor, each) for place, each in enumerate(members) if place != edge.place
        ]
        message = self.schedule.graph.factors[edge.factor].message(
            edge.place, others, self._maps[edge.factor]
        )
        self.receive(edge.factor, members[edge.place], message)

    def sweep(self) -> None:
        for edge in self.schedule.sweep:
            self._send(edge)

    def settled(self) -> list[np.ndarray]:
        """The roots' marginals."""
        roots = self.schedule.roots
        for _ in range(MOST_SWEEPS if self.schedule.sweep else 0):
            before = [self.of[root] for root in roots]
            self.sweep()
            if all(
                np.abs(self.of[root] - old).max() < SETTLED for root, old in zip(roots, before, strict=True)
            ):
                break
        return [self.of[root] for root in roots]
