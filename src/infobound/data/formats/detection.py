"""The one list of formats, and which of them a file or folder has. Its first bytes decide before its name does."""

import os
import pkgutil
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from infobound.data.formats import image_folder, images, npy, raw
from infobound.data.formats.contents import Contents, not_read, reading
from infobound.data.formats.downloads import checked_head
from infobound.data.formats.names import ZARR_MARKERS
from infobound.errors import DataError
from infobound.interrupts import deferred


class Format(NamedTuple):
    """`reader` is "module:function" in this package, from a path to its `Contents`. Files start with the `magic`."""

    name: str
    reader: str
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    zipped: bool = False  # Whether its files are zip archives, which otherwise go by what they hold.


ZIP_MAGIC = b"PK\3\4"
HDF5_MAGIC = b"\x89HDF"
SQLITE_MAGIC = b"SQLite format 3\0"
PICKLE_MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_TRANSFER = re.compile(rb"\A[ -~]*#9[0-9]{9}(?=WAVEDESC)")  # The length that an instrument sends first.
TEXTS = (".csv", ".tsv", ".txt", ".tab")
FORMATS = [
    Format(".npy", "npy:read_npy", (".npy",), (b"\x93NUMPY",)),
    Format("HDF5 (ASCAD, ETS, lascar)", "hdf5.reader:read", (".h5", ".hdf5", ".hdf", ".ets"), (HDF5_MAGIC,)),
    Format(".trs", "captures.trs:read", (".trs",)),
    Format("ChipWhisperer projects", "captures.chipwhisperer:read", (".cwp",)),
    Format(".mat", "matlab:read", (".mat",), (b"MATLAB",)),
    Format("CSV, TSV", "tables.delimited:read", (*TEXTS, *(f"{suffix}.gz" for suffix in TEXTS))),
    Format("Parquet", "tables.parquet:read", (".parquet", ".pq"), (b"PAR1",)),
    Format("xlsx", "tables.spreadsheet:read", (".xlsx", ".xlsm", ".xls", ".ods"), zipped=True),
    Format("LeCroy", "scopes.lecroy:read", (".trc",), (b"WAVEDESC",)),
    Format("Keysight", "scopes.keysight:read", (), (b"AG01", b"AG03", b"AG10")),
    Format("Tektronix .wfm", "scopes.tektronix:read_wfm", (".wfm",)),
    Format("Tektronix .isf", "scopes.tektronix:read_isf", (".isf",), (b":WFMP",)),
    Format("OpenTitan's SQLite", "captures.sqlite:read", (".db", ".sqlite"), (SQLITE_MAGIC,)),
    Format("CIFAR's .bin", "images:read_cifar", (".bin",)),
    Format("torch's .pt", "tensors:read_torch", (".pt", ".pth"), zipped=True),
    Format("safetensors", "tensors:read_safetensors", (".safetensors",)),
]


def _reader(name: str) -> Callable[..., Contents]:
    """Readers load on first use, since their libraries are slow to import."""
    with deferred():
        return pkgutil.resolve_name(f"{__package__}.{name}")


class PlainFolderError(DataError):
    """The folder has no layout of its own, though the files in it may make a set."""


def is_data_file(name: str) -> bool:
    name = name.lower()
    is_numbered = re.search(r"\.[0-9]{3}\Z", name)  # As older oscilloscopes name their files.
    return (
        name.endswith(".npz") or bool(is_numbered) or any(name.endswith(known.suffixes) for known in FORMATS)
    )


def read_contents(path: Path, stated: raw.Stated | None = None) -> Contents:
    with reading(path, "data"):
        if not path.exists():
            raise DataError(f"There is no file or folder {path}. Check the name.")
        if not (path.is_dir() or path.is_file()):
            raise DataError(
                f"{path} is a pipe or a device. The data is read several times, so save it to a file."
            )
        return _read_folder(path) if path.is_dir() else _read_file(path, stated or raw.Stated())


def _follows_user_block(path: Path) -> bool:
    """HDF5 may start at any power of two from 512 on."""
    with path.open("rb") as stream:
        for power in range(9, path.stat().st_size.bit_length()):
            stream.seek(1 << power)
            if stream.read(8) == HDF5_MAGIC + b"\r\n\x1a\n":
                return True
    return False


def _read_stated(path: Path, head: bytes, stated: raw.Stated) -> Contents:
    if head.startswith(SQLITE_MAGIC) and stated.width is None:
        return _reader("captures.sqlite:read")(path, stated.dtype)
    if head.startswith((ZIP_MAGIC, *(magic for known in FORMATS for magic in known.magic))):
        raise DataError(f"{path} says its own type and width. Leave out --dtype and --width.")
    return raw.read(path, stated)


def _read_file(path: Path, stated: raw.Stated) -> Contents:
    head, suffix = checked_head(path), path.suffix.lower()
    if stated != raw.Stated():
        return _read_stated(path, head, stated)
    by_magic = [known for known in FORMATS if _TRANSFER.sub(b"", head).startswith(known.magic)]
    by_name = [known for known in FORMATS if path.name.lower().endswith(known.suffixes)]
    zipped = head.startswith(ZIP_MAGIC) and not any(known.zipped for known in by_name)
    if not by_magic and (zipped or suffix in (".npz", ".zip")):
        return _read_zip(path)
    if not by_magic and suffix != ".mat" and _follows_user_block(path):
        return _reader("hdf5.reader:read")(path)
    if (
        not by_magic
        and suffix == ".bin"
        and not (images.is_cifar(path) or images.CIFAR_NAME.fullmatch(path.name))
    ):
        raise DataError(f"{path} has no header that says what it holds, or is cut short. {raw.HOW}")
    if found := by_magic or by_name:
        return _reader(found[0].reader)(path)
    if images.is_idx(head) or "idx" in path.name.lower():
        return images.read_idx(path)
    if head.startswith(PICKLE_MAGIC) or suffix in (".pkl", ".pickle"):
        raise DataError(f"{path} is a pickle, which is never loaded, since it can run code. Save it as .npz.")
    listed = ", ".join(known.name for known in FORMATS)
    raise DataError(
        f"The format of {path} is not known. The formats are {listed}, .npz, zarr and IDX. {raw.HOW}"
    )


def _read_zip(path: Path) -> Contents:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if any(name.rpartition("/")[2] in ZARR_MARKERS for name in names):
            return _reader("zarr_store:read_zipped")(path, names)
        if any(name.lower().endswith(".cwp") for name in names):
            return _reader("captures.chipwhisperer:read_zipped")(path, archive, names)
        if any(name.endswith(".npy") for name in names):
            return npy.read_npz(path, archive)
    raise DataError(f"{path} holds no .npy arrays, ChipWhisperer project or zarr store. Unpack it first.")


def _beside(contents: Contents, folder: Path, alike: list[str]) -> Contents:
    """With a note of the files like them that are not read. An unpacked file stands for its archive."""
    used = {file.name for file in contents.files}
    passed = (name for name in alike if name not in used and name.removesuffix(".gz") not in used)
    return replace(contents, notes=[*contents.notes, *not_read("files", folder, passed)])


def _read_folder(folder: Path) -> Contents:
    if any((folder / marker).exists() for marker in ZARR_MARKERS):
        return _reader("zarr_store:read")(folder)
    entries = sorted(entry for entry in os.listdir(folder) if not entry.startswith("."))  # noqa: PTH208 (quicker)
    if any("idx" in entry.lower() for entry in entries) and images.idx_files(folder):
        return _beside(
            images.read_idx_folder(folder), folder, [entry for entry in entries if "idx" in entry.lower()]
        )
    if batches := [folder / entry for entry in entries if images.CIFAR_NAME.fullmatch(entry)]:
        return _beside(
            images.read_cifar_folder(batches), folder, [entry for entry in entries if entry.endswith(".bin")]
        )
    projects = [folder / entry for entry in entries if entry.lower().endswith(".cwp")]
    if len(projects) == 1:
        return _read_file(projects[0], raw.Stated())
    if not any(entry.lower().endswith(".npy") for entry in entries):
        images.refuse_pickled_cifar(folder, {entry for entry in entries if (folder / entry).is_file()})
        for inner in images.INNER_FOLDERS:
            if (folder / inner).is_dir() and not image_folder.holds_images(folder / inner):
                return _read_folder(folder / inner)
        if pictures := image_folder.read(folder):
            return pictures
    held = ", ".join(entries[:8]) + (", ..." if len(entries) > 8 else "")
    raise PlainFolderError(
        f"The folder {folder} holds no folders of images, IDX files, CIFAR batches, .npy arrays, numbered files, "
        f"zarr store or single ChipWhisperer project. Name the files to read, or give raw ones --dtype and --width. "
        f"It holds: {held or 'nothing'}."
    )
