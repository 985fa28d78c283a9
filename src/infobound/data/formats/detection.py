"""Which reader a file or folder needs. Its first bytes decide before its name does."""

import importlib
import zipfile
from pathlib import Path
from types import ModuleType

from infobound.data.formats import images, npy
from infobound.data.formats.contents import Contents, reading
from infobound.errors import DataError

KNOWN = (
    "The formats are .npy, .npz, HDF5 (ASCAD, ETS, lascar), .trs, ChipWhisperer projects, zarr, .mat, CSV, "
    "TSV, Parquet, xlsx, IDX and CIFAR-10's .bin."
)
_BY_MAGIC = {b"\x89HDF": "hdf5.reader", b"MATLAB": "matlab", b"PAR1": "tables.parquet"}
_BY_SUFFIX = {
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".ets"], "hdf5.reader"),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab"], "tables.delimited"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "tables.spreadsheet"),
    **dict.fromkeys([".parquet", ".pq"], "tables.parquet"),
    ".mat": "matlab",
    ".trs": "trs",
    ".cwp": "chipwhisperer",
}
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _reader(name: str) -> ModuleType:
    """Readers load on first use, since their libraries are slow to import."""
    return importlib.import_module(f"infobound.data.formats.{name}")


def read_contents(path: Path) -> Contents:
    with reading(path, "data"):
        if not path.exists():
            raise DataError(f"There is no file or folder {path}. Check the name.")
        if not (path.is_dir() or path.is_file()):
            raise DataError(
                f"{path} is a pipe or a device. The data is read several times, so save it to a file."
            )
        return _read_folder(path) if path.is_dir() else _read_file(path)


def _read_file(path: Path) -> Contents:
    with path.open("rb") as stream:
        head = stream.read(64)
    suffix = path.suffix.lower()
    if not head:
        raise DataError(f"{path} is empty. Copy or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{path} is only a Git LFS pointer. Fetch the data with: git lfs pull")
    if head.startswith(b"\x93NUMPY"):
        return npy.read_npy(path)
    by_name = _BY_SUFFIX.get(suffix)
    if (head.startswith(b"PK\3\4") and by_name != "tables.spreadsheet") or suffix in (".npz", ".zip"):
        return _read_zip(path)
    if suffix == ".gz" and _BY_SUFFIX.get(Path(path.stem).suffix.lower()) == "tables.delimited":
        by_name = "tables.delimited"
    if name := next((name for magic, name in _BY_MAGIC.items() if head.startswith(magic)), by_name):
        return _reader(name).read(path)
    if suffix == ".npy":
        return npy.read_npy(path)
    if suffix == ".bin":
        return images.read_cifar(path)
    if images.is_idx(head) or "idx" in path.name.lower():
        return images.read_idx(path)
    if head.startswith(b"\x80") or suffix in (".pkl", ".pickle", ".pt"):
        raise DataError(f"{path} is a pickle, which is never loaded, since it can run code. Save it as .npz.")
    raise DataError(f"The format of {path} is not known. {KNOWN}")


def _read_zip(path: Path) -> Contents:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if any(name.rpartition("/")[2] in ZARR_MARKERS for name in names):
            return _reader("zarr_store").read_zipped(path, names)
        if any(name.lower().endswith(".cwp") for name in names):
            return _reader("chipwhisperer").read_zipped(path, archive, names)
        if any(name.endswith(".npy") for name in names):
            return npy.read_npz(path, archive)
    raise DataError(f"{path} holds no .npy arrays, ChipWhisperer project or zarr store. Unpack it first.")


def _read_folder(folder: Path) -> Contents:
    if any((folder / marker).exists() for marker in ZARR_MARKERS):
        return _reader("zarr_store").read(folder)
    if images.idx_files(folder):
        return images.read_idx_folder(folder)
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    if batches := [entry for entry in entries if images.CIFAR_NAME.fullmatch(entry.name)]:
        return images.read_cifar_folder(batches)
    projects = [entry for entry in entries if entry.suffix.lower() == ".cwp"]
    if len(projects) == 1:
        return _read_file(projects[0])
    if arrays := [entry for entry in entries if entry.suffix.lower() == ".npy"]:
        return npy.read_folder(arrays)
    for inner in ("cifar-10-batches-bin", "raw"):  # As the archive unpacks, and as torchvision stores MNIST.
        if (folder / inner).is_dir():
            return _read_folder(folder / inner)
    held = ", ".join(entry.name for entry in entries[:8]) + (", ..." if len(entries) > 8 else "")
    raise DataError(
        f"The folder {folder} holds no IDX files, CIFAR-10 batches, .npy arrays, zarr store or single "
        f"ChipWhisperer project. Name the files to read. It holds: {held or 'nothing'}."
    )
