"""MATLAB files: up to version 7 through SciPy, and version 7.3 as HDF5 with the axes reversed."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, reading
from infobound.data.formats.views import transposed

_TYPES = {"double": "float64", "single": "float32", "logical": "uint8"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}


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


def _read_classic(path: Path) -> dict[str, Array]:
    import scipy.io

    arrays = {}
    with reading(path, "MATLAB", scipy.io.matlab.MatReadError, UnboundLocalError):
        variables = scipy.io.whosmat(path)
    for name, shape, kind in variables:
        if kind in _TYPES:
            opener = partial(_variable, path.absolute(), name, _TYPES[kind])
            arrays[name] = Array(shape, np.dtype(_TYPES[kind]), opener, in_memory=True)
        elif kind in ("struct", "cell", "char"):
            arrays |= _flattened(name, _variable(path, name))
    return arrays


def _read_hdf5(path: Path) -> dict[str, Array]:
    from infobound.data.formats import hdf5

    texts = set()

    def wanted(dataset: Any) -> bool:
        if dataset.attrs.get("MATLAB_class") == b"char":
            texts.add(dataset.name[1:])
        return not (
            dataset.name.startswith("/#") or dataset.dtype.hasobject or "MATLAB_empty" in dataset.attrs
        )

    arrays = {name: transposed(array) for name, array in hdf5.arrays_in(path, wanted).items()}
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
