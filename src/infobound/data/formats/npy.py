"""NumPy's .npy and .npz files. Pickled arrays are never loaded."""

import struct
import tokenize
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from infobound.data.formats.contents import (
    Array,
    Contents,
    byte_size,
    check_length,
    mapped,
    not_read,
    packed,
    reading,
)
from infobound.data.formats.views import members, transposed
from infobound.errors import DataError

HEADER_FAULTS = (tokenize.TokenError, SyntaxError)
PICKLED = "holds pickled Python objects, which are never loaded, since they can run code"


class PickledError(DataError):
    """The array holds Python objects."""


def _described(
    stream: IO[bytes], name: str, locate: Callable[[int, tuple[int, ...], np.dtype], Array]
) -> Array:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    with warnings.catch_warnings(
        action="ignore"
    ):  # NumPy remarks on headers from Python 2, as in old captures.
        shape, by_columns, dtype = read_header(stream)
    if dtype.hasobject:
        raise PickledError(
            f"{name} {PICKLED}. Save it as a plain array of numbers or text, with rows of one length."
        )
    if min(shape, default=0) < 0 or dtype.itemsize == 0 or dtype.shape:
        raise ValueError(f"its header gives the shape {shape} and the type {dtype}")
    array = locate(stream.tell(), shape[::-1] if by_columns else shape, dtype)
    return transposed(array) if by_columns else array


def file_array(path: Path) -> Array:
    with reading(path, "a .npy file", *HEADER_FAULTS), path.open("rb") as stream:
        array = _described(stream, str(path), partial(mapped, path))
        if rest := path.stat().st_size - stream.tell() - byte_size(array.shape, array.dtype):
            raise DataError(
                f"{path} holds {rest:,} bytes more than its header says, as when np.save writes to one file several "
                "times. Save all of it as one array."
            )
    return array


@contextmanager
def _open_member(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        yield stream


def member_array(path: Path, archive: zipfile.ZipFile, member: str) -> Array:
    """A .npy file inside a zip archive: mapped when it is stored as it is."""
    entry, name = archive.getinfo(member), f"{member} in {path}"

    def locate(offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        check_length(name, entry.file_size, offset + byte_size(shape, dtype))
        if entry.compress_type != zipfile.ZIP_STORED:
            return packed(partial(_open_member, path.absolute(), member), name, offset, shape, dtype)
        with path.open("rb") as raw:
            raw.seek(entry.header_offset + 26)  # The lengths of the entry's name and extra field.
            start = entry.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
        return mapped(path, start + offset, shape, dtype)

    with reading(name, "a .npy file", *HEADER_FAULTS), archive.open(entry) as stream:
        return _described(stream, name, locate)


def read_npy(path: Path) -> Contents:
    array = file_array(path)
    return Contents("NumPy array", members("" if array.dtype.names else "x", array), [path])


def read_npz(path: Path, archive: zipfile.ZipFile) -> Contents:
    arrays: dict[str, Array] = {}
    unread = {}
    held = [name for name in archive.namelist() if not (name.startswith("__MACOSX/") or name.endswith("/"))]
    if twice := [name for name, count in Counter(held).items() if count > 1]:
        raise DataError(f"{path} holds {twice[0]} more than once. Give each array a name of its own.")
    for name in held:
        try:
            if name.endswith(".npy"):
                arrays |= members(name[:-4], member_array(path, archive, name))
        except PickledError:
            unread[name[:-4]] = PICKLED
    notes = not_read("files", path, (name for name in held if not name.endswith(".npy")))
    return Contents("NumPy archive", arrays, [path], notes=notes, unread=unread)
