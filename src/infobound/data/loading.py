"""From files to a `Dataset`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.capture import Capture, Request, choose, join
from infobound.data.dataset import Dataset
from infobound.data.fields import given_fields, per_row_or_constant
from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.formats.detection import read_contents
from infobound.data.labels import Target, clean_labels
from infobound.data.matrix import Matrix
from infobound.data.padding import cut_to_metadata, padding_rows
from infobound.data.ranges import format_indices, parse_rows
from infobound.data.targets import fields_used
from infobound.errors import DataError
from infobound.runtime.output import PathLike

Paths = PathLike | Sequence[PathLike]
Rows = str | slice | range


def load(
    paths: Paths,
    *,
    x: str | None = None,
    y: Any = None,
    target: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    rows: Rows | None = None,
    split: str | None = None,
    scale: float | None = None,
    test: Paths | None = None,
    test_rows: Rows | None = None,
    test_fields: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a file, a folder, or several as one set. The values stay on disk until a job reads them.

    x: the array (or a table's columns) that holds the values; not needed for a known layout.
    y: the labels: the name of an array, column or field, a file, or an array.
    target: expressions over the fields, in place of `y`, such as "hw(sbox(plaintext[0] ^ key[0]))".
    fields: more metadata by name, each an array, bytes, hex text or a file.
    rows: a slice or "A:B", counted in the file, padding included.
    split: "train" or "test", for one part alone of a source that has both.
    scale: budgets are in units of x / scale. IDX and CIFAR-10 imply 255.
    test, test_rows, test_fields: the held-out part, which becomes the result's `test`. By default it is the
        source's own test part, opened on first use. `test_rows` alone takes it out of the training rows.
        Constant `fields` hold for it too, unless it has its own.
    """
    if y is not None and target is not None:
        raise DataError("Give either labels (--y) or a target expression (--target), not both.")
    if split not in (None, "train", "test"):
        raise DataError(f"The split must be 'train' or 'test', not '{split}'.")
    fields = dict(fields or {})
    if y is not None and not (isinstance(y, str) and not _is_label_file(y)):
        fields["y"], y = y, "y"
    targets = (target,) if isinstance(target, str) else tuple(target or ())
    used = [names.identifier(y)] if y else [name for text in targets for name in fields_used(text)]
    recipe = _Recipe(_as_paths(paths), Request(x, y, split, tuple(used)), targets, fields, scale)
    training = _Opened(recipe)
    chosen = training.rows(rows)

    if test is None and test_rows is not None:
        if test_fields:
            raise DataError("With --test-rows alone the test rows share the fields of the data. Use --field.")
        held_out = training.rows(test_rows)
        return training.dataset(chosen, held_out, rows is None).replace(test=training.dataset(held_out))
    held_out_recipe = replace(recipe, fields=test_fields or {}, inherited=training.constants)
    if test is not None:
        held_out_recipe = replace(
            held_out_recipe, paths=_as_paths(test), request=replace(recipe.request, split=None)
        )
        testing = _open_test(held_out_recipe, prefer_own_test=True)
        held_out = testing.rows(test_rows)
        same = testing.identity == training.identity
        data = training.dataset(chosen, held_out if same else None, rows is None and test_rows is not None)
        return data.replace(test=testing.dataset(held_out))
    data = training.dataset(chosen)
    if not training.capture.has_test:
        if test_fields:
            raise DataError("--test-field needs held-out traces. Name them with --test.")
        return data
    lazy = object.__new__(_DatasetWithSplit)
    vars(lazy).update(
        vars(data), _test=replace(held_out_recipe, request=replace(recipe.request, split="test"))
    )
    del vars(lazy)["test"]
    return lazy


def _is_label_file(text: str) -> bool:
    """Whether --y names a file. A bare word is an array's name even if a file is called so too."""
    return not text.isidentifier() and (os.path.isfile(text) or text.endswith((".npy", ".csv")))  # noqa: PTH113


def _as_paths(paths: Paths) -> tuple[Path, ...]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
        raise DataError(
            "Give the path of a file or folder, or a list of them. For arrays, use Dataset(x, y)."
        )
    return tuple(Path(os.path.expanduser(path)) for path in listed)  # noqa: PTH111 (Path raises on ~unknown)


@dataclass(frozen=True)
class _Recipe:
    """How to open one part. `inherited` fields count only where the part has none of that name."""

    paths: tuple[Path, ...]
    request: Request
    targets: tuple[str, ...]
    fields: Mapping[str, Any]
    scale: float | None
    inherited: Mapping[str, np.ndarray] | None = None


class _DatasetWithSplit(Dataset):
    _test: _Recipe

    @cached_property
    def test(self) -> Dataset:  # type: ignore[override]
        testing = _open_test(self._test)
        return testing.dataset(testing.rows(None))


def _open_test(recipe: _Recipe, *, prefer_own_test: bool = False) -> "_Opened":
    opened = _Opened(recipe)
    if prefer_own_test and opened.capture.has_test:
        opened = _Opened(replace(recipe, request=replace(recipe.request, split="test")))
    return opened


def read_all(paths: Sequence[Path]) -> list[Contents]:
    """Each path's contents. A file that another brings along, as IDX images do their labels, is not repeated."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("The same file is named twice. Name each once.")
    every = [read_contents(path) for path in paths]
    companions = {file.resolve() for contents in every for file in contents.files[1:]}
    return [one for one in every if len(one.files) > 1 or one.files[0].resolve() not in companions]


class _Opened:
    """All rows of one part, from which datasets are cut."""

    def __init__(self, recipe: _Recipe) -> None:
        self.recipe = recipe
        capture = join(
            [cut_to_metadata(choose(contents, recipe.request)) for contents in read_all(recipe.paths)]
        )
        given, field_files = given_fields(recipe.fields)
        given = {
            name: per_row_or_constant(name, values, capture.x.shape[0]) for name, values in given.items()
        }
        self.constants = {name: values for name, values in given.items() if len(values) == 1}
        self.identity = (
            {file.resolve() for file in capture.files},
            capture.x.shape,
            recipe.request.split == "test",
        )
        fields = {**(recipe.inherited or {}), **capture.fields, **given}
        self.capture: Capture = cut_to_metadata(
            replace(capture, fields=fields, files=[*capture.files, *field_files])
        )
        is_pixels = capture.holds == "images" and capture.x.dtype == np.uint8
        self.whole = Dataset(
            Matrix(self.capture.x.stored(str(recipe.paths[0]))),
            scale=255 if recipe.scale is None and is_pixels else recipe.scale,
            fields=self.capture.fields,
            files=list(dict.fromkeys(map(str, self.capture.files))),
            notes=self.capture.notes,
        )
        self.padding = padding_rows(self.capture, self.whole.x)

    def rows(self, rows: Rows | None) -> slice:
        return parse_rows(":" if rows is None else rows, len(self.whole))

    def dataset(self, rows: slice, held_out: slice | None = None, may_shrink: bool = False) -> Dataset:
        """These rows without their padding. They may overlap the held-out rows only if they `may_shrink`."""
        keep = np.zeros(len(self.whole), bool)
        keep[rows] = True
        if held_out is not None:
            if keep[held_out].any() and not may_shrink:
                raise DataError(
                    f"The training rows {rows.start}:{rows.stop} overlap the test rows {held_out.start}:"
                    f"{held_out.stop} of the same data. Choose separate --rows and --test-rows."
                )
            keep[held_out] = False
        notes = list(self.whole.notes)
        if padding := [row for run in self.padding for row in run.start + np.flatnonzero(keep[run])]:
            keep[padding] = False
            if not keep.any():
                raise DataError(
                    f"Every chosen trace of {self.recipe.paths[0]} is all zero. Check the capture."
                )
            notes.append(
                f"All-zero padding is left out: {len(padding):,} of the rows of {self.recipe.paths[0]} "
                f"({format_indices(padding)})."
            )
        if not keep.any():
            raise DataError("The test rows leave no rows to train on. Choose fewer --test-rows.")
        first, count = int(keep.argmax()), int(np.count_nonzero(keep))
        data = self.whole.take(slice(first, first + count) if keep[first : first + count].all() else keep)
        try:
            return data.replace(targets=self._targets(data), notes=tuple(notes))
        except DataError as error:
            if self.recipe.inherited is None:
                raise
            raise DataError(f"In the test data: {error}".replace("--field", "--test-field")) from None

    def _targets(self, data: Dataset) -> tuple[Target, ...]:
        if self.recipe.targets:
            return data.evaluate(self.recipe.targets)
        asked = self.recipe.request.y
        by_plain_name = {name.lower(): name for name in data.fields}
        wanted = (
            [names.identifier(asked)] if asked else [name for name in names.LABELS if name in by_plain_name]
        )
        if not wanted:
            return ()
        name = wanted[0] if wanted[0] in data.fields else by_plain_name.get(wanted[0].lower())
        if name is None:
            raise DataError(
                f"{self.recipe.paths[0]} has no labels '{asked}'. Its fields are: {', '.join(data.fields) or 'none'}. "
                f"Labels in another file are added with --field {wanted[0]}=FILE."
            )
        return _label_targets(name, data.fields[name])


def _label_targets(name: str, values: np.ndarray) -> tuple[Target, ...]:
    columns = values.reshape(len(values), -1)
    if columns.shape[1] > 1 and columns.dtype.kind in "biuf" and _is_one_hot(columns):
        columns = columns.argmax(axis=1)[:, None]
    labels = [name] if columns.shape[1] == 1 else [f"{name}[{index}]" for index in range(columns.shape[1])]
    return tuple(
        Target(label, clean_labels(column, label)) for label, column in zip(labels, columns.T, strict=True)
    )


def _is_one_hot(columns: np.ndarray) -> bool:
    return bool((np.count_nonzero(columns, axis=1) == 1).all() and (columns.max(axis=1) == 1).all())
