"""The worst case of a model that has a certificate."""

import numpy as np

from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.ceiling.linear import worst_inputs
from infobound.robustness.ceiling.model import MaxAffine

MOST_RIVALS = 9
ROUNDING = 1e-5


def certify_and_attack(worst: WorstCase, model: MaxAffine) -> tuple[np.ndarray, np.ndarray]:
    """Each point's certified loss, and whether it may be misclassified. The moves behind them are offered."""
    threat, inputs, parts = worst.threat, worst.points.inputs(), []
    rivals = min(MOST_RIVALS, len(model.biases) - 1)
    for block, margins, shifts in model.worst_cases(inputs, worst.codes, threat):
        parts.append(margins)
        chosen, x = np.arange(len(inputs))[block], inputs[block]
        for rival in margins.argsort(1).T[:rivals]:
            worst.offer("exact", chosen, threat.clip(x + shifts[np.arange(len(x)), rival]))
        if model.pieces == 1 and rivals > 1:  # The loss may be highest between two rivals.
            worst.offer("exact", chosen, worst_inputs(model, x, worst.codes[block], threat))
    margins = np.concatenate(parts)
    losses, may_err = model.certified_losses(margins, worst.codes), model.may_err(margins, worst.codes)
    worst.settled, worst.safe = losses <= worst.losses + ROUNDING * (1 + losses), ~may_err
    return losses, may_err
