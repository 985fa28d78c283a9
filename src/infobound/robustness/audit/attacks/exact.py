"""The worst case of a model that has a certificate."""

import numpy as np

from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.ceiling.linear import worst_replies
from infobound.robustness.ceiling.model import MaxAffine
from infobound.robustness.ceiling.region import region_of

MOST_RIVALS = 9
REPLY_ROUNDS = 3
ROUNDING = 1e-5


def certify_and_attack(worst: WorstCase, model: MaxAffine) -> tuple[np.ndarray, np.ndarray]:
    """Each point's certified loss, and whether it may be misclassified. The moves behind them are offered."""
    threat, inputs, parts = worst.threat, worst.points.inputs(), []
    rivals, region = min(MOST_RIVALS, len(model.biases) - 1), region_of(threat, model.centre)
    for block, margins, shifts in model.worst_cases(inputs, worst.codes, threat):
        parts.append(margins)
        chosen, codes, x = np.arange(len(inputs))[block], worst.codes[block], inputs[block] - model.centre
        for rival in margins.argsort(1).T[:rivals]:
            moved = x + shifts[np.arange(len(x)), rival]
            worst.offer("exact", chosen, threat.clip(moved + model.centre))
            if model.pieces == 1 and rivals > 1:  # The loss may be highest between two rivals.
                for _ in range(REPLY_ROUNDS):
                    moved = worst_replies(
                        x, codes, model.weights[:, 0], model.biases[:, 0], region, 0.0, moved
                    )[0]
                worst.offer("exact", chosen, threat.clip(moved + model.centre))
    margins = np.concatenate(parts)
    losses, may_err = model.certified_losses(margins, worst.codes), model.may_err(margins, worst.codes)
    worst.settled, worst.safe = losses <= worst.losses + ROUNDING * (1 + losses), ~may_err
    return losses, may_err
