"""What a file holds, what looks wrong in it, and the command to run next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.formats.contents import Contents
from infobound.data.loading.load import part_spec, with_test
from infobound.data.loading.part import Part, open_sources
from infobound.data.loading.request import AmbiguousError
from infobound.data.quality.advice import data_words, fields_beside, next_steps
from infobound.data.quality.findings import campaign_findings, copy_findings, label_findings, split_findings
from infobound.data.quality.result import ArrayEntry, ClassCounts, FieldEntry, Inspection
from infobound.data.quality.survey import survey, value_findings
from infobound.runtime import shell

_ROW_OPTIONS = ("rows", "test", "test_rows", "test_fields")


def inspect(paths: Any, *, show_secrets: bool = False, **options: Any) -> Inspection:
    """Read all of the data once, and say what it holds, what looks wrong, and what to run next.

    paths: a file, a folder, a pattern, or several; or data in memory, as for `load`.
    options: those of `load`.
    show_secrets: write fields given as hex into the commands. By default a shell variable stands for them.

    Returns an `Inspection`.

    >>> _ = ib.Simulation(aes=True).write("traces.h5", 500)
    >>> ib.inspect("traces.h5").next_steps[0][1]
    'infobound bounds traces.h5...'
    """
    spec = part_spec(paths, **{name: options[name] for name in options if name not in _ROW_OPTIONS})
    try:
        part = Part(spec)
    except AmbiguousError as error:
        words = ["infobound inspect", *data_words(spec.paths, options | {"x": None}, show_secrets)]
        steps = (
            [("To look at the largest", " ".join([*words, "--x", shell.quote(error.largest)]))]
            if error.largest and spec.paths
            else []
        )
        contents = open_sources(spec)[0]
        settings = {"data": {"files": [str(file) for one in contents for file in one.files]}}
        return Inspection(**_held(contents), settings=settings, summary=str(error), next_steps=tuple(steps))

    notes, known = [], _held(part.contents)
    is_bare = spec.paths and len(part.contents) == 1 and not (part.whole.fields or options.get("test"))
    if is_bare and (beside := fields_beside(spec.paths[0], len(part.whole))):
        options = options | {"fields": beside}
        part = Part(replace(spec, fields=beside))
        notes.append(
            f"The files beside the data were taken as fields: {', '.join(map(str, beside.values()))}."
        )
    data = with_test(part, **{name: options.get(name) for name in _ROW_OPTIONS})
    test, holds = data.test, part.capture.holds
    is_images = holds == "images" or len(data.x.item_shape) > 1
    found, (hashes, far) = survey(data.x)
    findings = value_findings(found, len(data), images=is_images)
    facts = [("Format", known["format"]), ("Data", _size(data))]
    facts.append(("Values", f"{np.fmin.reduce(found.lows):g} to {np.fmax.reduce(found.highs):g}"))
    if test is not None:
        facts.append(("Test part", _size(test)))
        findings += [
            f"In the test part: {text}"
            for text in value_findings(survey(test.x)[0], len(test), images=is_images)
        ]
        findings += split_findings(data, test)
    findings += copy_findings(data, test, hashes) + label_findings(data, test)
    findings += [] if is_images or data.columns else campaign_findings(data, far)
    notes += [*data.notes, *(() if test is None else test.notes)]
    faults = [*data.faults, *(() if test is None else test.faults)]
    findings = list(dict.fromkeys(faults + findings))
    steps, remarks = next_steps(data, data_words(spec.paths, options, show_secrets), holds, options)
    findings += remarks
    return Inspection(
        **known,
        settings={"data": data.describe()} | ({} if test is None else {"test": test.describe()}),
        notes=tuple(dict.fromkeys(note for note in notes if note not in faults)),
        summary="Worth a look:" if findings else "Nothing looks wrong.",
        facts=tuple(facts),
        layout=data.layout,
        fields=tuple(_field(name, values) for name, values in data.fields.items()),
        class_counts=_class_counts(data, test),
        findings=tuple(findings),
        next_steps=tuple(steps) if spec.paths else (),
    )


def _type(dtype: np.dtype) -> str:
    return "text" if dtype.kind in "OSUT" else dtype.name


def _held(contents: Sequence[Contents]) -> dict[str, Any]:
    arrays = tuple(
        ArrayEntry(name if len(contents) == 1 else f"{one.source}: {name}", array.shape, _type(array.dtype))
        for one in contents
        for name, array in one.arrays.items()
    )
    return {"format": ", ".join(dict.fromkeys(one.format for one in contents)), "arrays": arrays}


def _size(data: Dataset) -> str:
    scale = f", scale {data.scale:g}" if data.scale else ""
    shape = " x ".join(f"{size:,}" for size in data.x.item_shape) or "1"
    return f"{len(data):,} rows of {shape} {data.x.dtype}{scale}"


def _field(name: str, values: np.ndarray) -> FieldEntry:
    return FieldEntry(name, int(np.size(values[:1])), _type(values.dtype), is_constant(values))


def _class_counts(data: Dataset, test: Dataset | None) -> tuple[ClassCounts, ...]:
    tallies = []
    for position, target in enumerate(data.targets):
        own = _tally(data, position)
        other = (
            _tally(test, position) if test is not None and len(test.targets) == len(data.targets) else None
        )
        classes = [*own, *(label for label in other or () if label not in own)]
        counts = [[tally.get(label, 0) for label in classes] for tally in (own, other or {})]
        tallies.append(ClassCounts(target.name, classes, counts[0], None if other is None else counts[1]))
    return tuple(tallies)


def _tally(data: Dataset, position: int) -> dict[Any, int]:
    classes, counts = data.targets[position].observed
    return dict(zip(classes.tolist(), counts.tolist(), strict=True))
