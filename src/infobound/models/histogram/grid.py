"""The cells of a histogram: which one a trace falls in, as one sortable key."""

import math
from collections.abc import Sequence

import numpy as np


def _bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The number of `edges` below each value. A search is the slowest way, since its branches are random."""
    if values.itemsize == 1:
        return np.searchsorted(edges, np.arange(256, dtype=np.uint8).view(values.dtype)).take(
            values.view(np.uint8)
        )
    if len(edges) < 64:
        return (
            (values.astype(np.float64) > edges[:, None])
            .view(np.uint8)
            .sum(axis=0, dtype=np.uint8)
            .astype(np.intp)
        )
    return np.searchsorted(edges, values)


class Grid:
    """A key is a number where all cells, times `spare`, can be numbered in 63 bits; else the bytes of its bins."""

    def __init__(self, edges: Sequence[np.ndarray], spare: int) -> None:
        self.edges = edges
        self.sizes = [len(each) + 1 for each in edges]
        self.cells = math.prod(self.sizes)
        self.numbered = self.cells * spare < 1 << 63

    def keys(self, x: np.ndarray) -> np.ndarray:
        """The keys of finite traces."""
        if x.shape[1] != len(self.edges):
            raise ValueError(f"The histogram takes {len(self.edges):,} samples, not {x.shape[1]:,}.")
        bins = (_bins(values, edges) for values, edges in zip(x.T[::-1], self.edges[::-1], strict=True))
        if not self.numbered:
            return self.keys_of(np.column_stack([each.astype(np.uint16) for each in bins][::-1]))
        keys = next(bins)
        for size, digit in zip(self.sizes[-2::-1], bins, strict=True):
            keys *= size
            keys += digit
        return keys

    def keys_of(self, bins: np.ndarray) -> np.ndarray:
        """The keys of rows x samples of uint16 bins."""
        if self.numbered:
            return bins @ np.cumprod([1, *self.sizes[:-1]])
        return np.ascontiguousarray(bins).view(f"V{2 * len(self.sizes)}")[:, 0]

    def bins_of(self, keys: np.ndarray) -> np.ndarray:
        if self.numbered:
            return (keys[:, None] // np.cumprod([1, *self.sizes[:-1]]) % self.sizes).astype(np.uint16)
        return keys.view(np.uint16).reshape(len(keys), -1)
