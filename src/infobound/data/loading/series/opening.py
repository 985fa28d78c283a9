"""From the paths that the user gave to the contents of one set."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from infobound.data.formats import names, npy
from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.detection import PlainFolderError, is_data_file, read_contents
from infobound.data.formats.views import members
from infobound.data.loading.fields import field_from_file
from infobound.data.loading.request import Request
from infobound.data.loading.series.arrays import Merger, check_apart, check_order, is_field, order_note
from infobound.data.loading.series.numbering import Series, channel_of, series_in
from infobound.data.loading.series.one_trace import channels, stack_all, stack_files
from infobound.data.loading.tables.columns import shortened
from infobound.errors import DataError

MAX_LISTED_FILES = 200  # A result names a larger folder alone.


def read_all(paths: Sequence[Path], request: Request) -> list[Contents]:
    """Each path's contents, without the files that another brings along, as IDX images do their labels."""
    files = [file for path in paths for file in _matches(path)]
    if len(set(map(os.path.realpath, files))) < len(files):
        raise DataError("The same file is named twice. Name each once.")
    files, notes = _in_natural_order(files)
    if len(files) > 1 and not Path(files[0]).is_dir() and (traces := _one_trace_each(files, request)):
        every = [traces]
    else:
        every = [one for file in files for one in _read_path(Path(file), request)]
        companions = {file.resolve() for one in every for file in one.files[1:]} if len(every) > 1 else set()
        every = [one for one in every if len(one.files) > 1 or one.files[0].resolve() not in companions]
    return [replace(every[0], notes=[*every[0].notes, *notes]), *every[1:]]


def _matches(path: Path) -> list[str]:
    """A pattern stands for its files, of which there may be more than a shell can pass."""
    text = os.fspath(path)
    found = sorted(glob.glob(text)) if re.search(r"[*?]", text) and not path.exists() else []  # noqa: PTH207
    return found or [text]


def _in_natural_order(files: list[str]) -> tuple[list[str], list[str]]:
    """A shell puts trace_10 before trace_2. Any other order is the user's own."""
    every = series_in(files)
    natural = [file for series in every for file in series.members]
    if natural == files:
        return files, []
    if any(files == sorted(files, key=key) for key in (str, lambda name: re.sub(r"[\W_]", "", name).lower())):
        return natural, ["The files are read in the order of their numbers, and not in that of the alphabet."]
    return files, ["The files are read in the order given, which is not that of their numbers."]


def _one_trace_each(files: list[str], request: Request) -> Contents | None:
    first = read_contents(Path(files[0]), request.stated)
    found = channels(first, request)
    if not found or len(files) * first.arrays[found[0]].read().size in request.counts:
        return None
    if len({tuple(channel_of(Path(file).name)) for file in files}) > 1:
        raise DataError("The files are those of several channels. Name the files of one.")
    arrays = stack_all([os.path.abspath(file) for file in files], first, found, request)  # noqa: PTH100
    series, *others = series_in(Path(file).name for file in files)
    notes = [f"Each of the {len(files):,} files is one trace.", *(() if others else series.remarks())]
    if not others and len(places := {name: row for row, name in enumerate(series.members)}) == len(files):
        order = [places[Path(file).name] for file in files]
        arrays = {name: Array.of(column[order]) for name, column in series.fields().items()} | arrays
    return Contents(f"{first.format}, a file a trace", arrays, list(map(Path, files)), "traces", notes)


def _read_path(path: Path, request: Request) -> list[Contents]:
    try:
        return [read_contents(path, request.stated)]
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
    """A folder of .npy arrays, of files with one trace each, or of batches. Files of fields may lie beside them."""
    with os.scandir(folder) as entries:
        held = [entry.name for entry in entries if not entry.name.startswith(".") and entry.is_file()]
    held = sorted(file for file in held if request.stated.width or is_data_file(file))
    stems = _NpyFiles(folder, [file for file in held if file.lower().endswith(".npy")])
    merger = Merger(stems, request, lambda series: stems.stack(series, request), in_folder=True)
    merged = {name: array for name, array in merger.run().items() if name not in stems.unread}
    arrays = {inner: part for name, array in merged.items() for inner, part in members(name, array).items()}
    notes, holds, used = merger.notes, "traces" if merger.has_traces else None, list(stems.files.values())
    kind = "folder of NumPy arrays"
    whole = series_in(file for file in held if not file.lower().endswith(".npy"))
    others = [replace(one, words=(*one.words[:-1], one.words[-1].rpartition(".")[0])) for one in whole]
    sets = [one for one in others if len(one.members) > 1 and not is_field(one.title, request)]
    for series in sets if all(is_field(name, request) for name in arrays) else ():
        check_apart(whole[others.index(series)], whole)
        files = _paths(folder, series.members)
        first = read_contents(Path(files[0]), request.stated)
        if not (found := channels(first, request)):
            return _read_batches(folder, held, sets, request)
        check_order(series, request)
        own = {name: Array.of(column) for name, column in series.fields().items()}
        own |= stack_all(files, first, found, request)
        if len(sets) > 1 and len(found) == 1:
            own = {"traces" if name == found[0] else name: array for name, array in own.items()}
        arrays |= {f"{series.title}/{name}" if len(sets) > 1 else name: array for name, array in own.items()}
        notes += [order_note(series.members, "one trace"), *series.remarks()]
        kind, holds, used = f"{first.format}, a file a trace", "traces", used + series.members
    if not arrays and not stems.unread:
        return []
    for file in (one.members[0] for one in others if len(one.members) == 1):
        stem = file.partition(".")[0]
        if stem not in arrays and stem.lower() in (*names.LABELS, *names.COMMON):
            arrays[stem] = Array.of(field_from_file(stem, folder / file)[0])
            used.append(file)
    notes += _not_read(folder, held, used)
    listed = [folder / file for file in used] if len(used) <= MAX_LISTED_FILES else []
    return [Contents(kind, arrays, [folder, *listed], holds, notes, unread=stems.unread)]


def _read_batches(folder: Path, held: list[str], sets: list[Series], request: Request) -> list[Contents]:
    batches, *others = sets
    if others or not batches.numbers:
        firsts = shortened([file for one in sets for file in one.members[:2]])
        raise DataError(
            f"The folder {folder} may hold several sets, such as {firsts}. Name the files to read."
        )
    first, *rest = (read_contents(folder / file, request.stated) for file in batches.members)
    notes = [
        order_note(batches.members, "a batch"),
        *batches.remarks(),
        *_not_read(folder, held, batches.members),
    ]
    return [replace(first, notes=[*first.notes, *notes]), *rest]


def _not_read(folder: Path, held: list[str], used: list[str]) -> list[str]:
    passed = sorted(set(held).difference(used))
    return [f"These files of {folder} are not read: {shortened(passed)}."] if passed else []
