"""The constraints between variables, and the message that each sends to one of them, given the others'."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infobound.data.targets.tree import Input, Node, Operation, below, evaluate_from
from infobound.models.combined.messages import cyclic_convolve, pull, push, sum_products, xor_convolve

Public = Mapping[Input, np.ndarray]  # Each public input in a block of traces.


def on_grid(variables: Mapping[Node, int], public: Public) -> dict[Node, np.ndarray]:
    """What to evaluate expressions from, for every joint value of variables of these sizes x the traces."""
    sizes = tuple(variables.values())
    states = np.indices(sizes, np.uint8 if max(sizes) <= 256 else np.int64).reshape(len(sizes), -1, 1)
    known: dict[Node, np.ndarray] = {leaf: values[None] for leaf, values in public.items()}
    return known | dict(zip(variables, states, strict=True))


def map_of(node: Node, size: int, known: dict[Node, np.ndarray]) -> np.ndarray:
    """Kernels trust a map, so this checks it."""
    return below(size, evaluate_from(node, known), f"The attack on '{node}'").astype(np.uint16, order="C")


@dataclass(frozen=True, eq=False)
class Enumeration:
    """The `outputs` are any functions of the `inputs`, whose joint values are summed over. Both give sizes."""

    inputs: Mapping[Node, int]
    outputs: Mapping[Node, int]

    @cached_property
    def variables(self) -> dict[Node, int]:
        return {**self.inputs, **self.outputs}

    @property
    def states(self) -> int:
        return math.prod(self.inputs.values())

    def maps(self, public: Public) -> list[np.ndarray]:
        known = on_grid(self.inputs, public)
        return [map_of(node, size, known) for node, size in self.variables.items()]

    def message(self, to: int, others: Sequence[np.ndarray], maps: Sequence[np.ndarray]) -> np.ndarray:
        size, theirs = list(self.variables.values())[to], [*maps[:to], *maps[to + 1 :]]
        if any(each.shape[1] > 1 for each in maps):
            return push(math.prod(map(pull, others, theirs)), maps[to], size)
        return sum_products(others, np.stack([each[:, 0] for each in (maps[to], *theirs)]), size)


@dataclass(frozen=True, eq=False)
class Convolution(Enumeration):
    """One output that is the XOR, or the sum modulo its size, of two `operands`: a function of each input."""

    operands: tuple[Node, Node]

    def maps(self, public: Public) -> list[np.ndarray]:
        (size,) = self.outputs.values()
        return [
            map_of(operand, size, on_grid({variable: self.inputs[variable]}, public))
            for operand, variable in zip(self.operands, self.inputs, strict=True)
        ]

    @cached_property
    def _plain(self) -> list[bool]:
        """Whether each operand is its input itself, and as wide as the output."""
        (size,) = self.outputs.values()
        return [self.inputs.get(operand) == size for operand in self.operands]

    def message(self, to: int, others: Sequence[np.ndarray], maps: Sequence[np.ndarray]) -> np.ndarray:
        ((output, size),) = self.outputs.items()
        xor = isinstance(output, Operation) and output.name == "^"
        convolve = xor_convolve if xor else cyclic_convolve

        def operand(side: int, message: np.ndarray) -> np.ndarray:
            return message if self._plain[side] else push(message, maps[side], size)

        if to == 2:
            return convolve(operand(0, others[0]), operand(1, others[1]))
        other = operand(1 - to, others[0])
        message = convolve(other if xor else other[-np.arange(size)], others[1])
        return message if self._plain[to] else pull(message, maps[to])
