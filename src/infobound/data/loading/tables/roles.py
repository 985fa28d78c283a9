"""Which columns of a table are the values, the labels and the metadata. Where two readings are plausible, it asks."""

import re
from collections.abc import Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.loading.request import AmbiguousError, Capture, Request
from infobound.data.loading.tables.columns import (
    block,
    field_columns,
    in_same_order,
    named_columns,
    shortened,
)
from infobound.data.loading.tables.counters import counters
from infobound.errors import DataError

_DECORATED_NUMBER = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*\s?[^\d\s]{0,4}\s*")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?:\d\d")
FEW_CLASSES = 10
FIRST_ROWS = 1000


class _Table:
    def __init__(self, contents: Contents, request: Request) -> None:
        self.contents, self.request = contents, request
        self.arrays, self.source = contents.arrays, str(contents.files[0])
        self.words = {name: names.column_identifier(name) for name in self.arrays}
        self.used = [name for name in request.used if name.lower() in request.asked]
        self.groups = field_columns(self.arrays, self.used)
        self.notes: list[str] = []
        self.counters: list[str] = []

    def free(self) -> list[str]:
        taken = {name for group in self.groups.values() for name in group}
        return [name for name in self.arrays if name not in taken]

    def is_numeric(self, name: str) -> bool:
        return self.arrays[name].dtype.kind in "biuf"

    def is_row_number(self, name: str) -> bool:
        return bool(names.ROW_NUMBERS.fullmatch(self.words[name]))

    def may_be_labels(self, name: str) -> bool:
        """Text or whole numbers."""
        array = self.arrays[name]
        try:
            return array.dtype.kind != "f" or not np.any(np.nan_to_num(array.read()[:FIRST_ROWS]) % 1)
        except DataError:
            return True

    def has_few_classes(self, name: str) -> bool:
        if len(self.arrays[name].shape) > 1 or self.is_row_number(name) or not self.may_be_labels(name):
            return False
        values = self.arrays[name].read()[:FIRST_ROWS]
        return 2 <= len(np.unique(values)) <= min(FEW_CLASSES, len(values) // 2)

    def text(self, name: str) -> np.ndarray | None:
        """The column, if it holds words."""
        try:
            cells = self.contents.cells[name] if name in self.contents.cells else self.arrays[name].read()
        except DataError:
            return None
        is_text = cells.ndim == 1 and all(isinstance(cell, str) for cell in cells.tolist())
        return cells if is_text else None

    def ask_for_labels(self, columns: Sequence[str]) -> AmbiguousError:
        return AmbiguousError(
            f"Cannot tell which column of {self.source} holds the labels. Name it with --y: {shortened(columns)}."
        )

    def find_labels(self) -> None:
        free = [name for name in self.free() if not self.is_row_number(name)]
        named = [name for name in free if self.words[name] in names.LABELS]
        if len(named) > 1:
            named = [name for name in named if self.may_be_labels(name)] or named
        if "x" in self.words.values() and len(free) > 2 and (y := [n for n in named if self.words[n] == "y"]):
            if y == named:
                raise self.ask_for_labels(free)
            named = [name for name in named if name not in y]  # A coordinate.
        if len(named) > 1:
            raise self.ask_for_labels(named)
        if named:
            self.groups[self.words[named[0]]] = named
        elif len(texts := [name for name in free if not self.is_numeric(name)]) == 1:
            self._take_text_as_labels(texts[0], free)

    def _take_text_as_labels(self, name: str, free: Sequence[str]) -> None:
        cells = self.text(name)
        classes = set() if cells is None else set(cells.tolist())
        if cells is None or 2 * len(classes) > len(cells) or any(map(_DECORATED_NUMBER.fullmatch, classes)):
            return
        if (len(classes) == 1 and not self.request.columns) or all(map(_DATE_OR_TIME.match, classes)):
            return
        if rivals := [other for other in free if other != name and self.has_few_classes(other)]:
            raise self.ask_for_labels([name, *rivals])
        self.groups["labels"] = [name]
        self.notes.append(f"The labels are the column '{name}', the only one with text.")

    def is_value(self, name: str) -> bool:
        """Whether a free column of numbers is a value, as far as its name tells."""
        word = self.words[name]
        if self.is_row_number(name) or name.lower() in map(str.lower, self.request.left_out):
            return False
        if not (word in names.LABELS or names.LIKE_LABELS.fullmatch(word)) or not self.may_be_labels(name):
            return True
        if "label" in word:
            return False
        if (word == "y" and "x" in self.words.values()) or name.lower() in map(
            str.lower, self.request.columns
        ):
            return True
        raise AmbiguousError(
            f"The column '{name}' of {self.source} may hold other labels, or a feature. Name the columns of "
            f"values with --x, with or without it, as A,B or FIRST:LAST from: {shortened(self.free())}."
        )

    def named_values(self, x: str) -> tuple[list[str], dict[str, np.ndarray]]:
        chosen = named_columns(x, list(self.arrays), self.source)
        reads = {name for field in (self.used or names.LABELS) for name in self.groups.get(field, ())}
        text = {name: self.text(name) for name in chosen if not self.is_numeric(name)}
        if wrong := [name for name in chosen if name in reads or (name in text and text[name] is None)]:
            raise DataError(
                f"The column '{wrong[0]}' of {self.source} holds labels or metadata. Leave it out of --x."
            )
        kept = {name: cells for name, cells in text.items() if cells is not None}
        return [name for name in chosen if name not in text], kept

    def usual_values(self) -> tuple[list[str], dict[str, np.ndarray]]:
        free, text = self.free(), {}
        chosen = [name for name in free if self.is_numeric(name) and self.is_value(name)]
        for name in free:
            cells = None if self.is_numeric(name) else self.text(name)
            if cells is not None and not all(map(_DATE_OR_TIME.match, cells[:FIRST_ROWS].tolist())):
                self._check_is_no_number(name, cells)
                is_like_labels = self.words[name] in names.LABELS or names.LIKE_LABELS.fullmatch(
                    self.words[name]
                )
                repeats = name in self.request.columns or 1 < len(set(cells.tolist())) < len(cells)
                if repeats and not (
                    is_like_labels or self.is_row_number(name) or name in self.request.left_out
                ):
                    text[name] = cells
        wide = [name for name in chosen if len(self.arrays[name].shape) > 1]
        return (wide, {}) if wide else (chosen, text)  # A sentence beside its embedding is no feature.

    def _check_is_no_number(self, name: str, cells: np.ndarray) -> None:
        """Numbers with units would otherwise pass as text."""
        sample = cells[:50].tolist()
        numbers = [cell for cell in sample if _DECORATED_NUMBER.fullmatch(cell)]
        are_codes = all(cell.removeprefix("-").isdecimal() for cell in set(cells.tolist()))
        if 2 * len(numbers) > len(sample) and not are_codes:
            example = next((cell for cell in sample if not re.fullmatch(r"[-+.,\de]+", cell)), numbers[0])
            raise DataError(
                f"The column '{name}' of {self.source} holds values such as '{example}', which are not plain "
                "numbers. Remove units and symbols, or name the columns to use with --x."
            )

    def values(self, chosen: list[str]) -> tuple[list[str], Array]:
        """The columns without the counters among them, and their values."""
        assert self.contents.side_by_side
        if not chosen:
            raise DataError(
                f"{self.source} has no columns of numbers beside its labels. Its columns are: "
                f"{shortened(list(self.arrays))}."
            )
        values = self.contents.side_by_side(chosen)
        if self.request.x or self.request.columns or values.shape[1:] != (len(chosen),):
            return chosen, values
        matrix = values.read()
        if not (found := counters(matrix, chosen, self.source)):
            return chosen, Array.of(matrix)
        self.counters += found
        return self.values([name for name in chosen if name not in found])


def from_table(contents: Contents, request: Request) -> Capture:
    """By default the values are all columns of numbers but the labels, the metadata and the counters."""
    table = _Table(contents, request)
    if not request.used:
        table.find_labels()
    chosen, text = table.usual_values() if request.x is None else table.named_values(request.x)
    earlier = [name for name in request.columns if name not in text]
    chosen, values = table.values(in_same_order(chosen, earlier, table.source))
    left_out = list(filter(set(table.free()).difference(chosen, text).__contains__, table.free()))
    notes = [*contents.notes, *table.notes]
    if request.x is None:
        if blocks := [field for field in table.groups if field in names.COMMON and field not in request.used]:
            notes.append(f"The columns of {', '.join(blocks)} are metadata, and are not used as values.")
        if left_out:
            why = f" ({shortened(table.counters)}: a counter or a clock)" if table.counters else ""
            notes.append(
                f"These columns are not used as values: {shortened(left_out)}{why}. Choose others with --x."
            )
    fields = {}
    for field, group in table.groups.items():
        parts = [contents.arrays[name].read() for name in group]
        is_block = len(group) > 1 or names.stem_and_index(group[0])[0] in names.BLOCK_COLUMNS
        fields[field] = block(parts) if is_block else parts[0]
    return Capture(
        values,
        fields,
        contents.files,
        "images" if set(chosen) <= set(contents.pictures) else None,
        notes,
        shortened(chosen),
        {field: shortened(group) for field, group in table.groups.items()},
        columns=[*chosen, *text],
        left_out=left_out,
        text=text,
    )
