"""The figures of a random model. Its worst draws say little of it, so they only choose the inputs."""

import numpy as np

from infobound.robustness.audit.worst_case import BLOCK_ROWS, WorstCase, log_odds
from infobound.runtime.parallel import spans

DRAWS = 100


def _means(worst: WorstCase, inputs: np.ndarray) -> np.ndarray:
    sums = np.zeros((2, len(inputs)))
    for block in spans(len(inputs), BLOCK_ROWS):
        for _ in range(DRAWS):
            logits, codes = worst.logits(inputs[block]), worst.codes[block]
            sums[0, block] += np.logaddexp(0, log_odds(logits, codes))
            sums[1, block] += worst.decisions(inputs[block], logits) != codes
    return sums / DRAWS


def expected_figures(worst: WorstCase) -> np.ndarray:
    """Each point's mean loss and share of errors, clean and then attacked, over draws that no search has seen."""
    clean = _means(worst, worst.points.inputs())
    return np.vstack([clean, _means(worst, worst.worst) if worst.threat.epsilon else clean])
