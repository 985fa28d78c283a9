"""Labels computed from metadata, such as `hw(sbox(plaintext[0] ^ key[0]))`."""

from collections.abc import Mapping

import numpy as np

from infobound.data.labels import MAX_CLASSES, Target, clean_labels
from infobound.data.targets.ciphers import aes
from infobound.data.targets.laws import implied_law
from infobound.data.targets.parser import names_in, parse
from infobound.data.targets.tree import MAX_BITS, Input, Node, as_bytes, evaluate, inputs_of
from infobound.errors import DataError
from infobound.runtime.parallel import spans

BLOCK_ROWS = 1 << 16

Fields = Mapping[str, np.ndarray]


class _Block:
    """Reads the inputs of an expression from some rows of the fields, as uint8 or int64."""

    def __init__(self, fields: Fields, rows: slice) -> None:
        self.fields, self.rows = fields, rows
        self._schedules: dict[str, np.ndarray] = {}

    def read(self, leaf: Input) -> np.ndarray:
        values = self.fields[leaf.field][self.rows]
        values = values.reshape(len(values), -1)
        if leaf.round is None:
            return self._integers(values[:, leaf.index or 0], str(leaf))
        if leaf.field not in self._schedules:
            keys = as_bytes(self._integers(values, leaf.field), "round_key")
            schedule = aes.key_schedule(keys[:1] if (keys == keys[0]).all() else keys)
            self._schedules[leaf.field] = np.broadcast_to(schedule, (len(keys), *schedule.shape[1:]))
        return self._schedules[leaf.field][:, leaf.round, leaf.index]

    def _integers(self, values: np.ndarray, name: str) -> np.ndarray:
        if values.dtype.kind == "b" or values.dtype == np.uint8:
            return values.astype(np.uint8)
        if values.dtype.kind not in "iuf":
            raise DataError(f"'{name}' does not hold numbers, so a target cannot compute with it.")
        usable = np.abs(values, dtype=np.float64) < 2.0**MAX_BITS
        if values.dtype.kind == "f":
            usable &= values == np.round(values)
        if not usable.all():
            place = tuple(np.argwhere(~usable)[0])
            raise DataError(
                f"'{name}' holds {values[place]} at row {self.rows.start + place[0]} (counted from 0). "
                f"A target needs whole numbers of at most {MAX_BITS} bits."
            )
        return values.astype(np.int64)

    def labels(self, node: Node, replaced: Mapping[Input, np.ndarray] | None = None) -> np.ndarray:
        given = replaced or {}
        try:
            return evaluate(node, lambda leaf: given[leaf] if leaf in given else self.read(leaf))
        except DataError as error:
            raise DataError(f"In the target '{node}': {error}") from None


def _blocks(fields: Fields, node: Node, size: int = BLOCK_ROWS) -> list[slice]:
    return spans(len(fields[inputs_of(node)[0].field]), size)


def _input_bits(values: np.ndarray) -> int | None:
    """Whether a field holds bytes or 16-bit words. Wide types often hold bytes, so the values decide."""
    if values.dtype.kind == "b":
        return 1
    if values.dtype == np.uint8:
        return 8
    low, high = values.min(), values.max()
    return None if not 0 <= low <= high < MAX_CLASSES else 8 if high < 256 else 16


def _narrow(values: np.ndarray, node: Node) -> np.ndarray:
    if values.dtype != np.uint8 and int(values.max()) - int(values.min()) >= MAX_CLASSES:
        raise DataError(
            f"The target '{node}' runs from {values.min():,} to {values.max():,}, but the limit is 16 bits. "
            "Take a part of it, as with & 0xffff, or its hw."
        )
    return values if values.dtype == np.uint8 else clean_labels(values, str(node))


def evaluate_targets(text: str, fields: Fields) -> list[Target]:
    """The targets that an expression means: one, or one for each byte of an unindexed field."""
    nodes = parse(text, fields)
    if not all(map(inputs_of, nodes)):
        raise DataError(f"The target '{text}' reads no field, so it is the same for every row.")
    only = nodes[0]
    if len(nodes) == 1 and isinstance(only, Input) and fields[only.field].dtype.kind in "OSU":
        column = fields[only.field].reshape(len(fields[only.field]), -1)[:, only.index or 0]
        return [Target(str(only), clean_labels(column, str(only)), None, str(only))]
    parts: list[list[np.ndarray]] = [[] for _ in nodes]
    for rows in _blocks(fields, only):
        block = _Block(fields, rows)  # Every target reads these rows while they are in cache.
        for node, collected in zip(nodes, parts, strict=True):
            collected.append(_narrow(block.labels(node), node))
    used = {leaf.field for node in nodes for leaf in inputs_of(node)}
    bits = {name: _input_bits(fields[name]) for name in used}
    targets = []
    for node in nodes:
        values = _narrow(np.concatenate(parts.pop(0)), node)
        law = implied_law(node, {leaf: bits[leaf.field] for leaf in inputs_of(node)})
        targets.append(Target(str(node), values, law, str(node)))
    return targets


def fields_used(expression: str) -> tuple[str, ...]:
    """The names of the fields that an expression reads, from left to right."""
    return names_in(expression)


def _single(expression: str, fields: Fields) -> Node:
    node, *others = parse(expression, fields)
    if others:
        raise DataError(f"'{expression}' means {len(others) + 1} targets. Index it to choose one.")
    return node


def key_bytes(expression: str, fields: Fields) -> tuple[Input, ...]:
    """The key bytes that one target reads: those of round keys, and of fields with "key" in their name.

    `str(byte)` is itself an expression, such as "key[2]" or "round_key(key, 10)[9]".
    """
    leaves = inputs_of(_single(expression, fields))
    return tuple(leaf for leaf in leaves if leaf.round is not None or "key" in leaf.field.lower())


def input_values(leaf: Input, fields: Fields) -> np.ndarray:
    """The value of one input, such as a key byte, in every row."""
    parts = [_Block(fields, rows).read(leaf) for rows in _blocks(fields, leaf)]
    return clean_labels(np.concatenate(parts), str(leaf))


def labels_under_guesses(expression: str, fields: Fields, key_byte: Input) -> np.ndarray:
    """Rows x 256: column d holds the labels with `key_byte` XOR d in its place, so column 0 is the truth."""
    node = _single(expression, fields)
    differences = np.arange(256, dtype=np.uint8)[:, None]
    parts = []
    for rows in _blocks(fields, node, BLOCK_ROWS // 64):
        block = _Block(fields, rows)
        guesses = as_bytes(block.read(key_byte), f"A guess of {key_byte}") ^ differences
        parts.append(_narrow(np.broadcast_to(block.labels(node, {key_byte: guesses}), guesses.shape).T, node))
    return np.ascontiguousarray(np.concatenate(parts))
