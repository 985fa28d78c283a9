"""A table's columns by name, and the fields that they make."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.errors import DataError

_BYTE_LIST = re.compile(r"\[[\d\s,]+\]")


def shortened(columns: Sequence[str]) -> str:
    return ", ".join(columns if len(columns) <= 12 else [*columns[:6], "...", *columns[-4:]])


def _find(wanted: str, columns: Sequence[str]) -> str | None:
    for form in (str, str.lower, names.column_identifier):
        if found := [name for name in columns if form(name) == form(wanted.strip())]:
            return found[0]
    return None


def named_columns(text: str, columns: Sequence[str], source: str) -> list[str]:
    """The columns of "a,b" or "first:last", both ends included, as in a spreadsheet."""
    chosen: list[str] = []
    for part in [text] if _find(text, columns) in (text, text.strip()) else text.split(","):
        ends = [_find(end, columns) for end in ([part] if part.strip() in columns else part.split(":", 1))]
        places = [columns.index(end) for end in ends if end is not None]
        if len(places) < len(ends) or places[0] > places[-1]:
            raise DataError(
                f"{source} has no columns '{part}'. Name them as A,B or FIRST:LAST from: "
                f"{shortened(columns)}."
            )
        chosen += columns[places[0] : places[-1] + 1]
    return chosen


def block(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A cipher block from its columns: decimal numbers, lists such as "[1 2]", or else text such as hex."""
    if any(part.dtype.kind != "U" for part in parts):
        return parts[0] if len(parts) == 1 else np.column_stack(parts)
    cells = np.column_stack(parts)
    distinct = np.unique(cells).tolist()
    if all(re.fullmatch(r"(0|-?[1-9][0-9]{0,6})(\.0*)?", cell) for cell in distinct):
        return cells.astype(np.float64).astype(np.int64)
    if len(parts) == 1 and all(map(_BYTE_LIST.fullmatch, distinct)):
        lists = [list(map(int, re.findall(r"\d+", cell))) for cell in parts[0].tolist()]
        return np.array(lists) if len(set(map(len, lists))) == 1 else parts[0]
    return parts[0] if len(parts) == 1 else np.array([" ".join(row) for row in cells.tolist()])


def field_columns(arrays: Mapping[str, Array], used: Sequence[str]) -> dict[str, list[str]]:
    """The metadata fields and their columns: pt_0 to pt_15 are the field "plaintext"."""
    asked = {name.lower(): name for name in used}
    whole = {}
    numbered: dict[str, dict[int, str]] = {}
    for name, array in arrays.items():
        word = names.column_identifier(name)
        stem, index = names.stem_and_index(name)
        common = names.BLOCK_COLUMNS.get(stem) if array.dtype.kind != "f" else None
        if word in asked:
            whole[asked[word]] = [name]
        if common and index is None:
            whole[common] = [name]
        elif index is not None:
            for field in filter(None, (common, asked.get(stem))):
                numbered.setdefault(field, {})[index] = name
    return {field: [parts[index] for index in sorted(parts)] for field, parts in numbered.items()} | whole


def in_same_order(columns: list[str], earlier: Sequence[str], source: str) -> list[str]:
    """The columns as an earlier table orders them. Either may have more at the end, as longer traces do."""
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
    group = groups.get(name) or groups.get(names.COMMON.get(name.lower(), ""))
    if name.lower() in names.LABELS:
        group = group or [column for column in columns if names.column_identifier(column) in names.LABELS]
    numbers = [column for column in columns if names.ROW_NUMBERS.fullmatch(names.column_identifier(column))]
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
    return parts[0] if name.lower() in names.LABELS and len(parts) == 1 else block(parts)
