"""Trees as tables of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes, of which the first is the root. A row goes to the first child if its feature is at most the threshold.

    children: nodes x 2, which is -1 at a leaf. values: nodes x outputs, which the trees of a model add up.
    """

    children: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray


def after_float32(thresholds: np.ndarray) -> np.ndarray:
    """Where a row is rounded to float32 first, a split lies halfway between two such numbers."""
    below = thresholds.astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, -np.inf), below)
    return (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2


class Nodes:
    """All the trees in one table. `owners` has each node's tree, and `levels` the inner nodes of each depth.

    spans: nodes x 2, the interval that the way to an inner node leaves for its own feature.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [len(tree.values) for tree in trees]
        self.roots, self.owners = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(trees)), sizes)
        children, features, self.thresholds, self.values = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("children", "features", "thresholds", "values")
        )
        self.children = np.where(children < 0, -1, children + self.roots[self.owners, None])
        self.is_leaf, self.features = children[:, 0] < 0, features.astype(np.intp).clip(0)
        self.levels, level = [], self.roots
        while len(level := level[~self.is_leaf[level]]):
            self.levels.append(level)
            level = self.children[level].ravel()
        inner = np.flatnonzero(~self.is_leaf)
        self.parents = np.full(len(children), -1)
        self.parents[self.children[inner].T] = inner
        self.spans = self._spans(inner)

    def _spans(self, nodes: np.ndarray) -> np.ndarray:
        spans, below = np.tile([-np.inf, np.inf], (len(self.parents), 1)), nodes
        while len(nodes := nodes[going := self.parents[below] >= 0]):
            above = self.parents[below[going]]
            is_same, is_left = (
                self.features[above] == self.features[nodes],
                self.children[above, 0] == below[going],
            )
            np.maximum.at(spans[:, 0], nodes[is_same & ~is_left], self.thresholds[above[is_same & ~is_left]])
            np.minimum.at(spans[:, 1], nodes[is_same & is_left], self.thresholds[above[is_same & is_left]])
            below = above
        return spans

    def sums(self, x: np.ndarray) -> np.ndarray:
        """Rows x outputs: the values of each row's leaves, added up."""
        nodes = np.tile(self.roots, (len(x), 1))
        for _ in self.levels:
            goes_right = np.take_along_axis(x, self.features[nodes], 1) > self.thresholds[nodes]
            nodes = np.where(self.is_leaf[nodes], nodes, self.children[nodes, goes_right.astype(np.intp)])
        return self.values[nodes].sum(1)
