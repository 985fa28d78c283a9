"""Rows x columns of numbers, in memory or in a file, read one window at a time."""

import math
import mmap
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from infobound.data.spool import NoRoomError, collect, has_room
from infobound.errors import DataError, cause_and_remedy
from infobound.runtime import mappings
from infobound.runtime.parallel import ordered_map, resources, spans

CHUNK_BYTES = 16 << 20
GATHER_BYTES = 128 << 20
RESIDENT_BYTES = 1 << 30

Index = range | np.ndarray


class Stored:
    """An array in a file, which each process opens for itself, so that workers are sent no values.

    `opener` is picklable and returns an ndarray, or anything with `shape`, `dtype` and slicing.
    """

    def __init__(self, opener: Callable[[], Any], name: str) -> None:
        self.opener, self.name = opener, name
        self._opened: tuple[int, Any] | None = None

    @property
    def array(self) -> Any:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), self.opener()
        return self._opened[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.opener, self.name)


def _kernel_dtype(dtype: np.dtype) -> np.dtype:
    """The native type that kernels can compile for and that holds these values."""
    if dtype.kind not in "biuf":
        raise DataError(f"The data must be real numbers, but its type is {dtype}.")
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")


def select(index: Index, key: Any) -> Index:
    """`index[key]` for a slice, a range, a mask or positions. A plain slice of a range stays a range."""
    if isinstance(key, range) and key.step == 1 and 0 <= key.start <= key.stop <= len(index):
        key = slice(key.start, key.stop)
    if isinstance(key, slice):
        chosen = index[key]
        return as_positions(chosen) if isinstance(chosen, range) and chosen.step != 1 else chosen
    key = np.asarray(key)
    if key.dtype == bool and key.shape == (len(index),):
        parts = (_at(index[span], np.flatnonzero(key[span])) for span in spans(len(key), 1 << 18))
        return collect(parts, (int(np.count_nonzero(key)),), np.intp)
    positions = np.flatnonzero(key) if key.dtype == bool else key.astype(np.intp, copy=False).reshape(-1)
    if len(positions):
        if not -len(index) <= (lowest := positions.min()) <= positions.max() < len(index):
            raise IndexError(f"A position is outside 0:{len(index)}.")
        positions = positions % len(index) if lowest < 0 else positions
    return _at(index, positions)


def _at(index: Index, positions: np.ndarray) -> np.ndarray:
    return index.start + positions if isinstance(index, range) else index[positions]


class Matrix:
    """A lazy choice of rows and columns from an array. Axes after the first are flattened.

    `take` and `take_columns` cost nothing; `read`, indexing and `np.asarray` fetch values.
    `row_numbers` and `column_numbers` are positions in the source, for messages and exports.
    `title` names the array or the columns that a file's values were taken from.
    """

    title: str | None = None

    def __init__(self, source: Any, rows: Index | None = None, columns: Index | None = None) -> None:
        lazy = isinstance(source, Stored) or (hasattr(source, "chunks") and hasattr(source, "dtype"))
        self.source = source if lazy else _in_memory(source)
        array = self._array
        if len(array.shape) == 0:
            raise DataError("The data must have one row for each trace or point, but it is a single value.")
        self.item_shape: tuple[int, ...] = tuple(array.shape[1:])
        self.dtype = _kernel_dtype(np.dtype(array.dtype))
        self.row_numbers = range(array.shape[0]) if rows is None else rows
        self.column_numbers = range(math.prod(self.item_shape)) if columns is None else columns

    @property
    def _array(self) -> Any:
        return self.source.array if isinstance(self.source, Stored) else self.source

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_numbers), len(self.column_numbers)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored(self) -> bool:
        """Whether workers can read the values for themselves. Passes over other data stay on this machine."""
        return isinstance(self.source, Stored)

    @property
    def addressable(self) -> bool:
        """Whether the source is in memory or mapped, so that any part of it is cheap to reach."""
        return isinstance(self._array, np.ndarray)

    @property
    def resident(self) -> bool:
        """Whether the source can be taken to stay in memory, so that another pass over it is cheap."""
        array = self._array
        return self.addressable and (array.nbytes <= RESIDENT_BYTES or _mapping(array) is None)

    def in_place(self) -> np.ndarray | None:
        """All rows of the source, if this matrix is some of them just as they lie. They may be unaligned."""
        array = still_whole(self._array)
        whole = isinstance(self.column_numbers, range) and self.shape[1] == math.prod(self.item_shape)
        if whole and self.addressable and array.flags.c_contiguous and array.dtype == self.dtype:
            return array.reshape(len(array), self.shape[1])
        return None

    @property
    def copy_free(self) -> bool:
        """Whether `read` returns a view of the source."""
        rows = self.in_place() if isinstance(self.row_numbers, range) else None
        return rows is not None and rows.flags.aligned

    def __len__(self) -> int:
        return len(self.row_numbers)

    def _window(self, rows: Index, columns: Index) -> "Matrix":
        window = object.__new__(type(self))
        window.__dict__.update(self.__dict__, row_numbers=rows, column_numbers=columns)
        return window

    def take(self, rows: Any) -> "Matrix":
        return self._window(select(self.row_numbers, rows), self.column_numbers)

    def take_columns(self, columns: Any) -> "Matrix":
        return self._window(self.row_numbers, select(self.column_numbers, columns))

    def chunks(self, budget: int = CHUNK_BYTES) -> list[slice]:
        """Row ranges that each hold about `budget` bytes."""
        return spans(len(self), max(1, budget // max(1, self.shape[1] * self.dtype.itemsize)))

    def read(self) -> np.ndarray:
        """The values: 2-D, C-ordered, native and read-only, so that a kernel compiles once for a dtype."""
        try:
            values = np.require(self._fetch(), self.dtype, ["C", "A", "E"]).view()
        except OSError as error:
            name = getattr(self.source, "name", "the data")
            raise DataError(f"Cannot read {name}: {cause_and_remedy(error)}") from error
        values.flags.writeable = False
        return values

    def _fetch(self) -> np.ndarray:
        array, rows, columns = still_whole(self._array), self.row_numbers, self.column_numbers
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        if isinstance(array, np.ndarray) and array.ndim == 2:
            # Both are several times quicker than indexing, but `take` would copy all of an unaligned array.
            plain = array.flags.c_contiguous and array.flags.aligned and array.itemsize <= 8
            if (
                plain
                and not isinstance(rows, range)
                and isinstance(columns, range)
                and len(columns) == array.shape[1]
            ):
                return array.take(rows, axis=0)
            if plain and len(rows) >= 4096 and not (isinstance(rows, range) and isinstance(columns, range)):
                from infobound.data.picking import pick  # Only here, so that small jobs need no compiler.

                return pick(array, as_positions(rows), as_positions(columns))
            if isinstance(columns, range):
                return array[_as_key(rows), _as_key(columns)]
            return (
                array[_as_key(rows)][:, columns] if isinstance(rows, range) else array[rows[:, None], columns]
            )
        if isinstance(array, np.ndarray):
            return array[_as_key(rows)].reshape(len(rows), -1)[:, _as_key(columns)]
        return self._fetch_in_blocks(array)

    def _fetch_in_blocks(self, array: Any) -> np.ndarray:
        """File libraries are quick only on slices: read those that hold the wanted values, and pick."""
        rows, columns = self.row_numbers, self.column_numbers
        first, last = 0, math.prod(self.item_shape)
        if len(self.item_shape) == 1:
            ends = (columns[0], columns[-1]) if isinstance(columns, range) else (columns.min(), columns.max())
            first, last = int(ends[0]), int(ends[1]) + 1
        picked = (
            slice(columns.start - first, columns.stop - first)
            if isinstance(columns, range)
            else columns - first
        )

        def block(start: int, stop: int) -> np.ndarray:
            values = array[start:stop, first:last] if len(self.item_shape) == 1 else array[start:stop]
            return np.asarray(values).reshape(stop - start, -1)[:, picked]

        block_rows = max(1, CHUNK_BYTES // ((last - first) * self.dtype.itemsize))
        if isinstance(rows, range) and len(rows) <= block_rows:
            return block(rows.start, rows.stop)
        rows = as_positions(rows)
        order = np.argsort(rows, kind="stable")
        values = np.empty(self.shape, self.dtype)
        far_apart = np.diff(rows[order]) > block_rows // 64 + 1
        for group in np.split(order, np.flatnonzero(np.diff(rows[order] // block_rows) | far_apart) + 1):
            start = int(rows[group[0]])
            values[group] = block(start, int(rows[group[-1]]) + 1)[rows[group] - start]
        return values

    def read_finite(self) -> np.ndarray:
        """`read`, which refuses NaN and infinity."""
        values = self.read()
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            value = "NaN" if np.isnan(values[row, column]) else values[row, column]
            raise DataError(
                f"The data holds {value} at row {self.row_numbers[row]}, column "
                f"{self.column_numbers[column]} (counted from 0). Mend that value, or leave out its row or column."
            )
        return values

    def read_strip(self, columns: slice) -> tuple[np.ndarray, int]:
        """Rows that hold these columns, and where they start in them. Whole rows spare a copy where they can."""
        return (self.read(), columns.start) if self.copy_free else (self.take_columns(columns).read(), 0)

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        """Read one task's finite values, and yield them so many `rows` at a time."""
        values = self.read_finite()
        return (values[span] for span in spans(len(self), rows))

    def rows_a_read(self) -> int:
        """How many rows one task should fetch. A few columns cost nearly as much to reach as whole rows."""
        width = max(1, self.shape[1], math.prod(self.item_shape) // 4)
        return max(1, CHUNK_BYTES // (width * self.dtype.itemsize))

    def gathered(self, local: bool = False) -> "Matrix":
        """The same finite values, read once for a job of many passes, where that pays and there is room.

        They go to memory or, from a file, to a nameless temporary one. A cluster's workers keep to the source,
        unless the job is `local` to this machine anyway.
        """
        sparse = 4 * self.shape[1] <= math.prod(self.item_shape)
        slow = not self.resident and (sparse or not self.addressable)
        spooled = slow and (local or resources().executor is None) and has_room(self.nbytes)
        most = GATHER_BYTES * (2 if slow and not spooled else 1)
        if self.copy_free or (self.nbytes > most and not spooled):
            return self
        windows = [self.take(span) for span in spans(len(self), self.rows_a_read())]
        try:
            parts = ordered_map(Matrix.read_finite, windows, "Reading", local=not self.stored)
            return Matrix(collect(parts, self.shape, self.dtype, most))
        except NoRoomError:  # A quota, or another program, can leave less room than there seemed to be.
            return self

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        values = self.take(rows).take_columns(columns).read()
        return values[
            tuple(0 if isinstance(axis, int | np.integer) else slice(None) for axis in (rows, columns))
        ]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.source, Stored):
            return Matrix, (self.source, self.row_numbers, self.column_numbers)
        return Matrix, (self.read(),)  # Only this window travels to a worker.


def _mapping(array: Any) -> mmap.mmap | None:
    return array if array is None or isinstance(array, mmap.mmap) else _mapping(getattr(array, "base", None))


def still_whole(array: Any) -> Any:
    """The array, unless the file that it maps has shrunk."""
    if (mapping := _mapping(array)) is not None:
        mappings.check(mapping)
    return array


def as_positions(index: Index) -> np.ndarray:
    """NumPy would convert a range number by number."""
    return np.arange(index.start, index.stop, index.step) if isinstance(index, range) else index


def _as_key(index: Index) -> slice | np.ndarray:
    return slice(index.start, index.stop) if isinstance(index, range) else index


def _in_memory(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError("The rows of the data differ in length.") from error


def as_matrix(values: Any) -> Matrix:
    return values if isinstance(values, Matrix) else Matrix(values)
