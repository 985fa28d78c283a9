"""The parts of the key that a target reads, and its labels under each guess of one."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from infobound.data.labels import MAX_CLASSES, Target
from infobound.data.targets.evaluation import BLOCK_ROWS, Fields, Rows, input_size, narrowed, row_spans
from infobound.data.targets.parser import is_key, parse
from infobound.data.targets.tree import Input, Node, Operation, below, inputs_of
from infobound.errors import DataError


class KeyPart(NamedTuple):
    """One input of the target `node`. `str(leaf)` is itself an expression, such as "round_key(key, 10)[9]".

    modular: the target reads it only modulo `guesses`.
    """

    node: Node
    leaf: Input
    guesses: int
    modular: bool = False

    def values(self, rows: Rows) -> np.ndarray:
        """The part's true value in each row, as one of its guesses."""
        values = rows.read(self.leaf)
        return below(
            self.guesses,
            values.astype(np.int64) % self.guesses if self.modular else values,
            f"A guess of {self.leaf}",
        )

    def moved(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The guesses that lie so many `steps` from these values: by XOR where that can reach all, else by a sum."""
        if self.guesses.bit_count() == 1:
            return values ^ below(self.guesses, steps, "A guess")
        return np.add(values, steps, dtype=np.int64) % self.guesses


def key_inputs(node: Node) -> list[Input]:
    """The words of round keys, and of fields with "key" in their name."""
    return [leaf for leaf in inputs_of(node) if leaf.round is not None or is_key(leaf.field)]


def key_parts(target: Target, fields: Fields) -> tuple[KeyPart, ...]:
    if target.expression is None:
        return ()
    (node,) = parse(target.expression, fields)
    return tuple(key_part(node, leaf, fields) for leaf in key_inputs(node))


def only_key_part(node: Node, fields: Fields, blank: Collection[str] = ()) -> KeyPart:
    """The one part of the key that an attack on this target guesses. `blank` fields say nothing of its width."""
    leaves = key_inputs(node)
    if len(leaves) != 1:
        raise DataError(
            "An attack needs a target that reads exactly one key byte or other key part, such as "
            f"'sbox(plaintext[0] ^ key[0])', but '{node}' reads {len(leaves)}. Give it with --target."
        )
    part = key_part(node, leaves[0], fields, leaves[0].field in blank and not leaves[0].schedule)
    if not 2 <= part.guesses <= MAX_CLASSES:
        raise DataError(
            f"{part.leaf} has {part.guesses:,} possible values in '{node}', but an attack takes 2 to {MAX_CLASSES:,}."
        )
    return part


def key_part(node: Node, leaf: Input, fields: Fields, unknown: bool = False) -> KeyPart:
    """As many guesses as the target can tell apart: the size of an S-box, a modulus, or else the word's own."""
    uses = set(_uses(node, leaf, 0, False))
    size, modular = next(iter(uses)) if len(uses) == 1 else (max(uses)[0] * (min(uses)[0] > 0), False)
    if size and (not modular or size.bit_count() > 1 or (unknown and size <= MAX_CLASSES)):
        return KeyPart(node, leaf, size, modular)
    # One key's value says little about its width, so the inputs that it meets count too.
    sizes = [input_size(each, fields) for each in ([leaf] if leaf.schedule else _partners(node, leaf))]
    own = 1 << (max(each or 1 << 32 for each in sizes) - 1).bit_length()
    if node == leaf and sizes[0] and not unknown:  # A key of residues, which is itself the target.
        own = sizes[0]
    return KeyPart(node, leaf, size, True) if 0 < size <= own else KeyPart(node, leaf, own)


def _uses(node: Node, leaf: Input, size: int, modular: bool) -> list[tuple[int, bool]]:
    """For each use of `leaf`, the size of the S-box that it is XORed into, or the modulus that it counts by, or 0."""
    if not isinstance(node, Operation):
        return [(size, modular)] if node == leaf else []
    last = node.operands[-1]
    if node.table is not None:
        size, modular = len(node.table), False
    elif node.name == "%" and isinstance(last, int) and last > 0:
        size, modular = last, True
    elif node.name == "&" and isinstance(last, int) and last > 0:
        size, modular = 1 << last.bit_length(), True
    elif not ((node.name == "^" and size.bit_count() == 1) or (modular and node.name in "+-*")):
        size, modular = 0, False
    return [use for operand in node.operands for use in _uses(operand, leaf, size, modular)]


def _partners(node: Node, leaf: Input) -> list[Input]:
    """`leaf`, and the inputs that are directly XORed with it or added to it."""
    if not isinstance(node, Operation):
        return [leaf]
    if leaf in node.operands and node.name in ("^", "+", "-"):
        return [operand for operand in node.operands if isinstance(operand, Input)]
    return [each for operand in node.operands for each in _partners(operand, leaf)]


def fixed_value(leaf: Input, fields: Fields) -> int | None:
    """The value of an input that is the same in every trace."""
    spans = [slice(0, 1)] if fields[leaf.field].strides[0] == 0 else row_spans(fields, leaf)
    first = int(Rows(fields, slice(0, 1)).read(leaf)[0])
    return first if all((Rows(fields, span).read(leaf) == first).all() for span in spans) else None


def fixed_key(target: Target, fields: Fields) -> tuple[int, ...] | None:
    """The key parts that the target reads, if it reads any and they are the same in every trace."""
    leaves = key_inputs(parse(target.expression, fields)[0]) if target.expression else []
    values = [value for leaf in leaves if (value := fixed_value(leaf, fields)) is not None]
    return tuple(values) if values and len(values) == len(leaves) else None


def is_fixed_key(target: Target, fields: Fields) -> bool:
    """Whether the target is the same in every trace, because it reads nothing but a fixed key."""
    leaves = inputs_of(parse(target.expression, fields)[0]) if target.expression else ()
    return len(leaves) == len(fixed_key(target, fields) or ()) > 0


def labels_under_guesses(part: KeyPart, fields: Fields) -> np.ndarray:
    """Rows x guesses: column d holds the labels with the key part moved by d, so column 0 is the truth."""
    blocks, steps = [], np.arange(part.guesses)[:, None]
    for span in row_spans(fields, part.node, 4 * BLOCK_ROWS // part.guesses):
        rows = Rows(fields, span)
        guesses = part.moved(part.values(rows), steps)
        labels = np.broadcast_to(rows.labels(part.node, {part.leaf: guesses}), guesses.shape)
        blocks.append(narrowed(labels.T, part.node))
    return np.ascontiguousarray(np.concatenate(blocks))
