"""Several files as one set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infobound.data.dataset import is_constant
from infobound.data.formats.views import joined
from infobound.data.loading.capture import Capture
from infobound.errors import DataError


def _joined_field(name: str, captures: Sequence[Capture]) -> np.ndarray:
    parts = [capture.fields[name] for capture in captures]
    if all(is_constant(part) and np.array_equal(part[:1], parts[0][:1]) for part in parts):
        return parts[0][:1]
    rows = [capture.x.shape[0] for capture in captures]
    return np.concatenate(
        [np.broadcast_to(part, (n, *part.shape[1:])) for part, n in zip(parts, rows, strict=True)]
    )


def join(captures: Sequence[Capture]) -> Capture:
    """Several files as one set, with the fields that all of them have."""
    first = captures[0]
    if len(captures) == 1:
        return first
    for capture in captures:
        if capture.x.shape[1:] != first.x.shape[1:]:
            raise DataError(
                f"The files are read as one set, but the rows of {first.files[0]} have the shape "
                f"{first.x.shape[1:]} and those of {capture.files[0]} {capture.x.shape[1:]}. "
                "A file of labels goes after --y, and one of metadata after --field NAME=."
            )
        if any(first.class_names.get(name, own) != own for name, own in capture.class_names.items()):
            raise DataError(f"{first.files[0]} and {capture.files[0]} number their classes differently.")
        if missing := set(first.text) - set(capture.text):
            raise DataError(f"{capture.files[0]} lacks the column '{min(missing)}' of {first.files[0]}.")
    notes = list(dict.fromkeys(note for capture in captures for note in capture.notes))
    fields = {}
    for name in dict.fromkeys(name for capture in captures for name in capture.fields):
        held = [capture.fields.get(name) for capture in captures]
        forms = {None if part is None else (part.shape[1:], part.dtype.kind in "biuf") for part in held}
        if len(forms) == 1:
            fields[name] = _joined_field(name, captures)
        else:
            notes.append(f"The field '{name}' is left out, since not every file has it in the same form.")
    if len(types := {capture.x.dtype.name for capture in captures}) > 1:
        notes.append(
            f"The files differ in type ({', '.join(sorted(types))}). Check that they share one scale."
        )
    return replace(
        first,
        layout=replace(first.layout, fields={name: first.layout.fields[name] for name in fields}),
        x=joined([capture.x for capture in captures]),
        fields=fields,
        text={name: np.concatenate([capture.text[name] for capture in captures]) for name in first.text},
        files=[file for capture in captures for file in capture.files],
        notes=notes,
        faults=[fault for capture in captures for fault in capture.faults],
        has_test=all(capture.has_test for capture in captures),
        starts=np.cumsum([0, *(capture.x.shape[0] for capture in captures[:-1])]).tolist(),
    )
