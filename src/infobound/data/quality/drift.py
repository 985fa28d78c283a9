"""Drift between two captures."""

import numpy as np


def drift(train: np.ndarray, test: np.ndarray) -> str | None:
    """A sentence if the test rows lie, or spread, plainly otherwise than the training rows."""
    width = min(train.shape[1], test.shape[1])
    train, test = train[:, :width].astype(np.float64), test[:, :width].astype(np.float64)
    varying = train.std(axis=0) > 0
    if min(len(train), len(test)) < 20 or not varying.any():
        return None
    spread = train.std(axis=0)[varying]
    shift = float((np.abs(test.mean(axis=0) - train.mean(axis=0))[varying] / spread).max())
    ratio = float(np.median(test.std(axis=0)[varying] / spread))
    if shift > 0.5 + 5 * (1 / len(train) + 1 / len(test)) ** 0.5:
        change = f"a sample's mean moves by {shift:,.1f} standard deviations"
    elif not 0.4 < ratio < 2.5:
        change = f"their spread is {ratio:.2g} times as large"
    else:
        return None
    return f"The test traces drift from the training traces: {change}. PI then measures the drift as well."
