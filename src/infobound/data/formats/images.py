"""IDX files (MNIST, Fashion-MNIST) and the binary records of CIFAR-10 and CIFAR-100."""

import gzip
import re
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from infobound.data.formats.contents import Array, Contents, byte_size, mapped, packed, reading
from infobound.data.formats.views import joined, members
from infobound.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
IDX_NAME = re.compile(r"(?P<part>.*?)[-_.]?(?P<role>images|labels)[-_.]idx\d[-_.]\w+(\.gz)?", re.IGNORECASE)
CIFAR_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin")
PICKLED_CIFAR = ({"data_batch_1"}, {"test_batch"}, {"train", "meta"})
# As the archives unpack, and as torchvision stores MNIST.
INNER_FOLDERS = ("cifar-10-batches-bin", "cifar-100-binary", "raw", "cifar-10-batches-py", "cifar-100-python")
MAX_DEFLATE_RATIO = 1040


class Cifar(NamedTuple):
    """A record holds one byte for each of `labels`, which gives its number of classes, and then the image."""

    name: str
    labels: dict[str, int]

    @property
    def record(self) -> np.dtype:
        return np.dtype([*((name, "u1") for name in self.labels), ("images", "u1", (3, 32, 32))])


CIFARS = Cifar("CIFAR-10", {"labels": 10}), Cifar("CIFAR-100", {"coarse_labels": 20, "labels": 100})


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in IDX_TYPES and 1 <= head[3] <= 8


def idx_array(path: Path) -> Array:
    with reading(path, "IDX", struct.error):
        with path.open("rb") as raw:
            zipped = raw.read(2) == GZIP_MAGIC
        with gzip.open(path) if zipped else path.open("rb") as stream:
            head = stream.read(4)
            if not is_idx(head):
                raise ValueError("it does not start as IDX files do")
            shape = struct.unpack(f">{head[3]}I", stream.read(4 * head[3]))
        offset, dtype, size = 4 + 4 * len(shape), np.dtype(IDX_TYPES[head[2]]), path.stat().st_size
        if 0 in shape:
            raise ValueError(f"its header gives the empty shape {shape}")
        if zipped:
            if byte_size(shape, dtype) > MAX_DEFLATE_RATIO * size:
                raise ValueError(f"it is too small for the shape {shape} in its header")
            return packed(partial(gzip.open, path.absolute()), str(path), offset, shape, dtype)
        if size > offset + byte_size(shape, dtype):
            raise ValueError(f"it is too large for the shape {shape} in its header")
        return mapped(path, offset, shape, dtype)


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """The IDX files by part and role. Where a file is there twice, the unzipped one is taken."""
    found = {}
    for file in sorted(folder.iterdir(), key=lambda file: file.suffix != ".gz"):
        if (match := IDX_NAME.fullmatch(file.name)) and file.is_file():
            found[match["part"].lower().replace("t10k", "test"), match["role"].lower()] = file
    return found


def read_idx_folder(folder: Path) -> Contents:
    files = idx_files(folder)
    arrays = {f"{part}/{role}".lstrip("/"): idx_array(file) for (part, role), file in sorted(files.items())}
    return Contents("IDX", arrays, sorted(files.values()), "images")


def read_idx(path: Path) -> Contents:
    """One IDX file. A file of images brings the labels that lie beside it under the usual name."""
    array = idx_array(path)
    if len(array.shape) == 1:
        return Contents("IDX", {"labels": array}, [path], "images")
    match = IDX_NAME.fullmatch(path.name)
    labels = match and idx_files(path.parent).get((match["part"].lower().replace("t10k", "test"), "labels"))
    if not labels:
        return Contents("IDX", {"images": array}, [path], "images")
    return Contents("IDX", {"images": array, "labels": idx_array(labels)}, [path, labels], "images")


def _checked_labels(path: Path, labels: Array, kind: str, classes: int) -> np.ndarray:
    values = np.array(labels.read())
    if len(wrong := np.flatnonzero(values >= classes)):
        raise DataError(
            f"{path} is not {kind}: record {wrong[0]} has the label {values[wrong[0]]}, but the labels run "
            f"from 0 to {classes - 1}. Save other raw data as .npy."
        )
    return values


def _cifar_of(path: Path) -> Cifar | None:
    """Which set has records that fill the file. Its name decides where both do."""
    fitting = [kind for kind in CIFARS if path.stat().st_size % kind.record.itemsize == 0]
    return fitting[-1 if path.stem in ("train", "test") else 0] if fitting and path.stat().st_size else None


def is_cifar(path: Path) -> bool:
    return _cifar_of(path) is not None


def _cifar_arrays(files: list[Path], prefix: str, kind: Cifar) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {}
    for path in files:
        count, rest = divmod(path.stat().st_size, kind.record.itemsize)
        if rest or not count:
            raise DataError(
                f"{path} is cut short, or is not {kind.name}: its {path.stat().st_size:,} bytes are no whole "
                f"number of {kind.record.itemsize:,}-byte records. Copy it again, or save other raw data as .npy."
            )
        for name, array in members("", mapped(path, 0, (count,), kind.record)).items():
            if name in kind.labels:
                array = replace(
                    array, open=partial(_checked_labels, path, array, kind.name, kind.labels[name])
                )
            parts.setdefault(prefix + name, []).append(array)
    return {name: joined(arrays) for name, arrays in parts.items()}


def read_cifar(path: Path) -> Contents:
    kind = _cifar_of(path) or CIFARS[path.stem in ("train", "test")]
    return Contents(kind.name, _cifar_arrays([path], "", kind), [path], "images")


def read_cifar_folder(files: list[Path]) -> Contents:
    kind = CIFARS[0] if "batch" in files[0].name else _cifar_of(files[0]) or CIFARS[1]
    train = [file for file in files if not file.name.startswith("test")]
    test = [file for file in files if file not in train]
    partial_set = "batch" in files[0].name and len(train) != 5
    notes = [f"The folder holds {len(train)} of CIFAR-10's 5 training batches."] if partial_set else []
    arrays = _cifar_arrays(train, "train/", kind) | _cifar_arrays(test, "test/", kind)
    return Contents(kind.name, arrays, files, "images", notes)


def refuse_pickled_cifar(folder: Path, names: set[str]) -> None:
    if any(files <= names for files in PICKLED_CIFAR):
        raise DataError(
            f"{folder} is the Python version of CIFAR, whose files are pickles. They are never loaded, since "
            "they can run code. Use the binary version (cifar-10-binary.tar.gz or cifar-100-binary.tar.gz) or, "
            "in Python, torchvision's object: infobound.load(torchvision.datasets.CIFAR10(ROOT))."
        )
