"""Tables with one trace in each column, as oscilloscopes export them."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.formats.views import rearranged
from infobound.data.loading.request import Request
from infobound.data.loading.tables.columns import named_columns, shortened
from infobound.data.loading.tables.counters import is_axis, is_timestamp
from infobound.errors import DataError

AXIS_PLACES = 5  # Some oscilloscopes put their settings in the columns before the time.


def _is_axis(array: Array) -> bool:
    with contextlib.suppress(DataError):
        is_column = array.dtype.kind in "iuf" and len(array.shape) == 1
        return is_column and is_axis(values := array.read()) and not is_timestamp(values)
    return False


def _is_whole(contents: Contents, name: str) -> bool:
    with contextlib.suppress(DataError):
        return contents.arrays[name].read().size > 0
    return False


def _is_remark(contents: Contents, name: str) -> bool:
    """Text that is the same in every row, or settings that fill only the first rows."""
    if contents.arrays[name].dtype.kind != "U" or names.plain(name) in (*names.LABELS, *names.COMMON):
        return False
    if name in contents.cells:
        return not contents.cells[name][-1]
    with contextlib.suppress(DataError):
        return len(np.unique(contents.arrays[name].read())) == 1
    return False


def axis_and_traces(contents: Contents) -> tuple[str | None, list[str]]:
    """A table's evenly spaced column, and the traces beside it. There are none if it has labels or metadata."""
    arrays = contents.arrays
    columns = [name for name in arrays if not _is_remark(contents, name)]
    times = [name for name in columns if names.TIMES.fullmatch(names.column_identifier(name))]
    places = [*times[:1], *columns[: min(AXIS_PLACES, len(columns) - 1)]]
    axis = next((name for name in places if _is_axis(arrays[name])), None)
    traces = [name for name in columns if name != axis]
    if axis and axis not in times:
        settings = columns[: columns.index(axis)]
        if any(map(partial(_is_whole, contents), settings)):
            axis, traces = None, columns
        else:
            traces = traces[len(settings) :]
    for name in traces:
        stem = names.stem_and_index(name)[0]
        is_y_axis = axis and stem == "y" and len(traces) == 1 and (arrays[name].read() % 1).any()
        is_metadata = stem in (*names.LABELS, *names.BLOCK_COLUMNS) and not is_y_axis
        if is_metadata or arrays[name].dtype.kind not in "iuf" or len(arrays[name].shape) > 1:
            return None, []
    return axis, traces


def is_export(contents: Contents, axis: str | None, traces: list[str]) -> bool:
    """Whether the axis is plainly time, and no row number."""
    if axis is None:
        return False
    is_fraction = bool((contents.arrays[axis].read() % 1).any())
    are_channels = all(names.CHANNELS.fullmatch(names.column_identifier(name)) for name in traces)
    return is_fraction or are_channels or bool(names.TIMES.fullmatch(names.column_identifier(axis)))


def _by_row_names(contents: Contents, request: Request) -> Contents | None:
    """A whole table on its side: the first column names the samples and the labels."""
    first, *others = contents.arrays
    if contents.arrays[first].dtype.kind != "U" or first in contents.cells or not others:
        return None
    rows = contents.arrays[first].read().tolist()
    words = set(map(names.column_identifier, rows[:1] + rows[-1:]))
    if not words & {*names.LABELS, *request.asked} or len(set(rows)) < len(rows):
        return None
    if any(contents.arrays[name].dtype.kind != "f" or names.plain(name) in names.LABELS for name in others):
        return None
    assert contents.side_by_side
    values = contents.side_by_side(others).read()
    places = {name: place for place, name in enumerate(rows)}
    return replace(
        contents,
        arrays={name: Array.of(values[place]) for name, place in places.items()},
        notes=[*contents.notes, f"{contents.files[0]} has its names in the first column, and was turned."],
        side_by_side=lambda chosen: Array.of(values[[places[name] for name in chosen]].T),
    )


def upright(contents: Contents, request: Request) -> Contents:
    """The table or, where its time axis or the fields from outside show a trace in each column, those traces."""
    if turned := _by_row_names(contents, request):
        return turned
    rows = next(iter(contents.arrays.values())).shape[0]
    is_asked = any(
        request.asked & {names.column_identifier(n), names.stem_and_index(n)[0]} for n in contents.arrays
    )
    if request.columns or rows in request.counts or is_asked:
        return contents
    axis, traces = axis_and_traces(contents)
    if not (traces and (len(traces) in request.counts or is_export(contents, axis, traces))):
        return contents
    source = contents.files[0]
    traces = named_columns(request.x, traces, str(source)) if request.x else traces
    assert contents.side_by_side
    note = f"{source} has one trace in each column" + (f", and '{axis}' is their time axis." if axis else ".")
    arrays = {shortened(traces): rearranged(contents.side_by_side(traces), np.transpose)}
    return Contents(contents.format, arrays, contents.files, "traces", [*contents.notes, note])
