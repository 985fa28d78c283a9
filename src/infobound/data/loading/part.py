"""One part of the data, for training or for testing, from which datasets are cut."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.labels import Target, check_spellings, clean_labels
from infobound.data.loading.capture import choose
from infobound.data.loading.fields import given_fields, per_row_or_constant, slice_of, sliced_field
from infobound.data.loading.joining import join
from infobound.data.loading.padding import cut_to_metadata, padding_rows
from infobound.data.loading.request import Capture, Request
from infobound.data.loading.series.opening import read_all
from infobound.data.loading.tables.columns import shortened
from infobound.data.matrix import Matrix
from infobound.data.ranges import format_indices, parse_rows
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.data.targets.parser import MAX_TARGETS, MissingFieldError, is_key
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
    inherited: Mapping[str, Any] | None = None


def outside_fields(spec: PartSpec) -> tuple[dict[str, np.ndarray], list[Path], Request]:
    """The fields that the user gave, their files, and the request with the number of their rows."""
    given, files = given_fields(
        {name: source for name, source in spec.fields.items() if not slice_of(source)}
    )
    given |= {name: given[name].reshape(1, -1) for name in spec.request.lookups if name in given}
    shapes = [per_row_or_constant(name, values, 0).shape for name, values in given.items()]
    counts = {
        shape[1] if shape[0] in key_sizes() and max(shape) > max(key_sizes()) else shape[0]
        for shape in shapes
    }
    return given, files, replace(spec.request, counts=tuple(counts - {1}))


def _upright(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    is_turned = values.ndim == 2 and values.shape[1] == rows and values.shape[0] not in (1, rows)
    return per_row_or_constant(name, values.T if is_turned else values, rows)


def _origin(source: Any) -> str:
    """Hex may be a key, which no result holds."""
    is_named = isinstance(source, str | os.PathLike) and (slice_of(source) or os.path.exists(source))  # noqa: PTH110
    return os.fspath(source) if is_named else "given in the call"


class Part:
    def __init__(self, spec: PartSpec, contents: Sequence[Contents] | None = None) -> None:
        self.spec = spec
        self._field_option = "--field" if spec.inherited is None else "--test-field"
        given, field_files, request = outside_fields(spec)
        self.contents = contents or read_all(spec.paths, request)
        captures: list[Capture] = []
        for one in self.contents:
            captures.append(cut_to_metadata(choose(one, request)))
            request = replace(request, columns=captures[0].columns, left_out=captures[0].left_out, counts=())
        capture = join(captures)
        given = {name: _upright(name, values, capture.x.shape[0]) for name, values in given.items()}
        self.constants: dict[str, Any] = {name: values for name, values in given.items() if len(values) == 1}
        self.constants |= {name: source for name, source in spec.fields.items() if slice_of(source)}
        self.identity = {file.resolve() for file in capture.files}, capture.title
        fields, notes = self._all_fields({**capture.fields, **given})
        origins = {name: _origin(source) for name, source in spec.fields.items()}
        self.capture = cut_to_metadata(
            replace(
                capture,
                fields=fields,
                files=[*capture.files, *field_files],
                notes=[*capture.notes, *notes],
                origins={**capture.origins, **origins},
            )
        )
        is_pixels = capture.holds == "images" and capture.x.dtype == np.uint8
        x = Matrix(self.capture.x.stored(str(spec.paths[0])))
        x.title = capture.title
        columns = [name for name in capture.columns if name not in capture.text]
        self.whole = Dataset(
            x,
            scale=255 if spec.scale is None and is_pixels else spec.scale,
            fields=self.capture.fields,
            files=list(dict.fromkeys(map(str, self.capture.files))),
            notes=self.capture.notes,
            columns=columns if len(columns) == x.shape[1] else (),
            text={name: cells[: len(x)] for name, cells in capture.text.items()},
        )
        self.padding = padding_rows(self.capture, self.whole.x)

    def _all_fields(self, own: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
        """These fields, the slices of them, and what a test part lacks and takes over."""
        inherited = {name: source for name, source in (self.spec.inherited or {}).items() if name not in own}
        for name, source in {**inherited, **self.spec.fields}.items():
            if (part := slice_of(source)) and (name in self.spec.fields or part[0] in own):
                own[name] = sliced_field(name, source, own)
        constants = {
            name: values for name, values in inherited.items() if not (name in own or slice_of(values))
        }
        notes = [
            f"The test traces have no field '{name}', so they are assumed to have that of the training traces. "
            f"If theirs differs, give it with --test-field {name}=HEX."
            for name in filter(is_key, constants)
        ]
        return constants | own, notes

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
            check_spellings(target)
        return data.replace(targets=targets, notes=tuple(notes))

    def _labels(self, data: Dataset) -> tuple[Target, ...]:
        asked = self.spec.request.y
        fields = {name.lower(): name for name in data.fields} | {name: name for name in data.fields}
        if asked is None:
            usual = set(names.LABELS) - (
                {"y"} if "x" in fields else set()
            )  # With x, y is a probe's position.
            name = next((fields[name] for name in names.LABELS if name in fields and name in usual), None)
            return _label_targets(name, data.fields[name], self.capture.origins.get(name)) if name else ()
        word = names.identifier(asked)
        name = fields.get(word) or fields.get(word.lower())
        if name is None:
            held = shortened([*data.fields, *self.capture.columns]) or "nothing else"
            raise DataError(
                f"{self.spec.paths[0]} has no labels '{asked}'. It holds: {held}. "
                f"Labels in another file are added with {self._field_option} {word}=FILE."
            )
        return _label_targets(asked, data.fields[name], self.capture.origins.get(name))


def _label_targets(name: str, values: np.ndarray, source: str | None) -> tuple[Target, ...]:
    columns = values.reshape(len(values), -1)
    if columns.shape[1] > 1 and columns.dtype.kind in "biuf" and _is_one_hot(columns):
        columns = columns.argmax(axis=1)[:, None]
    if not 0 < columns.shape[1] <= MAX_TARGETS:
        raise DataError(
            f"The labels '{name}' have {columns.shape[1]:,} columns; the limit is {MAX_TARGETS:,}."
        )
    titles = [name] if columns.shape[1] == 1 else [f"{name}[{index}]" for index in range(columns.shape[1])]
    return tuple(
        Target(title, clean_labels(column, title), source=source and source + title[len(name) :])
        for title, column in zip(titles, columns.T, strict=True)
    )


def _is_one_hot(columns: np.ndarray) -> bool:
    return bool((np.count_nonzero(columns, axis=1) == 1).all() and (columns.max(axis=1) == 1).all())
