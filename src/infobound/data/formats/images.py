"""IDX files (MNIST, Fashion-MNIST) and CIFAR-10's binary records."""

import gzip
import re
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from infobound.data.formats.contents import Array, Contents, byte_size, mapped, packed, reading
from infobound.data.formats.views import joined, members
from infobound.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
IDX_NAME = re.compile(r"(?P<part>.*?)[-_.]?(?P<role>images|labels)[-_.]idx\d[-_.]\w+(\.gz)?", re.IGNORECASE)
CIFAR_RECORD = np.dtype([("labels", "u1"), ("images", "u1", (3, 32, 32))])
CIFAR_NAME = re.compile(r"(data_batch_\d+|test_batch)\.bin")
MAX_DEFLATE_RATIO = 1040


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


def _checked_labels(path: Path, labels: Array) -> np.ndarray:
    values = np.array(labels.read())
    if values.max() > 9:
        raise DataError(
            f"{path} is not CIFAR-10: record {int(np.argmax(values > 9))} has the label "
            f"{values[values > 9][0]}, but the labels run from 0 to 9. Save other raw data as .npy."
        )
    return values


def _cifar_arrays(files: list[Path], prefix: str) -> dict[str, Array]:
    images, labels = [], []
    for path in files:
        count, rest = divmod(path.stat().st_size, CIFAR_RECORD.itemsize)
        if rest or not count:
            raise DataError(
                f"{path} is cut short, or is not CIFAR-10: its {path.stat().st_size:,} bytes are no whole "
                f"number of {CIFAR_RECORD.itemsize:,}-byte records. "
                "Copy it again, or save other raw data as .npy."
            )
        record = members("", mapped(path, 0, (count,), CIFAR_RECORD))
        images.append(record["images"])
        labels.append(replace(record["labels"], open=partial(_checked_labels, path, record["labels"])))
    return {f"{prefix}images": joined(images), f"{prefix}labels": joined(labels)} if files else {}


def read_cifar(path: Path) -> Contents:
    return Contents("CIFAR-10", _cifar_arrays([path], ""), [path], "images")


def read_cifar_folder(files: list[Path]) -> Contents:
    train = [file for file in files if file.name.startswith("data")]
    test = [file for file in files if file not in train]
    notes = [f"The folder holds {len(train)} of CIFAR-10's 5 training batches."] if len(train) != 5 else []
    arrays = _cifar_arrays(train, "train/") | _cifar_arrays(test, "test/")
    return Contents("CIFAR-10", arrays, files, "images", notes)
