"""Reading a frozen linear map, from an array, a fitted layer or a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.detection import read_contents
from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.projected import LinearMap

HOLDERS = ("components_", "weight")  # Where scikit-learn and torch keep the matrix.


def read_map(source: Any, width: int) -> tuple[LinearMap, tuple[str, ...]]:
    """The map for points of `width` values, and the files that were read. A file may end in ":NAME"."""
    files: tuple[str, ...] = ()
    if isinstance(source, str | os.PathLike):
        source, files = _from_file(os.fspath(source), width)
    source = next((getattr(source, name) for name in HOLDERS if hasattr(source, name)), source)
    source = source.detach().cpu().double() if hasattr(source, "detach") else source
    try:
        matrix = np.atleast_2d(np.asarray(source.toarray() if hasattr(source, "toarray") else source))
    except ValueError:
        matrix = np.empty(0, object)
    if matrix.dtype.kind not in "biuf":
        raise DataError("The map (--through) must be a matrix of numbers, a fitted PCA or a Linear layer.")
    if not _fits(matrix.shape, width):
        raise DataError(
            f"The map (--through) has the shape {matrix.shape}, but a point has {width:,} values. "
            f"Give outputs x {width:,}."
        )
    return LinearMap(matrix.reshape(-1, width) if np.prod(matrix.shape[1:]) == width else matrix.T), files


def _fits(shape: tuple[int, ...], width: int) -> bool:
    return len(shape) > 1 and 0 not in shape and (np.prod(shape[1:]) == width or shape[:-1] == (width,))


def _from_file(text: str, width: int) -> tuple[np.ndarray, tuple[str, ...]]:
    path, name = Path(text).expanduser(), None
    if not path.exists() and Path(text.rpartition(":")[0]).is_file():
        path, name = Path(text.rpartition(":")[0]), text.rpartition(":")[2]
    contents = read_contents(path)
    files = tuple(map(str, contents.files))
    if contents.holds == "columns":
        kept = [
            name for name in contents.arrays if not names.ROW_NUMBERS.fullmatch(names.column_identifier(name))
        ]
        return np.column_stack([contents.arrays[name].read() for name in kept]), files
    held = list(contents.arrays)
    fitting = [one for one in held if len(held) == 1 or _fits(contents.arrays[one].shape, width)]
    chosen = fitting if name is None else [one for one in held if one == name]
    if len(chosen) != 1:
        raise DataError(
            f"Cannot tell which array of {path} is the map of {width:,} values. Name it, as in "
            f"--through {path}:NAME. It holds: {', '.join((fitting or held)[:20])}."
        )
    return contents.arrays[chosen[0]].read(), files
