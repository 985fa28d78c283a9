"""Whether a device leaks the Hamming weights of its bytes, or something else of them."""

from collections.abc import Sequence

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.matrix import Matrix
from infobound.leakage.evaluation.targets import Family
from infobound.leakage.profiling.public import public_input
from infobound.statistics.bases import mean_bases, orthonormal
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.moments import Moments
from infobound.statistics.snr import noise_level

BYTE = 256
FALSE_ALARM = 1e-3
MOST = 0.5  # Of the signal. Weights that explain so much are the better targets, having far fewer classes.
GHOST = 0.25  # An S-box's bits explain about 3% of its input's leak, and all of their own.


def as_they_leak(found: Sequence[Family], data: Dataset, x: Matrix) -> list[Family]:
    """The families, each with its bytes in place of their weights if they show far more in `x` than any weights do."""
    words = [word for family in found if family.words for word in family.words.targets]
    if not words:
        return list(found)
    few_keys = [public_input(word, data.fields) is not None for word in words]
    sums = ClassSums(x, [word.values for word in words], [BYTE] * len(words), None)
    tests = len(words) * x.shape[1]
    strips = sums.visit(lambda word, _, moments: _signals(moments, few_keys[word], tests), "Leakage models")
    peaks = iter(np.max([by_word for (by_word,) in strips], axis=0))
    signals = {each: np.sum([next(peaks) for _ in each.targets], axis=0) for each in found if each.words}
    best = max(weights for weights, _ in signals.values())
    return [each.words if each.words and best < MOST * signals[each][1] else each for each in found]


def _signals(moments: Moments, few_keys: bool, tests: int) -> tuple[float, float]:
    """The largest share of a sample's variance, beyond chance, that the weight explains; and that the byte does."""
    shares, variances = moments.counts / moments.count, moments.variances()
    offsets = moments.class_offsets() / np.sqrt(np.where(variances > 0, variances, np.inf))
    bases = mean_bases(np.arange(BYTE))

    def beyond_chance(explained: np.ndarray, freedom: int) -> np.ndarray:
        return np.maximum(
            explained - 1 + 1 / (1 + noise_level(moments.count, freedom + 1, tests, FALSE_ALARM)), 0
        )

    def linear(basis: np.ndarray | None) -> np.ndarray:
        assert basis is not None
        explained = np.square((orthonormal(basis, shares).T * shares) @ offsets).sum(axis=0)
        return beyond_chance(explained, basis.shape[1])

    bits, free = linear(bases["bits"]), beyond_chance(shares @ offsets**2, moments.classes_seen - 1)
    # Under few keys, free means would also follow what the plaintext or ciphertext leaks by itself.
    whole = bits * (bits > GHOST * free) if few_keys else np.maximum(bits, free)
    return linear(bases["weight"]).max(), whole.max()
