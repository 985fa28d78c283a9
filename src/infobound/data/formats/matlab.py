"""MATLAB files: up to version 7 through SciPy, and version 7.3 as HDF5 with the axes reversed."""

import contextlib
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import rearranged, transposed
from infobound.errors import DataError

_TYPES = {"double": "float64", "single": "float32", "logical": "uint8"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
MAX_CELL_DEPTH = 2
_MATRIX, _COMPRESSED, _COMPLEX = 14, 15, 0x800
_VALUE_TAGS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18)


def _without_spare_axis(array: Array) -> Array:
    """MATLAB has no vectors, only matrices of one row or one column."""
    if len(array.shape) != 2 or 1 not in array.shape:
        return array
    return rearranged(array, np.ravel)


def _variable(path: Path, name: str, dtype: str | None = None) -> Any:
    import scipy.io

    with reading(path, "MATLAB", scipy.io.matlab.MatReadError, UnboundLocalError):
        value = scipy.io.loadmat(path, variable_names=[name], simplify_cells=dtype is None)[name]
    # MATLAB stores whole doubles in narrower types.
    return value if dtype is None or value.dtype.kind == "c" else value.astype(dtype, copy=False)


def _flattened(name: str, value: Any, unread: dict[str, str]) -> dict[str, Array]:
    """A struct's members, an array of structs member by member, or a cell array of like entries."""
    if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        value = {key: [entry.get(key) for entry in value] for key in value[0]}
    if isinstance(value, dict):
        parts = (_flattened(f"{name}/{key}", member, unread) for key, member in value.items())
        return {inner: array for part in parts for inner, array in part.items()}
    with contextlib.suppress(ValueError):
        values = np.array(value.tolist()) if getattr(value, "dtype", None) == "O" else np.asarray(value)
        if not values.dtype.hasobject:
            return {name: Array.of(values)}
    unread[name] = "holds cells that differ in size or kind"
    return {}


def _elements(stream: IO[bytes], start: int, end: int, order: str) -> Iterator[tuple[int, int, int]]:
    """The type, start and size of each tagged element of a version 5 file between two offsets."""
    while start < end:
        stream.seek(start)
        kind, size = struct.unpack(f"{order}II", stream.read(8))
        if kind >> 16:  # A small element shares eight bytes with its tag.
            yield kind & 0xFFFF, start + 4, kind >> 16
            size = 0
        elif start + 8 + size > end:
            raise ValueError("a variable runs past its end")
        else:
            yield kind, start + 8, size
        start += 8 + (size if kind == _COMPRESSED else -(-size // 8) * 8)


def _check_matrix(stream: IO[bytes], start: int, size: int, order: str) -> None:
    """SciPy trusts the tags inside a variable, and a damaged one would crash the process."""
    parts = list(_elements(stream, start, start + size, order))
    stream.seek(start + 8)
    (flags,) = struct.unpack(f"{order}I", stream.read(4))
    plain = [kind in _VALUE_TAGS for kind, _, _ in parts]
    needed = {4: 4, 5: 6, **dict.fromkeys(range(6, 16), 4)}.get(flags & 0xFF)  # Text, sparse and numeric.
    if needed and (len(parts) != needed + bool(flags & _COMPLEX) or not all(plain)):
        raise ValueError("the parts of a variable do not fit its class")
    for kind, inner_start, inner_size in parts:
        if kind == _MATRIX and inner_size:
            _check_matrix(stream, inner_start, inner_size, order)


def _check_tags(path: Path) -> None:
    with path.open("rb") as stream:
        order = {b"IM": "<", b"MI": ">"}.get(stream.read(128)[126:])
        if order is None:  # Version 4 has no tags.
            return
        for kind, start, size in _elements(stream, 128, path.stat().st_size, order):
            if kind == _MATRIX:
                _check_matrix(stream, start, size, order)


def _read_classic(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    import scipy.io

    arrays: dict[str, Array] = {}
    unread: dict[str, str] = {}
    with reading(path, "MATLAB", scipy.io.matlab.MatReadError, UnboundLocalError, struct.error):
        _check_tags(path)
        variables = scipy.io.whosmat(path)
    for name, shape, kind in variables:
        if kind in _TYPES:
            opener = partial(_variable, path.absolute(), name, _TYPES[kind])
            arrays[name] = Array(shape, np.dtype(_TYPES[kind]), opener, in_memory=True)
        elif kind in ("struct", "cell", "char"):
            arrays |= _flattened(name, _variable(path, name), unread)
        elif not name.startswith("__"):
            unread[name] = f"is of MATLAB's kind '{kind}', and not a full matrix"
    return arrays, unread


def _value(dataset: Any, depth: int = 0) -> Any:
    """Text, numbers or cells of version 7.3, as SciPy gives those of the older versions."""
    import h5py

    if not isinstance(dataset, h5py.Dataset) or "MATLAB_empty" in dataset.attrs or depth > MAX_CELL_DEPTH:
        return None
    values = np.asarray(dataset[...]).T
    if values.dtype.hasobject:
        file = dataset.file
        return [_value(file[cell], depth + 1) if cell else None for cell in values.ravel()]
    if dataset.attrs.get("MATLAB_class") == b"char":
        return np.ascontiguousarray(values, np.uint32).view(f"U{values.shape[-1]}")[..., 0].squeeze()
    return values.squeeze()


def _read_hdf5(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    from infobound.data.formats.hdf5.reader import Walk

    decoded: dict[str, Array] = {}

    def special(name: str, dataset: Any) -> bool:
        if "MATLAB_empty" in dataset.attrs:
            return True
        if "MATLAB_object_decode" in dataset.attrs:
            walk.unread[name] = (
                "is a MATLAB object, such as a string or a table, and not a matrix or char array"
            )
        elif dataset.dtype.hasobject or dataset.attrs.get("MATLAB_class") == b"char":
            decoded.update(_flattened(name, _value(dataset), walk.unread))
        else:
            return False
        return True

    walk = Walk(path, special)
    walk.run()
    return {name: transposed(array) for name, array in walk.arrays.items()} | decoded, walk.unread


def read(path: Path) -> Contents:
    with path.open("rb") as stream:
        head = stream.read(516)
    if head.startswith(b"# Created by Octave"):
        raise DataError(f"{path} is in Octave's text format. Save it with: save -v7")
    is_hdf5 = head[512:] == b"\x89HDF"
    arrays, unread = _read_hdf5(path) if is_hdf5 else _read_classic(path)
    arrays = {name: _without_spare_axis(array) for name, array in arrays.items()}
    return Contents("MATLAB 7.3" if is_hdf5 else "MATLAB", arrays, [path], unread=unread)
