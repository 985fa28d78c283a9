"""Excel and OpenDocument workbooks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from infobound.data.formats.contents import Contents, not_read, reading
from infobound.data.formats.tables.table import read_table
from infobound.errors import DataError, import_extra


def _text(cell: Any) -> str:
    # Exponent form, so that a stored 1.234 cannot be taken for a thousands separator.
    return (
        str(cell) if not isinstance(cell, float) else str(int(cell)) if cell.is_integer() else f"{cell:.17e}"
    )


def _has_numbers(rows: list[list[Any]]) -> bool:
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 2


def read(path: Path) -> Contents:
    calamine = import_extra("python_calamine", "formats")
    with reading(path, "a workbook", calamine.CalamineError), path.open("rb") as stream:
        workbook = calamine.CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    tables = [name for name in sheets if _has_numbers(sheets[name])] or [
        name for name in sheets if sheets[name]
    ]
    if len(tables) > 1:
        raise DataError(
            f"{path} has data in several sheets: {', '.join(tables)}. Save the one to use on its own."
        )
    rows = ([_text(cell) for cell in row] for name in tables for row in sheets[name])
    lines = ((number, cells) for number, cells in enumerate(rows, 1) if "".join(cells).strip())
    table = read_table(lines, "spreadsheet", path)
    passed = (name for name in sheets if sheets[name] and name not in tables)
    return replace(table, notes=[*table.notes, *not_read("sheets", path, passed)])
