"""The parts of the key that a target reads, and its labels under each guess of one."""

from typing import NamedTuple

import numpy as np

from infobound.data.labels import Target
from infobound.data.targets.ciphers.registry import tables
from infobound.data.targets.evaluation import BLOCK_ROWS, Fields, Rows, narrowed, row_spans
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import Input, Node, Operation, below, inputs_of

BYTE_GUESSES = 256


class KeyPart(NamedTuple):
    """One input of the target `node`. `str(leaf)` is itself an expression, such as "round_key(key, 10)[9]"."""

    node: Node
    leaf: Input
    guesses: int


def key_parts(target: Target, fields: Fields) -> tuple[KeyPart, ...]:
    """The words of round keys, and of fields with "key" in their name, that a target reads."""
    if target.expression is None:
        return ()
    (node,) = parse(target.expression, fields)
    leaves = [leaf for leaf in inputs_of(node) if leaf.round is not None or "key" in leaf.field.lower()]
    return tuple(KeyPart(node, leaf, _table_size(node, leaf) or BYTE_GUESSES) for leaf in leaves)


def _table_size(node: Node, leaf: Input, size: int = 0) -> int:
    """The size of the S-box that `leaf` is XORed into, or 0. `size` is that of the one that `node` is."""
    if not isinstance(node, Operation):
        return size if node == leaf else 0
    size = size if node.name == "^" else len(tables().get(node.name, ()))
    return max(_table_size(operand, leaf, size) for operand in node.operands)


def fixed_key(target: Target, fields: Fields) -> tuple[int, ...] | None:
    """The key parts that the target reads, if it reads any and they are the same in every trace."""
    values = [
        np.concatenate([Rows(fields, span).read(part.leaf) for span in row_spans(fields, part.leaf)])
        for part in key_parts(target, fields)
    ]
    return tuple(int(part[0]) for part in values) if values and not any(map(np.ptp, values)) else None


def labels_under_guesses(part: KeyPart, fields: Fields) -> np.ndarray:
    """Rows x guesses: column d holds the labels with the key part XOR d in its place, so column 0 is the truth."""
    node, leaf, count = part
    user, blocks = f"A guess of {leaf}", []
    differences = below(count, np.arange(count)[:, None], user)
    for span in row_spans(fields, node, 4 * BLOCK_ROWS // count):
        rows = Rows(fields, span)
        guesses = below(count, rows.read(leaf), user) ^ differences
        blocks.append(narrowed(np.broadcast_to(rows.labels(node, {leaf: guesses}), guesses.shape).T, node))
    return np.ascontiguousarray(np.concatenate(blocks))
