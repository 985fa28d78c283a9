"""What a target predicts for each trace under each guess of its key part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import MAX_CLASSES, Target, clean_labels
from infobound.data.targets.evaluation import Fields, Rows, row_spans, target_names
from infobound.data.targets.keys import KeyPart, fixed_value, only_key_part
from infobound.data.targets.parser import fields_used, is_key, parse, tables_used
from infobound.data.targets.tree import Input, Node, Operation, evaluate_from, inputs_of
from infobound.errors import DataError
from infobound.runtime.parallel import spans

MAX_CELLS = 4096
MAX_TABLE = 1 << 24
MOST_BITS = 16
BLOCK_VALUES = 1 << 17
PIECE_BITS = 2


class Term(NamedTuple):
    """A part of the predictions: row i has `table[codes[i]]`."""

    codes: np.ndarray
    table: np.ndarray


@dataclass(frozen=True)
class Aim:
    """A target, and whether the data has the key that it reads."""

    name: str
    part: KeyPart
    known: bool

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        """The largest parts of the expression that need no key."""
        return tuple(dict.fromkeys(_without(self.part.node, self.part.leaf)))

    def public_target(self, fields: Fields) -> Target:
        """Labels to screen the traces by, which owe nothing to the key."""
        first = self.operands[0]
        values = _values(first, fields)
        return Target(
            str(first), values if values.dtype == np.uint8 else clean_labels(values % MAX_CLASSES, "")
        )


def _without(node: Node, leaf: Input) -> list[Node]:
    if leaf not in inputs_of(node):
        return [node] if inputs_of(node) else []
    return [found for operand in getattr(node, "operands", ()) for found in _without(operand, leaf)]


def _values(node: Node, fields: Fields) -> np.ndarray:
    return np.concatenate([Rows(fields, span).labels(node) for span in row_spans(fields, node)])


def aims_of(data: Dataset, texts: Sequence[str]) -> list[Aim]:
    """A key that the data lacks is taken to be as wide as the widest field beside it."""
    aims = []
    for text in texts:
        present = {name.lower(): values for name, values in data.fields.items()}
        used = fields_used(text)
        missing = [
            name for name in used
            if is_key(name) and name.lower() not in present and not (name == "last_key" and "key" in present)
        ]  # fmt: skip
        inputs = {name.lower() for name in set(used) - tables_used(text)} & present.keys()
        width = max((present[name][0].size for name in inputs), default=1)
        blank = np.broadcast_to(np.uint8(0), (len(data), _key_width(text, missing, data.fields, width)))
        fields = data.fields | dict.fromkeys(missing, blank)
        nodes = parse(text, fields)
        for name, node in zip(target_names(text, nodes), nodes, strict=True):
            part = only_key_part(node, fields, missing)
            aims.append(Aim(name, part, part.leaf.field not in missing))
            if not aims[-1].operands:
                raise DataError(f"'{name}' reads nothing but the key, so there is nothing to correlate with.")
    return aims


def _key_width(text: str, missing: Sequence[str], fields: Fields, widest: int) -> int:
    """`widest`, unless only a usual size of key fits the expression, as with PRESENT's key schedule."""
    for width in dict.fromkeys([widest, 16, 8, 10, 32]) if missing else ():
        try:
            parse(text, {**fields, **dict.fromkeys(missing, np.zeros((1, width), np.uint8))})
        except DataError:
            continue
        return width
    return widest


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """Predictions for some points: the traces, or the distinct values of their operands.


    points: each operand's values and, where the key varies, last the key's. A guess is then a step from that.
    widths: the bits of each operand. truth: the right guess, if it is known.
    """

    aim: Aim
    points: Sequence[np.ndarray]
    widths: Sequence[int]
    truth: int | None
    offset: float = 0

    @classmethod
    def of(cls, aim: Aim, fields: Fields) -> "Hypotheses":
        points, part = [_values(operand, fields) for operand in aim.operands], aim.part
        if not any(map(np.ptp, points)):
            raise DataError(
                f"What '{aim.name}' reads beside the key is the same in every trace, so no guess can win."
            )
        widths = [min(MOST_BITS, max(int(each.max()), -int(each.min())).bit_length()) for each in points]
        truth = None
        if aim.known and fixed_value(part.leaf, fields) is not None:
            truth = int(part.values(Rows(fields, slice(0, 1)))[0])
        elif aim.known:
            truth = 0
            points.append(
                np.concatenate([part.values(Rows(fields, span)) for span in row_spans(fields, part.leaf)])
            )
        plain = cls(aim, points, widths, truth)
        # Predictions near 0 keep their products exact in float32.
        return replace(plain, offset=round(float(plain.take(slice(16)).table().mean())))

    def __len__(self) -> int:
        return len(self.points[0])

    @property
    def relative(self) -> bool:
        return len(self.points) > len(self.widths)

    @property
    def guesses(self) -> int:
        return self.aim.part.guesses

    def take(self, rows: slice | np.ndarray) -> "Hypotheses":
        return replace(self, points=[values[rows] for values in self.points])

    def table(self) -> np.ndarray:
        """Points x guesses in float32."""
        table, guesses = np.empty((len(self), self.guesses), np.float32), np.arange(self.guesses)
        for span in spans(len(self), BLOCK_VALUES // self.guesses + 1):
            np.subtract(
                self.take(span)._under(self.aim.part.node, guesses), np.float32(self.offset), out=table[span]
            )
        return table

    def _under(self, node: Node, guesses: np.ndarray) -> np.ndarray:
        part, points = self.aim.part, [values[:, None] for values in self.points]
        guesses = guesses.astype(np.uint8 if part.guesses <= 256 else np.int64)
        known = dict(zip(self.aim.operands, points, strict=False))
        known[part.leaf] = part.moved(points[-1], guesses) if self.relative else guesses[None]
        return evaluate_from(node, known)

    def words(self, guesses: np.ndarray) -> np.ndarray:
        """Points x guesses of the word of which the target takes the weight, or some bits."""
        node = self.aim.part.node
        while isinstance(node, Operation) and (
            node.name == "hw" or (node.name in ("&", ">>") and isinstance(node.operands[-1], int))
        ):
            node = node.operands[0]
        return np.broadcast_to(self._under(node, guesses), (len(self), len(guesses)))

    def simple_models(self, guesses: np.ndarray) -> list[np.ndarray]:
        """Points x guesses of the target and, unless it is that, of its word's weight."""
        node, shape = self.aim.part.node, (len(self), len(guesses))
        values = np.broadcast_to(self._under(node, guesses), shape)
        is_weight = isinstance(node, Operation) and node.name == "hw"
        return [values] if is_weight else [values, np.bitwise_count(self.words(guesses))]

    def distinct(self) -> tuple[np.ndarray, "Hypotheses"]:
        """Each point's number among the distinct ones, and those."""
        if (cells := self.in_cells()) is not None:
            return cells
        codes = np.zeros(len(self), np.intp)
        for values in self.points:
            own = np.unique(values, return_inverse=True)[1]
            _, firsts, codes = np.unique(codes * (own.max() + 1) + own, True, True)
        return codes, self.take(firsts)

    def in_cells(self) -> tuple[np.ndarray, "Hypotheses"] | None:
        """Each point's cell, and one point for each cell, if equal points are many."""
        sizes = [int(values.max()) + 1 for values in self.points]
        if math.prod(sizes) > MAX_CLASSES or any(values.min() < 0 for values in self.points):
            return None
        only = len(sizes) == 1 and self.points[0].dtype == np.uint8
        joint = Target(
            "", self.points[0] if only else np.ravel_multi_index(self.points, sizes).astype(np.uint16)
        )
        cells = joint.observed[0]
        if len(cells) > MAX_CELLS or len(cells) * self.guesses > MAX_TABLE:
            return None
        points = [
            new.astype(old.dtype)
            for new, old in zip(np.unravel_index(cells, sizes), self.points, strict=True)
        ]
        return joint.codes(cells), replace(self, points=points)

    def split_distance(self) -> list[Term]:
        """The weight of `guessed ^ operand` is a sum over the operand's bits, so a few of those at a time will do."""
        node, operands = self.aim.part.node, self.aim.operands
        inner = node.operands[0] if isinstance(node, Operation) and node.name == "hw" else None
        if not (
            isinstance(inner, Operation) and inner.name == "^" and len(self.points) == len(operands) == 2
        ):
            return []
        outer = [place for place in (0, 1) if operands[place] in inner.operands]
        once = len(_without(node, self.aim.part.leaf)) == 2
        small = self.guesses <= MAX_CELLS and all(
            each.min() >= 0 and each.max() < 256 for each in self.points
        )
        if len(outer) != 1 or not once or not small:
            return []
        first = Target("", self.points[1 - outer[0]].astype(np.uint8))
        values, other = first.observed[0].astype(np.uint8), self.points[outer[0]].astype(np.uint8)
        pieces, codes, terms = (
            np.arange(1 << PIECE_BITS, dtype=np.uint8),
            first.codes(values) << PIECE_BITS,
            [],
        )
        for shift in range(0, max(1, self.widths[outer[0]]), PIECE_BITS):
            grid = [np.repeat(values, len(pieces)), np.tile(pieces << shift, len(values))]
            table = replace(self, points=grid if outer[0] else grid[::-1]).table()
            if shift:  # The first term has all that does not depend on this piece.
                table -= np.repeat(table[:: len(pieces)], len(pieces), axis=0)
            terms.append(Term(codes | other >> shift & pieces[-1], table))
        return terms
