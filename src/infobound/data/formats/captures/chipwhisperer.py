"""ChipWhisperer projects: a .cwp file that lists segments, in a folder or in a zip archive."""

import dataclasses
import re
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from infobound.data.formats import npy
from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import first_rows, joined
from infobound.errors import DataError

MAX_SETTINGS_BYTES = 1 << 22
_ARRAYS = {"traces": "traces", "textin": "plaintext", "textout": "ciphertext", "keylist": "key"}


@dataclasses.dataclass
class _Project:
    """Reaches the files of a project by their paths from the folder of its .cwp file."""

    source: Path
    exists: Callable[[PurePosixPath], bool]
    open: Callable[[PurePosixPath], IO[bytes]]
    array: Callable[[PurePosixPath], Array]
    unread: dict[str, str] = dataclasses.field(default_factory=dict)

    def settings(self, name: PurePosixPath) -> dict[str, str]:
        with self.open(name) as stream:
            text = stream.read(MAX_SETTINGS_BYTES + 1)
        if len(text) > MAX_SETTINGS_BYTES:
            raise DataError(f"{name} of {self.source} is too large to be a ChipWhisperer settings file.")
        lines = (line.partition("=") for line in text.decode("utf-8-sig", "replace").splitlines())
        return {key.strip().lower(): value.strip().strip("\"'") for key, equals, value in lines if equals}

    def locate(self, project: PurePosixPath, listed: str) -> PurePosixPath:
        """A listed segment. A project that was moved or renamed keeps it in its own data folder."""
        written = PurePosixPath(listed.replace("\\", "/"))
        inside = [] if written.is_absolute() or ".." in written.parts else [written]
        for candidate in (*inside, PurePosixPath(f"{project.stem}_data", "traces", written.name)):
            if self.exists(candidate):
                return candidate
        raise DataError(
            f"{self.source} lists the segment {listed}, which is missing. "
            f"Keep the folder {project.stem}_data beside the project file."
        )

    def segment(self, name: PurePosixPath) -> dict[str, Array]:
        settings = self.settings(name)
        count, prefix = settings.get("numtraces", ""), settings.get("prefix")
        if not re.fullmatch("[0-9]{1,12}", count) or prefix is None or re.search(r"[/\\\0]", prefix):
            raise DataError(
                f"The segment {name} of {self.source} is damaged: it needs numTraces and a prefix."
            )
        arrays = {}
        for suffix, field in _ARRAYS.items() if int(count) else ():
            file = name.with_name(f"{prefix}{suffix}.npy")
            if not self.exists(file):
                if field == "traces":
                    raise DataError(f"{self.source} lacks its traces, {file}. Copy the whole project again.")
                continue
            try:
                array = self.array(file)
            except npy.PickledError:  # What the capture did not record is saved as pickled Nones.
                if field == "traces":
                    raise
                self.unread[field] = (
                    "was not recorded for every trace, so it is saved pickled and never loaded"
                )
                continue
            if array.shape and array.shape[0] >= int(count):
                arrays[field] = first_rows(array, int(count))
            elif field == "traces" or 0 not in array.shape:
                raise DataError(f"{file} of {self.source} is cut short: it must hold {int(count):,} rows.")
        return arrays

    def arrays(self, project: PurePosixPath) -> tuple[dict[str, Array], list[str]]:
        settings = self.settings(project)
        numbers = sorted(
            int(key[9:]) for key in settings if re.fullmatch("tracefile(0|[1-9][0-9]{0,8})", key)
        )
        enabled = [n for n in numbers if settings.get(f"enabled{n}", "true").lower() not in ("false", "0")]
        listed = dict.fromkeys(self.locate(project, settings[f"tracefile{number}"]) for number in enabled)
        segments = [segment for segment in map(self.segment, listed) if segment]
        if not segments:
            raise DataError(
                f"{self.source} lists no enabled segment with traces. Save the project after capture."
            )
        arrays, notes = {}, []
        if len(enabled) < len(numbers):
            notes.append(
                f"{len(numbers) - len(enabled)} of {len(numbers)} segments are disabled and left out."
            )
        if len(listed) < len(enabled):
            notes.append("A segment that the project lists more than once is read once.")
        for field in (name for name in _ARRAYS.values() if name not in self.unread):
            shapes = {segment[field].shape[1:] if field in segment else None for segment in segments}
            if len(shapes) > 1 and field == "traces":
                raise DataError(
                    f"The segments of {self.source} differ in trace length. Enable those of one length."
                )
            if len(shapes) > 1:
                notes.append(
                    f"The field '{field}' is left out, since not every segment has it in the same form."
                )
            elif shapes != {None}:
                arrays[field] = joined([segment[field] for segment in segments])
        return arrays, notes


def read(path: Path) -> Contents:
    files: list[Path] = []

    def used(name: PurePosixPath) -> Path:
        files.append(path.parent / name)
        return files[-1]

    project = _Project(
        path,
        lambda name: (path.parent / name).is_file(),
        lambda name: used(name).open("rb"),
        lambda name: npy.file_array(used(name)),
    )
    with reading(path, "a ChipWhisperer project"):
        arrays, notes = project.arrays(PurePosixPath(path.name))
    return Contents("ChipWhisperer", arrays, files, "traces", notes, unread=project.unread)


def read_zipped(path: Path, archive: zipfile.ZipFile, members: list[str]) -> Contents:
    by_path = {PurePosixPath(member.replace("\\", "/")): member for member in members}
    first, *others = (name for name in by_path if name.suffix.lower() == ".cwp")
    if others:
        raise DataError(f"{path} holds several ChipWhisperer projects. Unpack it, and name one.")
    project = _Project(
        path,
        lambda name: first.parent / name in by_path,
        lambda name: archive.open(by_path[first.parent / name]),
        lambda name: npy.member_array(path, archive, by_path[first.parent / name]),
    )
    arrays, notes = project.arrays(PurePosixPath(first.name))
    return Contents("ChipWhisperer", arrays, [path], "traces", notes, unread=project.unread)
