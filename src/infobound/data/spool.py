"""Room for what grows with the rows of a file, which may be more than memory holds."""

import math
import shutil
import tempfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from infobound.errors import DataError
from infobound.runtime.parallel import spans

IN_MEMORY_BYTES = 64 << 20


class NoRoomError(DataError):
    """The temporary folder cannot take the values."""


def has_room(size: int) -> bool:
    """Whether so many bytes would leave half of the temporary folder's room free."""
    try:
        return 2 * size < shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # No folder is writable.
        return False


class Spool:
    """Collects decoded bytes: in memory while they are few, and else in a nameless temporary file."""

    def __init__(self, in_memory_bytes: int | None = None) -> None:
        self.size, self._in_memory_bytes = 0, IN_MEMORY_BYTES if in_memory_bytes is None else in_memory_bytes
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def write(self, piece: Any) -> None:
        self.size += memoryview(piece).nbytes
        if self.size <= self._in_memory_bytes:
            self._memory += memoryview(piece)
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(self._memory)
                self._memory = bytearray()
            self._file.write(piece)
            self._file.flush()
        except OSError as error:
            raise NoRoomError(
                f"Cannot unpack the data into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def array(self, dtype: np.dtype) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(memoryview(self._memory).toreadonly(), dtype)
        with self._file:
            return np.asarray(np.memmap(self._file, dtype, "r"))


def collect(
    parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: Any, in_memory_bytes: int | None = None
) -> np.ndarray:
    """The parts end to end: in memory while they are small, and else in a temporary file if there is room."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > (in_memory_bytes or IN_MEMORY_BYTES) and has_room(size):
        spool = Spool(0)
        for part in parts:
            spool.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8))
        return spool.array(np.dtype(dtype)).reshape(shape)
    whole, start = np.empty(shape, dtype), 0
    for part in parts:
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def take_rows(values: np.ndarray, rows: Any) -> np.ndarray:
    """`values[rows]`. What a mask keeps of a large array goes to a temporary file: a job has many such arrays."""
    mask = isinstance(rows, np.ndarray) and rows.dtype == bool and rows.shape == values.shape[:1]
    if not mask or values.nbytes <= IN_MEMORY_BYTES // 4 or values.dtype.kind not in "biuf":
        return values[rows]
    parts = (values[span][rows[span]] for span in spans(len(rows), 1 << 16))
    return collect(
        parts, (int(np.count_nonzero(rows)), *values.shape[1:]), values.dtype, IN_MEMORY_BYTES // 4
    )
