"""HDF5, which also carries ASCAD, ETS, lascar and MATLAB 7.3 files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from infobound.data.formats.contents import Array, Contents, byte_size, mapped, reading
from infobound.data.formats.hdf5.deflated import Deflated, is_deflated, stored_as_is
from infobound.data.formats.views import members


def _open(path: Path, name: str) -> Any:
    with reading(path, "HDF5"):
        dataset = h5py.File(path, "r")[name]
        return Deflated(dataset) if is_deflated(dataset) else dataset


def _array(path: Path, dataset: h5py.Dataset) -> Array:
    """A memory map where the values lie plainly in the file: it needs no lock, so threads read at once."""
    shape, dtype = dataset.shape, dataset.dtype
    plain = (
        dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        and not dataset.external
        and dataset.id.get_storage_size() == byte_size(shape, dtype) > 0
        and stored_as_is(dataset)
    )
    shape, dtype = (*shape, *dtype.shape), dtype.base
    if plain:
        return mapped(path, dataset.id.get_offset(), shape, dtype)
    return Array(shape, dtype, partial(_open, path.absolute(), dataset.name))


def arrays_in(path: Path, wanted: Callable[[h5py.Dataset], bool] = lambda _: True) -> dict[str, Array]:
    arrays: dict[str, Array] = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None and wanted(node):
            arrays.update(members(str(name), _array(path, node)))

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        file.visititems(visit)
    return arrays


def read(path: Path) -> Contents:
    arrays = arrays_in(path)
    if "Profiling_traces/traces" in arrays:
        layout = "ASCAD"
    elif "leakages" in arrays:
        layout = "lascar"
    else:
        layout = "ETS" if path.suffix.lower() == ".ets" else "HDF5"
    return Contents(layout, arrays, [path])
