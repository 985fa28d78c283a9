"""Information that lies in the fine structure of a sample, as when the leak sits between the steps of the noise."""

import numpy as np
from scipy.special import rel_entr

from infobound.results import LN2

DEVIATIONS = 5.5
_ROW_BITS = 0xFFFF


class Neighbours:
    """Up to 65,536 rows in the order of each column's `values`. Each row is set beside the next `reach`."""

    def __init__(self, values: np.ndarray, reach: int) -> None:
        # Equal values come in a random order, since labels may come in runs.
        self._rows, self._reach = (
            np.random.default_rng(0).permutation(len(values)),
            min(reach, len(values) - 1),
        )
        keys = np.ascontiguousarray(values[self._rows].T, np.float64)
        # With its row in its last bits, a value sorts several times faster than by argsort.
        bits = keys.view(np.int64)
        bits &= ~_ROW_BITS
        bits |= np.arange(len(values))
        keys.sort(axis=1)
        self._order = bits.astype(np.uint16)

    def information(self, codes: np.ndarray) -> float:
        """A lower limit, in bits, on what the best column tells of these labels, whatever its noise.

        A neighbour's label is a guess from the value alone. Its gain over chance is at most the squared distance
        from the posterior to the prior, so Pinsker's inequality applies to it, and so does Fano's.
        """
        rows, reach, counts = len(codes), self._reach, np.bincount(codes).astype(float)
        labels, chance = codes[self._rows].take(self._order), counts @ (counts - 1) / (rows * (rows - 1))
        hits = sum(
            (labels[:, step:] == labels[:, :-step]).sum(axis=1, dtype=np.uint32) / (rows - step)
            for step in range(1, reach + 1)
        )
        rate = float(np.max(hits)) / reach
        rate -= DEVIATIONS * np.sqrt((rate * (1 - rate) / reach + 2 * max(rate - chance, 0)) / rows)
        if rate <= chance:
            return 0.0
        return float(max(rate - chance, rel_entr(rate, chance) + rel_entr(1 - rate, 1 - chance))) / LN2
