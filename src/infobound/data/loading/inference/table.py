"""The layout of a table, in a file or in memory. Where two readings are plausible, it asks."""

import re
from collections.abc import Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.formats.tables.cells import is_number
from infobound.data.layout import Layout, shortened
from infobound.data.loading.inference.columns import (
    field_columns,
    in_same_order,
    is_numeric,
    is_row_number,
    named_columns,
    text_of,
    values_of,
)
from infobound.data.loading.inference.counters import Kind, counters
from infobound.data.loading.request import AmbiguousError, Request
from infobound.errors import DataError

_DECORATED_NUMBER = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*\s?[^\d\s]{0,4}\s*")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_TIME = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(\b|T)|\d\d?:\d\d|\d\d?[- ]{_MONTH}[-, ]+\d\d|{_MONTH} \d\d?,? \d\d",
    re.IGNORECASE,
)
FEW_CLASSES = 10
CLOCK = "a counter or a clock"


def _are_dates(cells: set[str]) -> bool:
    return any(cells) and all(map(_DATE_OR_TIME.match, filter(None, cells)))


class _Table:
    def __init__(self, contents: Contents, request: Request) -> None:
        self.contents, self.request, self.arrays = contents, request, contents.arrays
        self.words = {name: names.column_identifier(name) for name in self.arrays}
        self.stated = named_columns(request.x, list(self.arrays), contents.source)
        self.fields = field_columns(
            contents, [name for name in request.used if name.lower() in request.asked]
        )
        if request.y and request.y in self.arrays and not request.given_labels:
            self.fields[names.identifier(request.y)] = (request.y,)
        self.left_out: dict[str, str] = {}
        before = request.earlier.left_out if request.earlier else {}
        self.left_out_before = {name.lower(): reason for name, reason in before.items()}

    def free(self) -> list[str]:
        taken = {name for group in self.fields.values() for name in group}
        return [name for name in self.arrays if name not in taken and name not in self.left_out]

    def ask_for_labels(self, columns: Sequence[str]) -> AmbiguousError:
        return AmbiguousError(
            f"Cannot tell which column of {self.contents.source} holds the labels. "
            f"Name it with {self.contents.y_option}: {shortened(columns)}."
        )

    def ask_for_values(self, column: str, doubt: str) -> AmbiguousError:
        return AmbiguousError(
            f"The column '{column}' of {self.contents.source} {doubt}. Name the columns to use, with or without "
            f"it, as A,B or FIRST:LAST with {self.contents.x_option}: {shortened(self.free())}."
        )

    def may_be_labels(self, name: str) -> bool:
        """Text or whole numbers."""
        array = self.arrays[name]
        try:
            return array.dtype.kind != "f" or not np.any(np.nan_to_num(array.read()) % 1)
        except DataError:
            return True

    def has_few_classes(self, name: str) -> bool:
        if len(self.arrays[name].shape) > 1 or not self.may_be_labels(name):
            return False
        values = self.arrays[name].read()
        return 2 <= len(np.unique(values)) <= min(FEW_CLASSES, len(values) // 2)

    def is_text_of_classes(self, name: str) -> bool:
        cells = text_of(self.contents, name).tolist()
        classes = set(cells)
        repeats = 2 * len(classes) <= len(cells) and (len(classes) > 1 or self.request.earlier is not None)
        return repeats and not (_are_dates(classes) or any(map(_DECORATED_NUMBER.fullmatch, classes)))

    def find_labels(self) -> None:
        """A column with a usual name; or else one such as `fine_label`, or the only one of text."""
        stated = {name for name in self.stated if "label" not in self.words[name]}
        unnumbered = [name for name in self.free() if not is_row_number(name)]
        free = [name for name in unnumbered if name not in stated]
        found = [name for name in free if self.words[name] in names.LABELS]
        if len(found) > 1:
            found = [name for name in found if self.may_be_labels(name)] or found
        if "x" in self.words.values() and len(unnumbered) > 2 and found:  # Then y may be a coordinate.
            found = [name for name in found if self.words[name] != "y"]
            if not found:
                raise self.ask_for_labels(free)
        if not found:
            found = [name for name in free if self.words[name].endswith(("_label", "_labels"))]
            texts = [name for name in free if not is_numeric(self.arrays[name])]
            if len(texts) == 1 and texts != found and self.is_text_of_classes(texts[0]):
                rivals = [name for name in free if name not in texts and self.has_few_classes(name)]
                found = list(dict.fromkeys([*texts, *found, *rivals]))
        if len(found) > 1:
            raise self.ask_for_labels(found)
        if found:
            word = self.words[found[0]]
            self.fields[word if word in names.LABELS else "labels"] = (found[0],)

    def reason_by_name(self, name: str) -> str | None:
        """Why a free column is no feature, as far as its name tells."""
        word, earlier = self.words[name], self.request.earlier
        if is_row_number(name):
            return "a row number"
        if name.lower() in self.left_out_before:
            return self.left_out_before[name.lower()]
        if not (word in names.LABELS or names.LIKE_LABELS.fullmatch(word)) or not self.may_be_labels(name):
            return None
        if "label" in word or not is_numeric(self.arrays[name]) or self.repeats_the_labels(name):
            return "named as labels"
        if (word == "y" and "x" in self.words.values()) or (
            earlier and name.lower() in map(str.lower, earlier.values)
        ):
            return None
        raise self.ask_for_values(name, "may hold other labels, or a feature")

    def repeats_the_labels(self, name: str) -> bool:
        given = self.request.given
        return "y" in given and np.array_equal(given["y"].ravel(), self.arrays[name].read())

    def leave_out_beside_vectors(self) -> None:
        """A sentence beside its embedding is no feature."""
        free = self.free()
        wide = [name for name in free if is_numeric(self.arrays[name]) and len(self.arrays[name].shape) > 1]
        wide = [name for name in wide if self.words[name] in names.VALUES] or wide
        if len(wide) > 1:
            raise self.ask_for_values(wide[0], f"holds vectors or images, and so does '{wide[1]}'")
        if wide:
            self.left_out |= {name: f"beside the column '{wide[0]}'" for name in free if name not in wide}

    def leave_out_dates(self) -> None:
        """Numbers with units are asked about, since they would pass as a category."""
        for name in [name for name in self.free() if not is_numeric(self.arrays[name])]:
            cells = text_of(self.contents, name).tolist()
            distinct = set(cells)
            if _are_dates(distinct):
                self.left_out[name] = CLOCK
                continue
            are_codes = all(cell.removeprefix("-").isdecimal() for cell in distinct)
            numbers = set(filter(_DECORATED_NUMBER.fullmatch, distinct))
            if not are_codes and 2 * sum(map(numbers.__contains__, cells)) > len(cells):
                example = next((cell for cell in cells if not is_number(cell)), cells[0])
                raise self.ask_for_values(name, f"holds text such as '{example}', and not plain numbers")

    def leave_out_counters(self) -> None:
        numbers = tuple(name for name in self.free() if is_numeric(self.arrays[name]))
        if self.request.earlier or not numbers or len(self.arrays[numbers[0]].shape) > 1:
            return
        for name, kind in counters(values_of(self.contents, numbers).read(), numbers).items():
            if kind is Kind.DOUBTFUL:
                raise self.ask_for_values(name, f"may be {CLOCK}, or a feature by which the rows are sorted")
            self.left_out[name] = CLOCK

    def usual_features(self) -> list[str]:
        self.left_out = {name: reason for name in self.free() if (reason := self.reason_by_name(name))}
        self.leave_out_beside_vectors()
        self.leave_out_dates()
        self.leave_out_counters()
        return self.free()

    def stated_features(self) -> list[str]:
        read = {*self.request.asked, *names.LABELS}
        taken = {name for field, group in self.fields.items() if field.lower() in read for name in group}
        if wrong := [name for name in self.stated if name in taken]:
            raise DataError(
                f"The column '{wrong[0]}' of {self.contents.source} holds labels or metadata. "
                f"Leave it out of {self.contents.x_option}."
            )
        stated = set(self.stated)
        self.left_out = {name: "not chosen" for name in self.free() if name not in stated}
        return self.stated


def table_layout(contents: Contents, request: Request) -> Layout:
    """By default the features are all columns but the labels, the metadata, and counters and clocks."""
    table = _Table(contents, request)
    if request.y is None and not request.has_target:
        table.find_labels()
    features = table.stated_features() if request.x else table.usual_features()
    values = [name for name in features if is_numeric(contents.arrays[name])]
    if not values:
        raise DataError(
            f"There are no columns of numbers or images in {contents.source} beside its labels, counters and "
            f"clocks. Its columns are: {shortened(list(contents.arrays))}."
        )
    return Layout(
        tuple(in_same_order(values, request.earlier.values, contents.source) if request.earlier else values),
        fields=table.fields,
        axis=contents.axis,
        order=contents.order,
        categories=tuple(name for name in features if not is_numeric(contents.arrays[name])),
        left_out={name: table.left_out[name] for name in contents.arrays if name in table.left_out},
    )
