"""Numbered arrays as one: traces with an array each, or batches of traces."""

import math
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.formats.views import joined, rearranged, stacked
from infobound.data.layout import ORDERS
from infobound.data.loading.numbering import Series, series_in
from infobound.data.loading.request import Request
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

MIN_SAMPLES = 8
MIN_MEMBERS = 8  # Fewer numbered vectors in one file may well be features or channels.
COMPARED = 64  # So many members of a series are opened to see whether they are alike.


def is_vector(array: Array) -> bool:
    size = math.prod(array.shape)
    return array.dtype.kind in "iuf" and size >= MIN_SAMPLES and size in array.shape and len(array.shape) <= 2


def _read(arrays: Mapping[str, Array], name: str) -> np.ndarray:
    return arrays[name].read().squeeze()


def _stack(arrays: Mapping[str, Array], series: Series) -> Array:
    members = {name: arrays[name] for name in series.members}
    return stacked(series.members, partial(_read, members), rearranged(arrays[series.members[0]], np.squeeze))


def _join_batches(arrays: Mapping[str, Array], series: Series, batches: Series) -> Array:
    parts: list[Array] = []
    for name, batch in zip(series.members, batches.members, strict=True):
        part, rows = arrays[name], arrays[batch].shape[0]
        if (
            "key" in name.lower()
            and part.shape[-1:] == (math.prod(part.shape),)
            and part.shape[-1] in key_sizes()
        ):
            part = Array.of(np.broadcast_to(part.read(), (rows, part.shape[-1])))
        if part.shape[:1] != (rows,):
            raise DataError(
                f"'{name}' has the shape {part.shape}, but its batch '{batch}' has {rows:,} rows."
            )
        if parts and part.shape[1:] != parts[0].shape[1:]:
            raise DataError(f"The rows of '{name}' have another shape than those of '{series.members[0]}'.")
        parts.append(part)
    return joined(parts)


class Merger:
    """Makes one array of each series that plainly is one, or that the user says is.

    stack: how to make rows of a series' members.
    in_folder: the arrays are files, which are often batches. Numbered matrices of one file are often probes.
    kept_orders: as in `Contents`.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        request: Request,
        stack: Callable[[Series], Array] | None = None,
        in_folder: bool = False,
        kept_orders: Collection[str] = (),
    ) -> None:
        self.arrays, self.in_folder, self.kept_orders = arrays, in_folder, kept_orders
        self.stack = stack or partial(_stack, arrays)
        self.series = series_in(arrays, request.order)
        self.singles = [one.members[0] for one in self.series if len(one.members) == 1]
        self.request = request.beside(
            {name: arrays[name].shape for name in filter(request.is_field, self.singles)}
        )
        self.merged: dict[str, Array] = {}
        self.notes: list[str] = []
        self.axis = "rows"
        self.order: str | None = None

    def run(self) -> dict[str, Array]:
        several = [one for one in self.series if len(one.members) > 1 and not self._is_named(one)]
        done: list[Series] = []
        for values in several if self._lacks_values() else ():
            if not self.request.is_field(values.title) and (axis := self._axis(values, several)):
                partners = (one for one in several if one is not values and one not in done)
                own = [one for one in partners if self._belongs_to(one, values)]
                self._add(values, own, axis)
                done += [values, *own]
        gone = {name for one in done for name in one.members}
        return {name: self.arrays[name] for name in self.arrays if name not in gone} | self.merged

    def _is_named(self, series: Series) -> bool:
        asked = self.request.asked - {names.plain(series.title)}
        return any(names.plain(name) in asked for name in series.members[:COMPARED])

    def _lacks_values(self) -> bool:
        if name := self.request.array:
            return name not in self.arrays or any(
                one.title == name and len(one.members) > 1 for one in self.series if name in one.members
            )
        return not any(
            names.plain(names.split_of(name)[1]) in names.VALUES and len(self.arrays[name].shape) > 1
            for name in self.singles
            if not names.split_of(name)[0] or not self.in_folder
        )

    def _first(self, series: Series) -> Array:
        return self.arrays[series.members[0]]

    def _axis(self, series: Series, several: list[Series]) -> str | None:
        """Whether the members are "files" of one trace or batches of "rows". None for channels or features."""
        if self.request.axis == "files":
            return "files"
        parts = [self.arrays[name] for name in series.members[:COMPARED]]
        counts = self.request.counts
        is_set = self.in_folder or series.title == self.request.array
        if not all(map(is_vector, parts)):
            alike = len({part.shape[1:] for part in parts}) == 1 and len(parts[0].shape) > 1
            return "rows" if is_set and series.numbers and alike and parts[0].shape[0] not in counts else None
        size, count = math.prod(parts[0].shape), len(series.members)
        if count in counts and self.request.axis is None:
            return "files"
        beside = {one.title: self._first(one) for one in self.series if one is not series}
        as_long = {title: array for title, array in beside.items() if array.shape[:1] == (size,)}
        if size in counts or any(
            not (is_vector(array) or self.request.is_field(title)) for title, array in as_long.items()
        ):
            return None
        labels = [one for one in several if one.title in as_long and names.plain(one.title) in names.LABELS]
        if self.request.axis == "rows" or labels or size * count in counts:  # Traces of one sample.
            return "rows"
        return (
            "files" if count >= MIN_MEMBERS or (is_set and len({part.shape for part in parts}) == 1) else None
        )

    def _belongs_to(self, field: Series, values: Series) -> bool:
        if names.split_of(field.title)[0] != names.split_of(values.title)[0]:
            return False
        is_column = self._first(field).shape == self._first(values).shape[:1] and not is_vector(
            self._first(values)
        )
        if not (self.request.is_field(field.title) or is_column):
            return False
        if field.numbers == values.numbers and len(field.members) == len(values.members):
            return True
        odd = set(field.numbers or ()) ^ set(values.numbers or ())
        if 0 < 2 * len(odd) <= max(len(values.members), len(field.members)):
            raise DataError(
                f"'{values.members[0]}' and '{field.members[0]}' are numbered alike, but only one of the two "
                f"has the number {min(odd)}. Add what is missing, or remove its partner."
            )
        return False

    def _add(self, values: Series, fields: list[Series], axis: str) -> None:
        title, order = values.title or "traces", self.request.order
        if values.doubt and order is None and _group_of(values) in self.kept_orders:
            places = {name: place for place, name in enumerate(self.arrays)}
            values, *fields = (one.arranged(places) for one in (values, *fields))
            order = "given"
        is_matched = bool(self.request.counts) or any(one.columns != values.columns for one in fields)
        self.axis, self.order = axis, order or order_of(values, is_matched)
        merge = self.stack if axis == "files" else partial(_join_batches, self.arrays, batches=values)
        if self.in_folder:
            check_apart(values, self.series)
        self.merged[title] = merge(values)
        self.merged |= {one.title: replace(merge(one), costly=False) for one in fields}
        part = names.split_of(title)[0]
        for name, column in values.fields().items() if axis == "files" else ():
            self.merged.setdefault(f"{part}/{name}" if part else name, Array.of(column))
        self.notes += series_notes(values, axis, self.order)


def merged(contents: Contents, request: Request) -> Contents:
    """A file's contents with its series of arrays merged."""
    if contents.holds == "columns":
        return contents
    merger = Merger(contents.arrays, request, kept_orders=contents.kept_orders)
    arrays, notes = merger.run(), [*contents.notes, *merger.notes]
    return replace(contents, arrays=arrays, notes=notes, axis=merger.axis, order=merger.order)


def _group_of(series: Series) -> str:
    return posixpath.commonpath(series.members)


def order_of(series: Series, is_matched: bool) -> str:
    """The order where the user states none. `is_matched`: the members must meet rows from elsewhere."""
    if series.doubt and is_matched:
        raise DataError(
            f"'{series.members[0]}' and its like {series.doubt}, so they cannot be matched with the rows of their "
            "labels or metadata. Number them, or say which order those rows have: --row-order numbers, names (the "
            "alphabet's), or given with the files listed in that order."
        )
    return "numbers"


def check_apart(series: Series, every: Iterable[Series]) -> None:
    for other in every:
        if other.letters == series.letters and other.members != series.members:
            raise DataError(
                f"'{other.members[0]}' is named much like the files '{series.members[0]}' to "
                f"'{series.members[-1]}', but has no place in their order. Number it as they are if it is one "
                "of them, and move it out of the folder if not."
            )


def series_notes(series: Series, axis: str, order: str) -> list[str]:
    members, each = series.members, "one trace" if axis == "files" else "a batch"
    note = f"Read as {each} each, {ORDERS[order]}: {members[0]} to {members[-1]}, {len(members):,} in all."
    return [note, *(series.remarks() if order == "numbers" else ())]
