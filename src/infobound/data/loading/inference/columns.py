"""A table's columns by name, and the fields that they make."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.layout import shortened
from infobound.data.loading.numbering import series_in
from infobound.data.loading.ordering import is_running
from infobound.errors import DataError

ONE_OFF = 15, 17, 31, 33  # Beside the usual sizes of blocks and keys.
_DECIMAL = re.compile(r"[-+]?[0-9]{1,7}(\.0*)?")
_HEX_WORD = re.compile(r"(0x)?([0-9a-f]{2})+", re.IGNORECASE)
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


def _are_decimal(cells: Collection[str]) -> bool:
    """Whether they are whole numbers. Hex has as many digits in every cell, and zeros in front."""
    if not all(map(_DECIMAL.fullmatch, cells)):
        return False
    lengths = set(map(len, cells))
    return len(lengths) > 1 or min(lengths) % 2 == 1 or not any(cell.startswith("0") for cell in cells)


def block(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A cipher block from its columns: decimal numbers, lists such as "[1 2]", or else text such as hex."""
    cells = np.column_stack(parts)
    if not any(isinstance(part.flat[0], str) for part in parts):
        return cells
    cells = cells.astype(str)
    distinct = np.unique(cells).tolist()
    if _are_decimal(distinct):
        return cells.astype(np.float64).astype(np.int64)
    if len(parts) == 1 and all(map(_BYTE_LIST.fullmatch, distinct)):
        lists = [list(map(int, re.findall(r"\d+", cell))) for cell in parts[0].tolist()]
        return np.array(lists) if len(set(map(len, lists))) == 1 else parts[0]
    return parts[0] if len(parts) == 1 else np.array([" ".join(row) for row in cells.tolist()])


def read_block(contents: Contents, columns: Sequence[str]) -> np.ndarray:
    """As `block`. Where most cells are whole numbers, one that is not is refused."""
    parts = [contents.arrays[name].read() for name in columns]
    values = block(parts)
    if values.dtype.kind == "f":
        odd = ~(values == np.round(values))
    elif values.dtype.kind == "U" and len(parts) > 1:
        cells = np.column_stack(parts).astype(str)
        levels, places = np.unique(cells, return_inverse=True)
        fits = [np.array([bool(form.fullmatch(cell)) for cell in levels]) for form in (_DECIMAL, _HEX_WORD)]
        odd = ~max((fit[places.reshape(cells.shape)] for fit in fits), key=np.count_nonzero)
    else:
        return values
    if not odd.any():
        return (
            values.astype(np.int64) if values.dtype.kind == "f" and np.abs(values).max() < 2**53 else values
        )
    if odd.mean() > 0.5 or odd.shape[1] != len(columns):
        return values
    row, place = np.argwhere(odd)[0]
    raise DataError(
        f"Row {row} of {contents.source} (counted from 0) holds {parts[place][row]} in the column "
        f"'{columns[place]}', which is no whole number like the others. Mend or remove that row."
    )


def _is_measured(array: Array) -> bool:
    """Whether most of a column's values are fractions, as those of a momentum called "pt" are."""
    try:
        return array.dtype.kind == "f" and bool(
            np.mean(np.nan_to_num(array.read(), posinf=0, neginf=0) % 1 > 0) > 0.5
        )
    except DataError:
        return False


def _check_width(field: str, columns: Sequence[str], source: str) -> None:
    if names.COMMON.get(field.lower()) in ("plaintext", "ciphertext", "key") and len(columns) in ONE_OFF:
        raise DataError(
            f"'{field}' has {len(columns)} columns in {source}, from '{columns[0]}' to '{columns[-1]}', so a byte "
            "may be missing or a column may be no byte. Mend that, or give it as a .npy file if it is right."
        )


def _in_their_places(field: str, columns: Sequence[str], source: str) -> tuple[str, ...]:
    """A lost or doubled column would move each later one to another byte's place."""
    numbered = sorted((names.stem_and_index(name)[1] or 0, name) for name in columns)
    for (before, one), (after, other) in itertools.pairwise(numbered):
        if after != before + 1:
            raise DataError(
                f"The columns of '{field}' in {source} go from '{one}' to '{other}'. "
                "Give each of its values one column, and number them without a gap."
            )
    _check_width(field, ordered := tuple(name for _, name in numbered), source)
    return ordered


def field_columns(contents: Contents, used: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The metadata fields and their columns: pt_0 to pt_15 are the field "plaintext"."""
    asked = {name.lower(): name for name in used}
    whole: dict[str, tuple[str, ...]] = {}
    numbered: dict[str, list[str]] = {}
    stems = {name: names.stem_and_index(name) for name in contents.arrays}
    blocks = {
        stem: names.BLOCK_COLUMNS[stem]
        for name, (stem, _) in stems.items()
        if stem in names.BLOCK_COLUMNS and not _is_measured(contents.arrays[name])
    }
    for name, (stem, index) in stems.items():
        if (word := names.column_identifier(name)) in asked:
            whole[asked[word]] = (name,)
        if stem in blocks and index is None:
            whole[blocks[stem]] = (name,)
        elif index is not None:
            for field in dict.fromkeys(filter(None, (blocks.get(stem), asked.get(stem)))):
                numbered.setdefault(field, []).append(name)
    return {
        field: _in_their_places(field, columns, contents.source)
        for field, columns in numbered.items()
        if field not in whole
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


def lists_out_of_order(values: np.ndarray) -> bool:
    """Whether a column numbers or names one thing a row, as 7 or "t7.npy" do, and not by rising numbers."""
    if values.ndim != 1 or values.dtype.kind not in "iufUO":
        return False
    if values.dtype.kind in "iuf":
        numbers = [number if number % 1 == 0 else 0 for number in values.tolist()]
    else:
        series, *others = series_in(cells := list(map(str, values.tolist())))
        known = {} if others else dict(zip(series.members, series.numbers or (), strict=False))
        numbers = [known.get(cell, 0) for cell in cells]
    return is_running(numbers) and numbers != sorted(numbers)


def field_from_table(name: str, contents: Contents) -> tuple[np.ndarray, list[str]]:
    """The column of that name or, in a table without one, all columns; and their names."""
    columns = list(contents.arrays)
    groups = field_columns(contents, [name])
    group: Sequence[str] | None = groups.get(name) or groups.get(names.COMMON.get(name.lower(), ""))
    if name.lower() in names.LABELS:
        group = group or [column for column in columns if names.column_identifier(column) in names.LABELS]
    numbers = list(filter(is_row_number, columns))
    is_named, group = bool(group), group or [column for column in columns if column not in numbers]
    _check_width(name, group, contents.source)
    if not is_named and groups and name.lower() in (*names.COMMON, *names.LABELS):
        raise DataError(
            f"{contents.source} has columns for the {' and the '.join(groups)}, but none for '{name}'."
        )
    if not group:
        raise DataError(f"{contents.files[0]} only numbers its rows, and has no column '{name}'.")
    for column in numbers:
        _check_in_order(contents, column)
    parts = [contents.arrays[column].read() for column in group]
    if not is_named and len({part.dtype.kind for part in parts}) > 1:
        raise DataError(
            f"{contents.files[0]} mixes numbers and text, and has no column '{name}'. Add a header."
        )
    is_plain = len(parts) == 1 and (name.lower() in names.LABELS or parts[0].dtype.kind != "U")
    return parts[0] if is_plain else read_block(contents, group), list(group)
