"""From the paths that the user gave to the contents of one set."""

import glob
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from infobound.data.formats import names, npy
from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.data.formats.detection import PlainFolderError, is_data_file, read_contents
from infobound.data.formats.views import members
from infobound.data.layout import ORDERS, shortened
from infobound.data.loading.fields import Side, field_from_file
from infobound.data.loading.inference.arrays import wanted_part
from infobound.data.loading.numbering import Series, channel_of, series_in
from infobound.data.loading.request import Request
from infobound.data.loading.series.merging import (
    MIN_MEMBERS,
    Merger,
    check_apart,
    merged,
    order_of,
    series_notes,
)
from infobound.data.loading.series.one_trace import a_trace_each, stack_files
from infobound.errors import DataError

MAX_LISTED_FILES = 200  # A result names a larger folder alone.


def read_all(paths: Sequence[Path], request: Request) -> list[Contents]:
    """Each path's contents, without the files that another brings along, as IDX images do their labels."""
    files = [file for path in paths for file in _matches(path)]
    if len(set(map(os.path.realpath, files))) < len(files):
        raise DataError("The same file is named twice. Name each once.")
    files, order, notes = _in_order(files, request)
    if len(files) > 1 and not Path(files[0]).is_dir() and (traces := _listed_traces(files, request)):
        every = [traces]
    else:
        every = [one for file in files for one in _read_path(Path(file), request)]
        companions = {file.resolve() for one in every for file in one.files[1:]} if len(every) > 1 else set()
        every = [one for one in every if len(one.files) > 1 or one.files[0].resolve() not in companions]
    first, *rest = every
    order = order if len(files) > 1 else first.order
    return [replace(first, notes=[*first.notes, *notes], order=order), *rest]


def _matches(path: Path) -> list[str]:
    """A pattern stands for its files, of which there may be more than a shell can pass."""
    text = os.fspath(path)
    found = sorted(glob.glob(text)) if re.search(r"[*?]", text) and not path.exists() else []  # noqa: PTH207
    return found or [text]


def _in_order(files: list[str], request: Request) -> tuple[list[str], str | None, list[str]]:
    """The files, their order and a note. A shell puts trace_10 before trace_2. Any other order is the user's own."""
    if (order := request.order) in ("names", "given"):
        return sorted(files) if order == "names" else files, order, []
    every = series_in(files)
    natural = [file for series in every for file in series.members]
    keys = str, lambda name: re.sub(r"[\W_]", "", name).lower()
    if order is None and any(files == sorted(files, key=key) for key in keys):
        if len(every) > 1 and len(files) >= MIN_MEMBERS:
            every = [Series(files, (), [], "differ in their words as well as in their numbers")]
        for series in every:
            order_of(series, bool(request.counts))
        notes = [f"The files are read {ORDERS['numbers']}, and not by the alphabet."]
        return natural, "numbers", notes if natural != files else []
    if order or natural == files:
        return natural, "numbers", []
    return files, "given", ["The files are read in the order given, which is not that of their numbers."]


def _listed_traces(files: list[str], request: Request) -> Contents | None:
    stems = [Path(file).name for file in files]
    series, *others = series_in(stems)
    places = {stem: row for row, stem in enumerate(stems)}
    is_one = not others and len(places) == len(files)
    paths = list(map(os.path.abspath, files))
    if not (traces := a_trace_each(paths, series.arranged(places).fields() if is_one else {}, request)):
        return None
    if len({tuple(channel_of(stem)) for stem in stems}) > 1:
        raise DataError("The files are those of several channels. Name the files of one.")
    notes = [f"Each of the {len(files):,} files is one trace.", *traces.notes]
    is_by_numbers = not others and request.order is None and series.members == stems
    return replace(traces, files=list(map(Path, files)), notes=notes + series.remarks() * is_by_numbers)


def _read_path(path: Path, request: Request) -> list[Contents]:
    try:
        return [merged(read_contents(path, request.stated), request)]
    except PlainFolderError as error:
        with reading(path, "a folder"):
            if every := _read_folder(path, request):
                return every
        raise error from None


class _NpyFiles(Mapping[str, Array]):
    """The arrays by their files' stems. Only those that are looked at are opened."""

    def __init__(self, folder: Path, files: Sequence[str]) -> None:
        self.folder, self.files = folder, {file[:-4]: file for file in files}
        self.unread: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __contains__(self, stem: object) -> bool:
        return stem in self.files

    def __getitem__(self, stem: str) -> Array:
        try:
            return npy.file_array(self.folder / self.files[stem])
        except npy.PickledError:
            self.unread[stem] = npy.PICKLED
            return Array.of(np.empty(0, object))

    def stack(self, series: Series, request: Request) -> Array:
        files = _paths(self.folder, [self.files[stem] for stem in series.members])
        return stack_files(files, read_contents(Path(files[0])), "x", request.stated)


def _paths(folder: Path, files: Sequence[str]) -> list[str]:
    prefix = f"{folder.absolute()}{os.sep}"
    return [prefix + file for file in files]


def _read_folder(folder: Path, request: Request) -> list[Contents]:
    """The one set that a folder holds, or one part of it. A note names all else that is there."""
    with os.scandir(folder) as entries:
        is_file = {
            entry.name: entry.is_file() for entry in entries if not entry.name.startswith(names.HIDDEN)
        }
    files = sorted(name for name in is_file if is_file[name] and (request.stated.width or is_data_file(name)))
    held = files or sorted(name for name in is_file if not is_file[name])
    parts = _parts(held, request)
    chosen = parts.get(wanted_part(set(parts), request) or "", held)
    if files and (len(chosen) > 1 or chosen[0].lower().endswith(".npy")):
        every, used = _read_files(folder, chosen, request)
    else:
        every, used = _read_path(folder / chosen[0], request) if len(chosen) == 1 else [], chosen
    if not every:
        return []
    unused = sorted(set(is_file).difference(used, *(other for other in parts.values() if other != chosen)))
    notes = [*every[0].notes, *not_read("files", folder, unused)]
    if "test" in parts and names.kind_of_part(parts["test"][0]) != "test":
        notes.append(f"The test part is {shortened(parts['test'])}.")
    first, *rest = (replace(one, parts=set(parts) or one.parts) for one in every)
    return [replace(first, notes=notes), *rest]


def _parts(held: list[str], request: Request) -> dict[str, list[str]]:
    """The training and test files, where each part is one file or one series. Arrays are judged by their roles."""
    parts, others = names.by_part(held), [name for name in held if not names.kind_of_part(name)]
    if not parts or (others and len(parts) == 1) or len(series_in(others)) < len(others):
        return {}
    has_roles = any(
        name.lower().endswith(".npy") or request.is_field(name.partition(".")[0]) for name in held
    )
    return {} if has_roles or any(len(series_in(files)) > 1 for files in parts.values()) else parts


def _side_files(folder: Path, files: Iterable[str], taken: Container[str]) -> dict[str, Side]:
    """Those whose name ends in that of a field, as "key.txt" and "day2_plaintexts.csv" do."""
    sides = {}
    for file in files:
        stem = file.partition(".")[0]
        role = next((word[0] for word in names.ROLE.finditer(stem) if word.end() == len(stem)), "").lower()
        is_field = role in (*names.LABELS, *names.COMMON) and (
            role == stem.lower() or role in names.PLAIN_ROLES
        )
        if is_field and stem not in taken:
            sides[stem] = field_from_file(role, folder / file)
    return sides


def _read_files(folder: Path, held: list[str], request: Request) -> tuple[list[Contents], list[str]]:
    """.npy arrays, files with one trace each, or batches, and the files used. Those of fields may lie beside them."""
    stems = _NpyFiles(folder, [file for file in held if file.lower().endswith(".npy")])
    whole = series_in([file for file in held if not file.lower().endswith(".npy")], request.order)
    others = [replace(one, words=(*one.words[:-1], one.words[-1].rpartition(".")[0])) for one in whole]
    sets = [one for one in others if len(one.members) > 1 and not request.is_field(one.title)]
    if not (stems or sets):
        return [], []
    sides = _side_files(folder, (one.members[0] for one in others if len(one.members) == 1), stems)
    request = request.beside({stem: side.values.shape for stem, side in sides.items()})
    merger = Merger(stems, request, lambda series: stems.stack(series, request), in_folder=True)
    plain = {name: array for name, array in merger.run().items() if name not in stems.unread}
    arrays = {inner: part for name, array in plain.items() for inner, part in members(name, array).items()}
    notes, axis, order, used = merger.notes, merger.axis, merger.order, list(stems.files.values())
    kind, request = "folder of NumPy arrays", merger.request
    for series in sets if all(map(request.is_field, arrays)) else ():
        check_apart(whole[others.index(series)], whole)
        if not (
            traces := a_trace_each(_paths(folder, series.members), series.fields(), request, len(sets) > 1)
        ):
            return _read_batches(folder, sets, request), sets[0].members
        prefix = f"{series.title}/" if len(sets) > 1 else ""
        arrays |= {prefix + name: array for name, array in traces.arrays.items()}
        kind, axis, used = traces.format, "files", used + series.members
        order = request.order or order_of(series, bool(request.counts))
        notes += [*series_notes(series, axis, order), *traces.notes]
    for stem, side in sides.items():
        if stem not in arrays:
            if order == "numbers" and not request.order:
                side.check_order()
            arrays[stem] = Array.of(side.values)
            used.append(side.files[0].name)
            notes += side.notes
    listed = [folder / file for file in used] if len(used) <= MAX_LISTED_FILES else []
    contents = Contents(
        kind, arrays, [folder, *listed], None, notes, unread=stems.unread, axis=axis, order=order
    )
    return [contents], used


def _read_batches(folder: Path, sets: list[Series], request: Request) -> list[Contents]:
    batches, *others = sets
    if others or not batches.numbers:
        firsts = shortened([file for one in sets for file in one.members[:2]])
        raise DataError(
            f"The folder {folder} may hold several sets, such as {firsts}. Name the files to read."
        )
    order = request.order or order_of(batches, bool(request.counts))
    first, *rest = (merged(read_contents(folder / file, request.stated), request) for file in batches.members)
    return [replace(first, notes=[*first.notes, *series_notes(batches, "rows", order)], order=order), *rest]
