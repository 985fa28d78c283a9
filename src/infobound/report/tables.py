"""Tables and limits as CSV."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from infobound.report.sources import input_files, with_parts
from infobound.report.text import visible
from infobound.results import Result
from infobound.results.views import Cell, Column, Table, View
from infobound.runtime.output import PathLike, atomic_output

LIMIT_COLUMNS = tuple(map(Column, ("limit", "value", "guarantee", "level", "covers")))
# Where a spreadsheet would start a formula. In many countries it also starts a cell after a semicolon.
FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def write_csv(results: Result | Iterable[Result], path: PathLike) -> None:
    """Writes all tables and limits as one sheet, unrounded. The column "table" tells them apart.

    With several results, a first column "result" numbers them from 1. The sheet is in UTF-8 with a byte-order mark,
    and text that a spreadsheet would run as a formula gets a leading apostrophe.

    results: one or several.
    path: the CSV file.

    >>> floor = ib.loss_floor(ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5))
    >>> ib.write_csv(floor, "floor.csv")
    """
    results = with_parts(results)
    origin = [("result", 0), ("table", 0)] if len(results) > 1 else [("table", 0)]
    rows: list[dict[tuple[str, int], Any]] = [
        {("result", 0): number, ("table", 0): title} | dict(zip(_column_keys(table), row, strict=True))
        for number, result in enumerate(results, 1)
        for title, table in _titled_tables(result.view())
        for row in table.rows
    ]
    keys = origin + list(dict.fromkeys(key for row in rows for key in list(row)[2:]))
    # Without the byte-order mark, Excel misreads any text beyond ASCII.
    with (
        atomic_output(path, input_files(results)) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(_field(heading) for heading, _ in keys)
        writer.writerows([_field(row.get(key)) for key in keys] for row in rows)


def _titled_tables(view: View) -> Iterator[tuple[str, Table]]:
    limits = [(n.name, n.limit.value, n.limit.guarantee, n.limit.level, n.limit.covers) for n in view.limits]
    for table in (*view.tables, Table("Limits", LIMIT_COLUMNS, limits)):
        yield table.title or view.title, table


def _column_keys(table: Table) -> Iterator[tuple[str, int]]:
    """Tables share the columns that have the same heading. Within a table, a repeated heading stays apart."""
    seen: Counter[str] = Counter()
    for column in table.columns:
        seen[column.heading] += 1
        yield column.heading, seen[column.heading]


def _field(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return cell if NUMBER.fullmatch(cell) else FORMULA.sub(r"\1'", visible(cell))
    return None if cell is None or math.isnan(cell) else cell
