"""Class sums and Gram matrices by group of rows, from which any linear model of any union of groups follows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.data.counting import count_codes
from infobound.runtime.parallel import spans
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.grams import Grams, centred_bits, group_grams
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.subsets import Subsets

GROUPS = 5
SUM_VALUES = 1 << 24


@dataclass(frozen=True, eq=False)
class GroupSums:
    """One target's sums, in the units of `grams`. Its columns are the samples, and then its public bits.

    counts: groups x classes. sums: groups x classes x columns.
    places: where each column lies in `grams`.
    """

    traces: Labelled
    grams: Grams
    counts: np.ndarray
    sums: np.ndarray
    places: np.ndarray

    @property
    def samples(self) -> int:
        return len(self.grams.origin)


OnSums = Callable[[list[GroupSums]], None]  # Is handed the sums of consecutive targets over all samples.


class SharedSums:
    """The sums of several targets on the same traces, whose rows lie in five `groups`.

    The Gram matrices take one pass for all. Class sums take one for as many targets as their memory allows.
    """

    def __init__(self, targets: Sequence[Labelled], groups: np.ndarray, count: int = GROUPS) -> None:
        self.targets, self.groups, self.count, self.x = targets, groups, count, targets[0].x

    @classmethod
    def ungrouped(cls, targets: Sequence[Labelled], grams: Grams) -> "SharedSums":
        """All rows as one group, in the units of Gram matrices that have been taken already."""
        sums = cls(targets, np.zeros(len(targets[0]), np.uint8), 1)
        sums.grams = grams
        return sums

    @functools.cached_property
    def grams(self) -> Grams:
        words = [traces.public.words for traces in self.targets if traces.public is not None]
        return group_grams(self.x, self.groups, self.count, np.hstack(words) if words else None)

    def batches(self) -> Iterator[list[GroupSums]]:
        """Consecutive targets, as many at a time as fit."""
        grams, width = self.grams, self.x.shape[1]
        classes = max(len(traces.prior) for traces in self.targets)
        next_bit = width
        for some in spans(len(self.targets), max(1, SUM_VALUES // (self.count * classes * width))):
            targets, batch = self.targets[some], []
            codes, sizes = [each.codes for each in targets], [len(each.prior) for each in targets]
            by_group = Subsets(self.groups, np.eye(self.count, dtype=bool))
            strips = ClassSums(self.x, codes, sizes, by_group).run(lambda moments: moments, "Summing")
            for index, traces in enumerate(targets):
                bits = self._bit_sums(traces)
                sums = np.empty((self.count, len(traces.prior), width + bits.shape[2]))
                for group in range(self.count):
                    _convert([strip[group][index] for strip in strips], grams, sums[group])
                sums[:, :, width:] = bits
                counts = np.array([by_target[index].counts for by_target in strips[0]])
                places = np.append(np.arange(width), next_bit + np.arange(bits.shape[2]))
                next_bit += bits.shape[2]
                batch.append(GroupSums(traces, grams, counts, sums, places))
            del strips
            yield batch

    def _bit_sums(self, traces: Labelled) -> np.ndarray:
        cells = self.count * len(traces.prior)
        words = np.empty((0, 0), np.uint8) if traces.public is None else traces.public.words
        table = centred_bits(np.arange(256, dtype=np.uint8)[:, None])
        sums = np.zeros((cells, words.shape[1], 8))
        for span in spans(len(words), 1 << 20):
            cell = self.groups[span].astype(np.uint32) * len(traces.prior) + traces.codes[span]
            for index, word in enumerate(words[span].T):
                sums[:, index] += count_codes(cell * 256 + word, cells * 256).reshape(cells, 256) @ table
        return sums.reshape(self.count, len(traces.prior), -1)


def _convert(strips: Sequence[Moments], grams: Grams, into: np.ndarray) -> None:
    start = 0
    for moments in strips:
        own = slice(start, start := start + len(moments.origin))
        moved = moments.sums + np.outer(moments.counts, moments.origin - grams.origin[own])
        np.multiply(moved, grams.scale[own], out=into[:, own])


def groups_of(traces: Labelled) -> np.ndarray:
    """Five groups of whole batches. Without batches, rows take turns, since they may be sorted by class."""
    if traces.batches is None:
        return np.resize(np.arange(GROUPS, dtype=np.uint8), len(traces))
    present = np.cumsum(count_codes(traces.batches, 256) > 0)
    if present[-1] < GROUPS:
        return groups_of(replace(traces, batches=None))
    return (np.maximum(present - 1, 0) * GROUPS // present[-1]).astype(np.uint8)[traces.batches]
