"""Leave-one-out logits of Gaussian templates, in closed form.

For a trace x of a class with n traces, let u = x - mean, a = n / (n - 1), W the scatter matrix and
h = u' W^-1 u. Leaving x out moves its mean to x - a u and W to W - a u u', whose inverse follows from the
Sherman-Morrison formula. The prior stays fixed.
"""

from typing import Any

import numpy as np

from infobound.models.base import NoClosedFormError
from infobound.models.polynomial import Features, Polynomial
from infobound.runtime.jit import jit_fused
from infobound.runtime.products import product
from infobound.statistics.scoring import Logits


def _remaining(leverage: np.ndarray) -> np.ndarray:
    """1 - a h: the share of the scatter along u that the other traces supply."""
    if leverage.max() > 1 - 1e-7:
        raise NoClosedFormError
    return 1 - leverage


@jit_fused
def _combine(
    with_trace: np.ndarray, with_noise: np.ndarray, bias: np.ndarray, along: np.ndarray, gain: np.ndarray
) -> None:
    for code in range(len(bias)):
        logits, products = with_trace[code], with_noise[code]
        for row in range(len(along)):
            excess = along[row] - products[row]
            logits[row] += bias[code] - gain[row] * excess * excess


def pooled_logits(
    white: Features, centres: np.ndarray, counts: np.ndarray, prior: np.ndarray, dtype: Any
) -> Logits:
    """`white` gives coordinates in which the pooled covariance is 1 and the class means are `centres`."""
    freedom = counts.sum() - np.count_nonzero(counts)
    shrink = (freedom - 1) / freedom
    bias = (np.log(prior) - 0.5 * shrink * np.square(centres).sum(axis=1)).astype(dtype)
    working, shrunk = centres.astype(dtype), (shrink * centres).astype(dtype)

    def logits(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        traces = white(x)[1:]
        noise = traces - centres[codes].T
        a = counts[codes] / (counts[codes] - 1)
        h = np.einsum("ij,ij->j", noise, noise) / freedom
        remaining = _remaining(a * h)
        by_class = product(shrunk, traces.astype(dtype))
        along = np.einsum("ij,ij->j", traces, noise).astype(dtype)
        gain = (0.5 * shrink * a / freedom / remaining).astype(dtype)
        _combine(by_class, product(working, noise.astype(dtype)), bias, along, gain)
        # The other classes' logits leave out the same term in |x|^2.
        own = (
            0.5 * shrink * np.einsum("ij,ij->j", traces, traces) - 0.5 * (freedom - 1) * a * a * h / remaining
        )
        by_class[codes, np.arange(len(codes))] = own + np.log(prior[codes])
        return by_class.T

    return logits


def own_class_logits(
    polynomial: Polynomial,
    centres: np.ndarray,
    variances: np.ndarray,
    counts: np.ndarray,
    prior: np.ndarray,
    diagonal: bool,
) -> Logits:
    """With a covariance for each class, only the trace's own class changes. A diagonal is so many 1-D cases."""
    peaks = np.log(prior) - 0.5 * np.log(variances).sum(axis=1)
    varying = polynomial.features.scale > 0
    size = 1 if diagonal else centres.shape[1]

    def logits(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        result, own = polynomial.logits(x), (np.arange(len(codes)), codes)
        n = counts[codes][:, None]
        if n.min() < size + 2:
            raise NoClosedFormError
        if diagonal:
            standard = (x - polynomial.features.mean) * polynomial.features.scale
            distances = (np.square(standard - centres[codes]) / variances[codes])[:, varying]
        else:
            distances = 2 * (peaks[codes] - result[own])[:, None]
        a, h = n / (n - 1), distances / (n - 1)
        remaining = _remaining(a * h)
        deviance = (n - 2) * a * a * h / remaining + np.log(remaining) + size * np.log((n - 1) / (n - 2))
        result[own] = peaks[codes] - 0.5 * deviance.sum(axis=1)
        return result

    return logits
