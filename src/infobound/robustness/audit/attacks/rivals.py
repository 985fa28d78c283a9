"""Moves toward the points of other classes, which ask nothing of the model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from infobound.robustness.audit.worst_case import BLOCK_ROWS, WorstCase
from infobound.robustness.points import Points
from infobound.runtime.parallel import spans
from infobound.runtime.products import product

MOST_POINTS = 16_384
MOST_VALUES = 1 << 25
NEAREST = 4
COMPONENTS = 64


class Pool:
    """A seeded sample of all the audited points. A model that memorises is weakest near its training points.

    `random` serves all the attacks that draw on the pool.
    """

    def __init__(self, parts: Sequence[tuple[Points, np.ndarray]], seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        most = max(NEAREST, min(MOST_POINTS, MOST_VALUES // parts[0][0].x.shape[1]) // len(parts))
        drawn = [(points, codes, random.permutation(len(points))[:most]) for points, codes in parts]
        self.x = np.concatenate([points.inputs(rows) for points, _, rows in drawn])
        self.codes = np.concatenate([codes[rows] for _, codes, rows in drawn])
        self._centre = self.x.mean(0)  # Without it, the products below would cancel on data with an offset.
        self._unit = np.abs(self.x - self._centre).max() or 1.0

    def _centred(self, x: np.ndarray) -> np.ndarray:
        return ((x - self._centre) / self._unit).astype(np.float32)

    def nearest(self, points: Points, codes: np.ndarray) -> np.ndarray:
        """Points x `NEAREST`: the positions in the pool of each point's nearest ones of other classes."""
        targets, found = self._centred(self.x), []
        halves, count = np.square(targets).sum(1) / 2, min(NEAREST, len(targets))
        for block in spans(len(points), BLOCK_ROWS):
            remoteness = halves - product(self._centred(points.inputs(block)), targets.T)
            remoteness[codes[block, None] == self.codes] = np.inf
            found.append(np.argpartition(remoteness, count - 1, axis=1)[:, :count])
        return np.concatenate(found)

    def rivals(self, codes: np.ndarray) -> np.ndarray:
        """For each of these classes, a random point of another class. All of them are equally likely."""
        order = self.codes.argsort(kind="stable")
        first, last = (np.searchsorted(self.codes[order], codes, side) for side in ("left", "right"))
        return self.x[order[(last + self.random.integers((len(order) - last + first).clip(1))) % len(order)]]

    @cached_property
    def components(self) -> np.ndarray:
        """The leading principal directions, as rows, by a randomised SVD."""
        centred = self._centred(self.x)
        sketch = self.random.standard_normal((len(centred), COMPONENTS + 8), np.float32)
        basis = np.linalg.qr(centred @ np.linalg.qr(centred.T @ sketch)[0])[0]
        return np.linalg.svd(basis.T @ centred, full_matrices=False)[2][:COMPONENTS].astype(np.float64)


def toward_rivals(worst: WorstCase, pool: Pool, nearest: np.ndarray) -> None:
    """Move each point as far as allowed toward each of its `nearest` rivals, and toward their mean."""
    for block in spans(len(nearest), BLOCK_ROWS):
        chosen, clean = np.arange(len(nearest))[block], worst.points.inputs(block)
        rivals = [pool.x[column] for column in nearest[block].T]
        for target in (*rivals, sum(rivals) / len(rivals)):
            worst.offer("rival", chosen, worst.threat.project(clean, target))
