"""The targets that have so few keys that they only relabel their public input, and that input."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from infobound.data.counting import count_codes
from infobound.data.labels import MAX_CLASSES, Target
from infobound.data.targets.evaluation import Fields, Rows, evaluate_targets, row_spans
from infobound.data.targets.keys import KeyPart, fixed_value, key_parts
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import Input, Node, Operation, inputs_of
from infobound.data.targets.usual import FIRST_SBOX
from infobound.errors import DataError
from infobound.leakage.keys.hypotheses import Aim, Hypotheses
from infobound.statistics.grams import centred_bits
from infobound.statistics.labelled import Public

BYTE = 256
MAX_PUBLIC_BYTES = 4
MAX_ROWS = 200_000


def _column(fields: Fields, leaf: Input, rows: slice | None = None) -> np.ndarray:
    return np.concatenate(
        [Rows(fields, span).read(leaf) for span in ([rows] if rows else row_spans(fields, leaf))]
    )


def _few_keys(part: KeyPart, first: Rows) -> bool:
    """Whether the key part takes too few values to make the labels independent of the public input."""
    keys = first.read(part.leaf)
    counts = count_codes(keys, BYTE) if keys.dtype == np.uint8 else np.unique(keys, return_counts=True)[1]
    shares = counts / len(keys)
    return bool(1 / (shares @ shares) < min(part.guesses / 2, len(keys) / 8))


def _with_literal_keys(node: Node, literals: dict[str, int], in_table: bool = False) -> Node:
    """A number that is XORed into a table's input is a key, whatever it is called."""
    if not isinstance(node, Operation):
        return node
    in_table |= node.table is not None
    operands = [_with_literal_keys(operand, literals, in_table) for operand in node.operands]
    for place, operand in enumerate(operands):
        if in_table and node.name == "^" and isinstance(operand, int):
            literals[name := f"the key written as {operand:#04x}"] = operand
            operands[place] = Input(name)
    return replace(node, operands=tuple(operands))


def _feeds_a_byte_table(node: Node, leaf: Input) -> bool:
    if not isinstance(node, Operation):
        return False
    own = node.table is not None and len(node.table) == BYTE and leaf in inputs_of(node)
    return own or any(_feeds_a_byte_table(operand, leaf) for operand in node.operands)


def _stored_as(target: Target, fields: Fields) -> str | None:
    """The usual expression that gives these stored labels, if one does."""
    some = {name: values[:256] for name, values in fields.items()}
    word = FIRST_SBOX.on(fields)
    for text in (word, f"hw({word})") if {"plaintext", "key"} <= fields.keys() else ():
        with contextlib.suppress(DataError):
            for candidate in evaluate_targets(text, some):
                if np.array_equal(candidate.values, target.values[:256]):
                    return candidate.expression
    return None


def _fixed_keys(target: Target, first: Rows) -> tuple[tuple[KeyPart, ...], Fields]:
    """The target's key parts, if each takes only few values; and the fields, with those for its literal keys."""
    fields = first.fields
    if target.expression is None:
        target = replace(target, expression=_stored_as(target, fields))
    parts = key_parts(target, fields)
    if not parts and target.expression:
        literals: dict[str, int] = {}
        node = _with_literal_keys(parse(target.expression, fields)[0], literals)
        rows = len(target.values)
        fields = {
            **fields,
            **{name: np.broadcast_to(np.array(value), rows) for name, value in literals.items()},
        }
        constant = [leaf for leaf in inputs_of(node) if fixed_value(leaf, fields) is not None]
        parts = tuple(
            KeyPart(node, leaf, BYTE)
            for leaf in constant
            if fields[leaf.field].max() < BYTE and _feeds_a_byte_table(node, leaf)
        )
    first = first if fields is first.fields else Rows(fields, first.rows)
    return parts if all(_few_keys(part, first) for part in parts) else (), fields


@dataclass(frozen=True, eq=False)
class FewKeys:
    """A target's key `parts`, each of which takes only few values. `fields` has those of its literal keys too."""

    name: str
    parts: tuple[KeyPart, ...]
    fields: Fields

    @classmethod
    def of(cls, target: Target, fields: Fields) -> "FewKeys | None":
        return cls.of_each([target], fields)[0]

    @classmethod
    def of_each(cls, targets: Sequence[Target], fields: Fields) -> list["FewKeys | None"]:
        first, found = Rows(fields, slice(0, MAX_ROWS)), list[FewKeys | None]()  # All share one key schedule.
        for target in targets:
            parts, own = _fixed_keys(target, first)
            relabels = parts and len(inputs_of(parts[0].node)) > len(parts)
            found.append(cls(target.name, parts, own) if relabels else None)
        return found

    def hypotheses(self) -> list[Hypotheses]:
        """For the key test, on the first rows."""
        if (widest := max(self.parts, key=lambda part: part.guesses)).guesses > MAX_CLASSES:
            raise DataError(
                f"Under so few keys, only trying every value of {widest.leaf} can tell a leak of '{self.name}' from "
                "one of its input, and that takes at most 16 bits. Give the fields as bytes, or use random keys."
            )
        first = {name: values[:MAX_ROWS] for name, values in self.fields.items()}
        try:
            return [Hypotheses.of(Aim(self.name, part, True), first) for part in self.parts]
        except DataError:  # The public input never varies.
            return []

    def unexplained(self) -> float:
        """The entropy in bits that the public input leaves of the target, by how often each key occurs."""
        part, rows = self.parts[0], slice(0, BYTE)
        keys, counts = np.unique(_column(self.fields, part.leaf, slice(0, MAX_ROWS)), return_counts=True)
        labels = Rows(self.fields, rows).labels(part.node, {part.leaf: keys[:, None]})
        spreads = (np.bincount(np.unique(own, return_inverse=True)[1], counts) for own in labels.T)
        return float(np.mean([entr(each / counts.sum()).sum() for each in spreads]) / np.log(2))

    def words(self, fields: Fields) -> np.ndarray | None:
        """Rows x bytes of what the target reads beside the key, in these traces or in others that have it."""
        leaves = [
            leaf for leaf in inputs_of(self.parts[0].node) if all(leaf != part.leaf for part in self.parts)
        ]
        widths = [max(1, int(_column(self.fields, leaf).max()).bit_length()) for leaf in leaves]
        if sum(-(-width // 8) for width in widths) > MAX_PUBLIC_BYTES or any(
            leaf.field not in fields for leaf in leaves
        ):
            return None
        columns = (_column(fields, leaf) for leaf in leaves)
        return np.column_stack(
            [
                (column >> shift).astype(np.uint8)
                for column, width in zip(columns, widths, strict=True)
                for shift in range(0, width, 8)
            ]
        )

    def public(self, target: Target) -> Public | None:
        """For a fit to the target's own part of the leak."""
        if (words := self.words(self.fields)) is None:
            return None
        public = Public(words, np.eye(8 * words.shape[1]))
        # A target such as hw(plaintext ^ key) is itself linear in those bits. Only their weight can be told from it.
        design = np.column_stack([np.ones(len(public.words[:4096])), centred_bits(public.words[:4096])])
        values = target.values[:4096].astype(float)
        linear = np.allclose(design @ np.linalg.lstsq(design, values)[0], values, atol=1e-6)
        return Public(public.words, np.repeat(np.eye(words.shape[1]), 8, axis=0)) if linear else public
