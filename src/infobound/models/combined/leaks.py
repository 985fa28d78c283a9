"""What a trace says of one intermediate, or of a few that are functions of one variable."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infobound.models.base import Model
from infobound.models.combined.messages import FLOOR, pull
from infobound.models.storage import Storable, entries
from infobound.statistics.loss import log_softmax

MATCHING_SWEEPS = 10  # On measured traces, 30 add a thousandth of the PI.


class Block:
    """Some traces, and what has been computed from them, since several leaks may share a model."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self.kept: dict[object, np.ndarray] = {}


class Leak(Storable, ABC):
    @abstractmethod
    def log_ratios(self, block: Block, values: Sequence[np.ndarray]) -> np.ndarray:
        """log p(trace | values) / p(trace). Each intermediate's are candidates x the traces, or x 1 for all."""

    def without(self, place: int) -> "Leak | None":
        """What is left without one of its intermediates. It takes the same values."""
        return None

    @property
    @abstractmethod
    def parts(self) -> Sequence["Classes"]:
        """The fitted models that it rests on."""


@dataclass(frozen=True, eq=False)
class Classes(Leak, stored_as="Classes"):
    """A model with a class for each value, on some columns or on all."""

    stored = entries("model", "columns")

    model: Model
    columns: np.ndarray | None = None

    @property
    def parts(self) -> Sequence["Classes"]:
        return [self]

    def table(self, block: Block) -> np.ndarray:
        """Classes x traces."""
        if self not in block.kept:
            x = block.x if self.columns is None else block.x.take(self.columns, axis=1)
            block.kept[self] = (log_softmax(self.model.logits(x)) - np.log(self.model.prior_)).T
        return block.kept[self]

    def log_ratios(self, block: Block, values: Sequence[np.ndarray]) -> np.ndarray:
        return pull(self.table(block), np.minimum(values[0], len(self.model.prior_) - 1, dtype=np.int64))


@dataclass(frozen=True, eq=False)
class Shuffled(Leak, stored_as="Shuffled"):
    """A value in one of several `slots`: their mixture, by the chance that a slot's entry in `order` is `index`."""

    stored = entries("slots", "order", "index")

    slots: Sequence[Leak]
    order: Sequence[Classes]
    index: int

    @property
    def parts(self) -> Sequence[Classes]:
        return [part for each in (*self.slots, *self.order) for part in each.parts]

    def log_ratios(self, block: Block, values: Sequence[np.ndarray]) -> np.ndarray:
        chances = self._chances(block)[:, self.index]
        mixture = sum(
            chance * np.exp(slot.log_ratios(block, values))
            for slot, chance in zip(self.slots, chances, strict=True)
        )
        return np.log(mixture)

    def _chances(self, block: Block) -> np.ndarray:
        if (order := tuple(self.order)) not in block.kept:
            block.kept[order] = matched(np.exp([each.table(block) for each in order]) + FLOOR)
        return block.kept[order]


def matched(likelihoods: np.ndarray) -> np.ndarray:
    """Slots x indices x traces of the chance that a slot has an index, where the order is a permutation.

    Scaling the likelihoods to unit sums is too unsure, and belief propagation too sure. This is halfway between
    them: fractional belief propagation (Chertkov and Yedidia 2013).
    """
    chances, by_index = likelihoods / likelihoods.sum(axis=1, keepdims=True), np.ones(1)
    for _ in range(MATCHING_SWEEPS):
        chances = likelihoods / np.sqrt(1 + 1e-6 - chances)
        chances /= (chances * by_index).sum(axis=1, keepdims=True)
        by_index = 1 / chances.sum(axis=0)
        chances *= by_index
    return chances
