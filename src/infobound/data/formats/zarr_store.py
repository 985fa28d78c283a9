"""Zarr stores, in a folder or zipped, which carry SCARR sets and ChipWhisperer 7 projects."""

import math
import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.chunks import MAX_CHUNK_BYTES, Chunks, chunk_bytes
from infobound.data.formats.contents import Array, Contents, byte_size, not_read, reading
from infobound.data.formats.views import Sliced, members
from infobound.data.matrix import CHUNK_BYTES
from infobound.errors import DataError, import_extra


def _root(path: Path, inner: str) -> Any:
    zarr = import_extra("zarr", "formats")
    store = zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path)
    return zarr.open(store, mode="r", path=inner)


class _Chunked(Sliced):
    def __init__(self, path: Path, inner: str, shape: tuple[int, ...]) -> None:
        with reading(path, "zarr"):
            self.path, self.source = path, _root(path, inner)
        super().__init__(shape, self.source.dtype)
        # Zarr is quick on many chunks at once, but keeps none, and a read may be a small part of a tall band.
        tall = byte_size((self.source.chunks[0], *shape[1:]), self.dtype) > CHUNK_BYTES // 4
        if tall and self.dtype.kind in "iuf" and chunk_bytes(self.source) <= MAX_CHUNK_BYTES:
            self.source = Chunks(self.source, shape)

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        with reading(self.path, "zarr"):
            return self.source[(slice(start, stop), *rest)]


def _shape(path: Path, node: Any, groups: dict[str, Any]) -> tuple[int, ...]:
    """ChipWhisperer allocates rows ahead, and counts those in use in the attribute `len`."""
    count = node.attrs.get("len", groups.get(node.path.rpartition("/")[0], {}).get("len"))
    if type(count) is not int:
        return node.shape
    if count < 0 or (count > node.shape[0] and names.plain(node.path) in names.TRACES):
        raise DataError(f"{path} is cut short: it counts {count:,} traces, but holds {node.shape[0]:,}.")
    return min(count, node.shape[0]), *node.shape[1:]


def _missing_chunks(node: Any, rows: int) -> bool:
    """Zarr reads a chunk whose file is missing as zeros."""
    grid = node.shards or node.chunks
    needed = math.prod(-(-size // step) for size, step in zip((rows, *node.shape[1:]), grid, strict=True))
    return node.nchunks_initialized < needed


def _read(path: Path, inner: str, files: list[Path]) -> Contents:
    arrays: dict[str, Array] = {}
    notes = []
    with reading(path, "zarr"), warnings.catch_warnings(action="ignore"):  # It warns of any stray file.
        root = _root(path, inner)
        nodes = dict(root.members(max_depth=None)) if hasattr(root, "members") else {"x": root}
        groups = {node.path: node.attrs for node in (root, *nodes.values()) if hasattr(node, "members")}
        for name, node in sorted(nodes.items()):
            if hasattr(node, "members"):
                continue
            if not node.shape:
                arrays[name] = Array.of(np.asarray(node[...]))
                continue
            shape = _shape(path, node, groups)
            arrays |= members(
                name, Array(shape, node.dtype, partial(_Chunked, path.absolute(), node.path, shape))
            )
            if len(shape) > 1 and _missing_chunks(node, shape[0]):
                notes.append(
                    f"Some chunks of '{name}' are not stored and read as {node.fill_value}. Check the copy."
                )
        attributes = [key for node in (root, *nodes.values()) for key in node.attrs if key != "len"]
    notes += not_read("attributes", path, attributes)
    if any(re.fullmatch(r"\d+/\d+/traces", name) for name in arrays):
        layout = "SCARR"
    else:
        layout = "ChipWhisperer 7" if {"traces", "plaintexts"} <= set(arrays) else "zarr"
    return Contents(layout, arrays, files, notes=notes)


def read(path: Path) -> Contents:
    return _read(
        path, "", [path, *sorted(file for file in path.rglob("*") if file.name in names.ZARR_MARKERS)]
    )


def read_zipped(path: Path, held: list[str]) -> Contents:
    roots = (
        folder
        for folder, _, name in (member.rpartition("/") for member in held)
        if name in names.ZARR_MARKERS
    )
    return _read(path, min(roots, key=len), [path])
