"""What the user says of a source. The rest of its layout is inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.raw import Stated
from infobound.data.layout import Layout
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError


def is_constant_block(name: str, size: int) -> bool:
    """Whether a field that is one vector of this size is a key or a block for all rows."""
    words = {word.lower() for word in names.ROLE.findall(name)}
    is_key = "key" in name.lower() and size <= max(key_sizes())
    return is_key or (size in key_sizes() and words.isdisjoint(names.LABELS))


@dataclass(frozen=True)
class Request:
    """The options of `load` that bear on a layout.

    x: an array's name, or entries such as "a", "a,b" and "first:last" for a table's columns.
    has_target: the labels are computed from fields.
    used: the names that the labels, the target or a sliced field read.
    given_labels: the labels come from outside the data, under the name "y".
    lookups: the fields that a target calls as tables.
    given, counts: the fields from outside, and how many rows they have. That shows which way the traces lie.
    prefers_test: take the source's test part, if it has one.
    earlier: the layout of an earlier table, whose columns this one must match.
    """

    x: tuple[str, ...] = ()
    y: str | None = None
    split: str | None = None
    axis: str | None = None
    order: str | None = None
    has_target: bool = False
    used: tuple[str, ...] = ()
    given_labels: bool = False
    lookups: tuple[str, ...] = ()
    stated: Stated = field(default_factory=Stated)
    given: Mapping[str, np.ndarray] = field(default_factory=dict)
    counts: tuple[int, ...] = ()
    prefers_test: bool = False
    earlier: Layout | None = None

    def beside(self, shapes: Mapping[str, tuple[int, ...]]) -> "Request":
        """With the rows of further fields among its `counts`. A constant has none, and bytes may come first."""
        counts, sizes = set(self.counts), key_sizes()
        for name, shape in shapes.items():
            if len(shape) > 1 and shape[0] in (1, *sizes) and shape[1] > max(sizes):
                counts.add(shape[1])
            elif len(shape) > 1 or (shape and not is_constant_block(name, shape[0])):
                counts.add(shape[0])
        return replace(self, counts=tuple(counts - {0, 1}))

    @property
    def array(self) -> str:
        """The array that is to be the values, or nothing."""
        return ",".join(self.x).strip("/")

    @property
    def asked(self) -> set[str]:
        """The names to look for in the data, in lower case."""
        return {name.lower() for name in self.used} - ({"y"} if self.given_labels else set())

    def is_field(self, name: str) -> bool:
        """Whether a name such as "run_labels" is that of labels or metadata."""
        words = [word.lower() for word in names.ROLE.findall(name.rpartition("/")[2])]
        is_known = bool(words) and not set(words) & set(names.VALUES)
        return is_known or names.plain(name) in self.asked


class AmbiguousError(DataError):
    """The data can be read in several ways. `largest` is the likeliest array of values."""

    def __init__(self, message: str, largest: str | None = None) -> None:
        super().__init__(message)
        self.largest = largest
