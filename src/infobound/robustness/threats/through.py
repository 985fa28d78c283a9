"""Reading a frozen linear map, from an array, a fitted layer or a file."""

import os
import warnings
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
    holder = source if any(hasattr(source, name) for name in ("forward", "components_")) else None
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
    found = LinearMap(matrix.reshape(-1, width) if np.prod(matrix.shape[1:]) == width else matrix.T)
    if hasattr(holder, "forward") or hasattr(holder, "transform"):
        _require_linear(holder, matrix, width)
    return found, files


def _require_linear(holder: Any, matrix: np.ndarray, width: int) -> None:
    """A convolution, a norm or a factor analysis has such a matrix too, but sees more than its rows."""
    sees_rows = matrix.shape[1:] == (width,) and getattr(holder, "in_features", None) == width
    if hasattr(holder, "components_") and matrix.shape[1:] == (width,):
        basis = np.linalg.qr(matrix.T.astype(np.float64))[0]
        move = np.random.default_rng(0).uniform(-1, 1, width)
        seen = basis @ (basis.T @ move)
        start = 1 + np.abs(move).max() + np.abs(seen).max()  # Some take no negative values.
        with warnings.catch_warnings(action="ignore"):
            still, moved, hidden = holder.transform(start + np.array([0 * move, seen, move - seen]))
        sees_rows = np.linalg.norm(hidden - still) <= 1e-3 * np.linalg.norm(moved - still)
    if not sees_rows:
        raise DataError(
            f"This {type(holder).__name__} does not see a point's {width:,} values through the rows of its matrix "
            f"alone. Give the map (--through) as a matrix of outputs x {width:,}, a fitted PCA or a Linear layer."
        )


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
