"""A table's columns by name, and the fields that they make."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.layout import shortened
from infobound.errors import DataError

_BYTE_LIST = re.compile(r"\[[\d\s,]+\]")


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf"


def is_row_number(column: str) -> bool:
    return bool(names.ROW_NUMBERS.fullmatch(names.column_identifier(column)))


def values_of(contents: Contents, columns: tuple[str, ...]) -> Array:
    """Columns of numbers as one array. One of vectors or images keeps its shape."""
    assert contents.side_by_side
    first = contents.arrays[columns[0]]
    return first if len(columns) == 1 < len(first.shape) else contents.side_by_side(columns)


def text_of(contents: Contents, column: str) -> np.ndarray:
    """A missing cell is empty, and so differs from the word None."""
    cells = contents.cells.get(column, contents.arrays[column]).read()
    if not cells.dtype.hasobject:
        return cells.astype(str)
    texts = [
        "" if cell is None else str(cell.tolist() if hasattr(cell, "tolist") else cell) for cell in cells
    ]
    return np.array(texts, object)


def _find(wanted: str, columns: Sequence[str]) -> str | None:
    for form in (str, str.lower, names.column_identifier):
        if found := [name for name in columns if form(name) == form(wanted.strip())]:
            return found[0]
    return None


def named_columns(entries: Sequence[str], columns: Sequence[str], source: str) -> list[str]:
    """The columns of entries such as "a", "a,b" or "first:last", both ends included, as in a spreadsheet."""
    places = {name: place for place, name in enumerate(columns)}
    chosen: list[str] = []
    for part in (part for entry in entries for part in ([entry] if entry in places else entry.split(","))):
        ends = [part] if part in places else [_find(end, columns) for end in part.split(":", 1)]
        found = [places[end] for end in ends if end is not None]
        if len(found) < len(ends) or found[0] > found[-1]:
            raise DataError(
                f"There are no columns '{part}' in {source}. It has: {shortened(columns)}. "
                "Several are named as A,B or FIRST:LAST."
            )
        chosen += columns[found[0] : found[-1] + 1]
    return chosen


def block(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A cipher block from its columns: decimal numbers, lists such as "[1 2]", or else text such as hex."""
    cells = np.column_stack(parts)
    if not isinstance(cells.flat[0], str):
        return cells
    cells = cells.astype(str)
    distinct = np.unique(cells).tolist()
    if all(re.fullmatch(r"(0|-?[1-9][0-9]{0,6})(\.0*)?", cell) for cell in distinct):
        return cells.astype(np.float64).astype(np.int64)
    if len(parts) == 1 and all(map(_BYTE_LIST.fullmatch, distinct)):
        lists = [list(map(int, re.findall(r"\d+", cell))) for cell in parts[0].tolist()]
        return np.array(lists) if len(set(map(len, lists))) == 1 else parts[0]
    return parts[0] if len(parts) == 1 else np.array([" ".join(row) for row in cells.tolist()])


def field_columns(arrays: Mapping[str, Array], used: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The metadata fields and their columns: pt_0 to pt_15 are the field "plaintext"."""
    asked = {name.lower(): name for name in used}
    whole: dict[str, tuple[str, ...]] = {}
    numbered: dict[str, dict[int, str]] = {}
    for name, array in arrays.items():
        word = names.column_identifier(name)
        stem, index = names.stem_and_index(name)
        common = names.BLOCK_COLUMNS.get(stem) if array.dtype.kind != "f" else None
        if word in asked:
            whole[asked[word]] = (name,)
        if common and index is None:
            whole[common] = (name,)
        elif index is not None:
            for field in filter(None, (common, asked.get(stem))):
                numbered.setdefault(field, {})[index] = name
    return {
        field: tuple(parts[index] for index in sorted(parts)) for field, parts in numbered.items()
    } | whole


def in_same_order(columns: list[str], earlier: Sequence[str], source: str) -> list[str]:
    """The columns as an earlier table orders them. Either may have more at the end, as longer traces do."""
    if set(columns) == set(earlier):
        return list(earlier)
    by_word = {name.lower(): name for name in columns}
    wanted = [name.lower() for name in earlier]
    if set(wanted) == set(by_word):
        return [by_word[word] for word in wanted]
    for mine, theirs in zip(columns, earlier, strict=False):
        if mine.lower() != theirs.lower():
            raise DataError(
                f"{source} has the column '{mine}' where the first table has '{theirs}'. Name them alike."
            )
    return columns


def _check_in_order(contents: Contents, column: str) -> None:
    """Rows that were shuffled along with their traces look the same as rows that only their ids put in order."""
    ids = contents.arrays[column].read()
    if ids.dtype.kind in "iuf" and (np.diff(ids.astype(np.float64)) < 0).any():
        raise DataError(
            f"The column '{column}' of {contents.files[0]} numbers the rows out of order. Sort the file by it if "
            "it counts the traces, and remove it if the rows are in the traces' order already."
        )


def field_from_table(name: str, contents: Contents) -> np.ndarray:
    """The column of that name or, in a table without one, all columns."""
    columns = list(contents.arrays)
    groups = field_columns(contents.arrays, [name])
    group: Sequence[str] | None = groups.get(name) or groups.get(names.COMMON.get(name.lower(), ""))
    if name.lower() in names.LABELS:
        group = group or [column for column in columns if names.column_identifier(column) in names.LABELS]
    numbers = list(filter(is_row_number, columns))
    group = group or [column for column in columns if column not in numbers]
    if not group:
        raise DataError(f"{contents.files[0]} only numbers its rows, and has no column '{name}'.")
    for column in numbers:
        _check_in_order(contents, column)
    parts = [contents.arrays[column].read() for column in group]
    if len({part.dtype.kind for part in parts}) > 1:
        raise DataError(
            f"{contents.files[0]} mixes numbers and text, and has no column '{name}'. Add a header."
        )
    is_plain = len(parts) == 1 and (name.lower() in names.LABELS or parts[0].dtype.kind != "U")
    return parts[0] if is_plain else block(parts)
