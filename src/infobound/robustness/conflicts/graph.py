"""The conflict graph: an edge joins two differently labelled points that the attacker can make equal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infobound.robustness.conflicts.bitrows import BitRows, from_pairs

EDGES_PER_BLOCK = 1 << 21


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """Conflicts between points that are sorted by class.

    upper: each point's neighbours in later classes.
    count: the number of conflicts, held or not.
    find_missing: None when `upper` holds every conflict. A graph too large for memory holds only a part, and
        `find_missing(high, low)` then searches the data for conflicts (u, v) with high[u] > low[v].
    positions: the point that each vertex stands for, if a graph of two classes has its own order within each.
    """

    labels: np.ndarray
    upper: BitRows
    count: int
    find_missing: Callable[[np.ndarray, np.ndarray], BitRows] | None = None
    positions: np.ndarray | None = None

    @classmethod
    def from_edges(cls, labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> "ConflictGraph":
        """The graph of these edges, in either direction and with any repeats."""
        upper = from_pairs(len(labels), np.minimum(first, second), np.maximum(first, second))
        return cls(labels, upper, int(np.bitwise_count(upper.words).sum()))

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def complete(self) -> bool:
        return self.find_missing is None

    @cached_property
    def rows(self) -> BitRows:
        """Each point's neighbours in all other classes."""
        return self.upper.union(self.upper.transposed())

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.rows.counts()

    def edges(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The held edges (u, v) with u < v, in order, a block at a time."""
        blocks = np.cumsum(self.upper.counts()) // EDGES_PER_BLOCK
        for points in np.split(np.arange(self.size), np.flatnonzero(np.diff(blocks)) + 1):
            starts, neighbours = self.upper.columns(points)
            yield np.repeat(points, np.diff(starts)), neighbours.astype(np.int64)
