"""Lazy rearrangements of arrays: members of records, axes reversed, fewer rows, and files end to end."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array
from infobound.data.matrix import still_whole
from infobound.errors import DataError


class Sliced:
    """An array outside memory. Subclasses fetch a range of rows, with a slice for each further axis."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *rest = key if isinstance(key, tuple) else (slice(None) if key is ... else key,)
        start, stop, _ = rows.indices(self.shape[0])
        return self.fetch(start, stop, (*rest, *[slice(None)] * (len(self.shape) - 1 - len(rest))))


class _Reversed(Sliced):
    def __init__(self, source: Any) -> None:
        super().__init__(tuple(source.shape[::-1]), source.dtype)
        self.source = source

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        return self.source[(*rest[::-1], slice(start, stop))].T


class _Joined(Sliced):
    """The first rows of several arrays, end to end. Few are open at once, since each holds a file handle."""

    def __init__(self, parts: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(shape, dtype)
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.part = functools.lru_cache(128)(lambda position: parts[position].open())

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        first = min(int(np.searchsorted(self.starts, start, "right")), len(self.starts) - 1) - 1
        pieces = []
        for position in range(first, max(first + 1, int(np.searchsorted(self.starts, stop)))):
            offset, end = map(int, self.starts[position : position + 2])
            pieces.append(
                still_whole(self.part(position))[
                    (slice(max(start - offset, 0), min(stop, end) - offset), *rest)
                ]
            )
        return (
            np.asarray(pieces[0], self.dtype)
            if len(pieces) == 1
            else np.concatenate(pieces, dtype=self.dtype)
        )


def _open_reversed(opener: Callable[[], Any]) -> Any:
    source = opener()
    if isinstance(source, _Reversed):
        return source.source
    return source.T if isinstance(source, np.ndarray) else _Reversed(source)


def transposed(array: Array) -> Array:
    return replace(array, shape=array.shape[::-1], open=partial(_open_reversed, array.open))


def joined(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    dtype = np.result_type(*{part.dtype for part in parts})
    return Array(shape, dtype, partial(_Joined, tuple(parts), shape, dtype), any(p.in_memory for p in parts))


class _Stacked(Sliced):
    def __init__(self, sources: Sequence[str], read: Callable[[str], np.ndarray], first: Array) -> None:
        super().__init__((len(sources), *first.shape), first.dtype)
        self.sources, self.read = sources, read

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for place, source in enumerate(self.sources[start:stop]):
            row = self.read(source)
            if row.shape != self.shape[1:] or (
                row.dtype != self.dtype and not np.can_cast(row.dtype, self.dtype)
            ):
                raise DataError(
                    f"{source} holds {row.size:,} values of {row.dtype}, but {self.sources[0]} holds "
                    f"{rows[0].size:,} of {self.dtype}. Each trace needs the same. Remove the odd ones, or cut them."
                )
            rows[place, ...] = row
        return rows[(slice(None), *rest)]


def stacked(sources: Sequence[str], read: Callable[[str], np.ndarray], first: Array) -> Array:
    """A row from each source, each like the `first`. None is read until its row is."""
    if first.dtype.kind in "SU":  # Later ones may be longer.
        first = replace(first, dtype=np.dtype(object))
    return Array(
        (len(sources), *first.shape), first.dtype, partial(_Stacked, sources, read, first), costly=True
    )


def _open_rearranged(array: Array, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return change(array.read())


def rearranged(array: Array, change: Callable[[np.ndarray], np.ndarray]) -> Array:
    """`change` gives a view of the values, which are then in memory or mapped."""
    shape = change(np.empty(array.shape, np.dtype([]))).shape  # These items take no room.
    return Array(shape, array.dtype, partial(_open_rearranged, array, change), in_memory=True)


def _open_first_rows(array: Array) -> Any:
    source = array.open()
    if isinstance(source, np.ndarray):
        return source[: array.shape[0]]
    return _Joined([replace(array, open=lambda: source)], array.shape, array.dtype)


def first_rows(array: Array, count: int) -> Array:
    if count >= array.shape[0]:
        return array
    shorter = replace(array, shape=(count, *array.shape[1:]))
    return replace(shorter, open=partial(_open_first_rows, shorter))


class _Member(Sliced):
    def __init__(self, source: Any, name: str) -> None:
        member = source.dtype[name]
        super().__init__((*source.shape, *member.shape), member.base)
        self.source, self.name = source, name

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        step = max(1, (16 << 20) // self.source.dtype.itemsize)
        for row in range(start, stop, step):
            values[row - start : row - start + step] = self.source[row : min(row + step, stop)][self.name]
        return values[(slice(None), *rest)]


def _open_member(opener: Callable[[], Any], name: str) -> Any:
    source = opener()
    if isinstance(source, np.ndarray) or not source.shape:
        return np.asarray(source[...])[name]
    return _Member(source, name)


def members(name: str, array: Array) -> dict[str, Array]:
    """The array under its name or, when it holds records, each member as "name/member"."""
    if array.dtype.names is None:
        return {name: array}
    found: dict[str, Array] = {}
    for member in array.dtype.names:
        kind = array.dtype[member]
        opener = partial(_open_member, array.open, member)
        part = replace(array, shape=(*array.shape, *kind.shape), dtype=kind.base, open=opener)
        found |= members(f"{name}/{member}".lstrip("/"), part)
    return found
