"""Which of a file's arrays are the values, the labels and the metadata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import rearranged, transposed
from infobound.data.loading.fields import per_row_or_constant, tidy
from infobound.data.loading.request import AmbiguousError, Capture, Request
from infobound.data.loading.series.arrays import Merger, without_set_names
from infobound.data.loading.tables.roles import from_table
from infobound.data.loading.tables.sideways import upright
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

MAX_FIELD_WIDTH = 128  # Anything wider is a second set of traces, unless it is asked for by name.
MAX_UNASKED_TEXTS = 100_000


def listing(arrays: Mapping[str, Array]) -> str:
    shown = [
        f"{name} ({' x '.join(map(str, array.shape)) or '1'})" for name, array in list(arrays.items())[:20]
    ]
    return ", ".join(shown) + (", ..." if len(arrays) > 20 else "") or "no arrays"


def _part(contents: Contents, request: Request) -> tuple[dict[str, str], str | None]:
    """The wanted part's arrays by names that both parts share, and its name if the source has both."""
    parts = {name: names.split_of(name) for name in (*contents.arrays, *contents.unread)}
    # Only large arrays make a part: a number such as "n_test" does not.
    present = {
        part
        for name, (part, _) in parts.items()
        if part and (name in contents.unread or math.prod(contents.arrays[name].shape) > 1)
    }
    if request.split == "test" and "test" not in present:
        raise _no_test_part(contents)
    if not present:
        return {name: name for name in parts}, None
    wanted = (
        "test" if request.prefers_test else request.split or names.split_of(request.x or "")[0] or "train"
    )
    wanted = wanted if wanted in present else min(present)
    own = {bare: name for name, (part, bare) in parts.items() if part == wanted}
    shared = {bare: name for name, (part, bare) in parts.items() if part is None and bare not in own}
    return own | shared, wanted if len(present) == 2 else None


def _no_test_part(contents: Contents) -> DataError:
    return DataError(f"{contents.files[0]} has no test part. Leave out --split, and use --rows.")


def _matching(wanted: str, arrays: Mapping[str, object]) -> list[str]:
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
        reserved = {*names.LABELS, *names.COMMON, *request.asked}
        free = [name for name in numeric if names.plain(name) not in reserved]
        usual = [name for name in numeric if names.plain(name) in names.VALUES]
        tiers = (
            [
                name for name in usual if math.prod(arrays[name].shape[1:]) > 1
            ],  # A probe's position is narrow.
            [name for name in usual if len(arrays[name].shape) > 1],
            usual,
            [name for name in free if len(arrays[name].shape) > 1 and arrays[name].shape[0] > 1],
            free,
        )
        found = next(filter(None, tiers), [])
    found = list({arrays[name].identity or name: name for name in reversed(found)}.values())[::-1]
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


def _is_needed(field: str, request: Request) -> bool:
    return field in names.COMMON or field.lower() in (*names.LABELS, *request.asked)


def _fields(
    arrays: Mapping[str, Array], held: Mapping[str, str], rows: int, request: Request
) -> dict[str, np.ndarray]:
    """`held` has each field's name and its array's."""
    fields = {}
    for field, name in held.items():
        array, needed = arrays[name], _is_needed(field, request)
        if field in request.lookups:
            fields[field] = array.read().reshape(1, -1)
            continue
        if len(array.shape) == 2 and array.shape[0] != rows and array.shape[1] == rows and needed:
            array = transposed(array)
        fits = array.shape[:1] in ((), (1,), (rows,)) or array.shape in [(size,) for size in key_sizes()]
        fits &= not array.costly and (
            array.dtype.kind in "biuf" or math.prod(array.shape) <= MAX_UNASKED_TEXTS
        )
        if needed or (fits and 0 < math.prod(array.shape[1:]) <= MAX_FIELD_WIDTH):
            fields[field] = per_row_or_constant(field, tidy(field, array.read()), rows)
        if field in fields and names.plain(name) in request.asked - {field.lower()}:
            fields.setdefault(names.identifier(name), fields[field])  # Its name in the file works too.
    return fields


def _label_array(arrays: Mapping[str, Array], x_name: str, request: Request) -> Array | None:
    """The array that --y names by a path or with its part, which a field's short name would not find."""
    found = _matching(request.y, arrays) if request.y else []
    return next((arrays[name] for name in _neighbours(arrays, x_name) if name in found), None)


def _lies_on_its_side(x: Array, arrays: Mapping[str, Array], request: Request) -> bool:
    """Whether the labels and plaintexts count the last axis and not the first, as often in MATLAB."""
    if len(x.shape) < 2 or x.shape[0] == x.shape[-1]:
        return False
    shapes = [(count,) for count in request.counts] + [
        array.shape
        for name, array in arrays.items()
        if names.plain(name) in names.LABELS
        or names.COMMON.get(names.plain(name)) in ("plaintext", "ciphertext")
    ]
    return (
        bool(shapes)
        and all(x.shape[-1] in shape and x.shape[0] not in shape for shape in shapes)
        and (x.shape[-1] not in (1, *key_sizes()))
    )


def _check_unread(
    unread: Mapping[str, str], arrays: Mapping[str, Array], request: Request, source: Path
) -> None:
    """Refuse where an array that cannot be read is wanted, or where another would be analysed in its place."""
    has_values = any(names.plain(name) in names.VALUES for name in arrays)
    for name, reason in unread.items():
        word = names.plain(name)
        if request.x is not None:
            is_inside = request.x.strip("/").startswith(f"{name}/")  # A link may stand for a whole group.
            may_be_values = is_inside or bool(_matching(request.x, {name: reason}))
        else:
            may_be_values = word in names.VALUES or not (has_values or word in (*names.COMMON, *names.LABELS))
        if may_be_values or {word, names.COMMON.get(word)} & request.asked:
            other = "" if request.x or not may_be_values else ", or name other values with --x"
            raise DataError(f"'{name}' of {source} {reason}. Mend that{other}.")


def _from_arrays(contents: Contents, request: Request) -> Capture:
    source, notes, holds = contents.files[0], list(contents.notes), contents.holds
    originals, part = _part(contents, request)
    is_named = request.asked & set(map(names.plain, originals)) - {*names.LABELS, *names.COMMON}
    renamed = {} if is_named else without_set_names(originals)
    originals = {renamed.get(name, name): original for name, original in originals.items()}
    if request.x is not None:
        request = replace(request, x=renamed.get(names.split_of(request.x)[1], request.x))
    arrays = {name: contents.arrays[held] for name, held in originals.items() if held in contents.arrays}
    unread = {name: contents.unread[held] for name, held in originals.items() if name not in arrays}
    _check_unread(unread, arrays, request, source)
    notes += [f"'{originals[name]}' {reason}. It is left out." for name, reason in unread.items()]
    x_name = _choose_values(arrays, request, source)
    x, near = arrays[x_name], _neighbours(arrays, x_name)
    if _lies_on_its_side(x, {name: arrays[name] for name in near}, request):
        x = (
            transposed(x)
            if len(x.shape) == 2
            else rearranged(x, partial(np.moveaxis, source=-1, destination=0))
        )
        notes.append(f"'{x_name}' has its rows along the last axis, as its metadata shows, and was read so.")
        holds = holds or ("images" if x.shape[3:] == (3,) else None)
    held = _field_names(near)
    with reading(source, contents.format):
        fields = _fields(arrays, held, x.shape[0], request)
        origins = {field: originals[name] for field, name in held.items()}
        if request.y and (labels := _label_array(arrays, x_name, request)):
            name = names.identifier(request.y)
            if name not in fields or "/" in request.y:
                fields[name], origins[name] = tidy(name, labels.read()), request.y
    has_test = part == "train" and request.split is None
    holds = holds or ("traces" if names.plain(x_name) in names.TRACES else None)
    title = source.name if contents.format == "NumPy array" and x_name == "x" else originals[x_name]
    return Capture(x, fields, contents.files, holds, notes, title, origins, has_test)


def choose(contents: Contents, request: Request) -> Capture:
    if contents.holds != "columns":
        merger = Merger(contents.arrays, request)
        arrays = merger.run()
        holds = contents.holds or ("traces" if merger.has_traces else None)
        merged = replace(contents, arrays=arrays, notes=[*contents.notes, *merger.notes], holds=holds)
        return _from_arrays(merged, request)
    if request.split == "test":
        raise _no_test_part(contents)
    table = upright(contents, request)
    if table.holds == "columns":
        found = from_table(table, request)
        return replace(found, fields={name: tidy(name, values) for name, values in found.fields.items()})
    ((title, traces),) = table.arrays.items()
    return Capture(traces, {}, table.files, table.holds, table.notes, title)
