"""Parquet tables, with one sample a column or a whole trace in a column of lists, or encoded images."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.pictures import SUFFIXES, Pictures, cell_content, is_picture
from infobound.data.spool import Spool
from infobound.errors import DataError, import_extra

BATCH_CELLS = 1 << 21


def _values(column: Any, name: str, start: int, path: Path) -> np.ndarray:
    column = getattr(column, "storage", column)  # Tensors are lists underneath.
    if column.null_count:
        row = start + column.is_null().index(True).as_py()
        raise DataError(
            f"Row {row} of {path} (counted from 0) has no value in the column '{name}'. Mend or remove it."
        )
    if not hasattr(column, "value_lengths"):
        return column.to_numpy(zero_copy_only=False)
    if np.ptp(column.value_lengths().to_numpy()) > 0:
        raise DataError(
            f"The lists in the column '{name}' of {path} differ in length. Cut them to one length."
        )
    if (flat := column.flatten()).null_count:
        raise DataError(f"The lists in the column '{name}' of {path} have gaps. Mend or remove those rows.")
    inner = _values(flat, name, start, path)
    return inner.reshape(len(column), len(inner) // len(column), *inner.shape[1:])


def _batches(path: Path, columns: Sequence[str], rows: int) -> Iterator[list[np.ndarray]]:
    faults = import_extra("pyarrow", "formats").ArrowException
    with (
        reading(path, "Parquet", faults),
        import_extra("pyarrow.parquet", "formats").ParquetFile(path) as file,
    ):
        start = 0
        for batch in file.iter_batches(rows, columns=list(columns)):
            yield [_values(batch.column(name), name, start, path) for name in columns]
            start += len(batch)


def _numbers(path: Path, columns: Sequence[str], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    spool = Spool()
    for batch in _batches(path, columns, BATCH_CELLS // int(np.prod(shape[1:])) + 1):
        parts = [part.reshape(len(part), -1) for part in batch]
        spool.write(np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts), dtype))
    with reading(path, "Parquet"):
        return spool.array(dtype).reshape(shape)


def _objects(path: Path, name: str) -> np.ndarray:
    return np.concatenate([batch[0] for batch in _batches(path, [name], BATCH_CELLS)])


def _column(path: Path, name: str) -> Any:
    with reading(path, "Parquet", import_extra("pyarrow", "formats").ArrowException):
        return import_extra("pyarrow.parquet", "formats").read_table(path, columns=[name])[name]


def _cells(path: Path, name: str) -> np.ndarray:
    column = _column(path, name)
    is_time = import_extra("pyarrow", "formats").types.is_temporal(column.type)  # Python's lack nanoseconds.
    cells = (column.cast("string") if is_time else column).to_pylist()
    return np.fromiter(cells, object, len(cells))


def _pictures(path: Path, name: str) -> Pictures:
    """The encoded images stay in memory as Arrow holds them."""
    cells = _column(path, name)

    def place(row: int) -> str:
        return f"row {row} of the column '{name}' of {path}"

    return Pictures(len(cells), lambda row: cell_content(cells[row].as_py(), place(row)), place)


def _holds_pictures(path: Path, field: Any) -> bool:
    types, kind = import_extra("pyarrow", "formats").types, field.type
    if types.is_struct(kind):  # As Hugging Face stores images, sound and video.
        kind = kind.field("bytes").type if kind.get_field_index("bytes") >= 0 else kind
    if not (types.is_binary(kind) or types.is_large_binary(kind)):
        return False
    first = next(_batches(path, [field.name], 1))[0][0]
    return is_picture(first) or (
        isinstance(first, dict) and str(first.get("path")).lower().endswith(SUFFIXES)
    )


def _class_names(path: Path, schema: Any) -> dict[str, tuple[str, ...]]:
    """Hugging Face describes its columns in the file's metadata."""
    with reading(path, "Parquet", AttributeError):
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
            or {}
        )
        return {
            name: tuple(map(str, kind.get("names") or ()))
            for name, kind in features.items()
            if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
        }


def read(path: Path) -> Contents:
    arrow, parquet = import_extra("pyarrow", "formats"), import_extra("pyarrow.parquet", "formats")
    place, arrays, cells = path.absolute(), {}, {}
    notes: list[str] = []
    with reading(path, "Parquet", arrow.ArrowException), parquet.ParquetFile(path) as file:
        count, schema = file.metadata.num_rows, file.schema_arrow
    if not count:
        raise DataError(f"{path} holds no rows of data.")
    pictured = [field.name for field in schema if _holds_pictures(path, field)]
    for field in schema:
        if field.name in pictured:
            pictures = _pictures(place, field.name)
            notes += pictures.notes
            arrays[field.name] = Array(pictures.shape, pictures.dtype, partial(_pictures, place, field.name))
            continue
        kind = getattr(field.type, "storage_type", field.type)
        is_list = hasattr(kind, "value_field")
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        if arrow.types.is_integer(kind) or arrow.types.is_floating(kind) or arrow.types.is_decimal(kind):
            dtype = np.dtype(np.float64 if arrow.types.is_decimal(kind) else kind.to_pandas_dtype())
        else:
            dtype = np.dtype(bool if arrow.types.is_boolean(kind) else object)
        shape = (count, *(next(_batches(path, [field.name], 1))[0].shape[1:] if is_list else ()))
        if dtype.hasobject:
            opener = partial(_objects, place, field.name)
            cells[field.name] = Array((count,), dtype, partial(_cells, place, field.name))
        else:
            opener = partial(_numbers, place, [field.name], shape, dtype)
        arrays[field.name] = Array(shape, dtype, opener, in_memory=True)

    def side_by_side(columns: Sequence[str]) -> Array:
        if set(columns) & set(pictured):
            raise DataError(f"Name the one column of images of {path} with --x: {', '.join(pictured)}.")
        shape = count, sum(int(np.prod(arrays[name].shape[1:])) for name in columns)
        dtype = np.result_type(*{arrays[name].dtype for name in columns})
        return Array.of(_numbers(place, columns, shape, dtype))

    return Contents(
        "Parquet",
        arrays,
        [path],
        "columns",
        notes,
        side_by_side,
        cells,
        class_names=_class_names(path, schema),
    )
