"""The threshold of a t-test, and what it can find: a difference of two means, in units of a common deviation."""

import bisect
import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import nctdtr, stdtrit

from infobound.leakage.budget import Budget
from infobound.leakage.detection.ttest.groups import LEAST_TRACES

POWER = 0.95
MOST_TRACES = 1 << 62


def threshold(sizes: np.ndarray, budget: Budget) -> float:
    """Student's, on both sides. It is that of the smaller group alone, which is safe whatever the variances."""
    return -float(stdtrit(sizes.min() - 1, budget.end.miss))


def least_difference(sizes: np.ndarray, budget: Budget) -> float:
    """That which passes the threshold with the chance `POWER`, in independent Gaussian traces.

    Welch's t then follows the noncentral t law, with Satterthwaite's degrees of freedom.
    """
    errors = (1 - 1 / sizes) / sizes  # Of each mean, squared, as variances with the divisor n estimate them.
    freedom = errors.sum() ** 2 / (errors**2 / (sizes - 1)).sum()
    error = math.sqrt((1 / sizes).sum())
    least = threshold(sizes, budget) * math.sqrt(errors.sum()) / error
    # The bracket follows t's spread, since far out in its tails that law is not computed.
    most = least + 3 * math.sqrt(1 + least**2 / (2 * freedom))
    return error * brentq(lambda shift: 1 - nctdtr(freedom, shift, least) - POWER, least, most)


def traces_needed(difference: float, sizes: np.ndarray, budget: Budget) -> int:
    """The fewest traces in all that find it, in groups of these proportions."""
    shares = sizes / sizes.sum()
    fewest = math.ceil(LEAST_TRACES / shares.min())
    return bisect.bisect_left(
        range(MOST_TRACES),
        True,
        fewest,
        key=lambda count: least_difference(count * shares, budget) <= difference,
    )
