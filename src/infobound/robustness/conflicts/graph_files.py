"""The files of a user's own graph: its edges, and a label or a weight for each vertex."""

import csv
import gzip
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.formats.detection import read_contents
from infobound.data.loading.fields import given_field
from infobound.errors import DataError

TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq")
VERTEX = re.compile(
    r"unnamed(_0)?|index_level_0|((vertex|node|row)_?)?(id|index|idx|no|nr|number)|vertex|node|row"
)
ENDS = (
    re.compile(r"(source|src|from|start|head|u|i|(node|vertex|id)_?(1|a|u))(_?(id|node|vertex))?"),
    re.compile(
        r"(target|dst|dest|destination|to|end|tail|v|j|(node|vertex|id)_?(2|b|v))(_?(id|node|vertex))?"
    ),
)
PANDAS_HEADING = "If it is the heading that pandas writes, remove it."
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]{3,}[!?])")
_PLAIN_EDGE = re.compile(r"(\d{1,15})(?:[,;\t]| +)(\d{1,15})\s*")


class Read(NamedTuple):
    values: Any
    files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def vertex_values(source: Any, name: str) -> Read:
    """One value a vertex, from a file if `source` names one. A column of vertex numbers gives their order."""
    if not isinstance(source, str | os.PathLike):
        return Read(source)
    if not Path(source).is_file():
        raise DataError(f"There is no file {source} with the {name}.")
    contents = read_contents(Path(source))
    files, notes = tuple(map(str, contents.files)), tuple(contents.notes)
    if contents.holds != "columns":
        return Read(given_field(name, source).values, files, notes)
    columns = {names.column_identifier(column): array for column, array in contents.arrays.items()}
    headless = all(re.fullmatch(r"c\d+", column) for column in columns)
    numbering = [column for column in columns if VERTEX.fullmatch(column)] if len(columns) > 1 else []
    numbering = (
        ["c0"] if headless and len(columns) == 2 else sorted(numbering, key=lambda one: "unnamed" in one)
    )
    others = [column for column in columns if column not in numbering]
    usual = names.LABELS if name == "labels" else ("weights", "weight")
    found = [column for column in others if column in usual] or others
    if len(found) != 1 or VERTEX.fullmatch(found[0]):
        raise DataError(
            f"Cannot tell which column of {source} holds the {name}: {', '.join(contents.arrays)}. "
            f"Head it '{name}'."
        )
    values = columns[found[0]].read()
    if numbering:
        return Read(_in_order(values, columns[numbering[0]].read(), source), files, notes)
    if headless and values.dtype.kind != "U" and values[0] == 0:
        notes += (f"{source} starts with 0, which was read as vertex 0's. {PANDAS_HEADING}",)
    return Read(values, files, notes)


def _in_order(values: np.ndarray, vertices: np.ndarray, source: Any) -> np.ndarray:
    if vertices.dtype.kind not in "iuf":
        raise DataError(
            f"{source} names a vertex '{vertices[0]}'. Number the vertices from 0, as the edges do."
        )
    if len(missing := np.setdiff1d(np.arange(len(values)), vertices)):
        raise DataError(
            f"{source} has {len(values):,} rows, but none for the vertex {missing[0]}. "
            "Vertices are counted from 0, and each needs one row."
        )
    return values[np.argsort(vertices)]


def graph_in(path: Path) -> Read:
    """Edges (m x 2), or a matrix."""
    if not path.is_file():
        raise DataError(f"There is no graph file {path}.")
    suffix, files = path.suffix.lower(), (str(path),)
    if suffix in TABLES:
        return _table_edges(read_contents(path))
    try:
        if suffix == ".npy":
            return Read(np.load(path, allow_pickle=False), files)
        if suffix == ".npz":
            from scipy.sparse import load_npz

            return Read(load_npz(path), files)
        if suffix == ".mtx":
            from scipy.io import mmread

            return Read(mmread(path), files)
        with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            return _EdgeText(path).read(lines)
    except DataError:
        raise
    except (ValueError, OverflowError, EOFError, csv.Error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise DataError(
            f"{path} cannot be read as a graph: {error}. Give UTF-8 text with two vertex numbers a line, an "
            "m x 2 .npy, a .npz from scipy.sparse.save_npz, or a .mtx."
        ) from error


def _end_columns(header: list[str]) -> tuple[int, int] | None:
    """Where the ends of an edge are, if the headings say so."""
    words = [names.column_identifier(cell) for cell in header]
    first, second = ([place for place, word in enumerate(words) if end.fullmatch(word)] for end in ENDS)
    if len(first) == len(second) == 1:
        return first[0], second[0]
    counted = len(words) > 2 and (VERTEX.fullmatch(words[0]) or words[0] in ("edge", "edge_id"))
    return (1, 2) if counted else None


def _table_edges(contents: Contents) -> Read:
    header, path = list(contents.arrays), contents.files[0]
    if len(header) < 2 or ((ends := _end_columns(header)) is None and len(header) > 2):
        raise DataError(
            f"Cannot tell which columns of {path} are the ends of an edge. Head them source and target."
        )
    edges = np.column_stack([contents.arrays[header[place]].read() for place in ends or (0, 1)])
    return Read(edges, (str(path),), tuple(contents.notes))


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


class _EdgeText:
    """An edge a line, after any titles and one heading. Further cells, such as a weight, are not used."""

    def __init__(self, path: Path) -> None:
        self.path, self.header = path, list[str]()
        self.ends: tuple[int, int] | None = None
        self.titles: list[int] = []
        self.extras: dict[int, str] = {}  # The first further cell, by line.

    def read(self, lines: Iterator[str]) -> Read:
        edges, notes = np.fromiter(self._edges(lines), np.dtype((np.int64, 2))), []
        if not len(edges) and not self.header:
            raise DataError(
                f"{self.path} holds no edges. For a graph without any, give its heading: source,target."
            )
        if not len(edges):
            notes.append(f"{self.path} has a heading and no edges.")
        elif not self.header and edges[0].tolist() == [0, 1]:
            notes.append(f"{self.path} starts with 0, 1, which was read as an edge. {PANDAS_HEADING}")
        if self.titles[:-1]:
            notes.append(
                f"These lines of {self.path} are not edges: {', '.join(map(str, self.titles[:10]))}."
            )
        if self.extras:
            self._check_extras(edges)
            notes.append(
                f"Each line of {self.path} is a conflict. Its further cells, such as weights, are not used."
            )
        return Read(edges, (str(self.path),), tuple(notes))

    def _check_extras(self, edges: np.ndarray) -> None:
        if len(self.extras) < len(edges) and len(self.header) < 3:
            raise ValueError(f"line {min(self.extras)} has more cells than others")
        cells = set(self.extras.values())
        counts = len(edges) > 1 and edges[0, 0] <= 1 and (np.diff(edges[:, 0]) == 1).all()
        if self.ends is None and counts and all(cell.isdigit() for cell in cells):
            raise DataError(
                f"{self.path} has three columns of whole numbers, and the first counts the lines. Say which two "
                "are the ends of an edge with a heading, such as index,source,target or source,target,weight."
            )
        absent = sorted(cell for cell in cells if _number(cell) == 0 or cell.lower() in ("false", "no"))
        if absent and not any("dist" in heading.lower() for heading in self.header):
            raise DataError(
                f"Some lines of {self.path} have the further cell {absent[0]}, which may mean that they are no "
                "edges. Remove those lines, or that column."
            )

    def _edges(self, lines: Iterator[str]) -> Iterator[tuple[int, int]]:
        started = False
        for number, line in enumerate(lines, 1):
            if self.ends in (None, (0, 1)) and (plain := _PLAIN_EDGE.fullmatch(line)):
                started = True
                yield int(plain[1]), int(plain[2])
                continue
            cells = self._cells(line)
            if not any(cells) or cells == self.header:
                continue
            if not started and self._is_heading(cells):
                self.header, self.ends = cells, _end_columns(cells)
                self.titles.append(number)
            elif not (started or self.header) and cells[:3] == [
                "",
                "0",
                "1",
            ]:  # pandas' heading, with its index.
                self.header, self.ends = cells, (1, 2)
            else:
                started = True
                yield self._edge(cells, number)

    def _cells(self, line: str) -> list[str]:
        line = line.rstrip()
        if line.lstrip(' "').startswith(("#", "%")) and not _CELL_ERROR.match(line.lstrip(' "')):
            return []
        line = re.sub(r"\s+#(?![A-Z]).*|\s\{.*\}$", "", line)  # A comment, or networkx's attributes.
        separator = next((mark for mark in "\t;|," if mark in line), None)
        parts = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if separator
            else line.split()
        )
        cells = [cell.strip().strip("\"'()[]").strip() for cell in parts]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def _is_heading(self, cells: list[str]) -> bool:
        """Words, and no faulty edge. A title may hold a year or a count, but does not start with one."""
        filled = list(filter(None, cells))
        if any(_CELL_ERROR.match(cell) for cell in filled) or (self.ends and len(cells) == len(self.header)):
            return False
        numbers = [_number(cell) is not None for cell in filled]
        return not any(numbers) or (not any(numbers[:2]) and len(filled) > 2) or filled[0].endswith(":")

    def _edge(self, cells: list[str], line: int) -> tuple[int, int]:
        indented = not any(self.header[:1])
        start = next(place for place, cell in enumerate(cells) if cell) if indented else 0
        ends = self.ends or (start, start + 1)
        found = [cells[place] if place < len(cells) else "" for place in ends]
        # A comma or point before three digits may be a thousands separator.
        first, second = (None if re.search(r"[.,]\d{3}$", cell) else _number(cell) for cell in found)
        if first is None or second is None or first % 1 != 0 or second % 1 != 0:
            raise ValueError(f"line {line} has {found[0]!r:.30} and {found[1]!r:.30}, not two vertex numbers")
        if self.header[:3] == ["", "0", "1"] and not cells[0]:
            raise ValueError(f"line {line} starts with an empty cell")
        if self.ends and len(cells) > len(self.header):
            raise ValueError(f"line {line} has more cells than its heading")
        if further := cells[max(ends) + 1 :]:
            self.extras[line] = further[0]
        return int(first), int(second)
