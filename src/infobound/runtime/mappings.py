"""Mapped files that shrink while they are read. The system answers a read past the end with a bus error."""

import ctypes
import mmap
import os
import signal
import weakref
from pathlib import Path

from infobound.errors import DataError

_watched: weakref.WeakKeyDictionary[mmap.mmap, tuple[Path, int]] = weakref.WeakKeyDictionary()


def watch(mapping: mmap.mmap, path: Path, end: int) -> None:
    """Note that the mapping needs the first `end` bytes of its file."""
    _watched[mapping] = path, end


def check(mapping: mmap.mmap) -> None:
    path, end = _watched.get(mapping, (None, 0))
    if path and mapping.size() < end:
        raise DataError(f"{path} was cut short while it was being read. Run again once nothing writes to it.")


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_bus_error(_signal: int) -> None:
    message = "A file became unreadable while it was being read (a bus error). Check its disk, and run again."
    try:
        for reference in _watched.keyrefs():
            if (mapping := reference()) is not None:
                check(mapping)
    except DataError as error:
        message = str(error)
    finally:
        os.write(2, f"Error: {message}\n".encode(errors="backslashreplace"))
        os._exit(1)


def exit_on_bus_error() -> None:
    """For a program of our own. A handler set through `signal` would run only after the read, which never ends."""
    if hasattr(signal, "SIGBUS"):
        ctypes.CDLL(None).signal(int(signal.SIGBUS), _on_bus_error)
