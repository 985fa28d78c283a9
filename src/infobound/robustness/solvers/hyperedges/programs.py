"""The two programs on a working list of sets. Any weights give a lower bound, however few sweeps they had."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from infobound.robustness.solvers.hyperedges.ascent_kernels import (
    sweep_cross_entropy,
    sweep_error_rate,
    total_weights,
)
from infobound.robustness.solvers.hyperedges.separation import widened

SWEEPS = 4
IDLE_ROUNDS = 2


class DualProgram(ABC):
    """sets: rows of members, largest first and padded with -1. q: the solution that their weights imply."""

    def __init__(self, p: np.ndarray, sets: np.ndarray, weights: np.ndarray, q: np.ndarray) -> None:
        self.p, self.sets, self.weights, self.q = p, sets, weights.copy(), q
        self._random = np.random.default_rng(0)
        self._keys = np.append(self._random.integers(1 << 63, size=len(p), dtype=np.uint64), np.uint64(0))
        self._idle = np.zeros(len(sets), np.int64)

    @abstractmethod
    def loss(self, q: np.ndarray) -> float: ...

    @abstractmethod
    def bound(self) -> float:
        """The dual value of the weights."""

    @abstractmethod
    def ascend(self) -> Iterator[float]:
        """Improve the weights and q without end. Every `SWEEPS` sweeps, yield about how far off they are."""

    def cover(self) -> np.ndarray:
        return total_weights(self.sets, self.weights, len(self.p))

    def exchange(self, found: np.ndarray) -> None:
        """Forget the sets that have had no weight for a while, take in new ones, and shuffle."""
        self._idle = np.where(self.weights > 0, 0, self._idle + 1)
        kept = np.flatnonzero(self._idle <= IDLE_ROUNDS)
        sets = np.concatenate([widened(self.sets[kept], found.shape[1]), found])
        # Sorting by a random hash both shuffles and finds repeats. The first copy has the weight.
        hashes = self._keys[sets].sum(axis=1) * (self._random.integers(1 << 63, dtype=np.uint64) | 1)
        chosen = np.unique(hashes, return_index=True)[1]
        self.sets = sets[chosen]
        self.weights, self._idle = (
            np.pad(values[kept], (0, len(found)))[chosen] for values in (self.weights, self._idle)
        )


class CrossEntropy(DualProgram):
    """Sweeps with Nesterov's momentum, which starts again whenever it stops helping."""

    def loss(self, q: np.ndarray) -> float:
        return float(-(self.p * np.log(q)).sum())

    def bound(self) -> float:
        cover = self.cover()
        gains = np.minimum(cover, self.p) + self.p * np.log(np.maximum(cover / self.p, 1))
        return float(gains.sum() - self.weights.sum())

    def ascend(self) -> Iterator[float]:
        moved, run, value = np.zeros(len(self.sets)), 0, self.bound()
        while True:
            before = self.weights
            start = np.maximum(before + moved * (run / (run + 3)), 0)
            self.weights = start.copy()
            cover = np.maximum(self.cover(), self.p)
            residual = sweep_cross_entropy(self.sets, self.weights, self.p, cover, SWEEPS)
            self.q, moved = self.p / cover, self.weights - before
            last, value = value, self.bound()
            run = run + 1 if value > last - 1e-13 and ((self.weights - start) * moved).sum() >= 0 else 0
            yield residual


class ErrorRate(DualProgram):
    """Proximal points: each step pays sum p (q - last q)^2 / 2 for moving, which smooths the dual."""

    def loss(self, q: np.ndarray) -> float:
        return float((self.p * (1 - q)).sum())

    def bound(self) -> float:
        return float(np.minimum(self.cover(), self.p).sum() - self.weights.sum())

    def ascend(self) -> Iterator[float]:
        rates = 1 / self.p
        while True:
            aims, before = self.q + 1 - self.cover() * rates, self.q
            residual = sweep_error_rate(self.sets, self.weights, rates, aims, SWEEPS)
            self.q = aims.clip(0, 1)
            yield residual + float((self.p * abs(self.q - before)).sum())
