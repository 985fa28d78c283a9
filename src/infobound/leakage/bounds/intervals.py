"""Confidence limits on information from the scores of traces."""

import math
from statistics import NormalDist

import numpy as np

from infobound.statistics.scoring import Scores

MIXED_PRIOR = 0.001


def _margin(variance: float, third: float, miss: float) -> float:
    """z standard errors, and the Cornish-Fisher term for a skew `third` towards the side that may be missed."""
    z = -NormalDist().inv_cdf(miss)
    if variance == 0:
        return 0.0
    return math.sqrt(variance) * (z + min(max(third / variance**1.5, 0), 1) * (2 * z * z + 1) / 6)


def _seen_prior(scores: Scores) -> np.ndarray:
    return scores.prior[scores.powers[:, 0] > 0]


def lower_limit(held_out: Scores, entropy: float, miss: float) -> float:
    """A limit that exceeds the model's PI with probability about `miss`.

    The nearer a leak is to perfect, the more of the loss lies in rare mistakes, and a sample may hold none.
    So the sample is taken to have missed one such trace, worth up to 2 bits, and its skew is allowed for.
    """
    mean, variance, third = held_out.cumulants()
    if held_out.reweighted:
        # Where classes have no rows, a model gains this much by ruling them out, without reading a trace.
        seen = float(_seen_prior(held_out).sum())
        mean += seen * math.log2(seen)
    # The scores sum to a log-likelihood ratio. One this small shows no leak, however alike they all are.
    if mean * held_out.count < -math.log2(miss):
        return 0.0
    unseen = 2 * min(max(mean / entropy, 0), 1) / held_out.count
    return max(0.0, min(mean, entropy) - unseen - _margin(variance + unseen**2, unseen**3 - third, miss))


def upper_limit(training: Scores, gap: float, entropy: float, miss: float) -> float:
    """TI + gap is at least the training score of the best model of the family, whose mean is what is learnable."""
    mean, variance, third = training.cumulants()
    if training.reweighted:
        # Classes without rows may leak all of their share of the entropy.
        seen = _seen_prior(training)
        mean += max(0.0, entropy + float(seen @ np.log2(seen)))
    return min(entropy, max(0.0, mean + gap + _margin(variance, third, miss)))


def mixed_with_prior(scores: np.ndarray) -> np.ndarray:
    """The scores of the model mixed with a little of the prior, which are bounded."""
    return np.logaddexp2(scores + math.log2(1 - MIXED_PRIOR), math.log2(MIXED_PRIOR))


def finite_sample_lower_limit(mixed: Scores, miss: float) -> float:
    """The empirical Bernstein bound on the mixed model's PI, which holds for any number of independent traces."""
    mean, variance, _ = mixed.cumulants()
    span = math.log2(1 + (1 - MIXED_PRIOR) / (MIXED_PRIOR * mixed.prior.min()))
    log_odds = math.log(2 / miss)
    return max(0.0, mean - math.sqrt(2 * variance * log_odds) - 7 * span * log_odds / (3 * (mixed.count - 1)))
