"""Which of a file's arrays are the values, the labels and the metadata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from infobound.data.dataset import is_constant
from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import joined, transposed
from infobound.data.loading.columns import gather, in_same_order
from infobound.data.loading.fields import per_row_or_constant, tidy
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

MAX_FIELD_WIDTH = 128  # Anything wider is a second set of traces, unless it is asked for by name.
MAX_UNASKED_TEXTS = 100_000


@dataclass(frozen=True)
class Request:
    """What the user asked for.

    used: the names that the labels or the target read.
    prefers_test: take the source's test part, if it has one.
    columns: those of an earlier table, which this one must match.
    """

    x: str | None = None
    y: str | None = None
    split: str | None = None
    used: tuple[str, ...] = ()
    prefers_test: bool = False
    columns: Sequence[str] = ()


class AmbiguousError(DataError):
    """No single array is plainly the values. `largest` is the likeliest."""

    def __init__(self, message: str, largest: str | None = None) -> None:
        super().__init__(message)
        self.largest = largest


@dataclass(frozen=True)
class Capture:
    """One part of one or more files. `starts` are the rows at which each file begins."""

    x: Array
    fields: Mapping[str, np.ndarray]
    files: Sequence[Path]
    holds: str | None
    notes: Sequence[str]
    has_test: bool = False
    starts: Sequence[int] = (0,)
    columns: Sequence[str] = ()
    source_names: tuple[str | None, str | None] = (None, None)  # Of the part, and of the values in it.


def listing(arrays: Mapping[str, Array]) -> str:
    shown = [
        f"{name} ({' x '.join(map(str, array.shape)) or '1'})" for name, array in list(arrays.items())[:20]
    ]
    return ", ".join(shown) + (", ..." if len(arrays) > 20 else "") or "no arrays"


def _part(contents: Contents, request: Request) -> tuple[dict[str, Array], str | None]:
    """The wanted part's arrays under names that both parts share, and its name if the source has both."""
    parts = {name: names.split_of(name) for name in contents.arrays}
    # Only large arrays make a part: a number such as "n_test" does not.
    present = {
        part for name, (part, _) in parts.items() if part and math.prod(contents.arrays[name].shape) > 1
    }
    if contents.holds == "columns" or len(present) < 2:
        if request.split == "test" and (present != {"test"} or contents.holds == "columns"):
            raise DataError(f"{contents.files[0]} has no test part. Leave out --split, and use --rows.")
        if contents.holds == "columns" or not present:
            return dict(contents.arrays), None
    wanted = (
        "test" if request.prefers_test else request.split or names.split_of(request.x or "")[0] or "train"
    )
    wanted = wanted if wanted in present else min(present)
    shared = {bare: contents.arrays[name] for name, (part, bare) in parts.items() if part is None}
    own = {bare: contents.arrays[n] for n, (part, bare) in parts.items() if part == wanted}
    return own | {name: array for name, array in shared.items() if name not in own}, wanted if len(
        present
    ) == 2 else None


def _matching(wanted: str, arrays: Mapping[str, Array]) -> list[str]:
    """The arrays of that full name or, failing that, with it as their last part, in any case."""
    for name in (wanted.strip("/"), names.split_of(wanted.strip("/"))[1]):
        if name in arrays:
            return [name]
        if found := [held for held in arrays if f"/{held}".lower().endswith(f"/{name}".lower())]:
            return found
    return []


def _choose_values(arrays: Mapping[str, Array], request: Request, source: Path) -> str:
    if request.x is not None:
        found = _matching(request.x, arrays)
        if not found:
            raise DataError(f"{source} has no array '{request.x}'. It holds: {listing(arrays)}.")
    else:
        numeric = [name for name, array in arrays.items() if array.shape and array.dtype.kind in "biufc"]
        reserved = {*names.LABELS, *names.COMMON, *map(names.plain, request.used)}
        free = [name for name in numeric if names.plain(name) not in reserved]
        tiers = (
            [name for name in numeric if names.plain(name) in names.VALUES and len(arrays[name].shape) > 1],
            [name for name in numeric if names.plain(name) in names.VALUES],
            [name for name in free if len(arrays[name].shape) > 1 and arrays[name].shape[0] > 1],
            free,
        )
        found = next(filter(None, tiers), [])
    if len(found) != 1:
        held = listing({name: arrays[name] for name in found} or arrays)
        raise AmbiguousError(
            f"Cannot tell which array of {source} holds the traces or points. Name one with --x: {held}.",
            max(found, key=lambda name: math.prod(arrays[name].shape), default=None),
        )
    if not arrays[found[0]].shape:
        raise DataError(
            f"'{found[0]}' in {source} is a single value, not rows of data. Name another with --x."
        )
    return found[0]


def _neighbours(arrays: Mapping[str, Array], x_name: str) -> list[str]:
    """The arrays that belong with the values, nearest first. A group with its own values is left out."""
    group, _, leaf = x_name.rpartition("/")
    others = {name[: -len(leaf)] for name in arrays if name.endswith(f"/{leaf}") and name != x_name}
    others = {other for other in others if not f"{group}/".startswith(other)}
    near = [name for name in arrays if name != x_name and not name.startswith(tuple(others))]
    return sorted(near, key=lambda name: (not name.startswith(f"{group}/".lstrip("/")), name.count("/")))


def _field_names(held: Sequence[str]) -> dict[str, str]:
    """Each field's name and its array. Usual fields take their common name; clashes keep their group's."""
    chosen: dict[str, str] = {}
    taken = set(map(names.plain, held))
    for name in held:
        common = names.COMMON.get(names.plain(name))
        own = names.identifier(name)
        preferred = common if common and (common == own.lower() or common not in taken) else own
        options = (preferred, own, names.identifier(name.replace("/", "_")))
        if free := [option for option in options if option not in chosen]:
            chosen[free[0]] = name
    return chosen


def _fields(arrays: Mapping[str, Array], x_name: str, rows: int, request: Request) -> dict[str, np.ndarray]:
    fields = {}
    asked = set(map(str.lower, request.used))
    for field, name in _field_names(_neighbours(arrays, x_name)).items():
        array = arrays[name]
        needed = field in names.COMMON or field.lower() in (*names.LABELS, *asked)
        if len(array.shape) == 2 and array.shape[0] != rows and array.shape[1] == rows and needed:
            array = transposed(array)
        fits = array.shape[:1] in ((), (1,), (rows,)) or array.shape in [(size,) for size in key_sizes()]
        fits &= array.dtype.kind in "biuf" or math.prod(array.shape) <= MAX_UNASKED_TEXTS
        if needed or (fits and 0 < math.prod(array.shape[1:]) <= MAX_FIELD_WIDTH):
            fields[field] = per_row_or_constant(field, tidy(field, array.read()), rows)
        if field in fields and names.plain(name) in asked - {field.lower()}:
            fields.setdefault(names.identifier(name), fields[field])  # Its name in the file works too.
    return fields


def _label_array(arrays: Mapping[str, Array], x_name: str, request: Request) -> Array | None:
    """The array that --y names by a path or with its part, which a field's short name would not find."""
    found = _matching(request.y, arrays) if request.y else []
    return next((arrays[name] for name in _neighbours(arrays, x_name) if name in found), None)


def _lies_on_its_side(x: Array, arrays: Mapping[str, Array]) -> bool:
    """Whether the labels and plaintexts count the columns and not the rows, as often in MATLAB."""
    if len(x.shape) != 2 or x.shape[0] == x.shape[1]:
        return False
    shapes = [
        array.shape
        for name, array in arrays.items()
        if names.plain(name) in names.LABELS
        or names.COMMON.get(names.plain(name)) in ("plaintext", "ciphertext")
    ]
    return (
        bool(shapes)
        and all(x.shape[1] in shape and x.shape[0] not in shape for shape in shapes)
        and (x.shape[1] not in key_sizes())
    )


def choose(contents: Contents, request: Request) -> Capture:
    source = contents.files[0]
    arrays, part = _part(contents, request)
    notes = list(contents.notes)
    if contents.holds == "columns":
        columns, fields, remarks = gather(contents, request.x, request.used)
        columns = in_same_order(columns, request.columns, str(source))
        assert contents.side_by_side
        fields = {name: tidy(name, values) for name, values in fields.items()}
        return Capture(
            contents.side_by_side(columns), fields, contents.files, None, notes + remarks, columns=columns
        )
    x_name = _choose_values(arrays, request, source)
    x = arrays[x_name]
    if _lies_on_its_side(x, {name: arrays[name] for name in _neighbours(arrays, x_name)}):
        x = transposed(x)
        notes.append(f"'{x_name}' has one trace in each column, as its metadata shows, and was read so.")
    with reading(source, contents.format):
        fields = _fields(arrays, x_name, x.shape[0], request)
        if request.y and (labels := _label_array(arrays, x_name, request)):
            name = names.identifier(request.y)
            if name not in fields or "/" in request.y:
                fields[name] = tidy(name, labels.read())
    has_test = part == "train" and request.split is None
    holds = contents.holds or ("traces" if names.plain(x_name) in names.TRACES else None)
    return Capture(x, fields, contents.files, holds, notes, has_test, source_names=(part, x_name))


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
        x=joined([capture.x for capture in captures]),
        fields=fields,
        files=[file for capture in captures for file in capture.files],
        notes=notes,
        has_test=all(capture.has_test for capture in captures),
        starts=np.cumsum([0, *(capture.x.shape[0] for capture in captures[:-1])]).tolist(),
    )
