"""HDF5, which also carries ASCAD, ETS, lascar and MATLAB 7.3 files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, byte_size, mapped, not_read, reading
from infobound.data.formats.hdf5.deflated import Deflated, is_deflated, stored_as_is
from infobound.data.formats.hdf5.outside import broken_link, missing_filter, missing_source, sources
from infobound.data.formats.views import members
from infobound.errors import DataError

MAX_NAMES_A_GROUP = 4  # Links may lead to one group by endless ways.


def _file(path: Path) -> h5py.File:
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        if not (isinstance(error, BlockingIOError) or "already open" in str(error)):
            raise
        raise DataError(
            f"{path} is open for writing in another program. Close it there first. If that program has ended, "
            "release the file with: h5clear -s FILE"
        ) from error
    if file.mode != "r":  # This process writes to it, and HDF5 shares the handle.
        file.flush()
    return file


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    with reading(path, "HDF5"), _file(path) as file:
        yield file


def _open(path: Path, name: str) -> Any:
    with reading(path, "HDF5"):
        dataset = _file(path)[name]
        missing_filter(dataset)  # Loads the plug-ins in a worker too.
        return Deflated(dataset) if is_deflated(dataset) else dataset


def _array(path: Path, name: str, home: Path, dataset: h5py.Dataset) -> Array:
    """A memory map where the values lie plainly in their `home`: it needs no lock, so threads read at once."""
    shape, dtype = dataset.shape, dataset.dtype
    plain = (
        dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        and not dataset.external
        and dataset.id.get_storage_size() == byte_size(shape, dtype) > 0
        and stored_as_is(dataset)
    )
    shape, dtype = (*shape, *dtype.shape), dtype.base
    if plain:
        return mapped(home, dataset.id.get_offset(), shape, dtype)
    return Array(shape, dtype, partial(_open, path.absolute(), name))


@dataclass
class Walk:
    """Every array of a file under every name that leads to it. `special` may read a data set its own way."""

    path: Path
    special: Callable[[str, h5py.Dataset], bool] = lambda *_: False
    arrays: dict[str, Array] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    files: dict[Path, None] = field(default_factory=dict)
    kept_orders: set[str] = field(default_factory=set)
    other_attributes: dict[str, None] = field(default_factory=dict)
    _visits: Counter[int] = field(default_factory=Counter)

    def run(self) -> None:
        self.files[self.path] = None
        with opened(self.path) as file:
            self._group(file, "", ())

    def _group(self, group: h5py.Group, prefix: str, above: tuple[int, ...]) -> None:
        self._visits[identity := hash(group)] += 1
        if identity in above or self._visits[identity] > MAX_NAMES_A_GROUP:
            return
        if group["."].id.get_create_plist().get_link_creation_order():
            self.kept_orders.add(prefix.rstrip("/"))
        for key in group:
            name = f"{prefix}{key}"
            try:
                node = group[key]
            except (KeyError, RuntimeError, OSError):
                if (reason := broken_link(group, key)) is None:
                    raise
                self.unread[name] = reason
                continue
            if isinstance(node, h5py.Group) and not name.startswith("#"):  # MATLAB keeps cells in #refs#.
                self._group(node, f"{name}/", (*above, identity))
            elif isinstance(node, h5py.Dataset) and node.shape is not None and not self.special(name, node):
                self._dataset(name, node)
        self._attributes(group, prefix)

    def _dataset(self, name: str, dataset: h5py.Dataset) -> None:
        if reason := missing_filter(dataset) or missing_source(dataset):
            self.unread[name] = reason
            return
        home = Path(dataset.file.filename)
        self.files |= dict.fromkeys([home, *sources(dataset)])
        for member, array in members(name, _array(self.path, name, home, dataset)).items():
            self.arrays[member] = replace(array, identity=(hash(dataset), member[len(name) :]))
        self._attributes(dataset, f"{name}/")

    def _attributes(self, node: Any, prefix: str) -> None:
        """A key or a plaintext that is saved as an attribute."""
        for key in node.attrs:
            if isinstance(key, str) and names.plain(key) in names.COMMON:
                self.arrays.setdefault(prefix + key, Array.of(np.asarray(node.attrs[key])))
            elif key != "simulation":  # How `simulate` made the file.
                self.other_attributes[str(key)] = None


def read(path: Path) -> Contents:
    walk = Walk(path)
    walk.run()
    if "Profiling_traces/traces" in walk.arrays:
        layout = "ASCAD"
    elif "leakages" in walk.arrays:
        layout = "lascar"
    else:
        layout = "ETS" if path.suffix.lower() == ".ets" else "HDF5"
    notes = not_read("attributes", path, walk.other_attributes)
    return Contents(
        layout, walk.arrays, list(walk.files), notes=notes, unread=walk.unread, kept_orders=walk.kept_orders
    )
