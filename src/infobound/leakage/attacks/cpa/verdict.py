"""Whether a best guess is the key, or the work of noise or of another leak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import chdtri, ndtri, softmax, stdtr, stdtrit

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.leakage.attacks.cpa.correlation import Attack
from infobound.leakage.attacks.cpa.hypotheses import MOST_BITS

Verdict = Literal["found", "noise", "close", "input"]

TIE = 2e-6  # Correlations are summed in float32.
MOST_PREDICTIONS = 1 << 23
FEW = 64  # With no more guesses or inputs than this, the other guesses say too little about a ghost.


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

    def verdicts(self, attacks: Sequence[Attack], x: Matrix) -> list[Verdict]:
        """`x` is read once more, at the peaks of the attacks that have few guesses or few inputs."""
        verdicts = list(map(self._by_correlations, attacks))
        peaks = {
            number: int(attack.places[np.abs(attack.peaks[-1]).argmax()])
            for number, attack in enumerate(attacks)
            if verdicts[number] == "found"
            and attack.cells
            and min(attack.guesses, len(attack.cells[1])) <= FEW
        }
        samples = np.unique(list(peaks.values()))
        values = x.take_columns(samples).read() if peaks else np.empty(0)
        for number, sample in peaks.items():
            if not self._fits_alone(attacks[number], values[:, samples.searchsorted(sample)]):
                verdicts[number] = "close"
        return verdicts

    def _fits_alone(self, attack: Attack, values: np.ndarray) -> bool:
        """More traces only sharpen the mean of each input. If those are few, a wrong guess can follow them best.

        So the correlation must be significant with each input counted once. And where the target is only a rough
        model, no other guess may fit as well once each bit of the word has a weight of its own.
        """
        assert attack.cells is not None
        (codes, cells), sizes = attack.cells, np.abs(attack.peaks[-1]).astype(np.float64)
        best, counts = int(sizes.argmax()), count_codes(codes, len(cells))
        centred, roots = values - values.mean(dtype=np.float64), np.sqrt(np.maximum(counts, 1))
        means = np.bincount(codes, centred, len(cells)) / roots / np.linalg.norm(centred)
        among_inputs = Judge(len(cells), attack.guesses, 1, self.level, None)
        if len(cells) < 3 or among_inputs.chance(sizes[best] / np.linalg.norm(means)) > self.level:
            return False
        if attack.guesses > FEW:
            return True
        words = cells.words().T
        width = min(MOST_BITS, int(np.abs(words).max()).bit_length())
        bits = words[..., None] >> np.arange(width) & 1
        bits = (bits - (counts @ bits / len(values))[:, None]) * roots[:, None]
        fitted = np.einsum("gcb,gb->gc", bits, np.linalg.pinv(bits, 1e-8) @ means)
        free = log_likelihoods(np.linalg.norm(fitted, axis=1), self.rows)
        rival = np.delete(free, best).max()
        is_rough = 2 * (rival - log_likelihoods(sizes[best], self.rows)) > chdtri(
            max(1, width - 1), self.level
        )
        return not is_rough or bool(softmax(free)[best] >= 1 - self.level)

    def _by_correlations(self, attack: Attack) -> Verdict:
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
