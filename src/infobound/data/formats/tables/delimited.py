"""CSV and TSV files, and numbers separated by spaces."""

import csv
import gzip
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from infobound.data.formats.contents import Contents, reading
from infobound.data.formats.tables.cells import is_number
from infobound.data.formats.tables.header import Line, filled
from infobound.data.formats.tables.table import first_lines, read_table
from infobound.errors import DataError

SEPARATORS = ("\t", ";", ",", "|", " ")


class _QuoteError(DataError):
    pass


def _checked(reader: Any, path: Path) -> Iterator[list[str]]:
    start = 1
    try:
        for cells in reader:
            yield cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"Cannot split line {start} of {path} into cells ({error}). Check its quotes."
        ) from None


def _lines(path: Path, separator: str) -> Generator[Line, None, None]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        text: Iterator[str] = (
            (line.strip().replace("# ", "#", 1) for line in stream) if separator == " " else stream
        )
        # This is how a table of one column writes a missing value, which is no blank line.
        text = ("N/A\n" if line.rstrip() == '""' else line for line in text)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in _checked(reader, path):
            if "\0" in (joined := "".join(cells)):
                raise DataError(f"{path} is not UTF-8 text (line {reader.line_num}). Save it as CSV UTF-8.")
            if joined.strip():
                yield reader.line_num, cells


def _fit(path: Path, separator: str) -> float:
    """The share of cells that are numbers under this separator. One that splits nothing has none."""
    try:
        with closing(_lines(path, separator)) as lines:
            rows = [cells for _, cells in first_lines(lines)]
    except _QuoteError:
        return -1
    rows = rows[len(rows) // 2 :][-10:]
    if 2 * sum(filled(cells) > 1 for cells in rows) < max(len(rows), 1):
        return -1
    cells = [cell for row in rows for cell in row[:200] if cell.strip()]
    share = sum(map(is_number, cells)) / len(cells)
    return share if separator != " " or share > 0.5 else -1


def _is_one_column(path: Path) -> bool:
    """Of decimal commas. Two columns of whole numbers would hold neither "-0,5" nor "1,005"."""
    with closing(_lines(path, ",")) as lines:
        rows = [",".join(cells).strip() for _, cells in first_lines(lines) if filled(cells)][1:]
    return all(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", row) for row in rows) and any(
        re.match(r"-0,|.*,0\d\d", row) for row in rows
    )


def read(path: Path) -> Contents:
    with reading(path, "a table"):
        fits = {separator: _fit(path, separator) for separator in SEPARATORS}
        # Decimal commas also split into numbers, so tabs and semicolons win whenever they give any.
        separator = next((s for s in SEPARATORS[:2] if fits[s] > 0), max(fits, key=fits.__getitem__))
        if fits[separator] < 0:
            separator = ","
        elif separator == "," and _is_one_column(path):
            separator = ";"
        with closing(_lines(path, separator)) as lines:
            return read_table(lines, "TSV" if separator == "\t" else "CSV", path, ".,"[separator == ";"])
