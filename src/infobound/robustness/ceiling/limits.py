"""Confidence limits on a mean of bounded values. They hold for any number of independent points.

The points need not share a law, so classes may be sampled in fixed numbers: the limit is on the mean of means.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, rel_entr

STAKES = np.array([[0.5], [1.0], [2.0]])  # Multiples of the bet that would be best if the guess were right.
RISKED = np.array([[0.5], [0.8], [0.95]])  # The most of its wealth that each gambler can lose on one value.
PURSES = np.array([0.15, 0.7, 0.15])  # What each starts with.


def upper_mean(values: np.ndarray, most: float, variance: float, miss: float) -> float:
    """A number that the true mean of values from 0 to `most` exceeds with probability at most `miss`.

    A gambler who multiplies his wealth by 1 + bet (m - value) for each value cannot expect to gain if the
    mean is m or more. So every m at which he ends with 1 / miss is ruled out (Markov's inequality).
    `variance` is a guess that was made without these values. It sets the bet: a poor one loosens the limit.
    """
    bets = STAKES * math.sqrt(-2 * math.log(miss) / (len(values) * max(variance, 1e-12)))

    def surplus(mean: float) -> float:
        wealth = np.log1p(np.minimum(bets, RISKED / (most - mean)) * (mean - values)).sum(1)
        return logsumexp(wealth, b=PURSES) + math.log(miss)

    highest = most * (1 - 1e-9)
    return brentq(surplus, 0, highest, xtol=1e-12) + 1e-12 if surplus(highest) > 0 else most


def lower_rate(rate: float, count: int, miss: float) -> float:
    """A number below the true mean of `count` values from 0 to 1, whose observed mean is `rate` or more.

    It is Chernoff's bound, and fails with probability at most `miss`.
    """

    def surplus(mean: float) -> float:
        return count * (rel_entr(rate, mean) + rel_entr(1 - rate, 1 - mean)) + math.log(miss)

    return (
        max(0.0, brentq(surplus, 1e-12, rate, xtol=1e-12) - 1e-12) if rate > 1e-12 < surplus(1e-12) else 0.0
    )
