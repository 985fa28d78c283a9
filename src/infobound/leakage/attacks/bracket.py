"""The rank of a whole key among all keys, from the scores of its parts (Glowacz et al., FSE 2015)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from infobound.checks import positive
from infobound.errors import DataError
from infobound.runtime.jit import jit, jit_fused

FIRST_BINS = 16  # For each part.
MOST_BINS = 1 << 20
ROUNDING = 1e-9


class RankBracket(NamedTuple):
    """The rank lies from 2^`low` to 2^`high`, however ties are broken. The first key has the rank 2^0."""

    low: float
    high: float


@jit_fused
def _count_keys(costs: np.ndarray, ends: np.ndarray, width: float, bins: int) -> np.ndarray:
    """How many keys have each sum of their parts' bins, up to `bins`.

    Unlike a Fourier transform, this only adds positive numbers, so a count of 2 is exact beside one of 2^120.
    """
    counts, added, histogram = np.zeros(bins + 1), np.zeros(bins + 1), np.zeros(bins + 1)
    counts[0], top = 1, 0
    for part in range(len(ends) - 1):
        last = 0
        for cost in costs[ends[part] : ends[part + 1]]:
            if cost < (bins + 1) * width:
                place = min(int(cost / width), bins)
                histogram[place] += 1
                last = max(last, place)
        for place in range(last + 1):
            if histogram[place]:
                guesses, into = histogram[place], added[place : place + top + 1]
                for total in range(len(into)):
                    into[total] += guesses * counts[total]
                histogram[place] = 0
        counts, added, top = added, counts, min(bins, top + last)
        added[:] = 0
    return counts


@jit
def bracket(leads: np.ndarray, ends: np.ndarray, accuracy: float) -> tuple[float, float]:
    """`leads[ends[i]:ends[i + 1]]` says how far each guess of part i scores above the true one."""
    parts, costs, total, bits = len(ends) - 1, np.empty(len(leads)), 0.0, 0.0
    for part in range(parts):
        own = slice(ends[part], ends[part + 1])
        best = np.float64(leads[own].max())
        costs[own] = best - leads[own]
        total += best
        bits += math.log2(ends[part + 1] - ends[part])
    slack, bins, low, high = ROUNDING * total + 1e-300, FIRST_BINS * parts, 0.0, bits
    while True:
        # A key's cost is at least its sum of bins, and less than that plus one bin for each part.
        width = (total + slack) / bins
        counts = _count_keys(costs, ends, width, bins)
        better = counts[: max(0, int((total - slack) / width) - parts + 1)].sum()
        before, fuzz = high - low, ROUNDING * (counts.sum() > 2.0**53)
        low = max(low, math.log2(1 + min(better, 1e308)) - fuzz)
        high = min(high, math.log2(counts.sum()) + fuzz)
        tied = bins > FIRST_BINS * parts and high - low > 0.8 * before  # No finer bins can part such keys.
        if (
            high - low <= accuracy
            or total == 0
            or bins >= MOST_BINS
            or (tied and accuracy * bins >= 64 * parts)
        ):
            return low, high
        bins = min(MOST_BINS, int(bins * min(8.0, max(2.0, 1.15 * (high - low) / accuracy))))


def rank_bracket(scores: Sequence[Any], key: Sequence[int], accuracy: float = 0.1) -> RankBracket:
    """Bracket the rank of a whole key, when keys are ordered by the sum of their parts' scores.

    scores: parts x guesses of log-likelihoods, the higher the likelier. Parts may differ in their guesses.
    key: the true guess of each part.
    accuracy: the width to aim at, in bits. Keys that tie with the true one can keep the bracket wider.

    Returns log2 of the least and of the greatest rank that the key can have. Both are proven.

    >>> low, high = ib.rank_bracket(np.log([[0.7, 0.3], [0.6, 0.4]]), key=[0, 1])
    >>> round(2**low), round(2**high)
    (2, 2)
    """
    positive(accuracy=accuracy)
    parts = [np.asarray(part, np.float64) for part in scores]
    truth = np.frombuffer(key, np.uint8) if isinstance(key, bytes) else np.asarray(key)
    if not parts or truth.shape != (len(parts),) or truth.dtype.kind not in "iu":
        raise DataError(f"The key needs one whole number for each of the {len(parts)} parts of the scores.")
    for number, (part, true) in enumerate(zip(parts, truth, strict=True)):
        if part.ndim != 1 or not 0 <= true < len(part) or not np.isfinite([part[true], part.max()]).all():
            raise DataError(
                f"Part {number} needs a score for each guess: none NaN, and that of {true} finite."
            )
    leads = np.concatenate([part - part[true] for part, true in zip(parts, truth, strict=True)])
    return RankBracket(
        *bracket(leads, np.array([0, *itertools.accumulate(map(len, parts))]), float(accuracy))
    )
