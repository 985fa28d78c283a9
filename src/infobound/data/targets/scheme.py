"""The values through which a target leaks, and which of their inputs an attacker knows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infobound.data.spool import take_rows
from infobound.data.targets.evaluation import Fields, Rows, row_spans
from infobound.data.targets.keys import key_inputs
from infobound.data.targets.tree import MAX_BITS, Input, Node, Operation, has_table, inputs_of

Ranges = Mapping[Input, range]


@dataclass(frozen=True)
class Shuffle:
    """The device computes an intermediate in one of several `slots`: that whose entry in `order` is `index`."""

    slots: tuple[Node, ...]
    order: tuple[Input, ...]
    index: int


@dataclass(frozen=True, eq=False)
class Scheme:
    """ranges: the values of every input. Those that are not `public` are taken to be uniform and independent.

    fields: in profiling all that the expressions read, and in an attack only the public ones.
    """

    target: Node
    intermediates: Mapping[Node, Shuffle | None]
    ranges: Ranges
    public: frozenset[Input]
    fields: Fields

    def take(self, rows: Any) -> "Scheme":
        return replace(self, fields={name: take_rows(values, rows) for name, values in self.fields.items()})

    def is_masked(self, node: Node) -> bool:
        return any(leaf not in self.public and not key_inputs(leaf) for leaf in inputs_of(node))

    @property
    def relabels_public(self) -> bool:
        """Whether under one key some intermediate is only another name for a public input, bare or masked."""
        return not all(
            has_table(node) and (shuffle or self.is_masked(node))
            for node, shuffle in self.intermediates.items()
            if key_inputs(node)
        )

    def with_draws(self, leaf: Input, count: int, rng: np.random.Generator) -> np.ndarray:
        """An unknown's values in the rows, and under those so many lines of others from its prior."""
        own = self.values(leaf)
        return np.vstack([own, rng.integers(len(self.ranges[leaf]), size=(count, len(own)))])

    def values(self, node: Node) -> np.ndarray:
        return np.concatenate([Rows(self.fields, span).labels(node) for span in row_spans(self.fields, node)])


def range_of(node: Node, ranges: Ranges) -> range:
    """One that holds every value of the node."""
    if not isinstance(node, Operation):
        return ranges[node] if isinstance(node, Input) else range(node, node + 1)
    if node.table is not None:
        return range(int(node.table.min()), int(node.table.max()) + 1)
    operands = [range_of(operand, ranges) for operand in node.operands]
    left, right = operands[0], operands[-1]
    bits = max(max(each[-1], ~each[0]).bit_length() for each in operands)
    unsigned = [each for each in operands if each[0] >= 0]
    match node.name:
        case "hw":
            return range(bits + 1)
        case "%" if right[0] >= 0:
            return range(right[-1])
        case "&" if unsigned:
            return range(min(each.stop for each in unsigned))
        case "^" | "|" | "&" | "%":
            return range(0 if len(unsigned) == 2 else -1 << bits, 1 << bits)
    corners = [_CORNERS[node.name](a, b) for a in (left[0], left[-1]) for b in (right[0], right[-1])]
    return range(max(min(corners), -1 << MAX_BITS), min(max(corners) + 1, 1 << MAX_BITS))


_CORNERS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "<<": lambda a, b: a << min(max(b, 0), MAX_BITS),
    ">>": lambda a, b: a >> max(b, 0),
}
