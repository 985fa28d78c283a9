"""Curves over the samples of a trace."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from infobound.results.views import Series, extremes

MOST_NAMED = 4


def five_digits(values: np.ndarray) -> np.ndarray:
    """As much of values that are not negative as a plot can show, which keeps a saved result small."""
    unit = 10.0 ** (4 - np.floor(np.log10(np.maximum(values, 1e-12, dtype=np.float64))))
    return np.round(values * unit) / unit


def over_samples(names: Iterable[str], samples: np.ndarray, curves: Iterable[np.ndarray]) -> list[Series]:
    """One series a curve, in the order of the samples, which may have been named in any."""
    order = np.argsort(samples, kind="stable")
    series = []
    for name, curve in zip(names, curves, strict=False):
        kept = order[extremes(curve[order])]
        series.append(Series(name, samples[kept], five_digits(curve[kept])))
    return series


def families_of(names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of those that differ only in their indices, by a name for all. A few keep their own."""
    families: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        families.setdefault(re.sub(r"\[\d+\]", "[i]", name) if len(names) > MOST_NAMED else name, []).append(
            place
        )
    return {name if len(own) > 1 else names[own[0]]: own for name, own in families.items()}
