"""Whether a device leaks the Hamming weights of its bytes, or something else of them."""

from collections.abc import Sequence

import numpy as np

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Index, as_positions
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.evaluation.targets import Family
from infobound.leakage.keys.attribution import MOST_TERMS
from infobound.statistics.bases import mean_bases, orthonormal
from infobound.statistics.moments import Moments
from infobound.statistics.snr import best_samples, noise_level

BYTE = 256
MOST = 0.5  # Of the signal. Weights that explain so much are the better targets, having far fewer classes.


def as_they_leak(found: Sequence[Family], capture: Capture, columns: Index, budget: Budget) -> list[Family]:
    """The families, each with its bytes in place of their weights if they show far more than any weights do."""
    words = tuple(word for family in found if family.words for word in family.words.targets)
    if not words:
        return list(found)
    capture = capture.with_data(lambda data: data.replace(targets=words, test=None))
    labels, tests = [(word.values, BYTE) for word in capture.targets], len(words) * len(columns)
    strips = capture.sums(columns).visit(
        labels, None, lambda _, sums: _signals(sums, tests), "Leakage models"
    )
    weights, bits, free = np.concatenate([by_word for (by_word,) in strips], axis=-1).swapaxes(0, 1)
    ends = np.cumsum([len(family.targets) if family.words else 0 for family in found])
    best = max(own.max(axis=1).sum() for own in np.split(weights, ends[:-1]))

    def whole(word: int) -> float:
        """Under few keys, free means also follow what the public input leaks, and the bits a little of that."""
        if capture.few_keys[word] is None:
            return max(bits[word].max(), free[word].max())
        if weights[word].max() >= MOST * bits[word].max():
            return weights[word].max()
        terms = as_positions(columns)[best_samples(bits[word], MOST_TERMS), None]
        tested = capture.key_test(word, terms, len(columns), budget)
        return bits[word].max() * (tested is not None and tested.leak == "own")

    signals = np.split(np.array(list(map(whole, range(len(words))))), ends[:-1])
    return [
        each.words if each.words and best < MOST * own.sum() else each
        for each, own in zip(found, signals, strict=True)
    ]


def _signals(moments: Moments, tests: int) -> np.ndarray:
    """The share of each sample's variance, beyond chance, that the weight explains; the bits; and the byte."""
    shares, variances = moments.counts / moments.count, moments.variances()
    offsets = moments.class_offsets() / np.sqrt(np.where(variances > 0, variances, np.inf))
    bases = mean_bases(np.arange(BYTE))

    def beyond_chance(explained: np.ndarray, freedom: int) -> np.ndarray:
        return np.maximum(
            explained - 1 + 1 / (1 + noise_level(moments.count, freedom + 1, tests, DIAGNOSTIC_LEVEL)), 0
        )

    def linear(basis: np.ndarray | None) -> np.ndarray:
        assert basis is not None
        explained = np.square((orthonormal(basis, shares).T * shares) @ offsets).sum(axis=0)
        return beyond_chance(explained, basis.shape[1])

    free = beyond_chance(shares @ offsets**2, moments.classes_seen - 1)
    return np.array([linear(bases["weight"]), linear(bases["bits"]), free], np.float32)
