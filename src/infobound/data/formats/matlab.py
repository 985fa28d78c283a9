"""MATLAB files: up to version 7 through SciPy, and version 7.3 as HDF5 with the axes reversed."""

import math
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import transposed

_TYPES = {"double": "float64", "single": "float32", "logical": "uint8"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
_MATRIX, _COMPRESSED, _COMPLEX = 14, 15, 0x800
_VALUE_TAGS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18)


def _flat(array: Array) -> np.ndarray:
    return array.read().reshape(-1)


def _without_spare_axis(array: Array) -> Array:
    """MATLAB has no vectors, only matrices of one row or one column."""
    if len(array.shape) != 2 or 1 not in array.shape:
        return array
    return Array((math.prod(array.shape),), array.dtype, partial(_flat, array), in_memory=True)


def _variable(path: Path, name: str, dtype: str | None = None) -> Any:
    import scipy.io

    with reading(path, "MATLAB", scipy.io.matlab.MatReadError, UnboundLocalError):
        value = scipy.io.loadmat(path, variable_names=[name], simplify_cells=dtype is None)[name]
    # MATLAB stores whole doubles in narrower types.
    return value if dtype is None or value.dtype.kind == "c" else value.astype(dtype, copy=False)


def _flattened(name: str, value: Any) -> dict[str, Array]:
    """A struct's members, an array of structs member by member, or a cell array of like entries."""
    if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        value = {key: [entry[key] for entry in value] for key in value[0]}
    if isinstance(value, dict):
        return {inner: a for key in value for inner, a in _flattened(f"{name}/{key}", value[key]).items()}
    try:
        values = np.array(value.tolist()) if getattr(value, "dtype", None) == "O" else np.asarray(value)
    except ValueError:
        return {}
    return {} if values.dtype.hasobject else {name: Array.of(values)}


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


def _read_classic(path: Path) -> dict[str, Array]:
    import scipy.io

    arrays = {}
    with reading(path, "MATLAB", scipy.io.matlab.MatReadError, UnboundLocalError, struct.error):
        _check_tags(path)
        variables = scipy.io.whosmat(path)
    for name, shape, kind in variables:
        if kind in _TYPES:
            opener = partial(_variable, path.absolute(), name, _TYPES[kind])
            arrays[name] = Array(shape, np.dtype(_TYPES[kind]), opener, in_memory=True)
        elif kind in ("struct", "cell", "char"):
            arrays |= _flattened(name, _variable(path, name))
    return arrays


def _read_hdf5(path: Path) -> dict[str, Array]:
    from infobound.data.formats.hdf5 import reader

    texts = set()

    def wanted(dataset: Any) -> bool:
        if dataset.attrs.get("MATLAB_class") == b"char":
            texts.add(dataset.name[1:])
        return not (
            dataset.name.startswith("/#") or dataset.dtype.hasobject or "MATLAB_empty" in dataset.attrs
        )

    arrays = {name: transposed(array) for name, array in reader.arrays_in(path, wanted).items()}
    for name in texts & set(arrays):
        codes = np.ascontiguousarray(arrays[name].read(), np.uint32)
        arrays[name] = Array.of(codes.view(f"U{codes.shape[-1]}")[..., 0])
    return arrays


def read(path: Path) -> Contents:
    with path.open("rb") as stream:
        is_hdf5 = stream.read(516)[512:] == b"\x89HDF"
    arrays = _read_hdf5(path) if is_hdf5 else _read_classic(path)
    arrays = {name: _without_spare_axis(array) for name, array in arrays.items()}
    return Contents("MATLAB 7.3" if is_hdf5 else "MATLAB", arrays, [path])
