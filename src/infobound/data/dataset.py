"""Traces or images, with their labels and metadata."""

import copy
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from infobound.checks import one_of, positive
from infobound.data.labels import Target, clean_labels
from infobound.data.layout import Layout
from infobound.data.matrix import Matrix, as_matrix
from infobound.data.sources import is_source
from infobound.data.spool import take_rows
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.data.targets.evaluation import evaluate_targets
from infobound.data.targets.parser import tables_used
from infobound.errors import DataError
from infobound.runtime.parallel import ordered_map, spans

FINGERPRINT_BYTES = 1 << 18
CHECKED = (
    "x",
    "y",
    "scale",
    "fields",
    "target",
    "columns",
    "text",
)  # The arguments that depend on each other.


class Dataset:
    """Rows of numbers with one label a row for each target. The numbers stay where they are until read.

    x: rows x samples, or rows x any image shape; an array, a memory map or an HDF5 dataset. Or a source
        with its own labels, which is read as by `load`: a DataFrame, a dictionary of arrays, a Hugging Face data
        set, or a torch Dataset or DataLoader.
    y: one label a row, or rows x targets. For a source, also the name of a column.
    scale: budgets are in units of x / scale; 255 for 8-bit images, which a source's images imply.
    fields: metadata by name, each with one row a trace (a constant is broadcast).
    target: expressions over the fields, in place of `y`.
    test: the held-out part, when the source has its own split.
    columns: a name for each value of a row, by which a `Threat` can choose features. For a source, the
        columns to use; by default its images or vectors, or else all but labels, counters and clocks.
    text: a table's columns of text, by name. A floor holds them fixed.
    files, notes: where the data came from, and what results should say about it.

    >>> ib.Dataset([[0.5, 1], [2, 3]], ["cat", "dog"], columns=["height", "age"])
    <Dataset of 2 x 2 float64; targets: y>
    """

    layout: Layout | None = None  # How a source was read. Plain arrays need no reading.
    faults: tuple[str, ...] = ()  # Those of the notes that tell of something wrong with the source.
    outlying = 0.0  # The share of the rows that a job has left out as outliers.

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        scale: float | None = None,
        fields: Mapping[str, Any] | None = None,
        target: str | Sequence[str] | None = None,
        test: "Dataset | None" = None,
        columns: Sequence[str] = (),
        text: Mapping[str, Any] | None = None,
        files: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        if is_source(x):
            from infobound.data.loading.load import load  # It builds on this class.

            read = load(x, x=list(columns) or None, y=y, target=target, fields=fields, scale=scale)
            test = read.test if test is None else require_dataset(test)
            read = read.replace(text={**read.text, **(text or {})})
            vars(self).update(vars(read), test=test, files=(*files, *read.files), notes=(*notes, *read.notes))
            return
        self.x: Matrix = as_matrix(x)
        if 0 in self.x.shape:
            raise DataError(f"The data is empty: it has {len(self.x)} rows of {self.x.shape[1]} values.")
        if scale is not None:
            positive(scale=scale)
        if y is not None and target is not None:
            raise DataError("Give either labels or a target expression, not both.")
        if len(columns) not in (0, self.x.shape[1]):
            raise DataError(f"A row has {self.x.shape[1]:,} values, but {len(columns):,} columns are named.")
        self.scale, self.columns = scale, tuple(map(str, columns))
        self.text: dict[str, np.ndarray] = {
            name: _text_column(name, cells, len(self.x)) for name, cells in (text or {}).items()
        }
        tables = tables_used(target)
        self.fields = {
            name: _per_row(name, _as_table(values) if name in tables else values, len(self.x))
            for name, values in (fields or {}).items()
        }
        self.test: Dataset | None = None if test is None else require_dataset(test)
        self.files: tuple[str, ...] = tuple(files)
        self.notes: tuple[str, ...] = tuple(notes)
        self.targets = _label_columns(y, len(self.x)) if target is None else self.evaluate(target, wide=True)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        names = ", ".join(target.name for target in self.targets) or "none"
        return f"<Dataset of {len(self):,} x {self.x.shape[1]:,} {self.x.dtype}; targets: {names}>"

    @property
    def y(self) -> np.ndarray:
        """The labels: one a row, or rows x targets when there are several."""
        columns = [target.values for target in self.require_targets()]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def require_targets(self) -> tuple[Target, ...]:
        if not self.targets:
            fields = f" over the fields {', '.join(self.fields)}" if self.fields else ""
            raise DataError(f"The data has no labels. Name them (--y), or give a target (--target){fields}.")
        return self.targets

    def only_target(self) -> Target:
        """The target, for a job that takes exactly one."""
        first, *others = self.require_targets()
        if others:
            raise DataError(f"This takes one target, but the data has {len(self.targets)}. Choose one.")
        return first

    def evaluate(self, expressions: str | Sequence[str], wide: bool = False) -> tuple[Target, ...]:
        """The targets that expressions give on this dataset's fields. An unindexed field means every byte."""
        texts = [expressions] if isinstance(expressions, str) else expressions
        return tuple(target for text in texts for target in evaluate_targets(text, self.fields, wide))

    def replace(self, **changes: Any) -> "Dataset":
        """A copy with other arguments of the constructor, or other `targets`.

        Labels that are computed from the fields follow new `fields`. A new `target` or `scale` holds for the test
        part too. With new `x` or `fields`, say what becomes of that part by giving `test`.
        """
        for name in changes:
            one_of("What is replaced", name, (*CHECKED, "targets", "test", "files", "notes"))
        changed = self._with(**{name: value for name, value in changes.items() if name not in CHECKED})
        if not changes.keys() & CHECKED:
            return changed
        arguments: dict[str, Any] = {
            "x": self.x,
            "y": None,
            "scale": self.scale,
            "fields": self.fields,
            "target": None,
            "columns": () if "x" in changes else self.columns,
            "text": self.text,
        } | changes
        new = Dataset(**{name: arguments[name] for name in CHECKED})
        targets = new.targets if changes.keys() & {"y", "target"} else changed.targets
        if "fields" in changes:
            targets = tuple(map(new._recomputed, targets))
        if targets and len(targets[0].values) != len(new):
            raise DataError(
                f"The new x has {len(new):,} rows, but there are {len(self):,} labels. Replace y too."
            )
        if (
            "test" not in changes
            and changes.keys() & {"x", "fields", "target", "scale"}
            and self.test is not None
        ):
            if changes.keys() & {"x", "fields"}:
                raise DataError(
                    "The data has a test part, which would stay as it was. Replace test too, or give test=None."
                )
            shared = {name: changes[name] for name in ("target", "scale") if name in changes}
            changed = changed._with(test=self.test.replace(**shared))
        checked = {name: getattr(new, name) for name in ("x", "scale", "fields", "columns", "text")}
        return changed._with(**checked, targets=targets)

    def _recomputed(self, target: Target) -> Target:
        if not target.expression:
            return target
        return dataclasses.replace(self.evaluate(target.expression, wide=True)[0], name=target.name)

    def _with(self, **attributes: Any) -> "Dataset":
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def take(self, rows: Any) -> "Dataset":
        """Some rows, by slice, mask or positions. `x.row_numbers` keeps their numbers in the source."""
        x = self.x.take(rows)
        if len(x) == 0:
            raise DataError(f"No rows are left of the {len(self):,} in the data.")
        return self._with(
            x=x,
            targets=tuple(target.take(rows) for target in self.targets),
            fields={name: _take_field(values, rows, len(x)) for name, values in self.fields.items()},
            text={name: cells[rows] for name, cells in self.text.items()},
        )

    def describe(self) -> dict[str, Any]:
        """What a result records. The fingerprint hashes the shape, all labels, and rows spread over the data."""
        count = min(len(self), max(8, FINGERPRINT_BYTES // (self.x.nbytes // len(self))), 64)
        digest = hashlib.sha256(f"{self.x.shape}{self.x.dtype}".encode())
        digest.update(self.x.take(np.linspace(0, len(self) - 1, count).astype(int)).read().data)
        for target in self.targets:
            digest.update(np.ascontiguousarray(target.values).data)
        rows, columns = self.x.shape
        return {
            "files": self.files,
            "values": self.x.title,
            "labels": [target.source or target.name for target in self.targets],
            "rows": rows,
            "columns": columns,
            "fingerprint": digest.hexdigest()[:16],
        }


def require_dataset(data: Any) -> Dataset:
    """Every job's first check, since arrays are what users most often pass instead."""
    if is_source(data):
        return Dataset(data)
    if not isinstance(data, Dataset):
        raise DataError(
            f"The data must be a Dataset, not a {type(data).__name__}. "
            "Make one with infobound.Dataset(x, y) or infobound.load."
        )
    return data


def is_constant(values: np.ndarray) -> bool:
    """Whether a field is one value for all rows. One that varies is told from its first rows."""
    parts = spans(len(values), 1 << 14) if values.strides[0] else ()
    return all(np.all(values[rows] == values[:1]) for rows in parts)


def _as_table(values: Any) -> Any:
    """A field that a target calls is one lookup table for all rows, however many those are."""
    return values if isinstance(values, bytes) or np.ndim(values) != 1 else np.asarray(values)[None]


def _per_row(name: str, values: Any, rows: int) -> np.ndarray:
    """A field with one row a trace. Bytes, a single row, or a vector of another length is a constant."""
    array = np.frombuffer(values, np.uint8)[None] if isinstance(values, bytes) else np.asarray(values)
    is_block = array.size in key_sizes() or ("key" in name.lower() and array.size <= max(key_sizes()))
    if array.ndim == 0 or (array.ndim == 1 and len(array) != rows and is_block):
        array = array[None]
    if len(array) == 1:
        return np.broadcast_to(array, (rows, *array.shape[1:]))
    if len(array) != rows:
        raise DataError(f"The field '{name}' has {len(array):,} rows, but the data has {rows:,}.")
    return array


def _text_column(name: str, cells: Any, rows: int) -> np.ndarray:
    if (column := np.asarray(cells)).shape != (rows,):
        raise DataError(f"The column '{name}' has the shape {column.shape}, but the data has {rows:,} rows.")
    return column


def _take_field(values: np.ndarray, rows: Any, count: int) -> np.ndarray:
    return (
        np.broadcast_to(values[:1], (count, *values.shape[1:]))
        if values.strides[0] == 0
        else take_rows(values, rows)
    )


def _label_columns(y: Any, rows: int) -> tuple[Target, ...]:
    if y is None:
        return ()
    labels = np.asarray(y)
    if labels.ndim not in (1, 2) or len(labels) != rows:
        raise DataError(f"The data has {rows:,} rows, but the labels have the shape {labels.shape}.")
    columns = labels.reshape(rows, -1).T
    names = ["y"] if len(columns) == 1 else [f"y[{index}]" for index in range(len(columns))]

    def target(index: int) -> Target:
        return Target(names[index], clean_labels(np.ascontiguousarray(columns[index]), names[index]))

    indices = range(len(columns))
    return tuple(ordered_map(target, indices, local=True) if labels.size > 1 << 20 else map(target, indices))
