"""Curves over the samples of a trace."""

from collections.abc import Iterable

import numpy as np

from infobound.results.views import Series


def five_digits(values: np.ndarray) -> np.ndarray:
    """As much of values that are not negative as a plot can show, which keeps a saved result small."""
    unit = 10.0 ** (4 - np.floor(np.log10(np.maximum(values, 1e-12, dtype=np.float64))))
    return np.round(values * unit) / unit


def over_samples(names: Iterable[str], samples: np.ndarray, curves: Iterable[np.ndarray]) -> list[Series]:
    """One series a curve, in the order of the samples, which may have been named in any."""
    order = np.argsort(samples, kind="stable")
    return [
        Series(name, samples[order], five_digits(curve[order]))
        for name, curve in zip(names, curves, strict=False)
    ]
