"""Whether a best guess is the key, or the work of noise or of another leak."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri, softmax, stdtr, stdtrit

from infobound.data.counting import count_codes
from infobound.leakage.attacks.cpa.correlation import Attack

Verdict = Literal["found", "noise", "close", "input"]

TIE = 2e-6  # Correlations are summed in float32.
MOST_PREDICTIONS = 1 << 23


def log_likelihoods(peaks: np.ndarray, rows: Any) -> np.ndarray:
    """Of a linear model with Gaussian noise at each guess's best sample."""
    return -rows / 2 * np.log1p(-np.minimum(np.square(peaks, dtype=np.float64), 1 - 10 * TIE))


def leads_over(peaks: np.ndarray, guess: int) -> np.ndarray:
    """Each guess's size of correlation less that of one, and exactly 0 for a tie."""
    leads = np.abs(peaks) - np.abs(peaks[..., guess, None])
    return np.where(np.abs(leads) > TIE, leads, 0)


def ranks_of(peaks: np.ndarray, guess: int) -> np.ndarray:
    leads = leads_over(peaks, guess)
    return (leads > 0).sum(axis=-1) + ((leads == 0).sum(axis=-1) + 1) / 2


def _with_terms(attack: Attack, guess: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns x terms of the predictions' correlations, and the terms' columns: the guess, and the operands' bits."""
    if attack.cells is not None:
        codes, cells = attack.cells
        table, weights = cells.table(), count_codes(codes, len(cells))
    else:
        points = attack.hypotheses
        table = points.take(slice(None, None, len(points) * points.columns // MOST_PREDICTIONS + 1)).table()
        weights = np.ones(len(table), np.int64)
    shares = (weights / weights.sum()).astype(np.float32)
    table = (table - shares @ table) * np.sqrt(shares)[:, None]
    table /= np.maximum(np.sqrt(np.einsum("ij,ij->j", table, table)), 1e-6)
    terms = np.r_[guess, attack.guesses : table.shape[1]]
    return (table.T @ table[:, terms]).astype(np.float64), terms


@dataclass(frozen=True, eq=False)
class Judge:
    """So many `rows` count as independent. The `level` is shared by all the `guesses` at all the `samples`."""

    rows: float
    guesses: int
    samples: int
    level: float
    doubt: str | None

    @property
    def threshold(self) -> float:
        t = -stdtrit(self.rows - 2, self.level / (2 * self.guesses * self.samples))
        return float(t / math.sqrt(t * t + self.rows - 2)) if self.rows > 3 else 1.0

    def chance(self, correlation: float) -> float:
        """That noise gives as large a correlation anywhere, by Bonferroni's bound."""
        freedom = max(1, self.rows - 2)
        t = abs(correlation) * math.sqrt(freedom / max(1 - correlation**2, 1e-12))
        return min(1.0, float(2 * self.guesses * self.samples * stdtr(freedom, -t)))

    def verdict(self, attack: Attack) -> Verdict:
        sizes = np.abs(attack.peaks[-1])
        best = int(sizes.argmax())
        if self.doubt is not None or self.chance(float(sizes[best])) > self.level:
            return "noise"
        if ranks_of(sizes, best) > 1:
            return "close"
        if self._is_ghost(attack, best):
            return "input"
        return "found" if softmax(log_likelihoods(sizes, self.rows))[best] >= 1 - self.level else "close"

    def _is_ghost(self, attack: Attack, best: int) -> bool:
        """Any leak of the public input gives every guess some correlation, and enough traces make that significant.

        So the peak's sample is regressed on the guess and on the input's bits. The guess must keep a part of its own,
        and that must stand out from what the other guesses still find in the rest.
        """
        among, terms = _with_terms(attack, best)
        measured, own, bits = attack.at_best[terms], among[best, 1:], among[terms[1:], 1:]
        inverse = np.linalg.pinv(bits, 1e-5, hermitian=True)
        unshared, shared = 1 - own @ inverse @ own, measured[0] - own @ inverse @ measured[1:]
        if unshared < 1e-4 or shared * measured[0] <= 0:
            return True
        part, slope = abs(shared) / math.sqrt(unshared), shared / unshared
        partial = part / math.sqrt(max(1 - measured[1:] @ inverse @ measured[1:], part**2))
        rest = attack.at_best - among @ np.r_[slope, inverse @ (measured[1:] - slope * own)]
        others = math.sqrt(np.square(rest[: attack.guesses]).sum() / (attack.guesses - 1))
        stands_out = part > -ndtri(self.level / (2 * self.guesses)) * others
        return not stands_out or self.chance(partial) > self.level
