"""Theorems 1 and 2: the empirical hypothetical information (eHI) of a histogram, with H(Y) known."""

import math

import numpy as np
from numpy.typing import ArrayLike

from infobound.checks import at_least, surprise
from infobound.errors import DataError
from infobound.results import LN2
from infobound.results.slack import sample_optimum_slack

MAX_TERMS = 50_000_000


def ehi_bias_bound(bins: int, classes: int, traces: int) -> float:
    """Theorem 1: 0 <= E[eHI] - MI <= min(B Q / N, log2(1 + B (Q - 1) / N)), in bits.

    The first form is the paper's. The second repairs its proof, and is the smaller one for sparse histograms.
    B counts all bins that can occur, not those that did, and may be an integer of any size.
    """
    at_least(1, bins=bins, traces=traces)
    at_least(2, classes=classes)
    log_load = math.log2(bins) - math.log2(traces)
    repaired = float(np.logaddexp2(0, log_load + math.log2(classes - 1)))
    return min(repaired, classes * 2.0**log_load) if log_load < 0 else repaired


def ehi_bias_limit(bins: int, classes: int, known_entropy: bool = True) -> float:
    """Equation 5, corrected: the limit of N (E[eHI] - MI) in bits, when every cell can occur.

    It is B (Q - 1) / (2 ln 2), or (B - 1) (Q - 1) / (2 ln 2) when H(Y) comes from the sample too.
    """
    at_least(1, bins=bins)
    at_least(2, classes=classes)
    free = (bins if known_entropy else bins - 1) * (classes - 1)
    return free / (2 * LN2) if free < 1e300 else math.inf


def ehi_concentration(traces: int, delta: float) -> float:
    """Theorem 2: |eHI - E[eHI]| <= log2(N) sqrt(8 ln(4 / delta) / N) bits, at probability 1 - delta."""
    at_least(2, traces=traces)
    return math.log2(traces) * math.sqrt(8 * (math.log(4) + surprise(delta)) / traces)


def ehi_deviation(classes: int, traces: int, delta: float) -> float:
    """The t, in bits, with MI <= eHI + t at probability 1 - delta. It is far smaller than Theorem 2's."""
    return sample_optimum_slack(classes, traces, delta) / LN2


def expected_ehi(joint: ArrayLike, traces: int, known_entropy: bool = True) -> float:
    """The exact E[eHI] in bits, over N i.i.d. draws from `joint` (classes x bins).

    Each entropy is a sum over cells whose counts are binomial, so no sample is enumerated.
    """
    law = np.asarray(joint, float)
    if law.ndim != 2 or not (law >= 0).all() or abs(law.sum() - 1) > 1e-9:
        raise DataError("The joint law must be a table of classes x bins, with probabilities that sum to 1.")
    at_least(1, traces=traces)
    from scipy.special import entr

    prior = law.sum(axis=1)
    label_entropy = entr(prior).sum() if known_entropy else _expected_entropy(prior, traces)
    return float(label_entropy - _expected_entropy(law, traces) + _expected_entropy(law.sum(0), traces)) / LN2


def _expected_entropy(law: np.ndarray, draws: int) -> float:
    """The mean entropy, in nats, of the frequencies in a sample."""
    from scipy.special import entr
    from scipy.stats import binom

    masses, repeats = np.unique(np.minimum(law, 1), return_counts=True)
    reaches = 10 * np.sqrt(draws * masses * (1 - masses)) + 30  # The counts beyond have a mass below 1e-18.
    if 2 * reaches.sum() > MAX_TERMS:
        raise DataError("The law is too large for the exact E[eHI]. ehi_bias_bound() bounds it.")
    total = 0.0
    for mass, repeat, reach in zip(masses, repeats, reaches, strict=True):
        counts = np.arange(max(0, int(draws * mass - reach)), min(draws, int(draws * mass + reach)) + 1)
        total += repeat * (binom.pmf(counts, draws, mass) @ entr(counts / draws))
    return total
