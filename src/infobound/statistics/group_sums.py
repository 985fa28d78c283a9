"""Class sums and Gram matrices by group of rows, from which any linear model of any union of groups follows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infobound.data.counting import count_codes
from infobound.runtime.parallel import spans
from infobound.statistics.grams import Grams, centred_bits
from infobound.statistics.kept_sums import KeptSums
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.subsets import GROUPS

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


def group_sums(targets: Sequence[Labelled]) -> Iterator[list[GroupSums]]:
    """Those of consecutive targets on the same traces, as many at a time as fit. One Gram pass serves all."""
    kept, width = KeptSums.of(targets[0]), targets[0].x.shape[1]
    words = [traces.public.words for traces in targets if traces.public is not None]
    grams, next_bit = kept.grams(np.hstack(words) if words else None), width
    classes = max(len(traces.prior) for traces in targets)
    for some in spans(len(targets), max(1, SUM_VALUES // (GROUPS * classes * width))):
        labels, batch = [(traces.codes, len(traces.prior)) for traces in targets[some]], []
        strips = kept.visit(labels, kept.folds.members, lambda _, moments: moments, "Summing")
        for index, traces in enumerate(targets[some]):
            bits = _bit_sums(traces, kept.folds.groups)
            sums = np.empty((GROUPS, len(traces.prior), width + bits.shape[2]))
            for group in range(GROUPS):
                in_units_of(grams, [strip[group][index] for strip in strips], sums[group])
            sums[:, :, width:] = bits
            counts = np.array([by_target[index].counts for by_target in strips[0]])
            places = np.append(np.arange(width), next_bit + np.arange(bits.shape[2]))
            next_bit += bits.shape[2]
            batch.append(GroupSums(traces, grams, counts, sums, places))
        del strips
        yield batch


def _bit_sums(traces: Labelled, groups: np.ndarray) -> np.ndarray:
    cells = GROUPS * len(traces.prior)
    words = np.empty((0, 0), np.uint8) if traces.public is None else traces.public.words
    table = centred_bits(np.arange(256, dtype=np.uint8)[:, None])
    sums = np.zeros((cells, words.shape[1], 8))
    for span in spans(len(words), 1 << 20):
        cell = groups[span].astype(np.uint32) * len(traces.prior) + traces.codes[span]
        for index, word in enumerate(words[span].T):
            sums[:, index] += count_codes(cell * 256 + word, cells * 256).reshape(cells, 256) @ table
    return sums.reshape(GROUPS, len(traces.prior), -1)


def in_units_of(grams: Grams, strips: Sequence[Moments], into: np.ndarray) -> None:
    start = 0
    for moments in strips:
        own = slice(start, start := start + len(moments.origin))
        moved = moments.sums + np.outer(moments.counts, moments.origin - grams.origin[own])
        np.multiply(moved, grams.scale[own], out=into[:, own])
