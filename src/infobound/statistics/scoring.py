"""The score of a trace, log2 m(y | x) - log2 prior(y), and its mean over traces."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from infobound.errors import DataError
from infobound.results import LN2, Estimate
from infobound.runtime.jit import jit
from infobound.runtime.parallel import spans
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_likelihoods

# From a block of traces and their codes to rows x classes logits. Only leave-one-out looks at the codes.
# One that knows the own classes' probabilities without the others' also has a method `log_likelihoods`.
Logits = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Scores:
    """Mergeable sums of the powers 0 to 3 of the scores, in bits, for each class.

    With `reweighted`, each class's mean counts by its prior, not by its number of rows.
    """

    powers: np.ndarray
    prior: np.ndarray
    reweighted: bool

    @classmethod
    def of(cls, scores: np.ndarray, traces: Labelled) -> "Scores":
        # With few classes, neighbours add to separate copies, so that none waits for the last.
        copies = np.zeros((4 if len(traces.prior) < 64 else 1, len(traces.prior), 4))
        _add_powers(scores, traces.codes, copies)
        powers = copies.sum(axis=0)
        if not np.isfinite(powers).all():
            raise DataError(
                "A score is not finite: the model gives a trace's own class the probability 0, or the "
                "traces hold values too large to compute with. Smooth the model, or check the traces' scale."
            )
        return cls(powers, traces.prior, traces.reweighted)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.powers + other.powers, self.prior, self.reweighted)

    @property
    def count(self) -> int:
        return int(self.powers[:, 0].sum())

    def cumulants(self) -> tuple[float, float, float]:
        """The mean score, and the variance and third cumulant of that mean."""
        if self.reweighted:
            seen = self.powers[:, 0] > 0
            powers, weights = self.powers[seen], self.prior[seen]  # A class without rows counts as scoring 0.
        else:
            powers, weights = self.powers.sum(axis=0, keepdims=True), np.ones(1)
        counts = powers[:, 0]
        mean, square, cube = powers[:, 1:].T / counts
        # One row shows no spread, so it borrows that of all rows.
        overall = self.powers.sum(axis=0) / self.count
        variance = np.where(
            counts > 1, (square - mean**2) / np.maximum(counts - 1, 1), overall[2] - overall[1] ** 2
        )
        third = (cube - 3 * mean * square + 2 * mean**3) / counts**2
        return float(weights @ mean), max(0.0, float(weights**2 @ variance)), float(weights**3 @ third)

    def estimate(self) -> Estimate:
        mean, variance, _ = self.cumulants()
        return Estimate(mean, math.sqrt(variance))


@jit
def _add_powers(scores: np.ndarray, codes: np.ndarray, copies: np.ndarray) -> None:
    for row in range(len(codes)):
        score, copy, code = scores[row], np.uint64(row & len(copies) - 1), codes[row]
        copies[copy, code, 0] += 1
        copies[copy, code, 1] += score
        copies[copy, code, 2] += score * score
        copies[copy, code, 3] += score * score * score


@jit
def _against_prior(own: np.ndarray, codes: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    for row in range(len(codes)):
        own[row] = (own[row] - log_prior[codes[row]]) * (1 / LN2)
    return own


def _row_scores(logits: Logits, part: Labelled) -> np.ndarray:
    direct = getattr(logits, "log_likelihoods", None)
    rows = block_rows(1 if direct else len(part.prior), part.x.shape[1])
    own = np.empty(len(part))
    for span, (values, codes) in zip(spans(len(part), rows), part.blocks(rows), strict=True):
        own[span] = direct(values, codes) if direct else log_likelihoods(logits(values, codes), codes)
    return _against_prior(own, part.codes, np.log(part.prior))


def score(
    logits: Logits, traces: Labelled, transform: Callable[[np.ndarray], np.ndarray] | None = None
) -> Scores:
    """Score every trace in one pass, optionally transforming each score. No rows x classes matrix is held."""
    task = functools.partial(_score_part, logits, transform)
    row_cost = len(traces.prior) * (traces.x.shape[1] + 32)
    return functools.reduce(operator.add, traces.map(task, row_cost, "Scoring"))


def _score_part(
    logits: Logits, transform: Callable[[np.ndarray], np.ndarray] | None, part: Labelled
) -> Scores:
    scores = _row_scores(logits, part)
    return Scores.of(scores if transform is None else transform(scores), part)
