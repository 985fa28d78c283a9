"""The cells of a histogram: which one a trace falls in, as one sortable key."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from infobound.runtime.jit import jit, read_only

GUIDE_SLOTS = 1024


@jit
def _slot(value: float, low: float, slope: float) -> np.uint64:
    position = (value - low) * slope
    return np.uint64(min(position, GUIDE_SLOTS - 1) if position > 0 else 0.0)


@jit
def _add_digit(x: np.ndarray, column: int, edges: np.ndarray, keys: np.ndarray) -> None:
    """Append to each key the number of `edges` below its value. A table of even slots tells where to start."""
    count = np.uint64(len(edges))
    if count == 0:
        return
    low, slope = edges[0], (GUIDE_SLOTS - 2) / max(edges[-1] - edges[0], 1e-300)
    guide = np.zeros(GUIDE_SLOTS + 1, np.uint64)
    for edge in edges:
        guide[_slot(edge, low, slope) + np.uint64(1)] += np.uint64(1)
    guide, stops = np.cumsum(guide), np.append(edges, np.inf)
    for row in range(len(x)):
        value = np.float64(x[row, np.uint64(column)])
        below = guide[_slot(value, low, slope)]
        while value > stops[below]:
            below += np.uint64(1)
        keys[row] = keys[row] * (count + np.uint64(1)) + below


class Grid:
    """A key is a number where all cells, times `spare`, can be numbered in 63 bits; else the bytes of its bins."""

    def __init__(self, edges: Sequence[np.ndarray], spare: int) -> None:
        self.edges = [read_only(np.asarray(each, np.float64)) for each in edges]
        self.sizes = [len(each) + 1 for each in edges]
        self.cells = math.prod(self.sizes)
        self.numbered = self.cells * spare < 1 << 63

    def keys(self, x: np.ndarray) -> np.ndarray:
        """The keys of finite traces."""
        if x.shape[1] != len(self.edges):
            raise ValueError(f"The histogram takes {len(self.edges):,} samples, not {x.shape[1]:,}.")
        x, columns = read_only(x), range(len(self.edges))
        if self.numbered:
            return self._digits(x, reversed(columns))
        return self.keys_of(
            np.column_stack([self._digits(x, [column]).astype(np.uint16) for column in columns])
        )

    def _digits(self, x: np.ndarray, columns: Iterable[int]) -> np.ndarray:
        keys = np.zeros(len(x), np.uint64)
        for column in columns:
            _add_digit(x, column, self.edges[column], keys)
        return keys.view(np.int64)

    def keys_of(self, bins: np.ndarray) -> np.ndarray:
        """The keys of rows x samples of uint16 bins."""
        if self.numbered:
            return bins @ np.cumprod([1, *self.sizes[:-1]])
        return np.ascontiguousarray(bins).view(f"V{2 * len(self.sizes)}")[:, 0]

    def bins_of(self, keys: np.ndarray) -> np.ndarray:
        if self.numbered:
            return (keys[:, None] // np.cumprod([1, *self.sizes[:-1]]) % self.sizes).astype(np.uint16)
        return keys.view(np.uint16).reshape(len(keys), -1)
