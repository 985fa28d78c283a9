"""Some intermediates with their fitted leaks: all that an attack on them needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from infobound.data.targets.scheme import Ranges
from infobound.data.targets.tree import Input, Node, Operation, evaluate_from
from infobound.models.combined.factors import Public, on_grid
from infobound.models.combined.graph import Graph, Placed
from infobound.models.combined.leaks import Block, Leak
from infobound.models.combined.messages import from_logs
from infobound.models.storage import Storable


class Term(NamedTuple):
    """Intermediates of one variable, and the power to which their likelihood is raised."""

    nodes: tuple[Node, ...]
    leak: Leak
    weight: float


@dataclass(frozen=True, eq=False)
class Evidence(Storable, stored_as="Evidence"):
    """The graph of the `terms` and of the `targets`, whose inputs have these `ranges`. See `Scheme`."""

    targets: Sequence[Node]
    terms: Sequence[Term]
    ranges: Ranges
    public: frozenset[Input]

    @classmethod
    def joined(cls, each: Sequence["Evidence"]) -> "Evidence":
        return cls(
            [target for one in each for target in one.targets],
            list({term.nodes: term for one in each for term in one.terms}.values()),
            {leaf: values for one in each for leaf, values in one.ranges.items()},
            frozenset(leaf for one in each for leaf in one.public),
        )

    @cached_property
    def graph(self) -> Graph:
        return Graph(
            [*(node for term in self.terms for node in term.nodes), *self.targets], self.ranges, self.public
        )

    @cached_property
    def _placed(self) -> list[list[Placed]]:
        each = iter(self.graph.placed)
        return [[next(each) for _ in term.nodes] for term in self.terms]

    def log(self, term: int, leak: Leak, block: Block, public: Public) -> np.ndarray:
        """A term's weighted log-likelihoods by this leak, on the values of its variable x the traces."""
        variable = self._placed[term][0].variable
        grid = on_grid({variable: self.graph.sizes[variable]}, public)
        values = [evaluate_from(node, grid) for _, node in self._placed[term]]
        return self.terms[term].weight * leak.log_ratios(block, values)

    def logs(self, x: np.ndarray, public: Public) -> list[np.ndarray]:
        block = Block(x)
        return [self.log(place, term.leak, block, public) for place, term in enumerate(self.terms)]

    def by_variable(self, logs: Sequence[np.ndarray | None]) -> dict[Node, np.ndarray]:
        """The messages that the terms send, but for those that are None."""
        sums: dict[Node, np.ndarray] = {}
        for ((variable, _), *_), own in zip(self._placed, logs, strict=True):
            if own is not None:
                sums[variable] = sums[variable] + own if variable in sums else own
        return {variable: from_logs(total) for variable, total in sums.items()}

    def state(self) -> dict[str, Any]:
        return {
            "targets": list(map(_packed, self.targets)),
            "terms": [(list(map(_packed, nodes)), leak, weight) for nodes, leak, weight in self.terms],
            "inputs": [
                (_packed(leaf), values.start, values.stop, leaf in self.public)
                for leaf, values in self.ranges.items()
            ],
        }

    @classmethod
    def from_state(cls, state: Any) -> "Evidence":
        return cls(
            list(map(_unpacked, state["targets"])),
            [Term(tuple(map(_unpacked, nodes)), leak, weight) for nodes, leak, weight in state["terms"]],
            {_unpacked(leaf): range(start, stop) for leaf, start, stop, _ in state["inputs"]},
            frozenset(_unpacked(leaf) for leaf, *_, public in state["inputs"] if public),
        )


def _packed(node: Node | None) -> Any:
    if isinstance(node, Operation):
        return [node.name, tuple(map(_packed, node.operands)), node.table]
    if isinstance(node, Input):
        return node.field, node.index, node.round, node.schedule, _packed(node.by)
    return node


def _unpacked(entry: Any) -> Any:
    if isinstance(entry, list):
        return Operation(entry[0], tuple(map(_unpacked, entry[1])), entry[2])
    return replace(Input(*entry[:4]), by=_unpacked(entry[4])) if isinstance(entry, tuple) else entry
