"""Whether some rows plainly refute that the noise is Gaussian."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.leakage.findings import Kind, found
from infobound.results.findings import Finding
from infobound.runtime.jit import jit_sums
from infobound.statistics.bases import inverse_root

LEAKIEST = 8
DEVIATIONS = 5
# An excess kurtosis of 1 or -0.6 hides about a twentieth of a weak leak from a model of the means.
HEAVY, LIGHT = 1.0, -0.6
SKEWED = 0.35  # So does this much skew.


class Shape(NamedTuple):
    """Of each column's noise: its skew and its excess kurtosis."""

    skew: np.ndarray
    kurtosis: np.ndarray
    rows: int


@jit_sums
def _powers(
    values: np.ndarray, means: np.ndarray, codes: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    squares, cubes, fourths = np.zeros(means.shape[1]), np.zeros(means.shape[1]), np.zeros(means.shape[1])
    for row in range(len(values)):
        line, mean, gain = values[row], means[codes[row]], gains[codes[row]]
        for column in range(len(fourths)):
            noise = gain * (line[column] - mean[column])
            square = noise * noise
            cubes[column] += square * noise
            squares[column] += square
            fourths[column] += square * square
    return squares, cubes, fourths


def noise_shape(values: np.ndarray, codes: np.ndarray, means: np.ndarray, counts: np.ndarray) -> Shape:
    """Of some rows of `values`, about the class `means` of `counts` rows each, which they are among."""
    gains = np.where(counts > 1, counts / np.maximum(counts - 1, 1), 0.0)
    squares, cubes, fourths = _powers(values, np.ascontiguousarray(means), codes, np.sqrt(gains))
    seen = np.bincount(codes, minlength=len(counts)) * (counts > 1)
    rows = max(int(seen.sum()), 1)
    variance = squares / rows
    noisy = variance > 1e-10
    kurtosis = np.where(noisy, fourths / rows / np.where(noisy, variance, 1) ** 2 - 3, 0)
    skew = np.where(noisy, cubes / rows / np.where(noisy, variance, 1) ** 1.5, 0)
    return Shape(skew, kurtosis, rows)


def leakiest_columns(signal: np.ndarray) -> np.ndarray:
    """Weights for `tails`: the part of the largest few signals that stands out from the usual one."""
    clear = np.maximum(signal - 2 * np.median(signal), 0) if len(signal) > LEAKIEST else signal
    return np.where(clear >= np.sort(clear)[-LEAKIEST:][0], clear, 0)


def tails(shape: Shape, weights: np.ndarray) -> Finding | None:
    """Why the noise is not Gaussian, in the columns by their `weights`."""
    weights = weights / max(weights.sum(), 1e-300)
    kurtosis, error = float(weights @ shape.kurtosis), math.sqrt(24 * (weights @ weights) / shape.rows)
    # A sample's kurtosis is skewed to the right, so only the light side gets by with few deviations.
    if kurtosis > max(HEAVY, DEVIATIONS * error):
        return found(Kind.HEAVY_TAILS, kurtosis=kurtosis)
    if kurtosis < min(LIGHT, -3 * error):
        return found(Kind.LIGHT_TAILS, kurtosis=kurtosis)
    squared, chance = float(weights @ shape.skew**2), 6 / shape.rows
    if squared - chance > max(SKEWED**2, chance * DEVIATIONS**2 * math.sqrt(weights @ weights)):
        return found(Kind.SKEWED, skew=math.sqrt(squared - chance))
    return None


def fisher_gain(shape: Shape, weights: np.ndarray) -> float:
    """How much more a weak leak tells in this noise than in Gaussian noise, by Edgeworth's series.

    That overshoots for tails that the test refuses, so those count as the most that it passes.
    """
    weights = weights / max(weights.sum(), 1e-300)
    skew = np.clip(weights @ shape.skew**2 - 6 / shape.rows, 0, SKEWED**2)
    kurtosis = np.clip(weights @ shape.kurtosis**2 - 24 / shape.rows, 0, HEAVY**2)
    return float(1 + skew / 2 + kurtosis / 6)


class KnownInputs:
    """The bits of some rows' public inputs and targets. An attacker can subtract the noise that these explain."""

    def __init__(self, words: np.ndarray) -> None:
        bits = np.unpackbits(words[:, : len(words) // 16], axis=1).astype(np.float64)
        bits -= bits.mean(axis=0)
        basis = bits @ inverse_root(bits.T @ bits, 1e-6)
        self._basis = basis[:, basis.any(axis=0)]

    def explained(self, noise: np.ndarray) -> float:
        """The largest share of a column's variance that they explain beyond chance."""
        rows, freedom = self._basis.shape
        noise = noise[:rows] - noise[:rows].mean(axis=0)
        shares = np.square(self._basis.T @ noise).sum(axis=0) / np.maximum(
            np.square(noise).sum(axis=0), 1e-300
        )
        if freedom == 0 or rows * shares.max() < chdtri(freedom, DIAGNOSTIC_LEVEL):
            return 0.0
        return float(np.clip((shares.max() * rows - freedom) / (rows - freedom), 0, 1))
