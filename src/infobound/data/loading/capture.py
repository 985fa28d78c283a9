"""A source's contents, read as their layout says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import rearranged, transposed
from infobound.data.layout import Layout, shortened
from infobound.data.loading.fields import all_by_rows, tidy
from infobound.data.loading.inference.arrays import array_layout, parts_in, wanted_part
from infobound.data.loading.inference.columns import read_block, text_of, values_of
from infobound.data.loading.inference.sideways import by_row_names, sideways_layout
from infobound.data.loading.inference.table import table_layout
from infobound.data.loading.request import Request
from infobound.data.pictures import is_picture_shape
from infobound.errors import DataError


@dataclass(frozen=True)
class Capture:
    """One part of one or more sources.

    columns: a name for each value of a row, where the source is a table.
    class_names: as in `Contents`, by field.
    faults: those of the notes that tell of something wrong with the source.
    starts: the rows at which each file begins.
    """

    layout: Layout
    x: Array
    fields: Mapping[str, np.ndarray]
    source: str
    files: Sequence[Path]
    holds: str | None
    notes: Sequence[str]
    columns: Sequence[str] = ()
    text: Mapping[str, np.ndarray] = field(default_factory=dict)
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    faults: Sequence[str] = ()
    has_test: bool = False
    starts: Sequence[int] = (0,)


def read_capture(contents: Contents, request: Request) -> Capture:
    """Infer the layout, and read the contents by it. A note names what it leaves out unasked."""
    parts = set(contents.parts) or (set() if contents.side_by_side else parts_in(contents))
    if request.split == "test" and "test" not in parts:
        raise DataError(f"There is no test part in {contents.source}. Leave out --split, and use --rows.")
    has_test = len(parts) == 2 and wanted_part(parts, request) == "train" and request.split is None
    capture = replace(_by_layout(contents, request), has_test=has_test)
    if request.x or not capture.layout.left_out:
        return capture
    note = (
        f"These are not used as values: {capture.layout.omissions()}. Choose others with {contents.x_option}."
    )
    return replace(capture, notes=[*capture.notes, note])


def _by_layout(contents: Contents, request: Request) -> Capture:
    if not contents.side_by_side:
        return _from_arrays(contents, array_layout(contents, request), request)
    # The search for counters decodes the values, and mostly they stay the same.
    contents = by_row_names(replace(contents, side_by_side=lru_cache(1)(contents.side_by_side)), request)
    if layout := sideways_layout(contents, request):
        x = transposed(values_of(contents, layout.values))
        notes = [*contents.notes, f"Each column of {contents.source} is one trace."]
        return Capture(layout, x, {}, contents.source, contents.files, "traces", notes)
    return _from_table(contents, table_layout(contents, request), request)


def _from_arrays(contents: Contents, layout: Layout, request: Request) -> Capture:
    (name,) = layout.values
    x, holds, notes = contents.arrays[name], contents.holds, list(contents.notes)
    unread = filter(contents.unread.__contains__, layout.left_out)
    notes += [f"'{one}' {contents.unread[one]}. It is left out." for one in unread]
    if layout.axis == "columns":
        last_to_first = partial(np.moveaxis, source=-1, destination=0)
        x = transposed(x) if len(x.shape) == 2 else rearranged(x, last_to_first)
        notes.append(f"'{name}' was read with its rows along the last axis.")
        holds = holds or ("images" if x.shape[3:] == (3,) else None)
    taken = [
        f"'{held}' as the {role}"
        for role, (held,) in layout.fields.items()
        if role in ("labels", *names.COMMON)
        and names.plain(names.split_of(held)[1]) not in (*names.LABELS, *names.COMMON)
    ]
    notes += [f"Read {', '.join(taken)}. Choose others with --y or --field."] if taken else []
    with reading(contents.source, contents.format):
        fields = {role: tidy(role, contents.arrays[held].read()) for role, (held,) in layout.fields.items()}
    fields = all_by_rows(fields, x.shape[0], request.lookups)
    words = names.ROLE.findall(names.split_of(name)[1].rpartition("/")[2].lower())
    is_traces = set(words) & set(names.TRACES) or (layout.axis == "files" and len(x.shape) == 2)
    holds = holds or ("traces" if is_traces else None)
    if contents.format == "NumPy array" and name == "x":  # Its file is all the name that it has.
        layout = replace(layout, values=(contents.files[0].name,))
    return Capture(layout, x, fields, contents.source, contents.files, holds, notes)


def _check_exact(contents: Contents, columns: Sequence[str], x: Array) -> None:
    """Floats round whole numbers past 2^53 to each other."""
    whole = [name for name in columns if contents.arrays[name].dtype.name in ("int64", "uint64")]
    for name in whole if x.dtype.kind == "f" else ():
        values = contents.arrays[name].read()
        if max(int(values.max()), -int(values.min())) > 2**53:
            raise DataError(
                f"The column '{name}' holds whole numbers too large to keep exact beside the others. "
                "Subtract its least value, make it a category, or leave it out."
            )


def _from_table(contents: Contents, layout: Layout, request: Request) -> Capture:
    x, notes, fields = values_of(contents, layout.values), list(contents.notes), {}
    _check_exact(contents, layout.values, x)
    for role, group in layout.fields.items():
        is_block = len(group) > 1 or names.stem_and_index(group[0])[0] in names.BLOCK_COLUMNS
        fields[role] = tidy(
            role, read_block(contents, group) if is_block else contents.arrays[group[0]].read()
        )
        if role == "labels" != names.plain(group[0]) and request.y is None:
            notes.append(f"The labels are the column '{group[0]}'. Choose another with {contents.y_option}.")
    blocks = [role for role in fields if role in names.COMMON and role not in request.used]
    if blocks and not request.x:
        notes.append(f"The columns of {shortened(blocks)} are metadata, and are not used as values.")
    return Capture(
        layout,
        x,
        fields,
        contents.source,
        contents.files,
        "images" if is_picture_shape(x.shape[1:]) else None,
        notes,
        layout.values if x.shape[1:] == (len(layout.values),) else (),
        {name: text_of(contents, name) for name in layout.categories},
        {
            role: contents.class_names[group[0]]
            for role, group in layout.fields.items()
            if group[0] in contents.class_names
        },
    )
