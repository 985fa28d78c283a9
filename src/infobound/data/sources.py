"""Data that is already in Python: a DataFrame, a Hugging Face data set, or a torch Dataset or DataLoader."""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.pictures import Pictures, cell_content, is_picture, is_picture_shape
from infobound.errors import DataError

MAX_ROWS = 1 << 24  # A stream may never end.
LABEL_NAMES = re.compile(r"(.*_)?labels?|class(es)?|targets?", re.IGNORECASE)
TEST_PARTS = ("test", "validation", "valid", "val")
Columns = dict[str, Any]


@dataclass(frozen=True)
class Unpacked:
    """The arguments of a `Dataset`."""

    x: Any
    y: Any
    scale: float | None
    columns: Sequence[str]
    text: Mapping[str, np.ndarray]
    notes: Sequence[str]


def _is(source: Any, module: str, *classes: str) -> bool:
    """Its library is loaded if there is such an object, and else stays unloaded."""
    return isinstance(source, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def is_source(source: Any) -> bool:
    return (
        _is(source, "pandas", "DataFrame")
        or _is(source, "datasets", "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
        or _is(source, "torch.utils.data", "Dataset", "DataLoader")
    )


def parts_of(source: Any) -> tuple[Any, Any]:
    """The training part, and the test part or None."""
    if not _is(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        return source, None
    if len(source) == 1:
        return next(iter(source.values())), None
    if "train" not in source:
        raise DataError(f"The data set has the parts {', '.join(source)}, and none is 'train'. Choose one.")
    return source["train"], next((source[name] for name in TEST_PARTS if name in source), None)


def unpack(source: Any, y: Any, chosen: Sequence[str], needs_labels: bool) -> Unpacked:
    """`y` is a column's name, labels, or None for the source's own. `chosen` names the columns to use."""
    notes: list[str] = []
    table = _columns(source, notes)
    if not any(column.shape[0] for column in table.values()):
        raise DataError("The data is empty.")
    if _is(source, "pandas", "DataFrame") and _is(y, "pandas", "Series"):
        _check_order(source.index, y.index)
    for name in (*chosen, *[y] * isinstance(y, str)):
        if name not in table:
            raise DataError(f"The data has no column '{name}'. Its columns are: {_listed(table)}.")
    named = [name for name in table if LABEL_NAMES.fullmatch(name) and name not in chosen]
    if y is None and needs_labels and len(named) > 1:
        raise DataError(f"The columns {_listed(named)} could each be the labels. Name one: y='{named[0]}'.")
    label = y if isinstance(y, str) else named[0] if y is None and needs_labels and named else None
    if label in chosen:
        raise DataError(f"The column '{label}' holds the labels, so it cannot be a feature too.")
    if label is None:  # Labels that are given apart are often still in the table.
        named = [
            name
            for name in table
            if _repeats(table[name], y) and name in (*named, str(getattr(y, "name", "")))
        ]
    else:
        y, named = table[label], [name for name in named if "label" in name.lower()]
    free = list(chosen) or [name for name in table if name != label and name not in named]
    numeric = [name for name in free if table[name].dtype.kind in "biuf"]
    wide = [name for name in numeric if len(table[name].shape) > 1]
    if len(wide) > 1 and not chosen:
        raise DataError(
            f"The columns {_listed(wide)} could each be the inputs. Name one: columns=['{wide[0]}']."
        )
    used = wide if wide and not chosen else free
    if unused := [name for name in table if name not in used and name != label and not chosen]:
        notes.append(f"These columns are not used as features: {_listed(unused)}.")
    x = _side_by_side({name: table[name] for name in used if name in numeric}, table)
    pictures = is_picture_shape(x.shape[1:])
    if pictures and x.dtype.kind == "f" and isinstance(x, np.ndarray) and x.min() < 0:
        notes.append(
            f"The images run from {x.min():.3g} to {x.max():.3g}, so they look normalised, and budgets are in "
            "those units. For budgets on pixels, leave out Normalize, and give its mean and std to audit."
        )
    text = {name: _as_text(table[name]) for name in used if name not in numeric}
    return Unpacked(
        x, y, 255 if pictures and x.dtype == np.uint8 else None, () if wide else numeric, text, notes
    )


def _check_order(rows: Any, labels: Any) -> None:
    """Either may be meant: pandas would match them by index, and scikit-learn by position."""
    if len(rows) == len(labels) and not rows.equals(labels) and rows.is_unique and rows.isin(labels).all():
        raise DataError(
            "The labels have the frame's index in another order. Give y.loc[frame.index] to match them by index, "
            "or y.to_numpy() to match them by position."
        )


def _listed(names: Iterable[str]) -> str:
    shown = list(itertools.islice(names, 13))
    return ", ".join(shown[:12]) + ", ..." * (len(shown) > 12)


def _repeats(column: Any, y: Any) -> bool:
    return y is not None and isinstance(column, np.ndarray) and np.array_equal(column, y)


def _side_by_side(chosen: Columns, table: Columns) -> Any:
    if not (parts := list(chosen.values())):
        raise DataError(
            f"The data has no numbers or images beside its labels. Its columns are: {_listed(table)}."
        )
    if len(parts) == 1 and len(parts[0].shape) > 1:
        return parts[0]
    x = np.concatenate([part[...].reshape(part.shape[0], -1) for part in parts], axis=1)
    for name, part in chosen.items() if x.dtype.kind == "f" else ():
        if part.dtype.kind in "iu" and max(int(part[...].max()), -int(part[...].min())) > 2**53:
            raise DataError(
                f"The column '{name}' holds whole numbers too large to keep exact beside the others. "
                "Subtract its least value, make it a category, or leave it out."
            )
    return x


def _as_text(cells: np.ndarray) -> np.ndarray:
    """A missing cell is empty, as in a file, and so differs from the word None."""
    if not cells.dtype.hasobject:
        return cells.astype(str)
    return np.array(
        ["" if cell is None else str(cell.tolist() if hasattr(cell, "tolist") else cell) for cell in cells]
    )


def _columns(source: Any, notes: list[str]) -> Columns:
    if _is(source, "pandas", "DataFrame"):
        if len(set(names := list(map(str, source.columns)))) < len(names):
            raise DataError("Two of the DataFrame's columns have one name. Name them apart.")
        return {str(name): _from_series(str(name), series) for name, series in source.items()}
    if _is(source, "datasets", "Dataset") and source.format["type"] != "custom":
        return _from_hub(source)
    if _is(source, "torch.utils.data", "DataLoader"):
        if (rows := _rows_behind(source)) is None:
            if type(source.sampler).__name__ in ("WeightedRandomSampler", "RandomSampler"):
                notes.append("The loader draws its rows at random, so some may repeat or be missing.")
            own_batches = _is(source.sampler, "torch.utils.data", "BatchSampler")
            return _from_items(source, notes, batched=own_batches or source.batch_sampler is not None)
        source = rows
    if _is(source, "torch.utils.data", "TensorDataset") and type(source).__name__ == "TensorDataset":
        return _from_items([source.tensors], notes, batched=True)
    if _is(source, "torch.utils.data", "IterableDataset") or not hasattr(source, "__len__"):
        return _from_items(source, notes)
    table = _from_items((source[row] for row in range(len(source))), notes)
    again = _from_items((source[row] for row in range(min(8, len(source)))), [])
    if not all(np.array_equal(table[name][: len(rows)], rows) for name, rows in _arrays(again)):
        notes.append("The data set is random, as with augmentation. Each row was drawn once.")
    return table


def _arrays(table: Columns) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, column[...]) for name, column in table.items() if column.dtype.kind in "biuf")


def _rows_behind(loader: Any) -> Any:
    """A loader's rows in their own order, if it only shuffles and stacks them. Results then repeat."""
    data, sampler = sys.modules["torch.utils.data"], loader.sampler
    plain = type(loader.batch_sampler) is data.BatchSampler and loader.batch_sampler.sampler is sampler
    if not plain or loader.collate_fn is not data.default_collate:
        return None
    if type(sampler) is data.SubsetRandomSampler:
        return data.Subset(loader.dataset, sorted(map(int, sampler.indices)))
    every = type(sampler) in (data.SequentialSampler, data.RandomSampler) and len(sampler) == len(
        loader.dataset
    )
    return loader.dataset if every else None


def _from_series(name: str, series: Any) -> Any:
    if series.dtype.kind in "biuf":
        return (
            series.to_numpy(np.float64, na_value=np.nan) if series.hasnans else np.asarray(series.to_numpy())
        )
    cells = series.to_numpy(object, na_value=None)
    return cells if series.dtype.name == "category" else _from_cells(name, cells)


def _from_hub(source: Any) -> Columns:
    """Straight from Arrow, so that no image is decoded before it is needed."""
    table = source.with_format("arrow")[:]
    columns: Columns = {}
    for name in source.format["columns"] or table.column_names:
        cells = table[name].to_numpy(zero_copy_only=False)
        kind = type(feature := source.features[name]).__name__
        if kind == "ClassLabel" and 0 < np.count_nonzero(cells == -1) < len(cells):
            columns[name] = np.where(cells == -1, np.nan, cells)  # Rows without a label are no class.
        elif len(cells) and kind == "Image":
            columns[name] = _pictures(name, cells, feature.decode_example if feature.decode else None)
        else:
            columns[name] = _from_cells(name, cells) if cells.dtype.hasobject else cells
    return columns


def _pictures(name: str, cells: Sequence[Any], decode: Any = None) -> Pictures:
    def place(row: int) -> str:
        return f"row {row} of the column '{name}'"

    def load(row: int) -> Any:
        on_disk = decode is not None and cells[row] is not None and cells[row]["bytes"] is None
        return decode(cells[row]) if on_disk else cell_content(cells[row], place(row))

    return Pictures(len(cells), load, place)


def _from_items(items: Iterable[Any], notes: list[str], batched: bool = False) -> Columns:
    """Items are (input, label), a dictionary, or an input alone."""
    cells: dict[str, list[Any]] = {}
    for count, item in enumerate(items):
        if count >= MAX_ROWS:
            raise DataError(f"The data set has over {MAX_ROWS:,} rows. Take a part of it.")
        if count == 0 and isinstance(item, tuple | list) and len(item) > 2:
            notes.append(f"Of an item's {len(item)} parts, the first is the input and the second the label.")
        if not isinstance(item, Mapping):
            item = dict(zip(("x", "label"), item if isinstance(item, tuple | list) else [item], strict=False))
        for name, value in item.items():
            column = cells.setdefault(str(name), [])
            value = _plain(value)
            value = (
                value.copy() if isinstance(value, np.ndarray) else value
            )  # A data set may reuse its buffer.
            column.extend(value) if batched else column.append(value)
    if len(set(map(len, cells.values()))) != 1:
        raise DataError(
            "The data set's rows differ in what they hold." if cells else "The data set is empty."
        )
    return {name: _from_cells(name, column) for name, column in cells.items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()
    if isinstance(value, np.ndarray) and value.dtype.hasobject and value.size:  # Arrow's nested lists.
        return np.array(list(map(_plain, value)))
    return value


def _from_cells(name: str, cells: Any) -> Any:
    """Python objects as numbers, rows of numbers or pictures where they are such, and else as they are."""
    first = next((cell for cell in cells if cell is not None), None)
    if is_picture(first):
        return _pictures(name, cells)
    if isinstance(first, list | tuple | np.ndarray) or hasattr(first, "detach"):
        rows = list(map(_plain, cells))
        if np.asarray(rows[0]).dtype.kind in "biuf":
            for row in (row for row, values in enumerate(rows) if np.shape(values) != np.shape(rows[0])):
                raise DataError(
                    f"The rows of '{name}' differ in size: row 0 has the shape {np.shape(rows[0])}, and row "
                    f"{row} {np.shape(rows[row])}. A distance needs one size, so resize, crop or pad them."
                )
            return np.array(rows)
    elif isinstance(first, int | float | np.number | np.bool_):
        numbers = np.array([np.nan if cell is None else cell for cell in cells])
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.fromiter(cells, object, len(cells))
