"""The law that an expression implies when its inputs are independent and uniformly random."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from infobound.data.labels import MAX_CLASSES, Law, binomial_law
from infobound.data.targets.tree import Input, Node, Operation, apply, evaluate, inputs_of
from infobound.errors import DataError

MAX_STATES = 1 << 17

Distribution = tuple[np.ndarray, np.ndarray]  # Sorted values and their probabilities.


class _TooManyStatesError(Exception):
    pass


def implied_laws(nodes: Sequence[Node], size_of: Callable[[Input], int | None]) -> list[Law | None]:
    """Those that differ only in which inputs they read, as the bytes of a state do, are worked out once."""

    def shape(node: Node, leaves: tuple[Input, ...]) -> Hashable:
        if isinstance(node, Operation):
            return node.name, *(shape(operand, leaves) for operand in node.operands)
        return (leaves.index(node), size_of(node)) if isinstance(node, Input) else node

    shapes = [shape(node, inputs_of(node)) for node in nodes]
    laws = {
        key: implied_law(node, {leaf: size_of(leaf) for leaf in inputs_of(node)})
        for key, node in dict(zip(shapes, nodes, strict=True)).items()
    }
    return [laws[key] for key in shapes]


def implied_law(node: Node, sizes: Mapping[Input, int | None]) -> Law | None:
    """The law of `node` for inputs of so many values, or None when it cannot be derived."""
    if None in sizes.values():
        return None
    try:
        classes, probabilities = _distribution(node, {leaf: size or 1 for leaf, size in sizes.items()})
    except (_TooManyStatesError, DataError):  # Some inputs that the data lacks may be invalid, as in a % b.
        return None
    if len(classes) > MAX_CLASSES:
        return None
    return Law(_name(classes, probabilities), classes, probabilities)


def _is_uniform(probabilities: np.ndarray) -> bool:
    return bool(np.ptp(probabilities) <= 1e-12 * probabilities[0])


def _name(classes: np.ndarray, probabilities: np.ndarray) -> str:
    if _is_uniform(probabilities):
        return "uniform"
    top = len(classes) - 1
    weights = classes[0] == 0 and classes[-1] == top and top < 256
    binomial = weights and np.allclose(probabilities, binomial_law(top).probabilities, rtol=1e-12, atol=0)
    return "binomial" if binomial else "implied"


def _merged(values: np.ndarray, weights: np.ndarray) -> Distribution:
    classes, positions = np.unique(values.reshape(-1), return_inverse=True)
    return classes.astype(np.int64), np.bincount(positions, weights.reshape(-1))


def _distribution(node: Node, sizes: Mapping[Input, int]) -> Distribution:
    if not isinstance(node, Operation):
        return _enumerated(node, sizes)
    if sum(len(inputs_of(operand)) for operand in node.operands) > len(inputs_of(node)):
        return _enumerated(node, sizes)  # The operands share an input, so they are not independent.
    if (
        node.name == "%"
        and isinstance(modulus := node.operands[1], int)
        and _wraps(node.operands[0], modulus, sizes)
    ):
        return np.arange(modulus), np.full(modulus, 1 / modulus)
    parts = [_distribution(operand, sizes) for operand in node.operands]
    if len(parts) == 1:
        return _merged(apply(node, parts[0][0]), parts[0][1])
    if node.name == "^":
        for mask, (hidden, _) in (parts, parts[::-1]):
            if _is_full_mask(*mask) and hidden[0] >= 0 and hidden[-1] <= mask[0][-1]:
                return mask
    (left, left_weights), (right, right_weights) = parts
    if len(left) * len(right) > MAX_STATES:
        raise _TooManyStatesError
    return _merged(apply(node, left[:, None], right), np.outer(left_weights, right_weights))


def _wraps(node: Node, modulus: int, sizes: Mapping[Input, int]) -> bool:
    """Whether `node` is a sum with a term of its own that is uniform modulo `modulus`, which makes it so too."""
    if isinstance(node, Operation) and node.name in "+-":
        left, right = map(inputs_of, node.operands)
        return not set(left) & set(right) and any(_wraps(term, modulus, sizes) for term in node.operands)
    return isinstance(node, Input) and modulus > 0 and sizes[node] % modulus == 0


def _is_full_mask(values: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether the law is uniform on all values of some number of bits, which XOR then leaves unchanged."""
    count = len(values)
    return (
        count.bit_count() == 1 and values[0] == 0 and values[-1] == count - 1 and _is_uniform(probabilities)
    )


def _enumerated(node: Node, sizes: Mapping[Input, int]) -> Distribution:
    leaves = inputs_of(node)
    if math.prod(sizes[leaf] for leaf in leaves) > MAX_STATES:
        raise _TooManyStatesError
    grids = dict(zip(leaves, np.ix_(*(np.arange(sizes[leaf]) for leaf in leaves)), strict=True))
    values = evaluate(node, grids.__getitem__)
    return _merged(values, np.full(values.size, 1 / values.size))
