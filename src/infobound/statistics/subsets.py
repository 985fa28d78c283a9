"""Overlapping subsets of the training rows: the folds' complements, or a learning curve's prefixes."""

import functools
from collections.abc import Callable

import numpy as np

from infobound.data.counting import count_codes

GROUPS = 5


def as_rows(mask: np.ndarray) -> slice | np.ndarray:
    """A slice where the mask is one stretch, since a matrix reads that without a copy."""
    start, stop = int(mask.argmax()), len(mask) - int(mask[::-1].argmax())
    return slice(start, stop) if mask[start:stop].all() else mask


def five_groups(batches: np.ndarray | None, rows: int) -> np.ndarray:
    """Groups of whole batches. Without enough batches, rows take turns, since they may be sorted by class."""
    if batches is None or (present := np.cumsum(count_codes(batches, 256) > 0))[-1] < GROUPS:
        return np.resize(np.arange(GROUPS, dtype=np.uint8), rows)
    return (np.maximum(present - 1, 0) * GROUPS // present[-1]).astype(np.uint8)[batches]


class Subsets:
    """Each row belongs to one of a few `groups`. `members` is subsets x groups, and says which are in which.

    The groups may be given as a function, which is called only if they are needed.
    """

    def __init__(self, groups: np.ndarray | Callable[[], np.ndarray], members: np.ndarray) -> None:
        self._groups, self.members = groups, members

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return self._groups() if callable(self._groups) else self._groups

    @classmethod
    def whole(cls, rows: int) -> "Subsets":
        return cls(np.zeros(rows, np.uint8), np.ones((1, 1), bool))

    def rows(self, subset: int) -> np.ndarray:
        return self.members[subset][self.groups]
