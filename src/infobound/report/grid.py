"""Fitting a table to a terminal without cutting a number."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from infobound.report.text import COMMAND, format_rows, numeric_columns, visible
from infobound.results.views import Table

GAP = "  "
HEADING_WIDTHS = (sys.maxsize, 14, 8, 1)
NARROWEST_PROSE = 32  # Shorter cells are names, which read badly when wrapped.
MOST_NAME_COLUMNS = 3


def wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


def pad(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space


def table_lines(table: Table, width: int | None) -> Iterator[Text]:
    """Headings wrap first, then long text. If that is not enough, the columns continue in further blocks."""
    rows, numeric = format_rows(table), numeric_columns(table)
    titles = [visible(column.heading) for column in table.columns]
    room = width or sys.maxsize
    full = [max((cell_len(row[index]) for row in rows), default=0) for index in range(len(titles))]
    names = _name_columns(rows, numeric)
    least = [_narrowest([row[index] for row in rows], index in names) for index in range(len(titles))]

    def under_headings(limit: int, cells: list[int]) -> list[int]:
        headings = (wrap(title, max(limit, size)) for title, size in zip(titles, cells, strict=True))
        return [max(size, *map(cell_len, lines)) for size, lines in zip(cells, headings, strict=True)]

    choices = [under_headings(limit, cells) for cells in (full, least) for limit in HEADING_WIDTHS]
    narrow = next((choice for choice in choices if _span(choice) <= room), under_headings(8, least))
    for number, block in enumerate(_blocks(titles, narrow, names, room)):
        widths = [narrow[index] for index in block]
        for place, index in enumerate(block):  # Long text gets the room that is left.
            widths[place] += max(0, min(full[index] - narrow[index], room - _span(widths)))
        right = [numeric[index] for index in block]
        if number:
            yield Text()
        yield from _row_lines([titles[index] for index in block], widths, right, heading=True)
        yield Text(GAP.join("-" * size for size in widths), "dim")
        for row in rows:
            yield from _row_lines([row[index] for index in block], widths, right)


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _narrowest(cells: list[str], is_name: bool) -> int:
    if not (is_name or any(map(COMMAND.search, cells))):
        cells = [line for cell in cells for line in _cell_lines(cell, NARROWEST_PROSE)]
    return max(map(cell_len, cells), default=0)


def _cell_lines(cell: str, width: int) -> list[str]:
    return [cell] if cell_len(cell) <= width else wrap(cell, width - (cell_len(cell) - len(cell)))


def _row_lines(
    cells: list[str], widths: list[int], right: list[bool], heading: bool = False
) -> Iterator[Text]:
    """A row's cells start on its first line, but headings end on their last."""
    order = -1 if heading else 1
    stacks = (_cell_lines(cell, size)[::order] for cell, size in zip(cells, widths, strict=True))
    for line in list(zip_longest(*stacks, fillvalue=""))[::order]:
        yield Text(GAP.join(map(pad, line, widths, right)))


def _name_columns(rows: list[list[str]], numeric: list[bool]) -> list[int]:
    """The first column, and the text columns after it that are needed to tell the rows apart."""
    count = 1
    while count < min(MOST_NAME_COLUMNS, len(numeric) - 1) and not numeric[count]:
        if len({tuple(row[:count]) for row in rows}) == len(rows):
            break
        count += 1
    return list(range(count))


def _blocks(titles: list[str], widths: list[int], names: list[int], room: int) -> list[list[int]]:
    """Blocks of whole columns that fit, each led by the columns that name a row."""
    runs: list[list[int]] = []
    for index in range(len(names), len(titles)):
        # A repeated heading, such as "SE", makes sense only beside the column before it.
        if runs and len(runs[-1]) == 1 and titles.count(titles[index]) > 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    blocks = [list(names)]
    for run in runs:
        if blocks[-1] != names and _span([widths[index] for index in blocks[-1] + run]) > room:
            blocks.append(list(names))
        blocks[-1] += run
    return blocks
