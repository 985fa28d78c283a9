"""One part of the data, for training or for testing, from which datasets are cut."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.formats.detection import read_contents
from infobound.data.labels import Target, clean_labels
from infobound.data.loading.capture import Capture, Request, choose, join
from infobound.data.loading.columns import shortened
from infobound.data.loading.fields import given_fields, per_row_or_constant
from infobound.data.loading.padding import cut_to_metadata, padding_rows
from infobound.data.matrix import Matrix
from infobound.data.ranges import format_indices, parse_rows
from infobound.data.targets.parser import MAX_TARGETS, MissingFieldError
from infobound.errors import DataError

Rows = str | slice | range


@dataclass(frozen=True)
class PartSpec:
    """How to open one part. Only a test part has `inherited` fields, which count where it has none itself."""

    paths: tuple[Path, ...]
    request: Request
    targets: tuple[str, ...]
    fields: Mapping[str, Any]
    scale: float | None
    inherited: Mapping[str, np.ndarray] | None = None


def read_all(paths: Sequence[Path]) -> list[Contents]:
    """Each path's contents, without the files that another brings along, as IDX images do their labels."""
    every = [read_contents(path) for path in paths]
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("The same file is named twice. Name each once.")
    companions = {file.resolve() for contents in every for file in contents.files[1:]}
    return [one for one in every if len(one.files) > 1 or one.files[0].resolve() not in companions]


class Part:
    def __init__(self, spec: PartSpec, contents: Sequence[Contents] | None = None) -> None:
        self.spec = spec
        self._field_option = "--field" if spec.inherited is None else "--test-field"
        self.contents = contents or read_all(spec.paths)
        captures: list[Capture] = []
        for one in self.contents:
            request = replace(spec.request, columns=captures[0].columns) if captures else spec.request
            captures.append(cut_to_metadata(choose(one, request)))
        capture = join(captures)
        given, field_files = given_fields(spec.fields)
        given = {name: per_row_or_constant(name, given[name], capture.x.shape[0]) for name in given}
        self.constants = {name: values for name, values in given.items() if len(values) == 1}
        self.identity = {file.resolve() for file in capture.files}, capture.source_names
        fields = {**(spec.inherited or {}), **capture.fields, **given}
        self.capture = cut_to_metadata(replace(capture, fields=fields, files=[*capture.files, *field_files]))
        is_pixels = capture.holds == "images" and capture.x.dtype == np.uint8
        self.whole = Dataset(
            Matrix(self.capture.x.stored(str(spec.paths[0]))),
            scale=255 if spec.scale is None and is_pixels else spec.scale,
            fields=self.capture.fields,
            files=list(dict.fromkeys(map(str, self.capture.files))),
            notes=self.capture.notes,
        )
        self.padding = padding_rows(self.capture, self.whole.x)

    def rows(self, rows: Rows | None) -> slice:
        return parse_rows(":" if rows is None else rows, len(self.whole))

    def dataset(self, rows: slice, held_out: slice | None = None, may_shrink: bool = False) -> Dataset:
        """These rows without their padding. They may overlap the held-out rows only if they `may_shrink`."""
        source, notes = self.spec.paths[0], list(self.whole.notes)
        keep = np.zeros(len(self.whole), bool)
        keep[rows] = True
        if held_out is not None:
            if keep[held_out].any() and not may_shrink:
                raise DataError(
                    f"The training rows {rows.start}:{rows.stop} overlap the test rows {held_out.start}:"
                    f"{held_out.stop} of the same data. Choose separate --rows and --test-rows."
                )
            keep[held_out] = False
            if not keep.any():
                raise DataError("The test rows leave no rows to train on. Choose fewer --test-rows.")
        if padding := [row for run in self.padding for row in run.start + np.flatnonzero(keep[run])]:
            keep[padding] = False
            if not keep.any():
                raise DataError(f"Every chosen trace of {source} is all zero. Check the capture.")
            place = source if len(self.spec.paths) == 1 else "the joined files"
            rows_named = f"row{'s' * (len(padding) > 1)} {format_indices(padding)}"
            notes.append(f"All-zero padding is left out: {rows_named} of {place}.")
        first, count = int(keep.argmax()), int(np.count_nonzero(keep))
        data = self.whole.take(slice(first, first + count) if keep[first : first + count].all() else keep)
        try:
            targets = data.evaluate(self.spec.targets) if self.spec.targets else self._labels(data)
        except DataError as error:
            if self.spec.inherited is None:
                raise
            if isinstance(error, MissingFieldError):
                raise MissingFieldError(
                    f"In the test data: {error.problem}", error.field, self._field_option
                ) from None
            raise DataError(f"In the test data: {error}") from None
        for target in targets:
            _check_spellings(target)
        return data.replace(targets=targets, notes=tuple(notes))

    def _labels(self, data: Dataset) -> tuple[Target, ...]:
        asked = self.spec.request.y
        fields = {name.lower(): name for name in data.fields} | {name: name for name in data.fields}
        if asked is None:
            usual = set(names.LABELS) - (
                {"y"} if "x" in fields else set()
            )  # With x, y is a probe's position.
            name = next((fields[name] for name in names.LABELS if name in fields and name in usual), None)
            return _label_targets(name, data.fields[name]) if name else ()
        (word,) = self.spec.request.used
        name = fields.get(word) or fields.get(word.lower())
        if name is None:
            held = shortened([*data.fields, *self.capture.columns]) or "nothing else"
            raise DataError(
                f"{self.spec.paths[0]} has no labels '{asked}'. It holds: {held}. "
                f"Labels in another file are added with {self._field_option} {word}=FILE."
            )
        return _label_targets(asked, data.fields[name])


def _label_targets(name: str, values: np.ndarray) -> tuple[Target, ...]:
    columns = values.reshape(len(values), -1)
    if columns.shape[1] > 1 and columns.dtype.kind in "biuf" and _is_one_hot(columns):
        columns = columns.argmax(axis=1)[:, None]
    if not 0 < columns.shape[1] <= MAX_TARGETS:
        raise DataError(
            f"The labels '{name}' have {columns.shape[1]:,} columns; the limit is {MAX_TARGETS:,}."
        )
    titles = [name] if columns.shape[1] == 1 else [f"{name}[{index}]" for index in range(columns.shape[1])]
    return tuple(
        Target(title, clean_labels(column, title)) for title, column in zip(titles, columns.T, strict=True)
    )


def _is_one_hot(columns: np.ndarray) -> bool:
    return bool((np.count_nonzero(columns, axis=1) == 1).all() and (columns.max(axis=1) == 1).all())


def _check_spellings(target: Target) -> None:
    """Refuse "Cat" beside "cat", which would be two classes. Short codes, as "a" and "A", may be two."""
    spellings: dict[str, str] = {}
    for label in target.observed[0].tolist() if target.values.dtype.kind == "U" else ():
        word = unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".")
        if len(word) > 2 and (other := spellings.setdefault(word, label)) != label:
            rows = [int(np.argmax(target.values == spelling)) for spelling in (other, label)]
            raise DataError(
                f"'{target.name}' has the labels '{other}' (row {rows[0]}, counted from 0) and '{label}' "
                f"(row {rows[1]}). Spell them alike if they are one class, and plainly apart if they are two."
            )
