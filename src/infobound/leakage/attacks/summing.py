"""Adding up what several targets say of one key part, as if each leaked by itself."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from infobound.results import LN2, Estimate
from infobound.statistics.loss import log_likelihoods


class Sum(NamedTuple):
    """Rows x guesses of `evidence`, the places of the `terms` that it adds, and its PI about the key part."""

    evidence: np.ndarray
    terms: list[int]
    pi: Estimate


def _sum(evidence: np.ndarray, terms: list[int]) -> Sum:
    bits = log_likelihoods(evidence, np.zeros(len(evidence), np.uint16)) / LN2 + math.log2(evidence.shape[1])
    return Sum(evidence, terms, Estimate(float(bits.mean()), float(bits.std()) / math.sqrt(len(bits))))


def best_sum(evidence: Iterable[np.ndarray]) -> Sum:
    """Each is rows x guesses of log-likelihoods, with the true guess first. The strongest should come first.

    A term is kept where it raises the PI, which one that only echoes the others does not.
    """
    terms = iter(evidence)
    best = _sum(next(terms), [0])
    for place, term in enumerate(terms, 1):
        best = max(best, _sum(best.evidence + term, [*best.terms, place]), key=lambda each: each.pi.value)
    return best
