"""One part of the data, for training or for testing, from which datasets are cut."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.contents import Contents
from infobound.data.formats.memory import reader as memory
from infobound.data.labels import Target, check_spellings, clean_labels
from infobound.data.layout import Layout, shortened
from infobound.data.loading.capture import Capture, read_capture
from infobound.data.loading.fields import Side, all_by_rows, given_field, origin_of, slice_of, sliced_field
from infobound.data.loading.inference.labels import label_field
from infobound.data.loading.joining import join
from infobound.data.loading.padding import cut_to_metadata, padding_rows
from infobound.data.loading.request import Request
from infobound.data.loading.series.merging import merged
from infobound.data.loading.series.opening import read_all
from infobound.data.matrix import Matrix
from infobound.data.ranges import format_indices, parse_rows
from infobound.data.targets.parser import MAX_TARGETS, MissingFieldError, is_key
from infobound.errors import DataError

Rows = str | slice | range
NO_LABEL = -1


@dataclass(frozen=True)
class PartSpec:
    """How to open one part.

    sources: paths, or one object in memory.
    inherited: only a test part has these fields, which count where it has none itself.
    """

    sources: tuple[Any, ...]
    request: Request
    targets: tuple[str, ...]
    fields: Mapping[str, Any]
    scale: float | None
    inherited: Mapping[str, Any] | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(source for source in self.sources if isinstance(source, Path))


def open_sources(spec: PartSpec) -> tuple[list[Contents], Request, dict[str, Side]]:
    """What the sources hold, the request with the fields from outside, and where those came from."""
    sides = {name: given_field(name, source) for name, source in spec.fields.items() if not slice_of(source)}
    given = {name: side.values for name, side in sides.items()}
    shapes = {name: values.shape for name, values in given.items() if name not in spec.request.lookups}
    request = replace(spec.request, given=given).beside(shapes)
    contents = read_all(spec.paths, request) if spec.paths else [merged(memory.read(*spec.sources), request)]
    return contents, request, sides


class Part:
    def __init__(self, spec: PartSpec) -> None:
        self.spec = spec
        self._field_option = "--field" if spec.inherited is None else "--test-field"
        contents, request, sides = open_sources(spec)
        self.contents = contents
        first = cut_to_metadata(read_capture(contents[0], request))
        self.table_layout = first.layout if first.columns else None  # Further tables must match it.
        following = replace(request, earlier=self.table_layout, counts=())
        capture = join([first, *(cut_to_metadata(read_capture(one, following)) for one in contents[1:])])
        self.source = spec.paths[0] if spec.paths else capture.source
        place = {file.resolve() for file in capture.files} or id(spec.sources[0])
        self.identity = place, capture.layout.values
        for side in sides.values() if capture.layout.order == "numbers" and not request.order else ():
            side.check_order()
        given = all_by_rows(request.given, capture.x.shape[0], request.lookups)
        self.constants: dict[str, Any] = {name: values for name, values in given.items() if len(values) == 1}
        self.constants |= {name: source for name, source in spec.fields.items() if slice_of(source)}
        fields, notes = self._all_fields({**capture.fields, **given})
        notes = [*capture.notes, *(note for side in sides.values() for note in side.notes), *notes]
        field_files = [file for side in sides.values() for file in side.files]
        self.class_names = {**capture.class_names, **{name: side.class_names for name, side in sides.items()}}
        self.capture = capture = cut_to_metadata(replace(capture, fields=fields, notes=notes))
        is_pixels = capture.holds == "images" and capture.x.dtype == np.uint8
        x = Matrix(capture.x.stored(str(self.source)))
        x.title = shortened(capture.layout.values)
        self.whole = Dataset(
            x,
            scale=255 if spec.scale is None and is_pixels else spec.scale,
            fields=capture.fields,
            files=list(dict.fromkeys(map(str, [*capture.files, *field_files]))),
            notes=capture.notes,
            columns=capture.columns,
            text={name: cells[: len(x)] for name, cells in capture.text.items()},
        )
        self.whole.layout = self.layout = self._whole_layout(capture)
        self.padding = padding_rows(capture, x)

    def _whole_layout(self, capture: Capture) -> Layout:
        """The layout with the fields from outside, and with the labels, which may be one of those."""
        layout, request = capture.layout, self.spec.request
        for option, stated, found in (
            ("--axis", request.axis, layout.axis),
            ("--row-order", request.order, layout.order),
        ):
            if stated not in (None, found) and self.spec.inherited is None:
                raise DataError(
                    f"There is no way to read {self.source} with {option} {stated}. Leave it out."
                )
        fields = dict.fromkeys(capture.fields, ("that of the training rows",)) | dict(layout.fields)
        fields |= {
            name: (origin_of(source) or "given in the call",) for name, source in self.spec.fields.items()
        }
        return replace(
            layout, fields=fields, labels=None if request.has_target else label_field(fields, request.y)
        )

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
        """These rows, but for padding and those without a label. They may overlap `held_out` if they `may_shrink`."""
        source, faults = self.source, []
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
            place = source if len(self.spec.sources) == 1 else "the joined files"
            rows_named = f"row{'s' * (len(padding) > 1)} {format_indices(padding)}"
            faults.append(f"All-zero padding is left out: {rows_named} of {place}.")
        unlabelled = keep & self._unlabelled()
        if not (has_labels := bool((keep & ~unlabelled).any())):
            faults.append(f"The rows of {source} have no labels: all are -1, which means none.")
        elif lost := np.count_nonzero(unlabelled):
            keep &= ~unlabelled
            faults.append(f"Left out {lost:,} rows of {source} whose label is -1, which means none.")
        first, count = int(keep.argmax()), int(np.count_nonzero(keep))
        data = self.whole.take(slice(first, first + count) if keep[first : first + count].all() else keep)
        try:
            targets = (
                data.evaluate(self.spec.targets, wide=True)
                if self.spec.targets
                else self._labels(data)
                if has_labels
                else ()
            )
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
        notes = [*self.whole.notes, *faults]
        if targets and (titles := targets[0].class_names):
            notes.append(
                f"The classes are {shortened([f'{label} ({title})' for label, title in enumerate(titles)])}."
            )
        data = data.replace(targets=targets, notes=tuple(notes))
        data.faults = (*self.capture.faults, *faults)
        return data

    def _unlabelled(self) -> np.ndarray | np.bool_:
        name = self.layout.labels
        is_marked = name is not None and self.class_names.get(name) is not None
        return self.whole.fields[str(name)].ravel() == NO_LABEL if is_marked else np.False_

    def _labels(self, data: Dataset) -> tuple[Target, ...]:
        asked, name = self.spec.request.y, self.layout.labels
        if name is not None:
            targets = _label_targets(asked or name, data.fields[name], shortened(self.layout.fields[name]))
            return tuple(replace(target, class_names=self.class_names.get(name) or ()) for target in targets)
        if asked is None:
            return ()
        held = shortened([*data.fields, *data.columns, *data.text, *self.layout.left_out]) or "nothing else"
        raise DataError(
            f"There are no labels '{asked}' in {self.source}. It holds: {held}. "
            f"Labels in another file are added with {self._field_option} {names.identifier(asked)}=FILE."
        )


def _label_targets(name: str, values: np.ndarray, source: str) -> tuple[Target, ...]:
    columns = values.reshape(len(values), -1)
    if columns.shape[1] > 1 and columns.dtype.kind in "biuf" and _is_one_hot(columns):
        columns = columns.argmax(axis=1)[:, None]
    if not 0 < columns.shape[1] <= MAX_TARGETS:
        raise DataError(
            f"The labels '{name}' have {columns.shape[1]:,} columns; the limit is {MAX_TARGETS:,}."
        )
    titles = [name] if columns.shape[1] == 1 else [f"{name}[{index}]" for index in range(columns.shape[1])]
    return tuple(
        Target(title, clean_labels(column, title), source=source + title[len(name) :])
        for title, column in zip(titles, columns.T, strict=True)
    )


def _is_one_hot(columns: np.ndarray) -> bool:
    return bool((np.count_nonzero(columns, axis=1) == 1).all() and (columns.max(axis=1) == 1).all())
