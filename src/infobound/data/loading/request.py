"""What the user says of a source. The rest of its layout is inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.raw import Stated
from infobound.data.layout import Layout
from infobound.errors import DataError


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
