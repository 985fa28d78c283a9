"""Arrays whose names carry a number or a set's name, brought under the usual names."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array
from infobound.data.formats.views import joined, rearranged, stacked
from infobound.data.loading.request import Request
from infobound.data.loading.series.numbering import Series, series_in
from infobound.data.loading.tables.columns import shortened
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

MIN_SAMPLES = 8
FEW = 64  # Up to so many numbered arrays may well be different things.
_KNOWN = "|".join(sorted({*names.VALUES, *names.LABELS, *names.COMMON}, key=len, reverse=True))
_ROLE = re.compile(rf"(?<![a-z])(?:{_KNOWN})(?![a-z])", re.IGNORECASE)
_BATCH = re.compile("batch|chunk|shard|part|segment", re.IGNORECASE)


def is_vector(array: Array, least: int = MIN_SAMPLES) -> bool:
    size = math.prod(array.shape)
    return array.dtype.kind in "iuf" and size >= least and size in array.shape and len(array.shape) <= 2


def is_field(name: str, request: Request) -> bool:
    """Whether a name such as "run_labels" is that of labels or metadata."""
    words = [word.lower() for word in _ROLE.findall(name.rpartition("/")[2])]
    is_known = bool(words) and not set(words) & set(names.VALUES)
    return is_known or names.plain(name) in request.asked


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
    """Makes one array of each series that plainly is one: traces with an array each, or batches of traces.

    stack: how to make rows of a series' members.
    in_folder: the arrays are files, so that any number may count batches.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        request: Request,
        stack: Callable[[Series], Array] | None = None,
        in_folder: bool = False,
    ) -> None:
        self.arrays, self.request, self.in_folder = arrays, request, in_folder
        self.stack = stack or partial(_stack, arrays)
        self.series = series_in(arrays)
        self.singles = [one.members[0] for one in self.series if len(one.members) == 1]
        self.merged: dict[str, Array] = {}
        self.notes: list[str] = []
        self.has_traces = False

    def run(self) -> dict[str, Array]:
        several = [one for one in self.series if len(one.members) > 1 and not self._is_named(one)]
        done: list[Series] = []
        for values in several if self._lacks_values() else ():
            if not is_field(values.title, self.request) and (merge := self._way_to_merge(values, several)):
                partners = (one for one in several if one is not values and one not in done)
                own = [one for one in partners if self._belongs_to(one, values)]
                self._add(values, own, merge)
                done += [values, *own]
        gone = {name for one in done for name in one.members}
        if self.request.x is None and (passed := self._passed_over(done, gone)):
            self.notes.append(
                f"These are not read as traces, though they look like more: {shortened(passed)}."
            )
        return {name: self.arrays[name] for name in self.arrays if name not in gone} | self.merged

    def _passed_over(self, done: list[Series], gone: set[str]) -> list[str]:
        """Arrays that are shaped like the merged ones, or files named and shaped like the one of traces."""
        usual = [one for one in self.series if self.in_folder and one.members[0].lower() in names.VALUES]
        if not (used := [one for one in done or usual if not is_field(one.title, self.request)]):
            return []
        rest = [
            name
            for one in self.series
            if (done or one.letters == used[0].letters) and any(self._are_alike(one, each) for each in used)
            for name in one.members
        ]
        taken = gone or {used[0].members[0]}
        return [name for name in rest if name not in taken and not is_field(name, self.request)]

    def _are_alike(self, one: Series, other: Series) -> bool:
        first, second = self._first(one), self._first(other)
        if is_vector(first) or is_vector(second):
            return math.prod(first.shape) == math.prod(second.shape)
        return len(first.shape) == len(second.shape) and first.shape[1:] == second.shape[1:]

    def _is_named(self, series: Series) -> bool:
        asked = self.request.asked - {names.plain(series.title)}
        return len(series.members) <= FEW and any(names.plain(name) in asked for name in series.members)

    def _lacks_values(self) -> bool:
        if self.request.x is not None:
            name = self.request.x.strip("/")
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

    def _way_to_merge(self, series: Series, several: list[Series]) -> Callable[[Series], Array] | None:
        """None where the members may be channels, features or fields of the same traces."""
        parts = [self.arrays[name] for name in series.members[:FEW]]
        shapes = [self.arrays[name].shape for name in self.singles if is_field(name, self.request)]
        counts = {
            *self.request.counts,
            *(shape[0] for shape in shapes if shape and shape[0] not in key_sizes()),
        }
        join = partial(_join_batches, self.arrays, batches=series)
        if not all(map(is_vector, parts)):
            is_batched = (self.in_folder or _BATCH.search(series.title)) and series.numbers
            alike = len({part.shape[1:] for part in parts}) == 1 and len(parts[0].shape) > 1
            return join if is_batched and alike and parts[0].shape[0] not in counts else None
        size, count = math.prod(parts[0].shape), len(series.members)
        if count in counts:
            return self.stack
        beside = {one.title: self._first(one) for one in self.series if one is not series}
        as_long = {title: array for title, array in beside.items() if array.shape[:1] == (size,)}
        if size in counts or any(
            not (is_vector(a) or is_field(title, self.request)) for title, a in as_long.items()
        ):
            return None
        labels = [one for one in several if one.title in as_long and names.plain(one.title) in names.LABELS]
        if labels or size * count in counts:  # Batches of traces that have one sample.
            return join
        is_set = count >= MIN_SAMPLES or (self.in_folder and len({part.shape for part in parts}) == 1)
        return self.stack if is_set else None

    def _belongs_to(self, field: Series, values: Series) -> bool:
        if names.split_of(field.title)[0] != names.split_of(values.title)[0]:
            return False
        is_column = self._first(field).shape == self._first(values).shape[:1] and not is_vector(
            self._first(values)
        )
        if not (is_field(field.title, self.request) or is_column):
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

    def _add(self, values: Series, fields: list[Series], merge: Callable[[Series], Array]) -> None:
        title, is_stacked = values.title or "traces", merge is self.stack
        if is_stacked and names.plain(names.split_of(title)[1]) not in names.VALUES:
            self.has_traces = True
        if self.in_folder:
            check_apart(values, [one for one in self.series if self._are_alike(one, values)])
        if is_stacked:
            check_order(values, self.request)
        self.merged[title] = merge(values)
        self.merged |= {one.title: replace(merge(one), costly=False) for one in fields}
        part = names.split_of(title)[0]
        for name, column in values.fields().items() if is_stacked else ():
            self.merged.setdefault(f"{part}/{name}" if part else name, Array.of(column))
        self.notes += [
            order_note(values.members, "one trace" if is_stacked else "a batch"),
            *values.remarks(),
        ]


def check_order(series: Series, request: Request) -> None:
    if not series.is_numbered and len(series.members) in request.counts:
        raise DataError(
            f"'{series.members[0]}' and its like carry no running number, so they cannot be matched with the rows "
            "of --y or --field. Number them, or list the files in the order of those rows."
        )


def check_apart(series: Series, every: Iterable[Series]) -> None:
    for other in every:
        if other.letters == series.letters and other.members != series.members:
            raise DataError(
                f"'{other.members[0]}' is named much like the files '{series.members[0]}' to "
                f"'{series.members[-1]}', but has no place in their order. Number it as they are if it is one "
                "of them, and move it out of the folder if not."
            )


def order_note(members: list[str], each: str) -> str:
    first, last = (name if len(name) <= 60 else f"{name[:57]}..." for name in (members[0], members[-1]))
    return f"Read as {each} each, in the order of their numbers: {first} to {last}, {len(members):,} in all."


def without_set_names(held: Iterable[str]) -> dict[str, str]:
    """New names for arrays that share a prefix or a suffix with their traces: "run_textin" gives "run/textin"."""
    held = list(held)
    if any(names.plain(name) in names.VALUES for name in held):
        return {}
    splits = {}
    for name in held:
        group, _, leaf = name.rpartition("/")
        roles = list(_ROLE.finditer(leaf))
        for role in [role for role in roles if len(role[0]) > 1][-1:] or roles[:1]:
            rest = "_".join(
                filter(None, (leaf[: role.start()].strip("-_. "), leaf[role.end() :].strip("-_. ")))
            )
            splits[name] = f"{group}/{rest}".strip("/"), role[0]
    sizes = Counter(rest for rest, _ in splits.values())
    sets = {rest for rest, role in splits.values() if role.lower() in names.VALUES and sizes[rest] > 1}
    return {name: f"{rest}/{role}" for name, (rest, role) in splits.items() if rest in sets}
