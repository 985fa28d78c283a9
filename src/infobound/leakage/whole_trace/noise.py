"""Whether some rows plainly refute that the noise is Gaussian, and the same in every class."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, digamma

from infobound.results import LN2
from infobound.runtime.jit import jit_sums

LEVEL = 1e-4
DEVIATIONS = 5
# An excess kurtosis of 1 or -0.6 hides about a twentieth of a weak leak from a model of the means.
HEAVY, LIGHT = 1.0, -0.6


class Shape(NamedTuple):
    """Of each column's noise: the excess kurtosis, and Bartlett's statistic for equal variances in all classes."""

    kurtosis: np.ndarray
    bartlett: np.ndarray
    rows: int
    freedom: int


@jit_sums
def _powers(
    values: np.ndarray, means: np.ndarray, codes: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    squares, fourths = np.zeros(means.shape), np.zeros(means.shape[1])
    for row in range(len(values)):
        line, mean, own, gain = values[row], means[codes[row]], squares[codes[row]], gains[codes[row]]
        for column in range(len(fourths)):
            square = gain * (line[column] - mean[column]) ** 2
            own[column] += square
            fourths[column] += square * square
    return squares, fourths


def noise_shape(values: np.ndarray, codes: np.ndarray, means: np.ndarray, counts: np.ndarray) -> Shape:
    """Of some rows of `values`, about the class `means` of `counts` rows each, which they are among."""
    gains = np.where(counts > 1, counts / np.maximum(counts - 1, 1), 0.0)
    squares, fourths = _powers(values, np.ascontiguousarray(means), codes, gains)
    seen = np.bincount(codes, minlength=len(counts)) * (counts > 1)
    rows = max(int(seen.sum()), 1)
    variance = squares.sum(axis=0) / rows
    noisy = variance > 1e-10
    kurtosis = np.where(noisy, fourths / rows / np.where(noisy, variance, 1) ** 2 - 3, 0)
    some = seen >= 4
    halves = (seen[some] - (seen[some] / counts[some]) ** 2) / 2
    if some.sum() < 2:
        return Shape(kurtosis, np.zeros(len(variance)), rows, 1)
    variances = np.maximum(squares[some] / seen[some, None], 1e-6 * variance + 1e-300)
    statistic = 2 * (halves.sum() * np.log(halves @ variances / halves.sum()) - halves @ np.log(variances))
    shortfalls = [2 * np.sum(each * (np.log(each) - digamma(each))) for each in (halves, halves.sum())]
    freedom = len(halves) - 1
    statistic *= freedom / (shortfalls[0] - shortfalls[1]) / (1 + np.maximum(kurtosis, 0) / 2)
    return Shape(kurtosis, statistic * noisy, rows, freedom)


def tails(shape: Shape, weights: np.ndarray) -> str | None:
    """Why the noise is not Gaussian, in the columns by their `weights`."""
    weights = weights / max(weights.sum(), 1e-300)
    kurtosis, error = float(weights @ shape.kurtosis), math.sqrt(24 * (weights @ weights) / shape.rows)
    # A sample's kurtosis is skewed to the right, so only the light side gets by with few deviations.
    if kurtosis > max(HEAVY, DEVIATIONS * error):
        return f"the noise has heavy tails, as from glitches (excess kurtosis {kurtosis:.2g})"
    if kurtosis < min(LIGHT, -3 * error):
        return f"the noise has light tails, as from clipping or interference (excess kurtosis {kurtosis:.2g})"
    return None


def information_in_variances(shape: Shape, independent: bool) -> float:
    """In bits, so far as it is beyond chance. Only `independent` columns add up."""
    excess, columns = shape.bartlett - shape.freedom, len(shape.bartlett)
    clear = excess[shape.bartlett > chdtri(shape.freedom, LEVEL / columns)]
    total = clear.max(initial=0)
    if independent:
        diffuse = excess.sum() > (DEVIATIONS + 1) * math.sqrt(2 * shape.freedom * columns) + 10
        total = max(clear.sum(), excess.sum() * diffuse)
    return float(total) / (2 * shape.rows * LN2)
