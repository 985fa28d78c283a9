"""Whether a best guess is the key, or the work of noise or of another leak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import betainc, stdtrit

from infobound.data.matrix import Matrix
from infobound.leakage.attacks.cpa.correlation import Attack
from infobound.leakage.budget import Budget
from infobound.leakage.keys.attribution import key_test
from infobound.runtime.parallel import ordered_map

Verdict = Literal["found", "noise", "close", "input"]

VERDICTS: dict[str, Verdict] = {"own": "close", "public": "input", "none": "noise"}
TIE = 2e-6  # Correlations are summed in float32.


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


@dataclass(frozen=True, eq=False)
class Judge:
    """So many `rows` count as independent. The `budget` is shared by all the `guesses` at all the `samples`."""

    rows: float
    guesses: int
    samples: int
    budget: Budget

    @property
    def threshold(self) -> float:
        t = -stdtrit(self.rows - 2, self.budget.end.split(self.guesses * self.samples).miss)
        return float(t / math.sqrt(t * t + self.rows - 2)) if self.rows > 3 else 1.0

    def chance(self, correlation: float, bits: int = 0) -> float:
        """That noise gives as large a correlation anywhere, by Bonferroni's bound. That on `bits` is a multiple one."""
        terms = max(1, bits)
        tail = betainc(max(1, self.rows - 1 - terms) / 2, terms / 2, max(1 - correlation**2, 1e-12))
        return min(1.0, float(self.guesses * self.samples * tail))

    def verdicts(self, attacks: Sequence[Attack], x: Matrix) -> list[tuple[Verdict, int]]:
        """With the best guesses. Each peak that noise cannot explain takes the key test, which reads `x` there."""
        peaks = {each: each.places[each.best] for each in attacks if self._is_significant(each)}
        samples = np.unique(list(peaks.values())).astype(np.intp)
        values = x.take_columns(samples).gathered(local=True) if peaks else x

        def verdict(attack: Attack) -> tuple[Verdict, int]:
            if attack not in peaks:
                return "noise", attack.best
            if ranks_of(attack.peaks[-1], attack.best) > 1:
                return "close", attack.best
            column = values.take_columns([samples.searchsorted(peaks[attack])]).read().astype(np.float64)
            budget = self.budget.split(self.guesses / attack.guesses)
            # A ghost's sample has other guesses that come near it. Samples that have none could not have won.
            rivals = int(np.count_nonzero(3 * attack.envelope >= attack.envelope.max()))
            found = key_test(replace(attack.hypotheses, truth=None), column, rivals, budget)
            if found.alone:
                return "found", found.guess
            return VERDICTS[found.leak], attack.best

        return list(ordered_map(verdict, attacks, local=True))

    def _is_significant(self, attack: Attack) -> bool:
        return self.chance(float(attack.peaks[-1, attack.best]), attack.bits) <= self.budget.miss
