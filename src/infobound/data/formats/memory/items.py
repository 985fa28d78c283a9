"""Data sets that give their rows one by one or in batches, as torch's do."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from infobound.data.formats.memory.cells import from_cells, plain
from infobound.data.sources import is_of
from infobound.errors import DataError

MAX_ROWS = 1 << 24  # A stream may never end.


def item_columns(source: Any, notes: list[str]) -> dict[str, Any]:
    if is_of(source, "torch.utils.data", "DataLoader"):
        if (rows := _rows_behind(source)) is None:
            if type(source.sampler).__name__ in ("WeightedRandomSampler", "RandomSampler"):
                notes.append("The loader draws its rows at random, so some may repeat or be missing.")
            own_batches = is_of(source.sampler, "torch.utils.data", "BatchSampler")
            return _from_items(source, notes, batched=own_batches or source.batch_sampler is not None)
        source = rows
    if is_of(source, "torch.utils.data", "TensorDataset") and type(source).__name__ == "TensorDataset":
        return _from_items([source.tensors], notes, batched=True)
    if is_of(source, "torch.utils.data", "IterableDataset") or not hasattr(source, "__len__"):
        return _from_items(source, notes)
    table = _from_items((source[row] for row in range(len(source))), notes)
    again = _from_items((source[row] for row in range(min(8, len(source)))), [])
    numbers = {name: column[...] for name, column in again.items() if column.dtype.kind in "biuf"}
    if not all(np.array_equal(table[name][: len(rows)], rows) for name, rows in numbers.items()):
        notes.append("The data set is random, as with augmentation. Each row was drawn once.")
    return table


def _rows_behind(loader: Any) -> Any:
    """A loader's rows in their own order, if it only shuffles and stacks them. Results then repeat."""
    data, sampler = sys.modules["torch.utils.data"], loader.sampler
    is_plain = type(loader.batch_sampler) is data.BatchSampler and loader.batch_sampler.sampler is sampler
    if not is_plain or loader.collate_fn is not data.default_collate:
        return None
    if type(sampler) is data.SubsetRandomSampler:
        return data.Subset(loader.dataset, sorted(map(int, sampler.indices)))
    every = type(sampler) in (data.SequentialSampler, data.RandomSampler) and len(sampler) == len(
        loader.dataset
    )
    return loader.dataset if every else None


def _from_items(items: Iterable[Any], notes: list[str], batched: bool = False) -> dict[str, Any]:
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
            if isinstance(value := plain(value), np.ndarray):
                value = value.copy()  # A data set may reuse its buffer.
            column.extend(value) if batched else column.append(value)
    if len(set(map(len, cells.values()))) != 1:
        raise DataError(
            "The data set's rows differ in what they hold." if cells else "The data set is empty."
        )
    return {name: from_cells(name, column) for name, column in cells.items()}
