"""Forward selection, which also finds the samples that hold no signal but cancel the noise of others."""

import numpy as np

from infobound.runtime.jit import jit_sums


@jit_sums
def greedy_order(correlation: np.ndarray, effects: np.ndarray, ridge: float, count: int) -> np.ndarray:
    """`count` samples, each the one that explains the most of what the earlier ones left.

    effects: functions of the label x samples, the covariances to explain. It is a pivoted Cholesky factorisation.
    """
    size = len(correlation)
    order, factor = np.empty(count, np.intp), np.empty((count, size))
    left, variance, gain = effects.copy(), np.empty(size), np.empty(size)
    for sample in range(size):
        variance[sample] = correlation[sample, sample] + ridge
    for step in range(count):
        gain[:] = 0
        for function in range(len(left)):
            for sample in range(size):
                gain[sample] += left[function, sample] ** 2
        best, most = 0, -1.0
        for sample in range(size):
            if variance[sample] > 0 and gain[sample] / variance[sample] > most * (1 + 1e-9):
                best, most = sample, gain[sample] / variance[sample]
        order[step], line, inverse = best, factor[step], 1 / np.sqrt(variance[best])
        for sample in range(size):
            line[sample] = correlation[best, sample]
        for earlier in range(step):
            weight, other = factor[earlier, best], factor[earlier]
            for sample in range(size):
                line[sample] -= weight * other[sample]
        for sample in range(size):
            line[sample] *= inverse
            if variance[sample] > 0:
                variance[sample] = max(variance[sample] - line[sample] ** 2, ridge / 2)
        for function in range(len(left)):
            weight = left[function, best] * inverse
            for sample in range(size):
                left[function, sample] -= weight * line[sample]
        variance[best] = 0
    return order
