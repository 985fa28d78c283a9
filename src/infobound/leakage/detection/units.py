"""What dependence between traces leaves of their number, for tests that look at one sample at a time."""

import numpy as np

from infobound.data.quality.dependence import Dependence


def effective_rows(depends: Dependence) -> float:
    """Kish's effective size at its worst, when the traces of a unit are all alike."""
    if depends.units is None:
        return depends.rows
    return float(depends.rows**2 / np.square(np.bincount(depends.units), dtype=np.float64).sum())
