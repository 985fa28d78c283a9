"""The checker's own l0: points conflict when few enough of their features differ."""

from typing import Any

import numpy as np

from infobound.robustness.checker.balls import Neighbourhoods, witnessed_sets
from infobound.robustness.checker.proof import require
from infobound.runtime.jit import jit
from infobound.runtime.parallel import spans


@jit
def _differences(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    counts = np.empty((len(left), len(right)), np.int32)
    for row in range(len(left)):
        for other in range(len(right)):
            count = np.int32(0)
            for column in range(left.shape[1]):
                count = np.int32(count + (left[row, column] != right[other, column]))
            counts[row, other] = count
    return counts


class Changes(Neighbourhoods):
    """Up to `changes` features of each row of `x` may take any value."""

    def __init__(self, x: np.ndarray, changes: int) -> None:
        self.x, self.changes = x, min(changes, x.shape[1])

    def _parts(self, sets: np.ndarray) -> list[np.ndarray]:
        return [sets[part] for part in spans(len(sets), max(1, (1 << 20) // self.x.shape[1]))] or [sets]

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        counts = [(self.x[part[:, 0]] != self.x[part[:, 1]]).sum(axis=1) for part in self._parts(pairs)]
        return np.concatenate(counts) <= 2 * self.changes

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _differences(self.x[first], self.x[second]) <= 2 * self.changes

    def check_larger(self, sets: Any, rows: np.ndarray) -> None:
        """Three points that meet in pairs need only enough changes between them: one for each extra value."""
        for triples in self._parts(sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) == 3, :3]):
            a, b, c = (self.x[members] for members in triples.T)
            needed = (a != b).sum(axis=1) + ((c != a) & (c != b)).sum(axis=1)
            require(needed <= 3 * self.changes, "the balls of the rows {} share no point", rows[triples])
        for members, witnesses, denominators in witnessed_sets(sets, self.x.shape[1]):
            require(denominators == 1, "a witness is not a point")
            inside = (self.x[members] != witnesses).sum(axis=1) <= self.changes
            require(inside, "a witness lies outside the ball of row {}", rows[members, None])
