"""What the user asked for, and what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from infobound.data.formats.contents import Array
from infobound.data.formats.raw import Stated
from infobound.errors import DataError


@dataclass(frozen=True)
class Request:
    """What the user asked for.

    used: the names that the labels, the target or a sliced field read.
    given_labels: the labels come from outside the data, under the name "y".
    lookups: the fields that a target calls as tables.
    counts: how many rows the fields from outside have. They show which way the traces lie.
    prefers_test: take the source's test part, if it has one.
    columns, left_out: those of an earlier table, which this one must match.
    """

    x: str | None = None
    y: str | None = None
    split: str | None = None
    used: tuple[str, ...] = ()
    given_labels: bool = False
    lookups: tuple[str, ...] = ()
    stated: Stated = field(default_factory=Stated)
    counts: tuple[int, ...] = ()
    prefers_test: bool = False
    columns: Sequence[str] = ()
    left_out: Sequence[str] = ()

    @property
    def asked(self) -> set[str]:
        """The names to look for in the data, in lower case."""
        return {name.lower() for name in self.used} - ({"y"} if self.given_labels else set())


class AmbiguousError(DataError):
    """The data can be read in several ways. `largest` is the likeliest array of values."""

    def __init__(self, message: str, largest: str | None = None) -> None:
        super().__init__(message)
        self.largest = largest


@dataclass(frozen=True)
class Capture:
    """One part of one or more files.

    starts: the rows at which each file begins.
    title: the array or the columns that the values are. `origins` has the same for each field.
    """

    x: Array
    fields: Mapping[str, np.ndarray]
    files: Sequence[Path]
    holds: str | None
    notes: Sequence[str]
    title: str
    origins: Mapping[str, str] = field(default_factory=dict)
    has_test: bool = False
    starts: Sequence[int] = (0,)
    columns: Sequence[str] = ()
    left_out: Sequence[str] = ()
    text: Mapping[str, np.ndarray] = field(default_factory=dict)
