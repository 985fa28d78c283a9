"""Where each of many whole numbers stands in a list, in constant time."""

import numpy as np

from infobound.runtime.jit import jit


@jit
def _probe(table: np.ndarray, keys: np.ndarray, key: int) -> np.uint64:
    """The slot that holds the key's position, or else the empty one where it would go."""
    last = np.uint64(len(table) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    slot = (slot ^ slot >> np.uint64(32)) & last
    while table[slot] < len(keys) and keys[table[slot]] != key:
        slot = slot + np.uint64(1) & last
    return slot


@jit
def _fill(table: np.ndarray, keys: np.ndarray) -> None:
    for position in range(len(keys)):
        table[_probe(table, keys, keys[position])] = position


@jit
def _find(table: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    positions = np.empty(len(wanted), table.dtype)
    for place in range(len(wanted)):
        positions[place] = table[_probe(table, keys, wanted[place])]
    return positions


class KeyIndex:
    """`keys` are int64 from 0 to below `limit`. They index a table directly unless that would be mostly empty."""

    def __init__(self, keys: np.ndarray, limit: int) -> None:
        self._keys, self._direct = keys, limit <= 16 * len(keys) + (1 << 16)
        self._table = np.full(limit if self._direct else 2 << len(keys).bit_length(), len(keys), np.uint32)
        if self._direct:
            self._table[keys] = np.arange(len(keys))
        else:
            _fill(self._table, keys)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """Each one's position among the keys, or their number if it is none of them."""
        return self._table.take(wanted) if self._direct else _find(self._table, self._keys, wanted)
