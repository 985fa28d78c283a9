"""The signal-to-noise ratio of each sample, and the samples that it singles out."""

import numpy as np
from scipy.special import fdtri


def best_samples(snr: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` highest values, in rising order. Rounding noise breaks no ties."""
    return np.sort(np.argsort(-snr.astype(np.float32), kind="stable")[:count])


def noise_level(rows: int, classes: int, tests: int, level: float = 0.05) -> float:
    """The SNR that Gaussian noise exceeds, in any of `tests` samples, with probability at most `level`."""
    if not 1 < classes < rows:
        return np.inf
    return float(fdtri(classes - 1, rows - classes, 1 - level / tests)) * (classes - 1) / (rows - classes)


def significant_samples(snr: np.ndarray, count: int, rows: int, classes: int, tests: int) -> np.ndarray:
    """The best samples that stand out from noise, and at least one. For shares, whose errors multiply."""
    return best_samples(
        snr, int(np.clip(np.count_nonzero(snr > noise_level(rows, classes, tests)), 1, count))
    )
