"""Files that hold one trace each. The first shows how, and the others are read only when their rows are."""

import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.data.formats.detection import read_contents
from infobound.data.formats.raw import Stated
from infobound.data.formats.views import rearranged, stacked
from infobound.data.loading.inference.counters import is_axis
from infobound.data.loading.inference.sideways import axis_and_traces, is_export
from infobound.data.loading.request import Request
from infobound.data.loading.series.merging import is_vector
from infobound.errors import DataError

Reader = Callable[[str], np.ndarray]


def _channels(contents: Contents, count: int, request: Request) -> list[str]:
    """The arrays that are one trace each. None, unless the whole file, of `count`, is about a single trace."""
    arrays = contents.arrays
    if request.axis in ("rows", "columns"):
        return []
    if contents.holds == "columns":
        axis, found = axis_and_traces(contents)
        is_counted = request.axis == "files" or count in request.counts
        is_trace = is_counted or len(found) == 1 or is_export(contents, axis, found)
        is_asked = request.asked & set(map(names.column_identifier, found))
        return found if is_trace and not is_asked and all(is_vector(arrays[name]) for name in found) else []
    free = [
        name for name, array in arrays.items() if not request.is_field(name) and math.prod(array.shape) > 1
    ]
    if request.axis == "files":
        return free
    found = [name for name in free if is_vector(arrays[name])]
    if contents.holds == "images" or any(len(arrays[name].shape) > 1 for name in set(free) - set(found)):
        return []
    if len(found) > 1:
        found = [name for name in found if not is_axis(arrays[name].read().ravel())] or found
    longest = max((math.prod(arrays[name].shape) for name in found), default=0)
    labels = [name for name in arrays if names.plain(name) in (*names.LABELS, *request.asked)]
    has_rows = any(
        arrays[name].shape[:1] == (longest,) for name in labels if names.plain(name) not in names.COMMON
    )
    return [] if has_rows else found


def _read_any(name: str, is_alone: bool, stated: Stated, file: str) -> np.ndarray:
    """A file's only array may have any name, such as the words of a comment above it."""
    arrays = read_contents(Path(file), stated).arrays
    name = next(iter(arrays)) if is_alone and len(arrays) == 1 else name
    if name not in arrays:
        raise DataError(f"{file} lacks '{name}', which the first file has. It holds: {', '.join(arrays)}.")
    return arrays[name].read().squeeze()


def _content(file: str) -> bytes:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (making a Path takes as long as the read)
            return stream.readall()
    except OSError:
        with reading(file, "a trace"):
            raise


def _read_like_first(head: bytes, first: Array, otherwise: Reader, file: str) -> np.ndarray:
    """A .npy file with the first one's header needs no parsing."""
    content = _content(file)
    if len(content) == len(head) + math.prod(first.shape) * first.dtype.itemsize and content.startswith(head):
        return np.frombuffer(content, first.dtype, offset=len(head))
    return otherwise(file)


def _text(file: str) -> str:
    return _content(file).decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip()


class _TextColumn(NamedTuple):
    """Where the first file has its trace: after `start` lines, which end in the `heading`."""

    start: int
    heading: list[str]
    separator: str | None
    place: int | None  # None for a file of one column.

    def parse(self, text: str) -> np.ndarray | None:
        *above, body = text.split("\n", self.start)
        if above[len(above) - len(self.heading) :] != self.heading or not body:
            return None
        with contextlib.suppress(ValueError):
            if self.place is None:  # One long line is parsed twice as fast as many short ones.
                return (
                    None
                    if ";" in body
                    else np.loadtxt([body.replace("\n", ";")], comments=None, delimiter=";")
                )
            return np.loadtxt(body.split("\n"), comments=None, delimiter=self.separator, usecols=self.place)
        return None


def _read_column(column: _TextColumn, shape: tuple[int, ...], otherwise: Reader, file: str) -> np.ndarray:
    """A text file that is laid out as the first one needs no search for its layout."""
    values = column.parse(_text(file))
    return (
        values
        if values is not None and values.shape == shape and np.isfinite(values).all()
        else otherwise(file)
    )


def _quick_reader(contents: Contents, first: Array, otherwise: Reader) -> Reader:
    """A short cut, where one gives the first file's trace exactly."""
    file, values = str(contents.files[0]), first.read()
    if contents.format == "NumPy array" and values.ndim == 1:
        content = _content(file)
        if content.endswith(values.tobytes()):
            return partial(
                _read_like_first, content[: -values.nbytes], Array(first.shape, first.dtype, list), otherwise
            )
    if contents.format in ("CSV", "TSV") and not file.lower().endswith(".gz"):
        lines = (text := _text(file)).split("\n")
        start = max(len(lines) - len(values), 0)
        heading = lines[max(start - 1, 0) : start] if len(contents.arrays) > 1 else []
        layouts = [[_TextColumn(start, heading, None, None)]] + [
            [
                _TextColumn(start, heading, separator, place)
                for place in range(len(lines[-1].split(separator)[:16]))
            ]
            for separator in (";", ",", None)
        ]
        for columns in layouts:
            fitting = [
                column
                for column in columns
                if (read := column.parse(text)) is not None and np.array_equal(read, values)
            ]
            if len(fitting) == 1:
                return partial(_read_column, fitting[0], values.shape, otherwise)
    return otherwise


def stack_files(files: list[str], contents: Contents, name: str, stated: Stated) -> Array:
    """That array of each file as a row. `contents` are those of the first."""
    first = rearranged(contents.arrays[name], np.squeeze)
    return stacked(
        files,
        _quick_reader(contents, first, partial(_read_any, name, len(contents.arrays) == 1, stated)),
        first,
    )


def a_trace_each(
    files: list[str], from_names: Mapping[str, np.ndarray], request: Request, among_sets: bool = False
) -> Contents | None:
    """The files' channels, labels and metadata with a row for each file. None if they are batches.

    among_sets: other series lie beside them. Each one's only channel then gets the same name, as rivals have.
    """
    first = read_contents(Path(files[0]), request.stated)
    found, is_table = _channels(first, len(files), request), first.holds == "columns"
    if not found or (not request.axis and len(files) * first.arrays[found[0]].read().size in request.counts):
        return None
    fields = [] if is_table else list(filter(request.is_field, first.arrays))
    arrays = {name: Array.of(column) for name, column in from_names.items()}
    arrays |= {name: stack_files(files, first, name, request.stated) for name in (*found, *fields)}
    is_nameless = len(first.arrays) == 1 and (is_table or first.format == "NumPy array")
    if (
        len(found) == 1
        and (is_nameless or among_sets)
        and names.plain(request.array) != names.plain(found[0])
    ):
        arrays["traces"] = arrays.pop(found[0])
    passed = [name for name in (*first.arrays, *first.unread) if name not in (*found, *fields)]
    notes = [*first.notes, *not_read("columns" if is_table else "arrays", "each file", passed)]
    return Contents(f"{first.format}, a file a trace", arrays, [], notes=notes, axis="files")
