"""Theorems 7 to 11 and Corollaries 5 to 7: Gaussian templates with the unbiased covariance, in bits.

The paper's constants are unknown, so these are the exact expectations behind its rates.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from infobound.checks import at_least, one_of, surprise
from infobound.errors import DataError
from infobound.results import LN2

Covariance = Literal["full", "diagonal", "pooled"]


def gaussian_divergence(
    mean: ArrayLike, covariance: ArrayLike, fitted_mean: ArrayLike, fitted_covariance: ArrayLike
) -> float:
    """Lemmas 1 and 2: KL(true || fitted) between two Gaussians."""
    try:
        true, fitted = (np.linalg.cholesky(np.atleast_2d(c)) for c in (covariance, fitted_covariance))
        whitened = np.linalg.solve(fitted, np.column_stack([true, np.ravel(mean) - np.ravel(fitted_mean)]))
    except ValueError as error:
        raise DataError("The Gaussians need positive definite covariances that match their means.") from error
    log_ratio = np.log(np.diag(fitted) / np.diag(true)).sum()
    return float(log_ratio + ((whitened**2).sum() - len(true)) / 2) / LN2


def template_regret_bound(divergences: ArrayLike, prior: ArrayLike | None = None) -> float:
    """Theorem 7: MI - PI is at most the mean over classes of KL(true density || template), for any family."""
    values = np.asarray(divergences, float)
    weights = np.ones_like(values) if prior is None else np.asarray(prior, float)
    if weights.shape != values.shape or not (weights > 0).all():
        raise DataError("The prior needs one positive probability for each class.")
    return float(np.average(values, weights=weights))


def log_determinant_bias(dimensions: int, freedom: float) -> float:
    """Theorem 9, with its sign mended: E[log2(det fitted / det true)], about -D (D + 1) / (2 n ln 2)."""
    from scipy.special import digamma

    at_least(1, dimensions=dimensions)
    at_least(dimensions, freedom=freedom)
    lost = np.arange(dimensions)
    x = (float(freedom) - lost) / 2
    series = -(1 / 2 + (1 / 12 - x**-2 / 120) / x) / x  # digamma(x) - ln x, which would cancel.
    return (
        float((np.where(x > 500, series, digamma(x) - np.log(x)) + np.log1p(-lost / float(freedom))).sum())
        / LN2
    )


def expected_divergence(dimensions: int, freedom: float, class_traces: float) -> float:
    """Lemma 3 and Theorem 8 as an exact mean: E[KL(true || fitted)] of one Gaussian template.

    Its mean comes from n traces, and its covariance has nu degrees of freedom. It is finite for nu > D + 1.
    """
    at_least(1, dimensions=dimensions)
    if freedom <= dimensions + 1 or class_traces < 1:
        return math.inf
    inverse_excess = dimensions * (freedom / class_traces + dimensions + 1) / (freedom - dimensions - 1)
    return (log_determinant_bias(dimensions, freedom) + inverse_excess / LN2) / 2


def expected_template_regret(
    covariance: Covariance, dimensions: int, counts: ArrayLike, prior: ArrayLike | None = None
) -> float:
    """Theorem 7 in expectation: a limit on E[MI - PI] when the classes truly are Gaussian in this way.

    `counts` holds the traces of each class. With n in each, it is about D (D + 3) / (4 n) nats for "full"
    (Corollary 5), D / n for "diagonal" (Corollary 6), and D / (2 n) + D (D + 1) / (4 N) for "pooled".
    """
    one_of("covariance", covariance, ("full", "diagonal", "pooled"))
    traces = np.asarray(counts, float)
    if traces.ndim != 1 or len(traces) < 2 or not (traces >= 0).all():
        raise DataError("counts must list the number of traces of each class, for at least 2 classes.")

    def divergence(count: float) -> float:
        if covariance == "diagonal":
            return dimensions * expected_divergence(1, count - 1, count)
        return expected_divergence(dimensions, count - 1 if covariance == "full" else pooled, count)

    pooled = traces.sum() - len(traces)
    distinct, places = np.unique(traces, return_inverse=True)
    return template_regret_bound(np.array([divergence(count) for count in distinct])[places], prior)


def template_regret(
    covariance: Covariance, dimensions: int, counts: ArrayLike, delta: float, prior: ArrayLike | None = None
) -> float:
    """Corollaries 5 and 6 with a constant: MI - PI is at most this at probability 1 - delta, by Markov."""
    return expected_template_regret(covariance, dimensions, counts, prior) * math.exp(surprise(delta))


def pooled_regret_limit(dimensions: int, distance: float) -> float:
    """Theorem 11 and Corollary 7: the limit of N E[MI - PI] for pooled templates and two equal classes.

    `distance` is the Mahalanobis distance Delta between the means, not its square. In nats the limit is

        (a0 (Delta^2 + (D - 1) (4 + Delta^2)) + a2 (4 + 2 Delta^2)) / 2,
        a_k = exp(-Delta^2 / 8) E[Z^k / (4 cosh(Delta Z / 2))],  Z ~ N(0, 1).
    """
    at_least(1, dimensions=dimensions)
    at_least(0, distance=distance)
    if distance > 80:  # The factor exp(-Delta^2 / 8) underflows.
        return 0.0
    z, step = np.linspace(-10, 10, 8001, retstep=True)
    weights = (
        np.exp(-(z**2) / 2 - distance**2 / 8)
        / (4 * np.cosh(distance * z / 2))
        * step
        / math.sqrt(2 * math.pi)
    )
    a0, a2, square = weights.sum(), weights @ z**2, distance**2
    return float(a0 * (square + (dimensions - 1) * (4 + square)) + a2 * (4 + 2 * square)) / (2 * LN2)
