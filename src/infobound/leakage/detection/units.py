"""What dependence between traces leaves of their number, for tests that look at one sample at a time."""

import numpy as np

from infobound.data.labels import Target
from infobound.data.quality.dependence import Dependence, label_runs


def effective_rows(depends: Dependence) -> float:
    """Kish's effective size at its worst, when the traces of a unit are all alike."""
    return depends.rows if depends.units is None else _effective(np.bincount(depends.units))


def effective_runs(target: Target) -> float:
    """The same with runs of one label as the units, if they are longer than by chance."""
    values = target.values
    if label_runs(target) is None:
        return len(values)
    return _effective(np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True])))


def _effective(sizes: np.ndarray) -> float:
    return float(sizes.sum() ** 2 / np.square(sizes, dtype=np.float64).sum())
