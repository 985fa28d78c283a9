"""Where a saved table's header and data begin, and which columns hold numbers."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from infobound.data.formats import names
from infobound.data.formats.tables.cells import decimal_mark, is_meant_as_number, is_missing, is_number
from infobound.errors import DataError

Line = tuple[int, list[str]]  # A row's number in the file, counted from 1, and its cells.


@dataclass(frozen=True)
class Grid:
    """`start` is the position of the first data row. `header` has one cell a column, or none."""

    start: int
    header: list[str]
    columns: list[str]
    numeric: list[int]
    mark: str
    skipped: list[int]


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def extent(cells: Sequence[str]) -> int:
    return next((position + 1 for position in reversed(range(len(cells))) if cells[position].strip()), 0)


def is_comment(cells: Sequence[str]) -> bool:
    if not cells[0].startswith("#") or is_missing(cells[0]):
        return False
    return cells[0].startswith("# ") or not any(map(is_number, cells))


def _cell(cells: Sequence[str], position: int) -> str:
    return cells[position].strip() if position < len(cells) else ""


def _numeric_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    numeric = []
    for position in range(width):
        present = [cell for cells in rows if not is_missing(cell := _cell(cells, position))]
        numbers = sum(map(is_meant_as_number, present))
        if 2 * numbers >= len(present) > 0:
            numeric.append(position)
    return numeric


def _has_known_name(cells: Sequence[str]) -> bool:
    return any(names.plain(cell) in (*names.LABELS, *names.COMMON) for cell in cells if not is_number(cell))


def _counts_columns(cells: Sequence[str]) -> bool:
    """Whether the row starts 0, 1, 2, ..., as pandas names columns, and has no other number."""
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    return len(numbers) >= 3 and numbers == [str(position) for position in range(len(numbers))]


def _words(cells: Sequence[str], numeric: Sequence[int]) -> int:
    found = (_cell(cells, position) for position in numeric)
    return sum(not (is_meant_as_number(cell) or is_missing(cell)) for cell in found)


def _names(header: Sequence[str], width: int, source: str) -> list[str]:
    columns: dict[str, str] = {}
    for position in range(width):
        name = " ".join(_cell(header, position).split())
        name = name or (names.UNNAMED if header and position == 0 else f"c{position}")
        if name.lower() in columns and names.plain(name) in (*names.LABELS, *names.COMMON):
            raise DataError(f"{source} has two columns named '{name}'. Rename or remove one.")
        while name.lower() in columns:
            name = f"{name}_{position}"
        columns[name.lower()] = name
    return list(columns.values())


def _with_row_names(header: list[str], rows: Sequence[list[str]], source: str) -> list[str]:
    """R leaves out the heading of its row names, so its header is one cell short."""
    firsts = [_cell(cells, 0) for cells in rows if extent(cells) > len(header)]
    if all(map(str.isdecimal, firsts)):
        are_names = all(int(before) < int(after) for before, after in itertools.pairwise(firsts))
    else:
        are_names = len(set(firsts)) == len(firsts) and not any(map(is_number, firsts))
    if are_names and not names.ROW_NUMBERS.fullmatch(names.column_identifier(header[0])):
        return ["", *header]
    raise DataError(
        f"The header of {source} names {len(header)} columns, but its rows have {len(header) + 1}. "
        "Name every column. In R, save it with row.names = FALSE."
    )


def find_grid(lines: Sequence[Line], usual_mark: str, source: str) -> Grid:
    """The grid that a table's first non-blank lines show."""
    rows = [cells for _, cells in lines]
    body = rows[len(rows) // 2 :][-20:]  # Past any titles.
    width = max(Counter(map(extent, body)).items(), key=lambda entry: (entry[1], entry[0]))[0]
    used = max(map(filled, body))
    numeric = _numeric_columns([cells for cells in body if 2 * filled(cells) > used], width)

    def is_header(position: int) -> bool:
        cells = rows[position]
        if 2 * filled(cells) <= used:
            return False
        unnamed_index = 0 in numeric and not cells[0].strip()
        if 2 * _words(cells, numeric) > len(numeric) - unnamed_index:
            return True
        if position == 0 < len(rows) - 1 and _counts_columns(
            cells
        ):  # Small whole numbers could count so by chance.
            return (
                filled(cells) >= 8 or _words(cells, range(width)) > 0 or not all(map(str.isdigit, rows[-1]))
            )
        alone = not any(map(_has_known_name, rows[position + 1 : position + 4]))
        return _has_known_name(cells) and (alone or _words(cells, numeric) > 0)

    def is_data(position: int) -> bool:
        cells = rows[position]
        whole = 2 * sum(not is_missing(cell) for cell in cells) > used and not _words(cells, numeric)
        return whole and not is_comment(cells) and not is_header(position)

    # Without numbers, only a known name tells the header from a title above it.
    top = next((p for p in range(min(5, len(rows) - 1)) if not numeric and is_header(p)), 0)
    top *= not any(cells == rows[top] for cells in rows[top + 1 :])  # A class may be called "target".
    start = next((position for position in range(top, len(rows)) if is_data(position)), len(rows))
    headers = [position for position in range(start) if is_header(position)]
    # An instrument lists its settings above the header, and some of them look like one.
    settings = [
        p for p in range(max(headers, default=0)) if p not in headers and any(map(is_number, rows[p]))
    ]
    headers = [position for position in headers if position > max(settings, default=-1)] or headers
    headers = [position for position in headers if filled(rows[position]) >= used - 1] or headers
    chosen = max(headers, key=lambda p: (_has_known_name(rows[p]), filled(rows[p]), -p), default=None)
    # Rows with numbers just before the first whole one are data with faults, and must not vanish.
    while start > (0 if chosen is None else chosen + 1) and not is_comment(rows[start - 1]):
        cells = rows[start - 1]
        is_gap = all(map(is_missing, cells)) and any(cell.strip(" -") for cell in cells)  # Dashes are units.
        has_numbers = any(is_meant_as_number(_cell(cells, position)) for position in numeric)
        is_label = (
            width == 1 and chosen is not None and _has_known_name(rows[chosen])
        )  # Labels have no units.
        if not (has_numbers or is_gap or is_label) or (chosen is None and 2 * filled(cells) <= used):
            break
        start -= 1
    if start == len(rows):
        raise DataError(f"{source} holds no rows of data.")
    header = [] if chosen is None else [cell.strip() for cell in rows[chosen]]
    if header and is_comment(header):
        header[0] = header[0].lstrip("# ")
    if header and len(header) == width - 1 and lines[chosen or 0][0] == lines[start][0] - 1:
        header = _with_row_names(header, rows[start:], source)
    width = max(width, extent(header))
    numeric = _numeric_columns(rows[start : start + 50], width)
    sampled = ((line, _cell(cells, position)) for line, cells in lines[start:] for position in numeric)
    return Grid(
        start,
        header,
        _names(header, width, source),
        numeric,
        decimal_mark(sampled, usual_mark, source),
        [lines[position][0] for position in range(start) if position != chosen],
    )
