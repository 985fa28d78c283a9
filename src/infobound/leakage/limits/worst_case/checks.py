"""What refutes a fitted device: masks that are not random, a leak of a lower order, and noise of another kind."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, ndtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.priors import Prior
from infobound.leakage.findings import Kind, found
from infobound.leakage.limits.noise.covariance import chance_of_covariances, rows_for
from infobound.leakage.limits.worst_case.regression import Value, characters
from infobound.results.findings import Finding
from infobound.statistics.bases import orthonormal


def follows(labels: np.ndarray, prior: Prior, rows: int) -> bool:
    """Whether simulated labels have the law to which the information refers. That may come from so many rows."""
    counts = (labels[:, None] == prior.classes).sum(axis=0)
    if counts.sum() < len(labels):
        return False
    scatter = np.square(counts / len(labels) - prior.probabilities) / prior.probabilities
    return bool(scatter.sum() / (1 / len(labels) + 1 / rows) < chdtri(len(counts) - 1, DIAGNOSTIC_LEVEL))


def biased_mask(masks: Sequence[Value], target: Value) -> Finding | None:
    """Each mask has to be uniform, and independent of the target and of each other mask."""
    pairs = [*itertools.product(masks, [target]), *itertools.combinations(masks, 2)]
    for mask, other in pairs:
        functions = np.column_stack([np.ones(len(other.classes)), characters(len(other.classes))])
        scores = characters(len(mask.classes)).T @ mask.table(other) @ functions
        scores /= np.sqrt(np.maximum(other.counts @ functions**2, 1))
        if np.abs(scores).max() > -ndtri(DIAGNOSTIC_LEVEL / (2 * scores.size * len(pairs))):
            return found(Kind.BIASED_MASK, mask=mask.name)
    return None


def lower_order(words: Sequence[np.ndarray], spaces: Sequence[np.ndarray]) -> tuple[float, bool]:
    """The largest score of a word's weight in a column of the residuals, and whether any word leaks.

    Its bits are tried in each column too, and its weight in all columns of the last space, which are uncorrelated.
    """
    rows, columns = len(words[0]), sum(space.shape[1] for space in spaces)
    level, top, leaks = DIAGNOSTIC_LEVEL / (3 * len(words)), 0.0, False
    sizes = [np.maximum(np.linalg.norm(space, axis=0), 1e-30) for space in spaces]
    for word in words:
        bits, shares = (
            np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1),
            np.bincount(word, None, 256) / rows,
        )
        bases = orthonormal(bits.sum(axis=1, keepdims=True), shares), orthonormal(bits, shares)
        functions = np.hstack(bases, dtype=np.float32)[word].T
        scores = np.hstack([functions @ space / size for space, size in zip(spaces, sizes, strict=True)])
        weight, white = np.square(scores[0]), spaces[-1].shape[1]
        top = max(top, float(weight.max()) ** 0.5)
        leaks |= bool(
            weight.max() > chdtri(1, level / columns)
            or np.square(scores[1:]).sum(axis=0).max() > chdtri(8, level / columns)
            or weight[-white:].sum() > chdtri(white, level)
        )
    return top, leaks


def unequal_noise(leak: np.ndarray, others: Sequence[np.ndarray], values: Sequence[Value]) -> bool:
    """Along the `leak` by each of the values, and in the `others` by the last of them. All are residuals."""
    trials = [(leak, value.codes, value.classes) for value in values]
    for space in others:
        some = slice(None, None, len(space) // rows_for(space.shape[1]) + 1)
        trials.append((space[some], values[-1].codes[some], values[-1].classes))
    return any(chance_of_covariances(*trial) < DIAGNOSTIC_LEVEL / len(trials) for trial in trials)
