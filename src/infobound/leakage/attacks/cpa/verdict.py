"""Whether a best guess is the key, or the work of noise or of another leak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, softmax, stdtr, stdtrit

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.leakage.attacks.cpa.bit_fit import fit_bits
from infobound.leakage.attacks.cpa.correlation import Attack
from infobound.leakage.attacks.ghosts import ALIKE, FEW

Verdict = Literal["found", "noise", "close", "input"]

TIE = 2e-6  # Correlations are summed in float32.
MOST_PREDICTIONS = 1 << 23
CLEAR = 10  # A ghost among unlike guesses stands about 5 times above what the others still find.
MOST_RIVALS = 1024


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


class _Screened(NamedTuple):
    """A verdict from the correlations alone. Unless `rivals` is None, it awaits a fit against those guesses."""

    verdict: Verdict
    rivals: np.ndarray | None = None


def _has_few_inputs(attack: Attack) -> bool:
    return attack.cells is not None and min(attack.guesses, len(attack.cells[1])) <= FEW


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
        """`x` is read once more, at the peaks of the attacks whose correlations leave room for another guess."""
        screened = list(map(self._by_correlations, attacks))
        verdicts = [each.verdict for each in screened]
        doubted = [(number, each.rivals) for number, each in enumerate(screened) if each.rivals is not None]
        peaks = [attacks[number].places[attacks[number].best] for number, _ in doubted]
        samples = np.unique(peaks)
        values = x.take_columns(samples).read() if peaks else np.empty(0)
        for (number, rivals), sample in zip(doubted, peaks, strict=True):
            if not self._fits_alone(attacks[number], rivals, values[:, samples.searchsorted(sample)]):
                verdicts[number] = "close"
        return verdicts

    def _fits_alone(self, attack: Attack, rivals: np.ndarray, values: np.ndarray) -> bool:
        """More traces only sharpen the mean of each input, and a wrong guess can follow those means best.

        So if they are few, the correlation must be significant with each input counted once. And where the target
        is only a rough model, no rival may fit as well once each bit of the word has a weight of its own.
        """
        codes, points = attack.cells or (np.arange(len(values)), attack.hypotheses)
        centred, size = values - values.mean(dtype=np.float64), abs(attack.peaks[-1, attack.best])
        counts = np.bincount(codes, minlength=len(points)).astype(np.float64)
        sums = np.bincount(codes, centred, len(points)) / np.linalg.norm(centred)
        if _has_few_inputs(attack):
            among_inputs = Judge(len(points), attack.guesses, 1, self.level, None)
            share = float(size) / np.linalg.norm(sums / np.sqrt(np.maximum(counts, 1)))
            if len(points) < 3 or among_inputs.chance(float(share)) > self.level:
                return False
        fitted, width = fit_bits(points, counts, sums, np.r_[attack.best, rivals])
        free = log_likelihoods(fitted, self.rows)
        gain = 2 * (free[1:].max() - log_likelihoods(size, self.rows))
        is_rough = gain > chdtri(max(1, width - 1), self.level)
        return not is_rough or bool(softmax(free)[0] >= 1 - self.level)

    def _by_correlations(self, attack: Attack) -> _Screened:
        sizes, best = np.abs(attack.peaks[-1]), attack.best
        if self.doubt is not None or self.chance(float(sizes[best])) > self.level:
            return _Screened("noise")
        if ranks_of(sizes, best) > 1:
            return _Screened("close")
        among, terms = _with_terms(attack, best)
        if (margin := self._margin(attack, among, terms)) <= -ndtri(self.level / (2 * self.guesses)):
            return _Screened("input")
        if softmax(log_likelihoods(sizes, self.rows))[best] < 1 - self.level:
            return _Screened("close")
        likeness = np.abs(among[: attack.guesses, 0])
        rivals = np.argsort(-likeness, kind="stable")
        rivals = rivals[rivals != best][:MOST_RIVALS]
        few = attack.guesses <= FEW or _has_few_inputs(attack)
        return _Screened("found", rivals if few or margin < CLEAR or likeness[rivals[0]] > ALIKE else None)

    def _margin(self, attack: Attack, among: np.ndarray, terms: np.ndarray) -> float:
        """Any leak of the public input gives every guess some correlation, and enough traces make that significant.

        So the peak's sample is regressed on the guess and on the input's bits. This is the guess's own part over what
        the other guesses still find in the rest, or 0 if it keeps no significant part.
        """
        measured, own, bits = attack.at_best[terms], among[attack.best, 1:], among[terms[1:], 1:]
        inverse = np.linalg.pinv(bits, 1e-5, hermitian=True)
        unshared, shared = 1 - own @ inverse @ own, measured[0] - own @ inverse @ measured[1:]
        if unshared < 1e-4 or shared * measured[0] <= 0:
            return 0
        part, slope = abs(shared) / math.sqrt(unshared), shared / unshared
        partial = part / math.sqrt(max(1 - measured[1:] @ inverse @ measured[1:], part**2))
        rest = attack.at_best - among @ np.r_[slope, inverse @ (measured[1:] - slope * own)]
        others = math.sqrt(np.square(rest[: attack.guesses]).sum() / (attack.guesses - 1))
        return 0 if self.chance(partial) > self.level else part / max(others, 1e-30)
