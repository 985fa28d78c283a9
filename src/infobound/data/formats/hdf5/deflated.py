"""Deflated HDF5 datasets, unpacked chunk by chunk outside h5py's lock, so that threads share the work."""

from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from infobound.data.formats.chunks import MAX_CHUNK_BYTES, Chunks, chunk_bytes

MIN_CHUNK_BYTES = 1 << 10  # Smaller chunks cost more in Python than they gain.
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
        and MIN_CHUNK_BYTES <= chunk_bytes(dataset) <= MAX_CHUNK_BYTES
        and stored_as_is(dataset)
    )


class Deflated(Chunks):
    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset, dataset.shape)
        self._shuffled, self._height = SHUFFLE in _filters(dataset), dataset.chunks[0]
        self._size = chunk_bytes(dataset)

    def unpack(self, corner: tuple[int, ...]) -> np.ndarray:
        tops = range(corner[0], min(corner[0] + self.chunk_shape[0], self.shape[0]), self._height)
        try:
            stored = [self.source.id.read_direct_chunk((top, *corner[1:])) for top in tops]
            unpacked = np.frombuffer(b"".join(self._inflate(*chunk) for chunk in stored), np.uint8)
        except UNREADABLE:  # What is unwritten, unfiltered or damaged is left to h5py.
            return super().unpack(corner)
        if self._shuffled:
            unpacked = np.stack(
                list(unpacked.reshape(len(tops), self.dtype.itemsize, -1).swapaxes(0, 1)), axis=2
            )
        return unpacked.ravel().view(self.dtype).reshape(-1, *self.chunk_shape[1:])

    def _inflate(self, skipped_filters: int, packed: bytes) -> bytes:
        stream = isal_zlib.decompressobj()
        unpacked = stream.decompress(packed, self._size + 1)
        if skipped_filters or not stream.eof or len(unpacked) != self._size:
            raise OSError("The chunk is no deflated stream of its size.")
        return unpacked
