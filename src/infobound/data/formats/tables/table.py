"""From the rows of cells in a CSV file or a spreadsheet to columns. Numbers are spooled as they are read."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.formats.tables.cells import is_meant_as_number, is_missing, is_number, number
from infobound.data.formats.tables.codes import Paddings
from infobound.data.formats.tables.header import Grid, Line, extent, filled, find_grid, is_comment
from infobound.data.spool import Spool
from infobound.errors import DataError
from infobound.runtime.parallel import spans

SAMPLE_LINES = 100
SAMPLE_CELLS = 50_000
BLOCK_CELLS = 1 << 17
_LABEL_WORDS = ("-", "--", "na", "none")  # In a column of text these may name a class.
MAX_CELL_LENGTH = 1024
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


def first_lines(lines: Iterator[Line]) -> list[Line]:
    """Enough lines to show the grid: fewer when they are wide."""
    sample, cells = [], 0
    for line in lines:
        sample.append(line)
        cells += len(line[1])
        if len(sample) >= SAMPLE_LINES or (cells >= SAMPLE_CELLS and len(sample) >= 10):
            break
    return sample


def _refuse(message: str) -> np.ndarray:
    raise DataError(message)


def _is_block(name: str) -> bool:
    return names.stem_and_index(name)[0] in names.BLOCK_COLUMNS


def _stays_text(name: str, position: int, sample: Sequence[Line]) -> bool:
    """Labels and cipher blocks stay text until their whole column is known: hex can look like a number."""
    if not _is_block(name):
        return names.column_identifier(name) in names.LABELS
    return not any(
        re.search("[.,]0*[1-9]", cell) for _, cells in sample for cell in cells[position : position + 1]
    )


class _Columns:
    """Collects a table. A faulty cell is an error only once its column is used."""

    def __init__(self, grid: Grid, sample: Sequence[Line], source: str) -> None:
        self.grid, self.source = grid, source
        self.numeric = [p for p in grid.numeric if not _stays_text(grid.columns[p], p, sample)]
        self.texts: dict[int, list[str]] = {p: [] for p in set(range(len(grid.columns))) - set(self.numeric)}
        self.faults: dict[int, str] = {}
        self.words: dict[int, list[tuple[int, str]]] = {  # Those among labels that are mostly numbers.
            p: [] for p in grid.numeric if names.column_identifier(grid.columns[p]) in names.LABELS
        }
        self.skipped = list(grid.skipped)
        self.spool, self.paddings = Spool(), Paddings()
        self.rows = 0

    def _fault(self, line: int, position: int, cell: str) -> None:
        if position not in self.faults:
            wrong = (
                "has no value" if is_missing(cell) else f"holds '{cell.strip()[:40]}', which is not a number,"
            )
            self.faults[position] = (
                f"Line {line} of {self.source} {wrong} in the column '{self.grid.columns[position]}'. "
                "Mend or remove that line, or choose other columns with --x."
            )

    def _is_remark(self, cells: list[str], is_last: bool) -> bool:
        """A comment, the header again, or a footer."""
        first = next(cell for cell in cells if cell.strip()).strip()
        if is_comment(cells) or (is_last and _TOTAL.fullmatch(first) and not self._is_label(first)):
            return True
        if is_number(first) and first not in self.grid.header:
            return False
        is_header = [cell.strip() for cell in cells] == self.grid.header
        is_sentence = filled(cells) == 1 < len(self.grid.columns) and not is_number(first)
        return is_header or (is_sentence and not self._is_label(first))

    def _is_label(self, text: str) -> bool:
        return any(text in column for column in self.texts.values())

    def add(self, block: Sequence[Line], is_end: bool) -> None:
        width, kept = len(self.grid.columns), []
        for line, cells in block:
            if self._is_remark(cells, is_end and line == block[-1][0]):
                self.skipped.append(line)
                continue
            if len(cells) > width and extent(cells) > width:
                raise DataError(
                    f"Line {line} of {self.source} has {extent(cells)} cells, but the table has {width} "
                    "columns. Put quotes around a cell that holds the separator, and keep one table in a "
                    "file."
                )
            cells += [""] * (width - len(cells))
            kept.append(self._numbers(line, [cells[position] for position in self.numeric]))
            for position in self.words:
                self.paddings.note(self.rows, [position], [cells[position]], cells[position])
            self.rows += 1
            for position, column in self.texts.items():
                column.append(cell := unicodedata.normalize("NFC", cells[position].strip()))
                if is_missing(cell) and (position in self.grid.numeric or cell.lower() not in _LABEL_WORDS):
                    self._fault(line, position, cell)
                elif (
                    position in self.words
                    and not (cell.isascii() and cell.isdigit())
                    and not is_meant_as_number(cell)
                ):
                    self.words[position].append((line, cell))
        if kept and self.numeric:
            self.spool.write(np.array(kept, np.float64))

    def _numbers(self, line: int, cells: list[str]) -> list[float]:
        mark, text = self.grid.mark, "\t".join(cells)
        self.paddings.note(self.rows, self.numeric, cells, text)
        if not re.search(r"[^-+0-9eE \t.]" if mark == "." else r"[^-+0-9eE \t,]", text):
            try:
                values = list(map(float, text.replace(",", ".").split("\t")))
                if len(values) == len(cells):
                    return values
            except ValueError:
                pass
        parsed = [number(cell, mark) for cell in cells]
        for position, cell, value in zip(self.numeric, cells, parsed, strict=True):
            if value is None:
                self._fault(line, position, cell)
        return [np.nan if value is None else value for value in parsed]

    def _text_column(self, position: int) -> np.ndarray:
        cells = self.texts[position]
        name = self.grid.columns[position]
        is_decimal = _is_block(name) and re.search("[.,+]", "".join(cells))  # Hex has no such marks.
        if is_decimal or names.column_identifier(name) in names.LABELS:
            numbers = {cell: number(cell, self.grid.mark) if is_number(cell) else None for cell in set(cells)}
            # Longer codes would be rounded to each other.
            if all(value is not None and abs(value) < 2**53 for value in numbers.values()):
                return np.array([numbers[cell] for cell in cells])
        return np.array(cells, object if max(map(len, cells)) > MAX_CELL_LENGTH else None)

    def contents(self, kind: str, path: Path) -> Contents:
        for position, words in self.words.items():
            if 0 < len(words) <= max(1, self.rows // 50) and self.rows >= 10:  # Too few to be a class.
                self._fault(words[0][0], position, words[0][1])
        matrix = self.spool.array(np.dtype(np.float64)).reshape(self.rows, len(self.numeric))
        places = {self.grid.columns[position]: place for place, position in enumerate(self.numeric)}
        arrays, coded = {}, []
        for position, name in enumerate(self.grid.columns):
            is_byte = (
                _is_block(name) and names.stem_and_index(name)[1] is not None
            )  # The others would move up.
            if (
                name in places
                or any(self.texts[position])
                or is_byte
                or names.column_identifier(name) in names.LABELS
            ):
                values = matrix[:, places[name]] if name in places else self._text_column(position)
                if values.dtype.kind == "f" and (codes := self.paddings.codes(position, values)) is not None:
                    values = codes
                    coded.append(name)
                array = Array.of(values)
                if position in self.faults:
                    array = Array(array.shape, array.dtype, partial(_refuse, self.faults[position]), True)
                arrays[name] = array

        if not (arrays and self.rows):
            raise DataError(f"{path} holds no rows of data.")

        def side_by_side(columns: Sequence[str]) -> Array:
            parts = [arrays[name].read() for name in columns]
            first = places.get(columns[0], 0)
            if [places.get(name) for name in columns] == list(range(first, first + len(columns))):
                return Array.of(matrix[:, first : first + len(columns)])
            spool = Spool()
            for rows in spans(self.rows, 16 * BLOCK_CELLS // len(columns) + 1):
                spool.write(np.ascontiguousarray(np.array([part[rows] for part in parts]).T))
            return Array.of(spool.array(matrix.dtype).reshape(self.rows, -1))

        shown = ", ".join(map(str, self.skipped[:10])) + (", ..." if len(self.skipped) > 10 else "")
        notes = [f"These lines of {path} are not data and were skipped: {shown}."] if self.skipped else []
        named = zip(self.grid.columns, self.grid.header, strict=False)
        if empty := [name for name, heading in named if heading and name not in arrays]:
            notes.append(f"These columns of {path} are empty: {', '.join(empty[:10])}.")
        if coded:
            notes.append(
                f"These columns of {path} are read as text, since they hold codes that differ only in leading "
                f"zeros, as 01 and 1 do: {', '.join(coded[:10])}. If those are one number, write them alike."
            )
        cells = {
            name: Array.of(self._text_column(position))
            for position, name in enumerate(self.grid.columns)
            if position in self.faults and position not in self.grid.numeric and name in arrays
        }
        return Contents(kind, arrays, [path], "columns", notes, side_by_side, cells=cells)


def read_table(lines: Iterator[Line], kind: str, path: Path, usual_mark: str = ".") -> Contents:
    """`lines` are the rows that are not blank."""
    sample = first_lines(lines)
    if not sample:
        raise DataError(f"{path} holds no rows of data.")
    grid = find_grid(sample, usual_mark, str(path))
    columns = _Columns(grid, sample[grid.start :], str(path))
    block = sample[grid.start :]
    while block:
        following = list(itertools.islice(lines, BLOCK_CELLS // len(grid.columns) + 1))
        columns.add(block, is_end=not following)
        block = following
    return columns.contents(kind, path)
