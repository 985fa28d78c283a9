"""Deflated HDF5 datasets, unpacked chunk by chunk outside h5py's lock, so that threads share the work."""

import contextlib
import functools
import itertools
import math
import weakref
from typing import Any, ClassVar

import h5py
import numpy as np
from isal import isal_zlib

from infobound.data.formats.views import Sliced

KEPT_BYTES = 256 << 20  # Up to this size a dataset is unpacked only once, however many passes a job makes.
CHUNK_BYTES = range(1 << 10, 32 << 20)  # Smaller chunks cost more in Python than they gain.
UNREADABLE: Any = OSError, RuntimeError, MemoryError, isal_zlib.error
DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


def stored_as_is(dataset: h5py.Dataset) -> bool:
    """Whether the values have the same bytes in the file as in NumPy."""
    return not dataset.dtype.hasobject and dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype, logical=True
    )


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def is_deflated(dataset: h5py.Dataset) -> bool:
    return (
        dataset.dtype.kind in "iuf"
        and _filters(dataset) in ([DEFLATE], [SHUFFLE, DEFLATE])
        and math.prod(dataset.chunks) * dataset.dtype.itemsize in CHUNK_BYTES
        and stored_as_is(dataset)
    )


class Deflated(Sliced):
    # The many files of one capture share a cache, which goes with the last of them.
    _caches: ClassVar[weakref.WeakValueDictionary[int, Any]] = weakref.WeakValueDictionary()

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.shape, dataset.dtype)
        self._dataset, self._shuffled, self._chunk_shape = (
            dataset,
            SHUFFLE in _filters(dataset),
            dataset.chunks,
        )
        self._size = math.prod(dataset.chunks) * self.dtype.itemsize
        cache = functools.lru_cache(KEPT_BYTES // self._size)(lambda owner, corner: owner()._unpack(corner))
        self._chunk = functools.partial(self._caches.setdefault(self._size, cache), weakref.ref(self))

    def _unpack(self, corner: tuple[int, ...]) -> np.ndarray:
        # What is unwritten, unfiltered or damaged is left to h5py.
        with contextlib.suppress(*UNREADABLE):
            skipped_filters, packed = self._dataset.id.read_direct_chunk(corner)
            stream = isal_zlib.decompressobj()
            unpacked = np.frombuffer(stream.decompress(packed, self._size + 1), np.uint8)
            if not skipped_filters and stream.eof and len(unpacked) == self._size:
                if self._shuffled:
                    unpacked = np.stack(list(unpacked.reshape(self.dtype.itemsize, -1)), axis=1).ravel()
                return unpacked.view(self.dtype).reshape(self._chunk_shape)
        return self._dataset[tuple(map(slice, corner, np.add(corner, self._chunk_shape)))]

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        wanted = [
            range(length)[part] for length, part in zip(self.shape, (slice(start, stop), *rest), strict=True)
        ]
        values = np.empty(tuple(map(len, wanted)), self.dtype)
        for overlaps in itertools.product(*map(_overlaps, wanted, self._chunk_shape)):
            corner, source, target = zip(*overlaps, strict=True)
            values[target] = self._chunk(corner)[source]
        return values


def _overlaps(wanted: range, length: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, for each chunk that holds some of `wanted`: its start, and that part in it and in `wanted`."""
    overlaps = []
    for start in range(wanted.start // length * length, wanted.stop, length):
        low, high = max(start, wanted.start), min(start + length, wanted.stop)
        overlaps.append(
            (start, slice(low - start, high - start), slice(low - wanted.start, high - wanted.start))
        )
    return overlaps
