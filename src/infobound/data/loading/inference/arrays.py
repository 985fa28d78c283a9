"""The layout of named arrays, in a file or in memory. Where two could be the values, it asks."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents
from infobound.data.layout import Layout, shortened
from infobound.data.loading.numbering import series_in
from infobound.data.loading.request import AmbiguousError, Request
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

MAX_FIELD_WIDTH = 128  # Anything wider is a second set of traces, unless it is asked for by name.
MAX_UNASKED_TEXTS = 100_000
# Beside one of these words, a field's name stands for something else, as in "last_round_key".
DERIVED = {
    "last", "round", "sub", "expanded", "masked", "share", "faulty", "wrong", "guess", "guessed", "guesses", "rank",
    "pred", "predicted", "names", "num", "n", "len", "length", "size", "count", "index", "byte", "hw",
}  # fmt: skip


def _listing(arrays: Mapping[str, Array]) -> str:
    shown = [f"{name} ({' x '.join(map(str, array.shape)) or '1'})" for name, array in arrays.items()]
    return shortened(shown) or "no arrays"


def parts_in(contents: Contents) -> set[str]:
    """Which of "train" and "test" the arrays are named for. A number such as "n_test" makes no part."""
    large = [name for name, array in contents.arrays.items() if math.prod(array.shape) > 1]
    return {part for name in (*large, *contents.unread) if (part := names.split_of(name)[0])}


def wanted_part(present: set[str], request: Request) -> str | None:
    wanted = "test" if request.prefers_test else request.split or names.split_of(request.array)[0] or "train"
    return wanted if wanted in present else min(present, default=None)


def _in_part(contents: Contents, request: Request) -> dict[str, str]:
    """The wanted part's arrays, by names that both parts share."""
    parts = {name: names.split_of(name) for name in (*contents.arrays, *contents.unread)}
    if (wanted := wanted_part(parts_in(contents), request)) is None:
        return {name: name for name in parts}
    own = {bare: name for name, (part, bare) in parts.items() if part == wanted}
    return own | {bare: name for name, (part, bare) in parts.items() if part is None and bare not in own}


def _without_set_names(held: Iterable[str]) -> dict[str, str]:
    """New names for arrays that share a prefix or a suffix with their traces: "run_textin" gives "run/textin"."""
    held = list(held)
    if any(names.plain(name) in names.VALUES for name in held):
        return {}
    splits = {}
    for name in held:
        group, _, leaf = name.rpartition("/")
        roles = list(names.ROLE.finditer(leaf))
        for role in [role for role in roles if len(role[0]) > 1][-1:] or roles[:1]:
            rest = "_".join(
                filter(None, (leaf[: role.start()].strip("-_. "), leaf[role.end() :].strip("-_. ")))
            )
            splits[name] = f"{group}/{rest}".strip("/"), role[0]
    sizes = Counter(rest for rest, _ in splits.values())
    sets = {rest for rest, role in splits.values() if role.lower() in names.VALUES and sizes[rest] > 1}
    return {name: f"{rest}/{role}" for name, (rest, role) in splits.items() if rest in sets}


def _matching(wanted: str, arrays: Mapping[str, object]) -> list[str]:
    """The arrays of that full name or, failing that, with it as their last part, in any case."""
    for name in (wanted.strip("/"), names.split_of(wanted.strip("/"))[1]):
        if name in arrays:
            return [name]
        if found := [held for held in arrays if f"/{held}".lower().endswith(f"/{name}".lower())]:
            return found
    return []


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", names.ROLE.sub("", name.lower()))) - {""}


def _roles(name: str) -> list[str]:
    return [word.lower() for word in names.ROLE.findall(name.rpartition("/")[2]) if len(word) > 1]


def _names_a_field(name: str) -> bool:
    return bool(roles := _roles(name)) and names.PLAIN_ROLES.union(names.MASKS).issuperset(roles)


def _is_block(array: Array) -> bool:
    return min(array.shape[0], math.prod(array.shape[1:])) <= max(key_sizes())


def _role(name: str) -> str | None:
    """The field that a name such as "day2_plaintexts" stands for."""
    roles = _roles(name)
    if len(roles) != 1 or roles[0] not in names.PLAIN_ROLES or _words(name) & DERIVED:
        return None
    return names.COMMON.get(roles[0], "labels")


def _roles_among_words(near: Mapping[str, Array], x_name: str, x: Array, request: Request) -> dict[str, str]:
    """For each usual field that no array is named as, the one that has it among other words and suits the values."""
    spellings = [*map(names.plain, near), *map(str.lower, request.given)]
    taken = {"labels" if word in names.LABELS else names.COMMON.get(word) for word in spellings}
    rivals = [name for name, array in near.items() if len(array.shape) > 1 and not request.is_field(name)]
    own, foreign = _words(x_name), {word for name in rivals for word in _words(name)}
    found: dict[str, list[str]] = {}
    for name, array in near.items():
        if (role := _role(name)) is None or role in taken or names.plain(name) in request.asked:
            continue
        is_constant = role == "key" and (
            array.dtype.kind in "SU" or math.prod(array.shape) in (8, *key_sizes())
        )
        has_rows = not {x.shape[0], x.shape[-1]}.isdisjoint(array.shape)
        # As "day1" beside "day2", or the name of another set of traces.
        is_foreign = any(word in foreign or _stem(word) in map(_stem, own) for word in _words(name) - own)
        if (is_constant or has_rows) and not is_foreign:
            found.setdefault(role, []).append(name)
    return {held[0]: role for role, held in found.items() if len(held) == 1}


def _stem(word: str) -> str:
    return word.rstrip("0123456789")


def _choose_values(arrays: Mapping[str, Array], request: Request, contents: Contents) -> str:
    source, option = contents.source, contents.x_option
    if request.x:
        if not (found := _matching(request.array, arrays)):
            raise DataError(f"There is no array '{request.array}' in {source}. It holds: {_listing(arrays)}.")
    else:
        numeric = [name for name, array in arrays.items() if array.shape and array.dtype.kind in "biufc"]
        reserved = {*names.LABELS, *names.COMMON, *request.asked}
        free = [name for name in numeric if names.plain(name) not in reserved]
        usual = [name for name in numeric if names.plain(name) in names.VALUES]
        wide = [name for name in usual if math.prod(arrays[name].shape[1:]) > 1]  # Not a probe's position.
        matrices = [name for name in free if len(arrays[name].shape) > 1 and arrays[name].shape[0] > 1]
        # Blocks such as "day2_plaintexts" are no rivals.
        rivals = [name for name in matrices if not (_names_a_field(name) and _is_block(arrays[name]))]
        found = wide or usual or rivals or matrices or free
    found = list({arrays[name].identity or name: name for name in reversed(found)}.values())[::-1]
    if len(found) != 1:
        held = _listing({name: arrays[name] for name in found} or arrays)
        batches = [one.title for one in series_in(found) if one.numbers and one.title]
        joint = f" If they are batches of one set, name '{batches[0]}'." if batches else ""
        raise AmbiguousError(
            f"Cannot tell which array of {source} holds the traces or points. Name one with {option}: {held}.{joint}",
            max(found, key=lambda name: math.prod(arrays[name].shape), default=None),
        )
    if not arrays[found[0]].shape:
        raise DataError(
            f"'{found[0]}' in {source} is a single value, not rows of data. Name another with {option}."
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


def _fits(array: Array, rows: int) -> bool:
    """Whether an array that nothing asks for is a field: narrow, cheap, and with a row a trace or one in all."""
    has_rows = array.shape[:1] in ((), (1,), (rows,)) or array.shape in [(size,) for size in key_sizes()]
    is_cheap = not array.costly and (
        array.dtype.kind in "biuf" or math.prod(array.shape) <= MAX_UNASKED_TEXTS
    )
    return has_rows and is_cheap and 0 < math.prod(array.shape[1:]) <= MAX_FIELD_WIDTH


def _fields(near: Mapping[str, Array], rows: int, request: Request) -> dict[str, str]:
    """Each field's name and its array's."""
    fields = {}
    for field, name in _field_names(list(near)).items():
        if (
            field in names.COMMON
            or field.lower() in (*names.LABELS, *request.asked)
            or _fits(near[name], rows)
        ):
            fields[field] = name
            if names.plain(name) in request.asked - {field.lower()}:
                fields.setdefault(names.identifier(name), name)  # Its name in the file works too.
    # A field's short name would not find labels that are named by a path, or with their part.
    if (y := request.y) and ("/" in y or names.identifier(y) not in fields) and (found := _matching(y, near)):
        fields[names.identifier(y)] = found[0]
    return fields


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
    unread: Mapping[str, str], arrays: Mapping[str, Array], request: Request, source: str
) -> None:
    """Refuse where an array that cannot be read is wanted, or where another would be analysed in its place."""
    has_values = any(names.plain(name) in names.VALUES for name in arrays)
    for name, reason in unread.items():
        word = names.plain(name)
        if request.x:
            is_inside = request.array.startswith(f"{name}/")  # A link may stand for a whole group.
            may_be_values = is_inside or bool(_matching(request.array, {name: reason}))
        else:
            may_be_values = word in names.VALUES or not (has_values or word in (*names.COMMON, *names.LABELS))
        if may_be_values or {word, names.COMMON.get(word)} & request.asked:
            other = "" if request.x or not may_be_values else ", or name other values with --x"
            raise DataError(f"'{name}' of {source} {reason}. Mend that{other}.")


def array_layout(contents: Contents, request: Request) -> Layout:
    full = _in_part(contents, request)  # Each array's name in the source, by the name that it is judged by.
    is_named = request.asked & set(map(names.plain, full)) - {*names.LABELS, *names.COMMON}
    renamed = {} if is_named else _without_set_names(full)
    full = {renamed.get(name, name): held for name, held in full.items()}
    if (stated := names.split_of(request.array)[1]) in renamed:
        request = replace(request, x=(renamed[stated],))
    arrays = {name: contents.arrays[held] for name, held in full.items() if held in contents.arrays}
    unread = {name: contents.unread[held] for name, held in full.items() if name not in arrays}
    _check_unread(unread, arrays, request, contents.source)
    if contents.rival_labels and request.y is None and not request.has_target:
        raise AmbiguousError(
            f"Cannot tell what the classes of {contents.source} are. Name them with {contents.y_option}: "
            f"{' or '.join(contents.rival_labels)}."
        )
    x_name = _choose_values(arrays, request, contents)
    x, near = arrays[x_name], {name: arrays[name] for name in _neighbours(arrays, x_name)}
    for name, role in _roles_among_words(near, x_name, x, request).items():
        near[role], full[role], arrays[role] = near.pop(name), full[name], arrays.pop(name)
    is_turned = request.axis == "columns" if request.axis else _lies_on_its_side(x, near, request)
    # As "traces_2" beside "traces", which is more of them.
    more = [name for name in near if names.stem_and_index(name)[0] == x_name and near[name].shape == x.shape]
    near = {name: array for name, array in near.items() if name not in more or request.is_field(name)}
    fields = _fields(near, x.shape[-1 if is_turned else 0], request)
    used = {arrays[name].identity or name for name in (x_name, *fields.values())}
    others = [full[name] for name, array in arrays.items() if (array.identity or name) not in used]
    return Layout(
        (full[x_name],),
        fields={field: (full[name],) for field, name in fields.items()},
        axis="columns" if is_turned else contents.axis,
        order=contents.order,
        left_out=dict.fromkeys(others, "not chosen" if request.x else "neither the values nor a field")
        | {full[name]: "unreadable" for name in unread},
    )
