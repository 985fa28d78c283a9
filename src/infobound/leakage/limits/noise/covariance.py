"""One test of whether all classes share a covariance. Masking, shuffling, delays and jitter each tend to break that.

With residuals r and centred labels h, it compares the squared norm of M = sum of h r r' with its values under
permuted labels. Their mean is exact, and their tail follows from two more moments.
"""

import math

import numpy as np
from scipy.special import chdtrc

from infobound.statistics.bases import class_weights, orthonormal
from infobound.statistics.contrasts import contrasts

OPERATIONS = 8e9  # Rows x samples x the lesser of the two.
BLOCK, BLOCKS = 256, 12  # The higher moments are taken within so many blocks of so many rows.


def rows_for(samples: int) -> int:
    return int(max(OPERATIONS / samples**2, math.sqrt(OPERATIONS / samples)))


def compact(values: np.ndarray) -> np.ndarray:
    """The same rows, turned into no more dimensions than there are rows. The test sees no difference."""
    if len(values) >= values.shape[1]:
        return values.astype(np.float32)
    products = values @ values.T
    products.flat[:: len(values) + 1] += 1e-10 * products.diagonal().max()
    return np.linalg.cholesky(products).astype(np.float32)


def _squared_norms(residuals: np.ndarray, levels: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """Of M, for each column of levels x `functions`."""
    if len(residuals) < residuals.shape[1]:
        by_row = functions[levels]
        return (by_row * (np.square(residuals @ residuals.T, dtype=np.float64) @ by_row)).sum(axis=0)
    parts = (residuals[levels == level] for level in range(len(functions)))
    sums = np.zeros((functions.shape[1], residuals.shape[1] ** 2), np.float32)
    for weights, part in zip(functions.astype(np.float32), parts, strict=True):
        sums += np.outer(weights, part.T @ part)
    return np.square(sums, dtype=np.float64).sum(axis=1)


def _kernel_moments(residuals: np.ndarray) -> tuple[float, float]:
    """The sums of the squares and of the cubes of the eigenvalues of the covariance of r r'."""
    step, moments = max(1, len(residuals) // BLOCK), []
    for start in range(min(step, BLOCKS)):
        block = residuals[start::step]
        kernel, size = np.square(block @ block.T), len(block)
        np.fill_diagonal(kernel, 0)
        kernel += kernel.sum() / (size * (size - 1)) - np.add.outer(*[kernel.sum(axis=0) / (size - 1)] * 2)
        np.fill_diagonal(kernel, 0)
        moments.append((np.square(kernel).sum() / size**2, (kernel @ kernel * kernel).sum() / size**3))
    squares, cubes = np.array(moments, np.float64).mean(axis=0)
    return float(squares), float(cubes)


def chance_of_covariances(values: np.ndarray, codes: np.ndarray, classes: np.ndarray) -> float:
    """That classes with one covariance differ as much as these, along their weight or along its square."""
    residuals, codes = contrasts(values, codes, np.arange(len(codes)))
    weights = class_weights(classes)[codes]
    lengths = np.einsum("ij,ij->i", residuals, residuals).astype(np.float64)
    if len(codes) < 4 or np.ptp(weights) == 0 or not (variance := lengths.sum() / residuals.size) > 1e-12:
        return 1.0
    residuals /= np.float32(math.sqrt(variance))
    steps, levels, counts = np.unique(np.round(2 * weights / weights.std()), False, True, True)
    rows, linear = len(levels), orthonormal(steps[:, None], counts / len(levels))
    curved = linear**2 - linear * (counts / rows @ linear**3)
    functions = np.hstack([np.ones_like(linear), linear, orthonormal(curved, counts / rows)])
    own = (lengths / variance) ** 2 @ functions[levels] ** 2
    usual, *apart = _squared_norms(residuals, levels, functions) - own
    squares, cubes = _kernel_moments(residuals)
    if squares <= 0:
        return 1.0
    freedom = squares**3 / max(cubes, 1e-3 * squares**1.5) ** 2
    deviations = (max(apart[: 1 + (len(steps) > 2)]) + usual / (rows - 1)) / (rows * math.sqrt(2 * squares))
    return 2 * float(chdtrc(freedom, max(0, freedom + deviations * math.sqrt(2 * freedom))))
