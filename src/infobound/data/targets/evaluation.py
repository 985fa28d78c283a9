"""Labels computed from metadata, such as `hw(sbox(plaintext[0] ^ key[0]))`."""

from collections.abc import Mapping, Sequence

import numpy as np

from infobound.data.labels import MAX_CLASSES, Target, WideWord, clean_labels, is_wide, too_wide
from infobound.data.targets.ciphers.registry import layouts, schedules
from infobound.data.targets.laws import implied_laws
from infobound.data.targets.parser import parse, split_name
from infobound.data.targets.tree import MAX_BITS, Input, Node, below, evaluate, inputs_of
from infobound.errors import DataError
from infobound.runtime.parallel import spans

BLOCK_ROWS = 1 << 16

Fields = Mapping[str, np.ndarray]


def _derived(leaf: Input, blocks: np.ndarray) -> np.ndarray:
    """Rows x rounds x words. A layout has one round."""
    return (
        layouts()[leaf.schedule](blocks)[:, None]
        if leaf.round is None
        else schedules()[leaf.schedule](blocks)
    )


class Rows:
    """Reads the inputs of an expression from some rows of the fields, as uint8 or int64."""

    def __init__(self, fields: Fields, rows: slice) -> None:
        self.fields, self.rows = fields, rows
        self._schedules: dict[tuple[str, str], np.ndarray] = {}

    def read(self, leaf: Input) -> np.ndarray:
        values = self.fields[leaf.field][self.rows]
        values = values.reshape(len(values), -1)
        if leaf.schedule:
            values = self._words(leaf, values)
        if leaf.by is None:
            return self._integers(values[:, leaf.index or 0], str(leaf))
        columns = self.read(leaf.by)
        if not 0 <= columns.min() <= columns.max() < values.shape[1]:
            raise DataError(
                f"'{leaf.by}' is not always among the positions 0:{values.shape[1]} of what it indexes."
            )
        return self._integers(values[np.arange(len(values)), columns], str(leaf))

    def _words(self, leaf: Input, values: np.ndarray) -> np.ndarray:
        if (source := (leaf.schedule, leaf.field)) not in self._schedules:
            blocks = below(256, self._integers(values, leaf.field), leaf.schedule)
            words = _derived(leaf, blocks[:1] if (blocks == blocks[0]).all() else blocks)
            self._schedules[source] = np.broadcast_to(words, (len(blocks), *words.shape[1:]))
        return self._schedules[source][:, leaf.round or 0]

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


def row_spans(fields: Fields, node: Node, size: int = BLOCK_ROWS) -> list[slice]:
    return spans(len(fields[inputs_of(node)[0].field]), size)


def input_size(leaf: Input, fields: Fields) -> int | None:
    """How many values an input can take. Wide types often hold bytes, so the values decide."""
    values = fields[leaf.field]
    if leaf.schedule:
        ones = np.full((1, values[0].size), 255, np.uint8)
        return 1 << int(_derived(leaf, ones).max()).bit_length()
    if values.dtype.kind == "b":
        return 2
    if values.dtype == np.uint8:
        return 256
    low, high = values.min(), values.max()
    if not 0 <= low <= high < MAX_CLASSES:
        return None
    whole_bits = max(256, 1 << int(high).bit_length())
    # Values that stop well short of a power of two are residues, as modulo 3,329.
    return int(high) + 1 if 256 <= high < whole_bits * (1 - 20 / values.size) - 1 else whole_bits


def target_names(text: str, nodes: Sequence[Node]) -> list[str]:
    """Each target's own expression or, for "name=EXPR", that name with the target's position."""
    name = split_name(text)[0]
    if name is None:
        return list(map(str, nodes))
    return [name] if len(nodes) == 1 else [f"{name}[{place}]" for place in range(len(nodes))]


def narrowed(values: np.ndarray, node: Node) -> np.ndarray:
    if is_wide(values):
        raise too_wide(str(node), values)
    return values if values.dtype == np.uint8 else clean_labels(values, str(node))


def evaluate_targets(text: str, fields: Fields, wide: bool = False) -> list[Target]:
    """The targets that an expression means: one, or one for each byte of an unindexed field.

    wide: one of more than 16 bits is not refused, but becomes a `WideWord`.
    """
    nodes = parse(text, fields)
    if not all(map(inputs_of, nodes)):
        raise DataError(f"The target '{text}' reads no field, so it is the same for every row.")
    only, names = nodes[0], target_names(text, nodes)
    if len(nodes) == 1 and isinstance(only, Input) and fields[only.field].dtype.kind in "OSU":
        column = fields[only.field].reshape(len(fields[only.field]), -1)[:, only.index or 0]
        return [Target(names[0], clean_labels(column, str(only)), None, str(only))]
    parts: list[list[np.ndarray]] = [[] for _ in nodes]
    for rows in row_spans(fields, only):
        block = Rows(fields, rows)  # Every target reads these rows while they are in cache.
        for node, collected in zip(nodes, parts, strict=True):
            collected.append(clean_labels(block.labels(node), str(node)))
    sources = {(leaf.field, leaf.schedule): leaf for node in nodes for leaf in inputs_of(node)}
    sizes = {source: input_size(leaf, fields) for source, leaf in sources.items()}
    laws = implied_laws(nodes, lambda leaf: sizes[leaf.field, leaf.schedule])
    targets: list[Target] = []
    for name, node, law in zip(names, nodes, laws, strict=True):
        values = np.concatenate(parts.pop(0))
        if wide and is_wide(values):
            targets.append(WideWord(name, values, None, str(node)))
        else:
            targets.append(Target(name, narrowed(values, node), law, str(node)))
    return targets
