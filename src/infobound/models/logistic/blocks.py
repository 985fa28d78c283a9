"""The white features of a logistic regression, a block of rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.models.polynomial import Features
from infobound.runtime.products import product
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import softmax_in_place


@dataclass(eq=False)
class Memory:
    """Room for a block's probabilities, and the weights and cutoff that those in it belong to."""

    probabilities: np.ndarray
    weights: np.ndarray | None = None
    cutoff: float = 0


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """White features x rows, their classes, and each row's weight unless all are 1."""

    features: np.ndarray
    codes: np.ndarray
    row_weights: np.ndarray | None
    memory: Memory | None = None

    def weighed(self, values: np.ndarray, power: float = 1) -> np.ndarray:
        """Anything by rows, times the rows' weights."""
        if self.row_weights is None:
            return values
        return values * (self.row_weights**power).astype(values.dtype, copy=False)

    def moments(self, by_class: np.ndarray) -> np.ndarray:
        """Classes x features of weighted sums over the rows."""
        return product(self.weighed(by_class), self.features.T)

    def as_type(self, dtype: type) -> "FeatureBlock":
        return replace(self, features=self.features.astype(dtype, copy=False))

    def remember(self, probabilities: np.ndarray, weights: np.ndarray, cutoff: float) -> None:
        if self.memory is not None:
            self.memory.probabilities[:], self.memory.weights, self.memory.cutoff = (
                probabilities,
                weights,
                cutoff,
            )

    def remembered(self, weights: np.ndarray, cutoff: float) -> np.ndarray:
        """`probabilities`, for a caller that asks again and again with one array, and changes nothing."""
        if self.memory is not None and self.memory.weights is weights and self.memory.cutoff == cutoff:
            return self.memory.probabilities
        probabilities = self.probabilities(weights, cutoff)
        self.remember(probabilities, weights, cutoff)
        return probabilities

    def probabilities(self, weights: np.ndarray, cutoff: float = 0) -> np.ndarray:
        """Classes x rows, with the wrong classes' probabilities below `cutoff` set to 0."""
        probabilities = product(weights, self.features)
        softmax_in_place(probabilities, self.codes)
        if cutoff:
            dropped = probabilities < cutoff
            dropped[self.codes, np.arange(len(self.codes))] = False
            probabilities[dropped] = 0
            probabilities /= probabilities.sum(axis=0)
        return probabilities


def sample_of(blocks: Sequence[FeatureBlock], thinning: int) -> FeatureBlock:
    """One row in `thinning`, weighted to stand for the rest."""
    pieces = []
    for place, block in enumerate(blocks):
        rows = -(-len(block.codes) // thinning)
        # The place differs from block to block, since labels may come in a cycle.
        start = min(place % thinning * rows, len(block.codes) - rows)
        weights, span = (
            block.weighed(np.full(len(block.codes), len(block.codes) / rows)),
            slice(start, start + rows),
        )
        pieces.append((block.features[:, span], block.codes[span], weights[span]))
    features, codes, row_weights = (np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True))
    return FeatureBlock(features, codes, row_weights)


@dataclass(frozen=True, eq=False)
class Design:
    """How to make blocks from traces. Small, so that it can travel to a worker with each task."""

    features: Features
    whitening: np.ndarray
    class_weights: np.ndarray | None
    rows: int

    def blocks(self, part: Labelled) -> Iterator[FeatureBlock]:
        for values, codes in part.blocks(self.rows):
            row_weights = None if self.class_weights is None else self.class_weights[codes]
            yield FeatureBlock(self.whitening @ self.features(values), codes, row_weights)


def keep(
    blocks: Iterable[FeatureBlock], features: np.ndarray, probabilities: np.ndarray | None
) -> list[FeatureBlock]:
    """Move blocks into flat room of so many values a row. One large array is far quicker to get than many."""
    kept, start = [], 0
    for block in blocks:
        rows = len(block.codes)
        span, start = slice(start, start + rows), start + rows
        room = features[span].reshape(-1, rows)
        room[:] = block.features
        memory = None if probabilities is None else Memory(probabilities[span].reshape(-1, rows))
        kept.append(replace(block, features=room, memory=memory))
    return kept
