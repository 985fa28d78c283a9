"""Which columns of a table are the values, the labels and the metadata."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.errors import DataError

_DECORATED_NUMBER = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*\s?[^\d\s]{0,4}\s*")
_BYTE_LIST = re.compile(r"\[[\d\s,]+\]")


def shortened(columns: Sequence[str]) -> str:
    return ", ".join(columns if len(columns) <= 12 else [*columns[:6], "...", *columns[-4:]])


def _find(wanted: str, columns: Sequence[str]) -> str | None:
    for form in (str, str.lower, names.column_identifier):
        if found := [name for name in columns if form(name) == form(wanted.strip())]:
            return found[0]
    return None


def _named_columns(text: str, columns: Sequence[str], source: str) -> list[str]:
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


def _block(parts: Sequence[np.ndarray]) -> np.ndarray:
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


def _groups(arrays: Mapping[str, Array], used: Sequence[str]) -> dict[str, list[str]]:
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


def _check_left_out(name: str, array: Array, source: str) -> None:
    """Numbers with units would otherwise be left out as text."""
    try:
        sample = array.read()[:50].tolist()
    except DataError:
        return
    if array.dtype.kind == "U" and 2 * sum(bool(_DECORATED_NUMBER.fullmatch(cell)) for cell in sample) > len(
        sample
    ):
        raise DataError(
            f"The column '{name}' of {source} holds values such as '{sample[0]}', which are not plain "
            "numbers. Remove units and symbols, or name the columns to use with --x."
        )


def _sole_class_column(arrays: Mapping[str, Array], free: Sequence[str]) -> str | None:
    texts = [name for name in free if arrays[name].dtype.kind in "OU"]
    if len(texts) != 1:
        return None
    values = arrays[texts[0]].read().tolist()
    is_classes = all(
        isinstance(value, str) and not _DECORATED_NUMBER.fullmatch(value) for value in set(values)
    )
    return texts[0] if is_classes and 2 * len(set(values)) <= len(values) else None


def gather(
    contents: Contents, x: str | None, used: Sequence[str]
) -> tuple[list[str], dict[str, np.ndarray], list[str]]:
    """A table's value columns, fields and notes. By default all numbers but the metadata are values."""
    arrays, source, columns = contents.arrays, str(contents.files[0]), list(contents.arrays)
    words = {name: names.column_identifier(name) for name in columns}
    groups = _groups(arrays, used)
    labels = [name for name in columns if words[name] in names.LABELS]
    if "x" in words.values() and (len(labels) > 1 or any(name in groups for name in used)):
        labels = [name for name in labels if words[name] != "y"]  # A coordinate.
    taken = {*labels, *(name for group in groups.values() for name in group)}
    notes = []
    if not used:
        groups |= {words[name]: [name] for name in labels}
        free = [name for name in columns if name not in taken]
        if not labels and (sole := _sole_class_column(arrays, free)):
            groups["labels"] = [sole]
            taken.add(sole)
            notes.append(f"The labels are the column '{sole}', the only one with text.")
    numeric = {name for name in columns if arrays[name].dtype.kind in "biuf"}
    if x is not None:
        chosen = _named_columns(x, columns, source)
        reads = {name for field in (used or names.LABELS) for name in groups.get(field, ())}
        if wrong := [name for name in chosen if name not in numeric or name in reads]:
            raise DataError(
                f"The column '{wrong[0]}' of {source} holds labels, metadata or text. Leave it out of --x."
            )
    else:
        free = [name for name in columns if name not in taken]
        chosen = [name for name in free if name in numeric and not names.ROW_NUMBERS.fullmatch(words[name])]
        chosen = [name for name in chosen if len(arrays[name].shape) > 1] or chosen
        left_out = list(filter(set(free).difference(chosen).__contains__, free))
        for name in set(left_out) - numeric:
            _check_left_out(name, arrays[name], source)
        if blocks := [field for field in groups if field in names.COMMON and field not in used]:
            notes.append(f"The columns of {', '.join(blocks)} are metadata, and are not used as values.")
        if left_out:
            notes.append(
                f"These columns are not used as values: {shortened(left_out)}. Choose others with --x."
            )
    if not chosen:
        raise DataError(
            f"{source} has no columns of numbers beside its labels. Its columns are: {shortened(columns)}."
        )
    fields = {}
    for field, group in groups.items():
        parts = [arrays[name].read() for name in group]
        is_block = len(group) > 1 or names.stem_and_index(group[0])[0] in names.BLOCK_COLUMNS
        fields[field] = _block(parts) if is_block else parts[0]
    return chosen, fields, notes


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


def field_from_table(name: str, contents: Contents) -> np.ndarray:
    """The column of that name or, in a table without one, all columns."""
    columns = list(contents.arrays)
    groups = _groups(contents.arrays, [name])
    group = groups.get(name) or groups.get(names.COMMON.get(name.lower(), ""))
    if name.lower() in names.LABELS:
        group = group or [column for column in columns if names.column_identifier(column) in names.LABELS]
    group = group or [
        column for column in columns if not names.ROW_NUMBERS.fullmatch(names.column_identifier(column))
    ]
    parts = [contents.arrays[column].read() for column in group or columns]
    if len({part.dtype.kind for part in parts}) > 1:
        raise DataError(
            f"{contents.files[0]} mixes numbers and text, and has no column '{name}'. Add a header."
        )
    return parts[0] if name.lower() in names.LABELS and len(parts) == 1 else _block(parts)
