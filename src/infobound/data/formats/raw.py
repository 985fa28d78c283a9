"""Samples without a header, whose type and number the user states."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.data.formats.contents import Contents, mapped
from infobound.errors import DataError

# A type says its size: a bare "int" or "float" has 64 bits in NumPy, and 32 in C.
_TYPE = re.compile(r"(u?int|float)[0-9]+|[<>]?[iuf][1248]")
HOW = "If it holds raw samples, state their type and the number in a trace, as in --dtype int16 --width 5000."


@dataclass(frozen=True)
class Stated:
    """What the user says of a file that does not say it itself."""

    dtype: np.dtype | None = None
    width: int | None = None

    @classmethod
    def checked(cls, dtype: Any, width: int | None) -> "Stated":
        kind = None
        if not isinstance(dtype, str | None) or _TYPE.fullmatch(dtype or ""):
            with contextlib.suppress(TypeError, ValueError):
                kind = np.dtype(dtype)
        if dtype is not None and (kind is None or kind.kind not in "iuf"):
            raise DataError(
                f"'{dtype}' is no type of sample. Write int8, uint16, float32 and so on, or >i2 for big-endian."
            )
        return cls(kind, None if width is None else whole("width", width, 1))


def read(path: Path, stated: Stated) -> Contents:
    if stated.dtype is None or stated.width is None:
        raise DataError(f"{path} is read as raw samples only with both --dtype and --width.")
    size, row_bytes = path.stat().st_size, stated.width * stated.dtype.itemsize
    if size % row_bytes:
        raise DataError(
            f"{path} has {size:,} bytes, which is no whole number of traces of {stated.width:,} "
            f"{stated.dtype.name} samples ({row_bytes:,} bytes). Check --dtype and --width, and remove any header."
        )
    values = mapped(path, 0, (size // row_bytes, stated.width), stated.dtype)
    return Contents("raw binary", {f"raw {stated.dtype.name}": values}, [path])
