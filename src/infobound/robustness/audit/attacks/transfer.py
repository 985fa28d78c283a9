"""An attack through a linear stand-in, measured at the model's decision boundary, where its scores say most.

If the model is linear, the stand-in is the model, however its probabilities round far from the boundary.
"""

from collections.abc import Callable

import numpy as np
from scipy.fft import idct
from scipy.special import softmax

from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.worst_case import BLOCK_ROWS, WorstCase
from infobound.robustness.certified.max_affine.model import MOST_RIVALS, MaxAffine
from infobound.robustness.certified.max_affine.region import furthest_along
from infobound.runtime.parallel import spans

MOST_ANCHORS = 48
ANCHORS = 8
HALVINGS = 30
FAINTEST = -30.0  # A log-probability of minus infinity counts as this.
FAITHFUL = 1e-3
BLOCK_VALUES = 1 << 22


def _log_probabilities(worst: WorstCase, inputs: np.ndarray) -> np.ndarray:
    logits = worst.logits(inputs)
    logits = logits - logits.max(1, keepdims=True)
    return np.where(np.isfinite(logits), logits, FAINTEST)


def boundary(
    answer_to: Callable[[np.ndarray], np.ndarray], ends: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points on either side of a change of the answer, between `ends` that it tells apart. Else some ends, twice."""
    answers = answer_to(ends)
    first, second = random.integers(len(ends), size=(2, 50 * count))
    apart = np.flatnonzero(answers[first] != answers[second])[:count]
    if not len(apart):
        return ends[:count], ends[:count]
    near, far, answer = ends[first[apart]], ends[second[apart]], answers[first[apart]]
    for _ in range(HALVINGS):
        middle = (near + far) / 2
        same = (answer_to(middle) == answer)[:, None]
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    return near, far


def _slopes(worst: WorstCase, anchor: np.ndarray, step: float, random: np.random.Generator) -> np.ndarray:
    """Outputs x features: central differences along a random orthonormal basis, which spreads each step thinly."""
    features, parts = len(anchor), []
    signs = random.choice([-1.0, 1.0], features)
    for block in spans(features, max(1, BLOCK_VALUES // features)):
        moves = step * signs * idct(np.eye(block.stop - block.start, features, block.start), norm="ortho")
        ahead, behind = (
            _log_probabilities(worst, worst.threat.clip(anchor + side * moves)) for side in (1, -1)
        )
        parts.append((ahead - behind) / (2 * step))
    return signs * idct(np.concatenate(parts).T, norm="ortho")


def transfer(worst: WorstCase, pool: Pool, queries: int) -> bool:
    """Fit the stand-in, and offer its exact worst case against each point's likeliest rivals.

    It takes at most `queries` queries in all, or those of one anchor. Returns whether the stand-in gave the
    model's own probabilities at the worst points, as it does if the model is linear.
    """
    threat, features, random = worst.threat, pool.x.shape[1], pool.random
    low, high = threat.bounds
    reach = min(float(threat.epsilon) / threat.norm.size(np.ones((1, features)))[0], np.min(high - low) / 20)
    step = reach * np.sqrt(features / 2)  # No value moves by more than `reach`, so no query leaves the box.
    ends = pool.x[random.permutation(len(pool.x))[:BLOCK_ROWS]].clip(low + reach, high - reach)
    outputs = worst.logits(ends[:2]).shape[1]
    count = int(np.clip(queries // (2 * features), 1, min(ANCHORS * (outputs - 1), MOST_ANCHORS)))
    anchors = boundary(lambda inputs: worst.logits(inputs).argmax(1), ends, count, random)[0]
    slopes = np.mean([_slopes(worst, anchor, step, random) for anchor in anchors], axis=0)
    biases = _log_probabilities(worst, anchors).mean(0)
    stand_in = MaxAffine.of(slopes[:, None], biases[:, None], anchors.mean(0))
    for block in spans(len(worst.points), BLOCK_ROWS):
        chosen, x, codes = np.arange(len(worst.points))[block], worst.points.inputs(block), worst.codes[block]
        for rival in stand_in.margins(x, codes, threat).argsort(1).T[: min(MOST_RIVALS, outputs - 1)]:
            worst.offer("transfer", chosen, furthest_along(slopes[rival] - slopes[codes], x, threat))
    tried = np.concatenate([worst.worst[random.permutation(len(worst.worst))[:BLOCK_ROWS]], ends])
    own, predicted = (softmax(logits, axis=1) for logits in (worst.logits(tried), stand_in.logits(tried)))
    return bool(slopes.any() and np.abs(own - predicted).max() < FAITHFUL)
