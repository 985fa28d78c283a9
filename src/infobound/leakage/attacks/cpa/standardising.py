"""From sums of products to correlations."""

import numpy as np

from infobound.errors import DataError


def standardising(sums: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """From a row of sums and one of squares: the sums over the root of the count, and 1 / the root of the scatters.

    What does not vary correlates with nothing.
    """
    if not ((sums[1] < 1e60) & ((sums[1] > 1e-60) | (sums[1] == 0))).all():
        raise DataError("The data holds values too large or too small to correlate. Scale it nearer to 1.")
    scatter = sums[1] - sums[0] ** 2 / count
    scale = np.divide(
        1, np.sqrt(np.abs(scatter)), out=np.zeros_like(scatter), where=scatter > 1e-12 * sums[1]
    )
    return np.array([sums[0] / np.sqrt(count), scale], np.float32)
