"""A DataFrame or a data set as a table, and an array or a dictionary as NumPy's files of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array, Contents
from infobound.data.formats.memory.cells import from_cells, pictures, plain
from infobound.data.formats.memory.items import item_columns
from infobound.data.formats.names import by_part
from infobound.data.formats.views import members
from infobound.data.pictures import Pictures, is_picture_shape
from infobound.data.sources import is_of, is_source
from infobound.errors import DataError


def is_in_memory(source: Any) -> bool:
    is_array = isinstance(source, np.ndarray) and source.dtype.kind not in "OU"  # Those would be paths.
    return is_array or is_source(source) or is_of(source, "torch", "Tensor")


def parts_of(source: Any) -> tuple[Any, Any]:
    """The training part of Hugging Face's set of parts, and its test part or None."""
    if not is_of(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        return source, None
    if len(source) == 1:
        return next(iter(source.values())), None
    if "train" not in source:
        raise DataError(f"The data set has the parts {', '.join(source)}, and none is 'train'. Choose one.")
    held_out = by_part(sorted(source, key=len)).get("test")
    return source["train"], source[held_out[0]] if held_out else None


def labels_beside(frame: Any, y: Any) -> Any:
    """The labels, or their column's name where a Series is still in its frame."""
    if not (is_of(frame, "pandas", "DataFrame") and is_of(y, "pandas", "Series")):
        return y
    rows = frame.index
    # Either may be meant: pandas would match them by index, and scikit-learn by position.
    if len(rows) == len(y) and not rows.equals(y.index) and rows.is_unique and rows.isin(y.index).all():
        raise DataError(
            "The labels have the frame's index in another order. Give y.loc[frame.index] to match them by index, "
            "or y.to_numpy() to match them by position."
        )
    return str(y.name) if y.name in frame and np.array_equal(frame[y.name], y) else y.to_numpy()


def read(source: Any) -> Contents:
    if is_of(source, "pandas", "DataFrame"):
        if len(set(map(str, source.columns))) < len(source.columns):
            raise DataError("Two of the DataFrame's columns have one name. Name them apart.")
        columns = {str(name): _from_series(str(name), series) for name, series in source.items()}
        return _table("DataFrame", columns, [])
    if is_of(source, "datasets", "Dataset") and source.format["type"] != "custom":
        return replace(_table("data set", _from_hub(source), []), class_names=_class_names(source))
    if isinstance(source, dict):
        held = dict(_named(source, ""))
        shapes = {values.shape for values in held.values()}
        if len(shapes) == 1 == len(min(shapes)):
            return _table("dictionary", held, [])
        arrays = (members(name, Array.of(values)) for name, values in held.items())
        return Contents("dictionary", {name: one for each in arrays for name, one in each.items()}, [])
    if is_source(source):
        notes: list[str] = []
        return replace(
            _table("data set", item_columns(source, notes), notes), class_names=_class_names(source)
        )
    array = Array.of(plain(source))
    return Contents("array", members("" if array.dtype.names else "x", array), [])


def _named(source: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in source.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _named(value, f"{name}/")
        elif is_of(value, "pandas", "Series"):
            yield name, _from_series(name, value)
        elif isinstance(value, list | tuple):
            yield name, from_cells(name, value)
        else:
            yield (
                name,
                np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(plain(value)),
            )


def _table(kind: str, columns: Mapping[str, Any], notes: list[str]) -> Contents:
    if not any(column.shape[0] for column in columns.values()):
        raise DataError("The data is empty.")
    for x in columns.values():
        notes += x.notes if isinstance(x, Pictures) else ()
        if (
            is_picture_shape(x.shape[1:])
            and x.dtype.kind == "f"
            and isinstance(x, np.ndarray)
            and x.min() < 0
        ):
            notes.append(
                f"The images run from {x.min():.3g} to {x.max():.3g}, so they look normalised, and budgets are in "
                "those units. For budgets on pixels, leave out Normalize, and give its mean and std to audit."
            )
    arrays = {name: Array.of(column) for name, column in columns.items()}
    return Contents(kind, arrays, [], "columns", notes, partial(_side_by_side, columns))


def _side_by_side(columns: Mapping[str, Any], chosen: Sequence[str]) -> Array:
    parts = [columns[name] for name in chosen]
    return Array.of(np.concatenate([part[...].reshape(part.shape[0], -1) for part in parts], axis=1))


def _from_series(name: str, series: Any) -> Any:
    if series.dtype.kind in "biuf":
        return (
            series.to_numpy(np.float64, na_value=np.nan) if series.hasnans else np.asarray(series.to_numpy())
        )
    cells = series.to_numpy(object, na_value=None)
    return cells if series.dtype.name == "category" else from_cells(name, cells)


def _class_names(source: Any) -> dict[str, tuple[str, ...]]:
    features = source.features if is_of(source, "datasets", "Dataset", "IterableDataset") else None
    return {
        name: tuple(kind.names)
        for name, kind in (features or {}).items()
        if is_of(kind, "datasets", "ClassLabel")
    }


def _from_hub(source: Any) -> dict[str, Any]:
    """Straight from Arrow, so that no image is decoded before it is needed."""
    table = source.with_format("arrow")[:]
    columns: dict[str, Any] = {}
    for name in source.format["columns"] or table.column_names:
        cells = table[name].to_numpy(zero_copy_only=False)
        kind = type(feature := source.features[name]).__name__
        if len(cells) and kind == "Image":
            columns[name] = pictures(name, cells, feature.decode_example if feature.decode else None)
        else:
            columns[name] = from_cells(name, cells) if cells.dtype.hasobject else cells
    return columns
