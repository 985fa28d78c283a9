"""The attacker's best move against a linear model."""

import numpy as np
from scipy.special import logsumexp, softmax

from infobound.robustness.certified.max_affine.kernels import Region, lowest_shifts
from infobound.robustness.certified.max_affine.region import piece_distances

EFFORT, LONG_EFFORT = (3, 1), (9, 8)


def worst_replies(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    region: Region,
    softness: float,
    effort: tuple[int, int] = EFFORT,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The attacker's move against a linear model: (attacked x, log-odds against each label, the rivals' shares).

    With one rival this is exact. With more, it starts from the exact move toward each of the `effort[0]` most
    threatening ones. Then shares and moves answer each other `effort[1]` times, and the odds only rise.
    """
    rows, rivals = np.arange(len(x)), len(weights) - 1

    def leads(points: np.ndarray) -> np.ndarray:
        logits = points @ weights.T + biases
        logits -= logits[rows, labels, None]
        logits[rows, labels] = -np.inf
        return logits

    def reply(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shifts = lowest_shifts(weights[labels] - slopes, x, region, softness)[1]
        ahead = leads(attacked := x + shifts)
        odds = logsumexp(ahead, axis=1) - softness * np.einsum("ij,ij->i", shifts, shifts) / 2
        return attacked, odds, softmax(ahead, axis=1)

    if rivals == 1:
        return reply(weights[1 - labels])
    threats = leads(x) + region[2] * piece_distances(weights[:, None], region[3])[labels, 0, :, 0]
    best = None
    for rival in (-threats).argsort(1).T[: min(effort[0], rivals)]:
        found = reply(weights[rival])
        for _ in range(effort[1]):
            found = reply(found[2] @ weights)
        best = best or found
        higher = found[1] > best[1]
        for kept, new in zip(best, found, strict=True):
            kept[higher] = new[higher]
    assert best is not None
    return best
