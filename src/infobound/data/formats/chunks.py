"""Arrays that are stored in compressed chunks, of which the recently unpacked ones are kept."""

import functools
import itertools
import math
import threading
import weakref
from collections import deque
from typing import Any, ClassVar

import numpy as np

from infobound.data.formats.views import Sliced

KEPT_BYTES = 256 << 20  # Up to this size an array is unpacked only once, however many passes a job makes.
MAX_CHUNK_BYTES = 32 << 20
STACK_BYTES = 48 << 10


class _Slot:
    def __init__(self, *_key: object) -> None:
        self.lock, self.values = threading.Lock(), np.empty(0)


class Chunks(Sliced):
    """`source` has `chunks`, `dtype` and slicing. Small chunks are handled in stacks, one below the other."""

    # The many files of one capture share a cache, which goes with the last of them.
    _caches: ClassVar[weakref.WeakValueDictionary[int, Any]] = weakref.WeakValueDictionary()

    def __init__(self, source: Any, shape: tuple[int, ...]) -> None:
        super().__init__(shape, source.dtype)
        stacked = max(1, STACK_BYTES // chunk_bytes(source))
        self.source, self.chunk_shape = source, (stacked * source.chunks[0], *source.chunks[1:])
        size = stacked * chunk_bytes(source)
        cache = self._caches.setdefault(size, functools.lru_cache(KEPT_BYTES // size)(_Slot))
        self._slot = functools.partial(cache, object())

    def unpack(self, corner: tuple[int, ...]) -> np.ndarray:
        return self.source[
            tuple(slice(start, start + size) for start, size in zip(corner, self.chunk_shape, strict=True))
        ]

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        wanted = [
            range(length)[part] for length, part in zip(self.shape, (slice(start, stop), *rest), strict=True)
        ]
        values = np.empty(tuple(map(len, wanted)), self.dtype)
        waiting = deque(
            (overlaps, False) for overlaps in itertools.product(*map(_overlaps, wanted, self.chunk_shape))
        )
        while waiting:
            overlaps, patiently = waiting.popleft()
            corner, source, target = zip(*overlaps, strict=True)
            slot = self._slot(corner)
            if not slot.lock.acquire(blocking=patiently):  # While another thread unpacks it, do the others.
                waiting.append((overlaps, True))
                continue
            try:
                if slot.values.size == 0:
                    slot.values = self.unpack(corner)
            finally:
                slot.lock.release()
            values[target] = slot.values[source]
        return values


def chunk_bytes(source: Any) -> int:
    return math.prod(source.chunks) * source.dtype.itemsize


def _overlaps(wanted: range, length: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, for each chunk that holds some of `wanted`: its start, and that part in it and in `wanted`."""
    overlaps = []
    for start in range(wanted.start // length * length, wanted.stop, length):
        low, high = max(start, wanted.start), min(start + length, wanted.stop)
        overlaps.append(
            (start, slice(low - start, high - start), slice(low - wanted.start, high - wanted.start))
        )
    return overlaps
