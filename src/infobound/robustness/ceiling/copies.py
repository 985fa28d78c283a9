"""Held-out points that are not new, since they repeat points that a model was fitted on, exactly or nearly."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from infobound.runtime.parallel import spans

GAP = 2  # How many times as far as a point's near-copies all the others lie.
GROUP_SHARE, LARGEST_GROUP = 0.2, 1000  # A cluster that holds more of its class is a mode of the population.
WINDOW, FALSE_GAPS = 20, 1e-4
BLOCK_PAIRS = 1 << 22


def _keys(x: np.ndarray) -> np.ndarray:
    return np.array([hash(row.tobytes()) for row in x], np.int64)


def _near(x: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which rows have a few `known` ones close by, and then a gap that chance does not explain.

    Among independent draws, k ln(d[k + 1] / d[k]) is about exponential for the distances d to the k-th neighbours,
    with a mean that depends on the local dimension alone. So each step is compared with the mean of the next ones.
    """
    largest = min(int(GROUP_SHARE * len(known)), LARGEST_GROUP)
    window, near = min(WINDOW, len(known) - largest - 1), np.zeros(len(x), bool)
    if not largest:
        return near
    centre, count = known.mean(0, dtype=float), largest + window + 1
    known = known - centre
    lengths = np.square(known).sum(1)
    for block in spans(len(x), max(1, BLOCK_PAIRS // len(known))):
        rows = x[block] - centre
        squares = np.square(rows).sum(1)[:, None] + lengths - 2 * rows @ known.T
        nearest = np.sort(np.partition(squares, count - 1)[:, :count])
        gaps = np.diff(np.log(nearest.clip(1e-12 * lengths.mean() + 1e-300))) / 2
        steps = gaps * np.arange(1, count)
        usual = uniform_filter1d(steps, window, origin=-(window // 2))[:, 1 : largest + 1]
        is_rare = steps[:, :largest] > window * (FALSE_GAPS ** (-1 / window) - 1) * usual
        near[block] = (is_rare & (gaps[:, :largest] > np.log(GAP))).any(1)
    return near


def copies(
    x: np.ndarray,
    labels: np.ndarray,
    known: np.ndarray,
    known_labels: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Which rows repeat `known` ones. None counts in a class whose features repeat as often when shuffled."""
    keys, copied = _keys(known), np.zeros(len(x), bool)

    def repeats(rows: np.ndarray, label: int) -> np.ndarray:
        return np.isin(_keys(rows), keys) | _near(rows, known[known_labels == label])

    for label in np.unique(labels):
        own = labels == label
        if (flagged := repeats(x[own], label)).any():
            chance = repeats(random.permuted(x[own], axis=0), label).sum()
            copied[own] = flagged & (flagged.sum() > chance + 4 * np.sqrt(chance))
    return copied


def share_copied(x: np.ndarray, known: np.ndarray) -> float:
    """The share of rows that are among the `known` ones, beyond what the repeats within those predict.

    A fresh draw is a known value about as often as a known row has a twin (Good and Turing). Unlike `copies`,
    this passes features that are tied together, so it may decide on a whole test part.
    """
    keys, known_keys = _keys(x), _keys(known)
    counts = np.unique(known_keys, return_counts=True)[1]
    expected = counts[counts > 1].sum() / len(known)
    noise = 4 * np.sqrt(expected * (1 - expected) * (1 / max(len(x), 1) + 2 / len(known)))
    return float(np.isin(keys, known_keys).mean() - expected - noise) if len(x) else 0.0
