"""Adam (Kingma and Ba 2015), for the models that train without torch."""

import math

import numpy as np

from infobound.runtime.jit import jit_fused

MEAN_SHARE, SQUARE_SHARE = 0.1, 0.01  # What a new gradient weighs in the running means: 1 - beta.
EPSILON = 1e-5  # For gradients that are summed over a batch.


class Adam:
    """Moves a C-ordered float32 array of `values` in place. A step moves each by about the rate."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.steps = values, 0
        self._mean, self._square = np.zeros((2, values.size), np.float32)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self.steps += 1
        rate *= math.sqrt(1 - (1 - SQUARE_SHARE) ** self.steps) / (1 - (1 - MEAN_SHARE) ** self.steps)
        _step(self.values.reshape(-1), self._mean, self._square, gradient.reshape(self.values.size), rate)


@jit_fused
def _step(
    values: np.ndarray, mean: np.ndarray, square: np.ndarray, gradient: np.ndarray, rate: float
) -> None:
    step = np.float32(rate)
    for index in range(len(gradient)):
        value = gradient[index] + np.float32(
            1e-15
        )  # Keeps the means of an idle weight from turning subnormal.
        mean[index] += np.float32(MEAN_SHARE) * (value - mean[index])
        square[index] += np.float32(SQUARE_SHARE) * (value * value - square[index])
        values[index] -= step * mean[index] / (np.sqrt(square[index]) + np.float32(EPSILON))
