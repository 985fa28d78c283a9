"""OpenTitan's capture: an SQLite table `traces`, with a blob a wave. Its pickled `metadata` is never read."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats.captures.sample_type import evident_type
from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.data.formats.views import Sliced
from infobound.data.spool import Spool
from infobound.errors import DataError

JUDGED_ROWS = 256
BATCH_ROWS = 1 << 14


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with reading(path, "SQLite", sqlite3.Error):
        try:
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", 1, uri=True)) as database:
                yield database
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            raise DataError(
                f"{path} is locked by a program that writes to it. Wait until it ends."
            ) from error


class _Waves(Sliced):
    def __init__(self, path: Path, ids: Sequence[int], width: int, dtype: np.dtype) -> None:
        super().__init__((len(ids), width), dtype)
        self.path, self.ids = path, ids

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        query = "select wave from traces where rowid between ? and ? order by rowid"
        with _opened(self.path) as database:
            ends = (int(self.ids[start]), int(self.ids[stop - 1])) if start < stop else (1, 0)
            content = b"".join(wave for (wave,) in database.execute(query, ends))
        if len(content) != (stop - start) * self.shape[1] * self.dtype.itemsize:
            raise DataError(
                f"{self.path} changed while it was being read. Run again once the capture has ended."
            )
        return np.frombuffer(content, self.dtype).reshape(stop - start, self.shape[1])[(slice(None), *rest)]


class _Column:
    """Collects blobs of one length, or numbers. `odd_row` is the first that is unlike the first."""

    def __init__(self, first: Any) -> None:
        self.form, self.spool, self.rows = self._form(first), Spool(), 0
        self.dtype = np.dtype({bytes: np.uint8, int: np.int64}.get(type(first), np.float64))
        self.odd_row: int | None = None

    @staticmethod
    def _form(cell: Any) -> tuple[type, int]:
        return type(cell), len(cell) if isinstance(cell, bytes) else 0

    def add(self, cells: Sequence[Any]) -> None:
        kind, length = self.form
        alike = set(map(type, cells)) == {kind} and (kind is not bytes or set(map(len, cells)) == {length})
        if self.odd_row is None and not alike:
            self.odd_row = self.rows + next(
                row for row, cell in enumerate(cells) if self._form(cell) != self.form
            )
        if self.odd_row is None and self.form[0] in (bytes, int, float):
            self.spool.write(b"".join(cells) if self.form[0] is bytes else np.array(cells, self.dtype))
        self.rows += len(cells)

    def values(self) -> np.ndarray:
        values = self.spool.array(self.dtype)
        return values.reshape(self.rows, -1) if self.form[0] is bytes else values


def _scan(path: Path) -> tuple[list[str], list[_Column]]:
    """One pass for the other columns' names, and for the row ids, the waves' sizes and those columns."""
    with _opened(path) as database:
        query = "select name from pragma_table_info('traces'), (select 1 from sqlite_master where "
        held = [name for (name,) in database.execute(query + "name = 'traces' and type = 'table')")]
        if "wave" not in held:
            raise DataError(f"{path} is an SQLite file without OpenTitan's table 'traces' of blobs 'wave'.")
        others = [name for name in held if name not in ("wave", "trace_id")]
        quoted = "".join(', "{}"'.format(name.replace('"', '""')) for name in others)
        size = "case typeof(wave) when 'blob' then length(wave) else 0 end"
        cursor = database.execute(f"select rowid, {size}{quoted} from traces order by rowid")
        columns: list[_Column] = []
        while rows := cursor.fetchmany(BATCH_ROWS):
            columns = columns or list(map(_Column, rows[0]))
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column.add(cells)
    if not columns:
        raise DataError(f"{path} holds no traces. Save the project after capture.")
    return others, columns


def read(path: Path, dtype: np.dtype | None = None) -> Contents:
    others, (id_column, size_column, *columns) = _scan(path)
    ids, sizes = id_column.values(), size_column.values()
    if id_column.odd_row is not None or ids.dtype != np.int64 or (np.diff(ids) <= 0).any():
        raise DataError(f"The rows of {path} have no rising ids, so the file may be damaged. Copy it again.")
    if odd := int(np.argmax(sizes != sizes[0])):
        raise DataError(
            f"The waves of {path} differ in length: row {odd} (counted from 0) has {sizes[odd]:,} bytes, "
            f"and row 0 has {sizes[0]:,}. Remove those of another length."
        )
    places: Any = range(ids[0], int(ids[-1]) + 1) if int(ids[-1]) - int(ids[0]) + 1 == len(ids) else ids
    kind = dtype or evident_type(_Waves(path, places, int(sizes[0]), np.dtype(np.uint8))[:JUDGED_ROWS])
    if kind is None:
        raise DataError(
            f"{path} does not say its samples' type, and its waves do not show it. "
            "Give --dtype, such as uint16 or uint8."
        )
    width, rest = divmod(int(sizes[0]), kind.itemsize)
    if rest:
        raise DataError(f"The waves of {path} have {sizes[0]:,} bytes, so they are not {kind}. Give --dtype.")
    arrays = {"wave": Array((len(ids), width), kind, partial(_Waves, path.absolute(), places, width, kind))}
    unread = {}
    for name, column in zip(others, columns, strict=True):
        if column.odd_row is not None:
            unread[name] = f"is missing, or has another length, in row {column.odd_row} (counted from 0)"
        elif column.spool.size:
            arrays[name] = Array.of(column.values())
        elif column.form[0] is str:
            unread[name] = "holds text"
    notes = (
        []
        if dtype
        else [f"{path} does not say its samples' type: they look like {kind}. Another goes in --dtype."]
    )
    with _opened(path) as database:
        tables = database.execute("select name from sqlite_master where type = 'table' and name != 'traces'")
        notes += not_read("tables", path, (name for (name,) in tables if not name.startswith("sqlite_")))
    return Contents("OpenTitan SQLite", arrays, [path], "traces", notes, unread=unread)
