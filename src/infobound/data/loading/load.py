"""From files or objects in memory to a `Dataset`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from infobound.checks import one_of
from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.memory.reader import is_in_memory, labels_beside, parts_of
from infobound.data.formats.raw import Stated
from infobound.data.layout import AXES, ORDERS
from infobound.data.loading.fields import slice_of
from infobound.data.loading.part import Part, PartSpec, Rows
from infobound.data.loading.request import Request
from infobound.data.targets.parser import fields_used, tables_used
from infobound.errors import DataError


def load(
    paths: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: Any = None,
    target: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    rows: Rows | None = None,
    split: str | None = None,
    axis: str | None = None,
    row_order: str | None = None,
    scale: float | None = None,
    dtype: Any = None,
    width: int | None = None,
    test: Any = None,
    test_rows: Rows | None = None,
    test_fields: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a file, a folder, a pattern, or several as one set. The values stay on disk until a job reads them.

    paths: one or several. Or an array, a dictionary of arrays, a DataFrame, or a torch or Hugging Face data set.
    x: the array (or a table's columns) that holds the values; not needed for a known layout.
    y: the labels: the name of an array, column or field, a file, or an array.
    target: expressions over the fields, in place of `y`, such as "hw(sbox(plaintext[0] ^ key[0]))".
    fields: more metadata by name, each an array, bytes, hex text, a file, or one of the source's arrays or
        columns, whole or as a slice such as "data[32:48]".
    rows: a slice or "A:B", counted in the file, padding included.
    split: "train" or "test", for one part alone of a source that has both.
    axis: whether a trace or point is one of the "rows", the "columns" (the last axis) or the "files".
    row_order: that of several files or arrays: by their "numbers", by their "names", or as "given".
    scale: budgets are in units of x / scale. IDX and CIFAR-10 imply 255.
    dtype, width: the type of a sample and the number in a trace, for raw binary files.
    test, test_rows, test_fields: the held-out part, which becomes the result's `test`. By default it is the
        source's own test part, opened on first use. `test_rows` alone takes it out of the training rows.
        Constant `fields` hold for it too, unless it has its own.

    Returns a `Dataset`. Its `layout` says how the source was read.

    >>> np.save("traces.npy", np.random.default_rng(0).normal(size=(100, 50)))
    >>> np.save("textin.npy", np.random.default_rng(1).integers(256, size=(100, 16)))
    >>> ib.load("traces.npy", fields={"plaintext": "textin.npy"}, target="hw(plaintext[0])")
    <Dataset of 100 x 50 float64; targets: hw(plaintext[0])>
    """
    paths, held_out = parts_of(paths)
    if held_out is not None:
        if split is None and test is None and test_rows is None and isinstance(y, str | None):
            test = held_out
        paths, split = (held_out, None) if split == "test" else (paths, split)
    options = {"split": split, "axis": axis, "row_order": row_order, "dtype": dtype, "width": width}
    spec = part_spec(paths, x=x, y=y, target=target, fields=fields, scale=scale, **options)
    return with_test(Part(spec), rows=rows, test=test, test_rows=test_rows, test_fields=test_fields)


def part_spec(
    paths: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: Any = None,
    target: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    split: str | None = None,
    axis: str | None = None,
    row_order: str | None = None,
    scale: float | None = None,
    dtype: Any = None,
    width: int | None = None,
) -> PartSpec:
    if y is not None and target is not None:
        raise DataError("Give either labels (--y) or a target expression (--target), not both.")
    for name, choice, choices in (
        ("The split", split, ("train", "test")),
        ("The axis", axis, AXES),
        ("The row order", row_order, ORDERS),
    ):
        if choice is not None:
            one_of(name, choice, choices)
    sources, fields = _as_sources(paths), dict(fields or {})
    y = labels_beside(sources[0], y)
    if given_labels := y is not None and not _names_an_array(y):
        fields["y"], y = y, "y"
    targets = (target,) if isinstance(target, str) else tuple(target or ())
    used = [name for text in targets for name in fields_used(text)] if y is None else [names.identifier(y)]
    used += [part[0] for source in fields.values() if (part := slice_of(source))]
    request = Request(
        x=() if x is None else (x,) if isinstance(x, str) else tuple(map(str, x)),
        y=y,
        split=split,
        axis=axis,
        order=row_order,
        has_target=bool(targets),
        used=tuple(used),
        given_labels=given_labels,
        lookups=tuple(tables_used(targets)),
        stated=Stated.checked(dtype, width),
    )
    if is_in_memory(paths) and request.stated != Stated():
        raise DataError("Data in memory has its own type and width. Leave out dtype and width.")
    return PartSpec(sources, request, targets, fields, scale)


def with_test(
    training: Part,
    *,
    rows: Rows | None = None,
    test: Any = None,
    test_rows: Rows | None = None,
    test_fields: Mapping[str, Any] | None = None,
) -> Dataset:
    """The training rows, with the held-out rows as their `test`."""
    spec, chosen = training.spec, training.rows(rows)
    may_shrink = rows is None and test_rows is not None
    if test is None and test_rows is not None:
        if test_fields:
            raise DataError("With --test-rows alone the test rows share the fields of the data. Use --field.")
        held_out = training.rows(test_rows)
        return training.dataset(chosen, held_out, may_shrink).replace(test=training.dataset(held_out))

    request = replace(spec.request, split=None, prefers_test=True, earlier=training.table_layout)
    test_spec = replace(spec, request=request, fields=test_fields or {}, inherited=training.constants)
    if test is not None:
        test = next(part for part in reversed(parts_of(test)) if part is not None)
        testing = Part(replace(test_spec, sources=_as_sources(test)))
        held_out = testing.rows(test_rows)
        data = training.dataset(
            chosen, held_out if testing.identity == training.identity else None, may_shrink
        )
        return data.replace(test=testing.dataset(held_out))
    if training.capture.has_test:
        return _DatasetWithSplit(training.dataset(chosen), test_spec)
    if test_fields:
        raise DataError("--test-field needs held-out traces. Name them with --test.")
    return training.dataset(chosen)


class _DatasetWithSplit(Dataset):
    """A dataset whose source has a test part, which is opened on first use."""

    def __init__(self, training: Dataset, test_spec: PartSpec) -> None:
        vars(self).update(vars(training))
        del vars(self)["test"]
        self._test_spec = test_spec
        self._folder = Path.cwd()

    @cached_property
    def test(self) -> Dataset:  # type: ignore[override]
        spec = self._test_spec
        if spec.paths and Path.cwd() != self._folder:
            spec = replace(spec, sources=tuple(self._folder / path for path in spec.paths))
        testing = Part(spec)
        return testing.dataset(testing.rows(None))


def _names_an_array(y: Any) -> bool:
    """Whether `y` is a name inside the data. A bare word is one even when a file is called so too."""
    if not isinstance(y, str):
        return False
    return y.isidentifier() or not (os.path.isfile(y) or y.endswith((".npy", ".csv", ".txt")))  # noqa: PTH113


def _as_sources(paths: Any) -> tuple[Any, ...]:
    if is_in_memory(paths):
        return (paths,)
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not listed or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in listed):
        raise DataError(
            "Give the path of a file or folder, a list of them, an array, a dictionary of arrays, or a DataFrame."
        )
    return tuple(Path(os.path.expanduser(path)) for path in listed)  # noqa: PTH111 (Path raises on ~unknown)
