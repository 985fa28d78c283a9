"""Scores to climb, for a model whose decisions are not for its likeliest class."""

from collections.abc import Callable, Sequence

import numpy as np

from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.attacks.transfer import FAINTEST, MOST_ANCHORS, boundary
from infobound.robustness.audit.worst_case import BLOCK_ROWS, WorstCase

Scores = Callable[[np.ndarray], np.ndarray]


def steering(worst: WorstCase, pool: Pool, others: Sequence[Scores]) -> Scores:
    """The logits or one of the `others`, with an offset for each class: those that best foretell the decisions.

    A threshold, or a cost for each class, is such an offset. It makes two scores tie where the decision changes.
    """

    def decide(inputs: np.ndarray) -> np.ndarray:
        return worst.decisions(inputs, worst.logits(inputs))

    ends = pool.x[pool.random.permutation(len(pool.x))[:BLOCK_ROWS]]
    near, far = boundary(decide, ends, MOST_ANCHORS, pool.random)
    outputs = np.eye(worst.logits(near).shape[1])
    ties, decided = outputs[decide(near)] - outputs[decide(far)], decide(ends)

    def levelled(scores: Scores) -> Scores:
        def finite(inputs: np.ndarray) -> np.ndarray:
            return np.nan_to_num(scores(inputs), neginf=FAINTEST)

        offsets = np.linalg.lstsq(ties, -(ties * (finite(near) + finite(far))).sum(1) / 2)[0]
        return lambda inputs: finite(inputs) + offsets

    return max(
        map(levelled, (*others, worst.logits)), key=lambda each: (each(ends).argmax(1) == decided).sum()
    )
