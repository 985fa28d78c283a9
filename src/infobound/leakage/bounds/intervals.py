"""Confidence limits on information from the scores of traces."""

import math
from statistics import NormalDist

import numpy as np
from scipy.special import chdtri, stdtrit

from infobound.statistics.scoring import Scores

MIXED_PRIOR = 0.001


def _margin(variance: float, third: float, miss: float) -> float:
    """z standard errors, and the Cornish-Fisher term for a skew `third` towards the side that may be missed."""
    z = -NormalDist().inv_cdf(miss)
    if variance == 0:
        return 0.0
    return math.sqrt(variance) * (z + min(max(third / variance**1.5, 0), 1) * (2 * z * z + 1) / 6)


def _batch_margin(scores: Scores, variance: float, miss: float) -> float:
    """Student's margin from the batches' means, where those vary more than independent traces' would."""
    inflation, freedom = scores.inflation()
    return float(-stdtrit(freedom, miss)) * math.sqrt(inflation * variance) if freedom else 0.0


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
    margin = max(
        _margin(variance + unseen**2, unseen**3 - third, miss), _batch_margin(held_out, variance, miss)
    )
    return max(0.0, min(mean, entropy) - unseen - margin)


def upper_limit(training: Scores, gap: float, entropy: float, miss: float, estimated: bool = False) -> float:
    """TI + gap is at least the training score of the best model of the family, whose mean is what is learnable.

    estimated: the prior is the labels' own frequencies. It then fits them too well, and so lowers every score.
    """
    mean, variance, third = training.cumulants()
    if training.reweighted:
        # Classes without rows may leak all of their share of the entropy.
        seen = _seen_prior(training)
        mean += max(0.0, entropy + float(seen @ np.log2(seen)))
    counts = training.powers[:, 0]
    if estimated:  # A weak leak's TI has more than that to spare, from fitting the noise.
        mean += _plug_in_shortfall(counts, miss) * min(max(mean / entropy, 0), 1) ** 2
    margin = max(_margin(variance, third, miss), _batch_margin(training, variance, miss))
    return min(entropy_limit(counts, miss) if estimated else entropy, max(0.0, mean + gap + margin))


def _plug_in_shortfall(counts: np.ndarray, miss: float) -> float:
    """The most by which the labels' frequencies beat their true law, in bits. Singletons hint at unseen classes."""
    seen, singles = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    return float((chdtri(max(seen - 1, 1), miss) / (2 * math.log(2)) + singles) / counts.sum())


def entropy_limit(counts: np.ndarray, miss: float) -> float:
    """An upper limit on H(Y) from the class counts alone. Their plain entropy is too low on average."""
    shares = counts[counts > 0] / counts.sum()
    entropy = float(-shares @ np.log2(shares))
    variance = max(0.0, float(shares @ np.log2(shares) ** 2) - entropy**2) / counts.sum()
    most = math.log2(len(shares) + 2 * np.count_nonzero(counts == 1))
    return min(most, entropy + _plug_in_shortfall(counts, miss) + _margin(variance, 0, miss))


def mixed_with_prior(scores: np.ndarray) -> np.ndarray:
    """The scores of the model mixed with a little of the prior, which are bounded."""
    return np.logaddexp2(scores + math.log2(1 - MIXED_PRIOR), math.log2(MIXED_PRIOR))


def finite_sample_lower_limit(mixed: Scores, miss: float) -> float:
    """The empirical Bernstein bound on the mixed model's PI, which holds for any number of independent traces."""
    mean, variance, _ = mixed.cumulants()
    span = math.log2(1 + (1 - MIXED_PRIOR) / (MIXED_PRIOR * mixed.prior.min()))
    log_odds = math.log(2 / miss)
    return max(0.0, mean - math.sqrt(2 * variance * log_odds) - 7 * span * log_odds / (3 * (mixed.count - 1)))
