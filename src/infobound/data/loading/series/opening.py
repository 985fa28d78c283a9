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
from infobound.data.layout import ORDERS, shortened
from infobound.data.loading.fields import field_from_file
from infobound.data.loading.numbering import Series, channel_of, series_in
from infobound.data.loading.request import Request
from infobound.data.loading.series.merging import Merger, check_apart, merged, order_of, series_notes
from infobound.data.loading.series.one_trace import a_trace_each, stack_files
from infobound.errors import DataError

MAX_LISTED_FILES = 200  # A result names a larger folder alone.


def read_all(paths: Sequence[Path], request: Request) -> list[Contents]:
    """Each path's contents, without the files that another brings along, as IDX images do their labels."""
    files = [file for path in paths for file in _matches(path)]
    if len(set(map(os.path.realpath, files))) < len(files):
        raise DataError("The same file is named twice. Name each once.")
    files, order, notes = _in_order(files, request.order)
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


def _in_order(files: list[str], order: str | None) -> tuple[list[str], str | None, list[str]]:
    """The files, their order and a note. A shell puts trace_10 before trace_2. Any other order is the user's own."""
    if order in ("names", "given"):
        return sorted(files) if order == "names" else files, order, []
    natural = [file for series in series_in(files) for file in series.members]
    if order or natural == files:
        return natural, "numbers", []
    if any(files == sorted(files, key=key) for key in (str, lambda name: re.sub(r"[\W_]", "", name).lower())):
        return natural, "numbers", [f"The files are read {ORDERS['numbers']}, and not by the alphabet."]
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
    notes = [f"Each of the {len(files):,} files is one trace.", *(() if others else series.remarks())]
    return replace(traces, files=list(map(Path, files)), notes=notes)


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
    """A folder of .npy arrays, of files with one trace each, or of batches. Files of fields may lie beside them."""
    with os.scandir(folder) as entries:
        held = [entry.name for entry in entries if not entry.name.startswith(".") and entry.is_file()]
    held = sorted(file for file in held if request.stated.width or is_data_file(file))
    stems = _NpyFiles(folder, [file for file in held if file.lower().endswith(".npy")])
    merger = Merger(stems, request, lambda series: stems.stack(series, request), in_folder=True)
    plain = {name: array for name, array in merger.run().items() if name not in stems.unread}
    arrays = {inner: part for name, array in plain.items() for inner, part in members(name, array).items()}
    notes, axis, order, used = merger.notes, merger.axis, merger.order, list(stems.files.values())
    kind = "folder of NumPy arrays"
    whole = series_in([file for file in held if not file.lower().endswith(".npy")], request.order)
    others = [replace(one, words=(*one.words[:-1], one.words[-1].rpartition(".")[0])) for one in whole]
    sets = [one for one in others if len(one.members) > 1 and not request.is_field(one.title)]
    for series in sets if all(map(request.is_field, arrays)) else ():
        check_apart(whole[others.index(series)], whole)
        if not (
            traces := a_trace_each(_paths(folder, series.members), series.fields(), request, len(sets) > 1)
        ):
            return _read_batches(folder, held, sets, request)
        prefix = f"{series.title}/" if len(sets) > 1 else ""
        arrays |= {prefix + name: array for name, array in traces.arrays.items()}
        kind, axis, order, used = traces.format, "files", order_of(series, request), used + series.members
        notes += series_notes(series, axis, order)
    if not arrays and not stems.unread:
        return []
    for file in (one.members[0] for one in others if len(one.members) == 1):
        stem = file.partition(".")[0]
        if stem not in arrays and stem.lower() in (*names.LABELS, *names.COMMON):
            arrays[stem] = Array.of(field_from_file(stem, folder / file)[0])
            used.append(file)
    notes += _not_read(folder, held, used)
    listed = [folder / file for file in used] if len(used) <= MAX_LISTED_FILES else []
    return [
        Contents(kind, arrays, [folder, *listed], None, notes, unread=stems.unread, axis=axis, order=order)
    ]


def _read_batches(folder: Path, held: list[str], sets: list[Series], request: Request) -> list[Contents]:
    batches, *others = sets
    if others or not batches.numbers:
        firsts = shortened([file for one in sets for file in one.members[:2]])
        raise DataError(
            f"The folder {folder} may hold several sets, such as {firsts}. Name the files to read."
        )
    first, *rest = (merged(read_contents(folder / file, request.stated), request) for file in batches.members)
    order = request.order or "numbers"
    notes = [*first.notes, *series_notes(batches, "rows", order), *_not_read(folder, held, batches.members)]
    return [replace(first, notes=notes, order=order), *rest]


def _not_read(folder: Path, held: list[str], used: list[str]) -> list[str]:
    passed = sorted(set(held).difference(used))
    return [f"These files of {folder} are not read: {shortened(passed)}."] if passed else []
