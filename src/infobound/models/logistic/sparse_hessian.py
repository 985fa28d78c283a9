"""A logistic regression's Hessian from each trace's likely classes alone, for leaks so strong that it has few.

The Hessian is the sum over traces and pairs of classes of p_k p_l (e_k - e_l)(e_k - e_l)' times x x'. The pairs
that hold a trace's likeliest class give at least p_top times its whole term, in every direction. So these, and
the pairs among its other likely classes, precondition well however ill-conditioned the Hessian is.
"""

from collections.abc import Iterable

import numpy as np

from infobound.models.logistic.blocks import FeatureBlock
from infobound.runtime.jit import jit_fused

NEGLIGIBLE = 1e-12
LIKELY = 0.05


@jit_fused
def _add_pairs(probabilities: np.ndarray, features: np.ndarray, sums: np.ndarray) -> None:
    """From rows x classes and rows x features. Row k (k - 1) / 2 + l of `sums` is for the classes k > l."""
    classes, width = probabilities.shape[1], features.shape[1]
    outer, likely = np.empty(sums.shape[1]), np.empty(classes, np.int64)
    for row in range(len(features)):
        line, top, count, at = probabilities[row], np.argmax(probabilities[row]), 0, 0
        for first in range(width):
            for second in range(first + 1):
                outer[at] = features[row, first] * features[row, second]
                at += 1
        for code in range(classes):
            if code == top or line[code] < NEGLIGIBLE:
                continue
            likely[count] = top
            for other in range(0 if line[code] > LIKELY else count, count + 1):
                high, low = max(code, likely[other]), min(code, likely[other])
                pair, weight = high * (high - 1) // 2 + low, line[high] * line[low]
                for entry in range(len(outer)):
                    sums[np.uint64(pair), entry] += weight * outer[entry]
            likely[count] = code
            count += line[code] > LIKELY


def sparse_hessian(blocks: Iterable[FeatureBlock], weights: np.ndarray, cutoff: float) -> np.ndarray:
    """The sum over the rows, as classes x features x classes x features. Only the lower half is filled."""
    classes, width = weights.shape
    first, second = np.tril_indices(width)
    sums = np.zeros((classes * (classes - 1) // 2, len(first)))
    for block in blocks:
        by_row = (
            np.ascontiguousarray(each.T)
            for each in (block.probabilities(weights, cutoff), block.weighed(block.features, 0.5))
        )
        _add_pairs(*by_row, sums)
    entries = np.empty((width, width), np.intp)
    entries[first, second] = entries[second, first] = np.arange(len(first))
    hessian, diagonal = np.zeros((classes, width, classes, width)), np.zeros((classes, len(first)))
    for code, pairs in enumerate(np.split(sums, np.cumsum(np.arange(classes - 1)))):
        hessian[code, :, :code] = -pairs[:, entries].swapaxes(0, 1)
        diagonal[:code] += pairs
        diagonal[code] += pairs.sum(axis=0)
    hessian[range(classes), :, range(classes)] = diagonal[:, entries]
    return hessian
