"""The conflict graph: an edge joins two differently labelled points that the attacker can make equal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infobound.robustness.bitrows import BitRows, from_pairs

EDGES_PER_BLOCK = 1 << 21


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """Conflicts between points that are sorted by class.

    upper: each point's neighbours in later classes.
    count: the number of conflicts, held or not.
    find_missing: None when `upper` holds every conflict. A graph too large for memory holds only a part, and
        `find_missing(high, low)` then searches the data for conflicts (u, v) with high[u] > low[v].
    """

    labels: np.ndarray
    upper: BitRows
    count: int
    find_missing: Callable[[np.ndarray, np.ndarray], BitRows] | None = None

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

    def neighbours(self, point: int) -> np.ndarray:
        return self.rows.columns(np.array([range(self.size)[point]]))[1]

    def edges(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The held edges (u, v) with u < v, in order, a block at a time."""
        blocks = np.cumsum(self.upper.counts()) // EDGES_PER_BLOCK
        for points in np.split(np.arange(self.size), np.flatnonzero(np.diff(blocks)) + 1):
            starts, neighbours = self.upper.columns(points)
            yield np.repeat(points, np.diff(starts)), neighbours.astype(np.int64)

    def adjacency(self, keep: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Sorted neighbour lists as (starts, neighbours), among the points of the mask `keep`."""
        rows = self.rows if keep is None else self.rows.restricted(keep, keep)
        return rows.columns(np.arange(self.size))

    def has_edges(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each pair is a held edge."""
        row, column = np.minimum(first, second), np.maximum(first, second)
        starts, slots, words = self.upper
        if len(words) == 0:
            return np.zeros(np.shape(row), bool)
        low, high = starts[row], starts[row + 1]
        for _ in range(self.size.bit_length()):  # One binary search for all the pairs at once.
            middle = (low + high) // 2
            before = (low < high) & (slots.take(middle, mode="clip") < column >> 6)
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
        found = (low < starts[row + 1]) & (slots.take(low, mode="clip") == column >> 6)
        return found & (words.take(low, mode="clip") >> (column & 63).astype(np.uint64) & 1).astype(bool)

    def violated(self, q: np.ndarray, tolerance: float = 1e-9, per_point: int | None = None) -> np.ndarray:
        """The held edges (u, v) on which q sums to over 1 + tolerance; the worst `per_point` for each u."""
        found = []
        for first, second in self.edges():
            pairs = np.column_stack([first, second])[q[first] + q[second] > 1 + tolerance]
            if per_point is not None:
                pairs = pairs[np.lexsort((-q[pairs[:, 1]], pairs[:, 0]))]
                pairs = pairs[np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0]) < per_point]
            found.append(pairs)
        return np.concatenate(found)
