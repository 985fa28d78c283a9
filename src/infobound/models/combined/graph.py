"""The factor graph that expressions form.

Its variables are the unknown inputs, and the operations that join two variables. Whatever else an expression
does is a function of one variable and the public inputs, and so needs no variable of its own.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from infobound.data.labels import MAX_CLASSES
from infobound.data.targets.scheme import Ranges, range_of
from infobound.data.targets.tree import Input, Node, Operation, inputs_of
from infobound.errors import DataError
from infobound.models.combined.factors import Convolution, Enumeration

MOST_MERGED = 1 << 16  # The joint values up to which a loop is summed over exactly.
MOST_STATES = 1 << 24
MESSAGE_VALUES = 1 << 14  # So that a few stay in a core's cache.
MAP_VALUES = 1 << 21


class Placed(NamedTuple):
    """An expression, written so that it reads only this variable and public inputs."""

    variable: Node
    node: Node


def _walk(node: Node, ends: Collection[Node] = ()) -> Iterator[Node]:
    yield node
    for operand in node.operands if isinstance(node, Operation) and node not in ends else ():
        yield from _walk(operand, ends)


class Graph:
    """free: the variable that stands for each unknown input. sizes: of all variables.

    placed: where each of the expressions lies. public: the inputs that its maps still read.
    """

    def __init__(self, nodes: Sequence[Node], ranges: Ranges, public: Collection[Input]) -> None:
        self.ranges = ranges
        self._unknown = [leaf for leaf in ranges if leaf not in public]
        nodes = [self._with_sums_reduced(node) for node in nodes]
        parts = list(dict.fromkeys(part for node in nodes for part in _walk(node)))
        self.free = {leaf: self._standing_for(leaf, parts, nodes) for leaf in self._unknown if leaf in parts}
        self.sizes = {variable: len(ranges[leaf]) for leaf, variable in self.free.items()}
        self._factors: list[Enumeration] = []
        self.placed = [self._place(node) for node in nodes]
        self.factors = _with_loops_merged(self._factors)
        read = {part for node in nodes for part in _walk(node, self.free.values())}
        self.public = [leaf for leaf in ranges if leaf in public and leaf in read]

    @property
    def block_rows(self) -> int:
        """How many traces to take at once. Maps that differ between traces take far more memory."""
        summed = [each.states for each in self.factors if self.public and not isinstance(each, Convolution)]
        rows = min(max(MESSAGE_VALUES // max(self.sizes.values()), 32), 1024)
        return max(1, min(rows, MAP_VALUES // max([*summed, *self.sizes.values()])))

    def _standing_for(self, leaf: Input, parts: Sequence[Node], nodes: Sequence[Node]) -> Node:
        """A key that is only ever XORed with one public value is replaced by that sum, which is uniform too.

        The maps are then the same for all traces, and a posterior needs no public input.
        """
        users = [part for part in parts if isinstance(part, Operation) and leaf in part.operands]
        if len(users) != 1 or leaf in nodes or users[0].name != "^":
            return leaf
        (other, *twice) = [operand for operand in users[0].operands if operand != leaf] or [leaf]
        alone = not twice and not set(inputs_of(other)) & set(self._unknown)
        return users[0] if alone and range_of(users[0], self.ranges) == self.ranges[leaf] else leaf

    def _with_sums_reduced(self, node: Node) -> Node:
        """Takes a modulus into the terms of a sum of unknowns, so that each addition is one convolution."""
        if not isinstance(node, Operation):
            return node
        match node:
            case Operation("&", (Operation("+" | "-" | "*") as inner, int(mask))) if (
                mask > 0 == mask & mask + 1
            ):
                modulus = mask + 1
            case Operation("%", (Operation("+" | "-" | "*") as inner, int(modulus))) if modulus > 0:
                pass
            case _:
                modulus = 0
        if not modulus or len(set(inputs_of(node)) & set(self._unknown)) < 2:
            return replace(node, operands=tuple(map(self._with_sums_reduced, node.operands)))
        terms = (
            Operation("%", (term, modulus)) if isinstance(term, Operation) and term.name in "+-*" else term
            for term in inner.operands
        )
        return Operation("%", (replace(inner, operands=tuple(map(self._with_sums_reduced, terms))), modulus))

    def _place(self, node: Node) -> Placed:
        variables = self._variables(node)
        if len(variables) != 1:
            why = "joins several unknowns into a value that is not within 0 to 65,535. Take a part of it, as with &"
            raise DataError(f"'{node}' {why if variables else 'reads nothing that the attacker lacks'}.")
        return Placed(variables[0], node)

    def _variables(self, node: Node) -> list[Node]:
        """Those of which the node is a function. Where they are several, it becomes one itself if it can."""
        if node in self.sizes or not isinstance(node, Operation):
            return [node] if node in self.sizes else []
        summed = node.operands[0]
        cyclic = node.name == "%" and isinstance(node.operands[1], int)
        # The operation under a modulus is no variable, since only its remainder counts.
        joining = summed if cyclic and isinstance(summed, Operation) and summed.name in "+-*" else node
        sides = [self._variables(operand) for operand in joining.operands]
        variables = list(dict.fromkeys(variable for side in sides for variable in side))
        values = range_of(node, self.ranges)
        if len(variables) < 2 or values.start < 0 or values.stop > MAX_CLASSES:
            return variables
        inputs, size = {variable: self.sizes[variable] for variable in variables}, values.stop
        factor, (left, right) = Enumeration(inputs, {node: size}), (joining.operands * 2)[:2]
        if list(map(len, sides)) == [1, 1] and joining.name == "^":
            factor = Convolution(inputs, factor.outputs, (left, right))
        elif list(map(len, sides)) == [1, 1] and joining.name in "+-" and (cyclic or joining.name == "+"):
            right = Operation("-", (0, right)) if joining.name == "-" else right
            factor = Convolution(
                inputs, factor.outputs, (Operation("%", (left, size)), Operation("%", (right, size)))
            )
        elif factor.states > MOST_STATES:
            raise DataError(
                f"'{node}' joins unknowns of {factor.states:,} values; the limit is {MOST_STATES:,}."
            )
        self.sizes[node] = size
        self._factors.append(factor)
        return [node]


def _with_loops_merged(factors: Sequence[Enumeration], pairs: bool = False) -> list[Enumeration]:
    """Messages are exact on a tree. So the factors around a loop become one, where its states are few enough.

    If loops remain, every sweep would repeat those sums. Then only the loops through `pairs` of inputs are merged.
    """
    tree: list[Enumeration] = []
    loops = []
    for factor in factors:
        around = _between(tree, factor.variables)
        outputs = {node: size for each in (*around, factor) for node, size in each.outputs.items()}
        inputs = {
            node: size
            for each in (*around, factor)
            for node, size in each.inputs.items()
            if node not in outputs
        }
        merged = Enumeration(inputs, outputs)
        if around and (merged.states > MOST_MERGED or (pairs and len(inputs) > 2)):
            loops.append(factor)
        else:
            tree = [*(each for each in tree if each not in around), merged if around else factor]
    return tree + loops if pairs or not loops else _with_loops_merged(factors, pairs=True)


def _between(tree: Sequence[Enumeration], ends: Collection[Node]) -> list[Enumeration]:
    """The factors on the paths that join any of these variables."""
    kept = [each for each, own in joints(tree, ends).items() if len(own) > 1]
    return kept if len(kept) == len(tree) else _between(kept, ends)


def joints(factors: Sequence[Enumeration], ends: Collection[Node]) -> dict[Enumeration, list[Node]]:
    """Each factor's variables that are among the `ends`, or that another of the factors has too."""
    uses = Counter([*ends, *(node for factor in factors for node in factor.variables)])
    return {factor: [node for node in factor.variables if uses[node] > 1] for factor in factors}
