"""Coordinate ascent on the dual weights of a list of sets, a set at a time.

`cover` is each point's total weight, and is kept up to date. A sweep returns how far its sets were from
optimal: the sum of weight x |1 - sum of q|, counting the larger of a set's old and new weight.
"""

import numpy as np

from infobound.runtime.jit import jit

STRETCH = 1.4  # Over-relaxation, which takes fewer sweeps than stopping at each coordinate's optimum.


@jit
def total_weights(sets: np.ndarray, weights: np.ndarray, points: int) -> np.ndarray:
    cover = np.zeros(points)
    for place in range(len(sets)):
        for member in sets[place]:
            if member >= 0:
                cover[member] += weights[place]
    return cover


@jit
def sweep_cross_entropy(
    sets: np.ndarray, weights: np.ndarray, p: np.ndarray, cover: np.ndarray, sweeps: int
) -> float:
    """Here q = p / cover. Each step is Newton's on 1 / sum q = 1, which is almost linear in the weight."""
    residual = 0.0
    for sweep in range(sweeps):
        residual = 0.0
        for turn in range(len(sets)):
            place = len(sets) - 1 - turn if sweep % 2 else turn  # Momentum is unstable on one-way sweeps.
            total, slope, least = 0.0, 0.0, -weights[place]
            for column in range(sets.shape[1]):
                member = sets[place, column]
                if member < 0:
                    break
                inverse = 1 / cover[member]
                q = p[member] * inverse
                total += q
                slope += q * inverse
                least = max(least, p[member] - cover[member])
            step = max(STRETCH * total * (total - 1) / slope, least)
            if step != 0:
                residual += (weights[place] + max(step, 0.0)) * abs(total - 1)
                weights[place] += step
                for column in range(sets.shape[1]):
                    member = sets[place, column]
                    if member >= 0:
                        cover[member] = max(cover[member] + step, p[member])
    return residual


@jit
def sweep_error_rate(
    sets: np.ndarray, weights: np.ndarray, rates: np.ndarray, aims: np.ndarray, sweeps: int
) -> float:
    """Here q is `aims` clipped to [0, 1], and a unit of weight lowers a point's aim by its rate."""
    residual = 0.0
    for _ in range(sweeps):
        residual = 0.0
        for place in range(len(sets)):
            total, slope = 0.0, 0.0
            for column in range(sets.shape[1]):
                member = sets[place, column]
                if member < 0:
                    break
                total += min(max(aims[member], 0.0), 1.0)
                slope += rates[member]
            step = max(STRETCH * (total - 1) / slope, -weights[place])
            if step != 0:
                residual += (weights[place] + max(step, 0.0)) * abs(total - 1)
                weights[place] += step
                for column in range(sets.shape[1]):
                    member = sets[place, column]
                    if member >= 0:
                        aims[member] -= step * rates[member]
    return residual
