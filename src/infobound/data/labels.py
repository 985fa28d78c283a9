"""The labels of one target, and the law that they should follow."""

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from infobound.data.spool import take_rows
from infobound.errors import DataError

MAX_CLASSES = 1 << 16
_MARKUP = re.compile(r"\x1b\[[0-9;]*m|</?[a-z]+ ?/?>|&nbsp;|\*\*|`")  # Colour codes, HTML and Markdown.


@dataclass(frozen=True, eq=False)
class Law:
    """Probabilities of sorted classes. `name` is "uniform", "binomial", "empirical" or "implied"."""

    name: str
    classes: np.ndarray
    probabilities: np.ndarray

    @property
    def entropy(self) -> float:
        """H(Y) in bits."""
        return float(-self.probabilities @ np.log2(self.probabilities))


def uniform_law(classes: np.ndarray) -> Law:
    return Law("uniform", classes, np.full(len(classes), 1 / len(classes)))


def binomial_law(bits: int) -> Law:
    """That of the Hamming weight of so many uniform bits."""
    return Law(
        "binomial", np.arange(bits + 1), np.array([math.comb(bits, k) / 2**bits for k in range(bits + 1)])
    )


@dataclass(frozen=True, eq=False)
class Target:
    """One label a row. An `expression`, when there is one, computes them from the dataset's fields.

    `law` is what the expression implies for uniformly random inputs. Nothing has checked it against `values`.
    `source` is the column or the file that the labels came from, where `name` does not say it.
    `class_names` name the labels 0, 1, 2 and so on, where the source does.
    """

    name: str
    values: np.ndarray
    law: Law | None = None
    expression: str | None = None
    source: str | None = None
    class_names: tuple[str, ...] = ()

    def take(self, rows: Any) -> "Target":
        return replace(self, values=take_rows(self.values, rows))

    @cached_property
    def observed(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted classes that occur, and their counts."""
        values = self.values
        if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
            from infobound.data.counting import (
                count_codes,  # Only here, so that simulating needs no compiler.
            )

            counts = count_codes(values, int(values.max(initial=0)) + 1)
            classes = np.flatnonzero(counts)
            return classes, counts[classes]
        classes, counts = np.unique(values, return_counts=True)
        if len(classes) > MAX_CLASSES:
            raise DataError(f"'{self.name}' has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
        return classes, counts

    def codes(self, classes: np.ndarray) -> np.ndarray:
        """Each label's position in the sorted `classes`, as uint16. A label outside them is refused."""
        observed = self.observed[0]
        outside = observed[:0] if np.array_equal(observed, classes) else observed[~np.isin(observed, classes)]
        if len(outside):
            row = int(np.flatnonzero(self.values == outside[0])[0])
            raise DataError(
                f"'{self.name}' has the label {outside[0]} at row {row}, which is not among its "
                f"{len(classes)} classes ({classes[0]} to {classes[-1]}). Check the labels and the prior."
            )
        if classes.dtype.kind in "iu" and classes[0] == 0 and classes[-1] == len(classes) - 1:
            return self.values.astype(np.uint16)
        if self.values.dtype.kind == "u" and self.values.dtype.itemsize <= 2:
            table = np.searchsorted(classes, np.arange(observed[-1] + 1)).astype(np.uint16)
            return np.concatenate([table.take(part) for part in _parts(self.values)])
        return np.concatenate(
            [np.searchsorted(classes, part).astype(np.uint16) for part in _parts(self.values)]
        )


class WideWord(Target):
    """A computed target of more than 16 bits. It has no classes, so a job that asks for them is refused."""

    @cached_property
    def observed(self) -> tuple[np.ndarray, np.ndarray]:
        raise too_wide(self.name, self.values)


def is_wide(values: np.ndarray) -> bool:
    return values.dtype != np.uint8 and int(values.max()) - int(values.min()) >= MAX_CLASSES


def too_wide(name: str, values: np.ndarray) -> DataError:
    return DataError(
        f"The target '{name}' runs from {values.min():,} to {values.max():,}, but the limit here is 16 bits. "
        "Take a part of it, as with & 0xffff, or its hw. Only bounds takes the whole word, for a lower limit."
    )


def with_weights(codes: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """The codes and, for words of many values, their Hamming weights, in which a weak leak shows sooner."""
    if classes.dtype.kind not in "iu" or len(classes) < 16 or classes[0] < 0:
        return [codes]
    return [codes, np.bitwise_count(classes)[codes]]


def _parts(values: np.ndarray) -> list[np.ndarray]:
    """Pieces small enough that NumPy's 64-bit temporaries stay in cache."""
    return np.array_split(values, len(values) // (1 << 18) + 1)


def clean_labels(labels: Any, name: str) -> np.ndarray:
    """Labels as text or as the narrowest integers. Whole floats are accepted; fractions and gaps are not."""
    values = np.asarray(labels)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    if values.dtype.kind == "U":
        return values
    if values.dtype.kind not in "biuf":
        raise DataError(f"The labels '{name}' must be whole numbers or text, with none missing.")
    if values.dtype.kind == "f":
        broken = np.flatnonzero(~((values == np.round(values)) & (np.abs(values) < 2.0**63)))
        if len(broken):
            raise DataError(
                f"The labels '{name}' hold {values[broken[0]]} at row {broken[0]} (counted from 0). "
                "Labels must be whole numbers or text, not missing or continuous values."
            )
    if (
        len(values)
        and (values.dtype.kind in "bu" or values.min() >= 0)
        and (top := int(values.max())) < MAX_CLASSES
    ):
        return np.ascontiguousarray(values, np.uint8 if top < 256 else np.uint16)
    return np.ascontiguousarray(values, np.uint64 if values.dtype == np.uint64 else np.int64)


def check_spellings(target: Target) -> None:
    """Refuse "Cat" beside "cat", which would be two classes. Short codes, as "a" and "A", may be two."""
    spellings: dict[str, str] = {}
    for label in target.observed[0].tolist() if target.values.dtype.kind == "U" else ():
        word = " ".join(_MARKUP.sub("", unicodedata.normalize("NFKC", label)).casefold().split()).rstrip(".")
        if len(word) > 2 and (other := spellings.setdefault(word, label)) != label:
            rows = [int(np.argmax(target.values == spelling)) for spelling in (other, label)]
            raise DataError(
                f"'{target.name}' has the labels '{other}' (row {rows[0]}, counted from 0) and '{label}' "
                f"(row {rows[1]}). Spell them alike if they are one class, and plainly apart if they are two."
            )


def name_classes(classes: np.ndarray) -> str:
    shown = ", ".join(map(str, classes[:8]))
    if len(classes) == 1:
        return f"class {shown}"
    return f"classes {shown}" + (f" and {len(classes) - 8:,} more" if len(classes) > 8 else "")
