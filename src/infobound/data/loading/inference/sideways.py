"""Tables with one trace in each column, as oscilloscopes export them."""

import itertools
from dataclasses import replace

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.layout import Layout
from infobound.data.loading.inference.columns import is_numeric, named_columns, text_of, values_of
from infobound.data.loading.inference.counters import is_axis, is_timestamp
from infobound.data.loading.request import Request
from infobound.errors import DataError


def _numbers(array: Array) -> np.ndarray | None:
    """The column, if it has a number in every row."""
    try:
        return values if is_numeric(array) and np.isfinite(values := array.read()).all() else None
    except DataError:
        return None


def _is_time(name: str) -> bool:
    return bool(names.TIMES.fullmatch(names.column_identifier(name)))


def _is_remark(contents: Contents, name: str) -> bool:
    """Text that is the same in every row, or settings that fill only the first rows."""
    cells = text_of(contents, name)
    return not cells[-1] or bool((cells == cells[0]).all())


def axis_and_traces(contents: Contents) -> tuple[str | None, list[str]]:
    """A table's evenly spaced column, and the traces beside it. There are none if it has labels or metadata."""
    arrays = contents.arrays
    columns = [name for name, array in arrays.items() if is_numeric(array)]
    known = [
        name for name in arrays if names.stem_and_index(name)[0] in (*names.LABELS, *names.BLOCK_COLUMNS)
    ]
    # A plotted curve's y is no label.
    is_curve = len(columns) == 2 and list(map(names.plain, known)) == ["y"] and known[0] in columns
    if any(len(array.shape) > 1 for array in arrays.values()) or (known and not is_curve):
        return None, []
    if not all(is_numeric(array) or _is_remark(contents, name) for name, array in arrays.items()):
        return None, []
    # Some oscilloscopes put their settings in the columns before the time.
    filled = list(itertools.dropwhile(lambda name: _numbers(arrays[name]) is None, columns))
    for axis in [*filter(_is_time, filled)][:1] + filled[:-1][:1]:
        if (times := _numbers(arrays[axis])) is not None and is_axis(times) and not is_timestamp(times):
            if is_curve and not (arrays[known[0]].read() % 1).any():
                break
            return axis, [name for name in (columns if _is_time(axis) else filled) if name != axis]
    return None, [] if known else columns


def is_export(contents: Contents, axis: str | None, traces: list[str]) -> bool:
    """Whether the axis is plainly time, and no row number."""
    if axis is None:
        return False
    is_fraction = bool((contents.arrays[axis].read() % 1).any())
    are_channels = all(names.CHANNELS.fullmatch(names.column_identifier(name)) for name in traces)
    return is_fraction or are_channels or _is_time(axis)


def by_row_names(contents: Contents, request: Request) -> Contents:
    """The table, turned if its first column names the samples and the labels."""
    first, *others = contents.arrays
    columns = [contents.arrays[name] for name in others]
    are_numbers = all(is_numeric(array) and len(array.shape) == 1 for array in columns)
    if request.axis == "rows" or is_numeric(contents.arrays[first]) or not (others and are_numbers):
        return contents
    rows = text_of(contents, first).tolist()
    ends = set(map(names.column_identifier, rows[:1] + rows[-1:]))
    roles = {*names.LABELS, *request.asked}
    is_turned = request.axis == "columns" or (ends & roles and roles.isdisjoint(map(names.plain, others)))
    if not is_turned or len(set(rows)) < len(rows):
        return contents
    values = values_of(contents, tuple(others)).read()
    places = {name: place for place, name in enumerate(rows)}
    return replace(
        contents,
        arrays={name: Array.of(values[place]) for name, place in places.items()},
        notes=[*contents.notes, f"The names of {contents.source} are in its first column, so it was turned."],
        side_by_side=lambda chosen: Array.of(values[[places[name] for name in chosen]].T),
        axis="columns",
    )


def sideways_layout(contents: Contents, request: Request) -> Layout | None:
    """A trace in each column, where the user, a time axis or the fields from outside say so."""
    arrays = contents.arrays
    words = {
        word for name in arrays for word in (names.column_identifier(name), names.stem_and_index(name)[0])
    }
    is_upright = (
        request.axis == "rows"
        or request.earlier
        or next(iter(arrays.values())).shape[0] in request.counts
        or request.asked & words
    )
    if contents.axis == "columns" or (is_upright and request.axis != "columns"):
        return None
    axis, traces = axis_and_traces(contents)
    if not (request.axis == "columns" or len(traces) in request.counts or is_export(contents, axis, traces)):
        return None
    chosen = named_columns(request.x, list(arrays), contents.source) or traces
    if not chosen or not set(chosen) <= set(traces):
        return None
    others = dict.fromkeys(sorted(set(arrays).difference(chosen)), "not chosen" if request.x else "a remark")
    others |= {axis: "the time axis"} if axis else {}
    return Layout(tuple(chosen), axis="columns", order=contents.order, left_out=others)
