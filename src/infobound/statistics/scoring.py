"""The score of a trace, log2 m(y | x) - log2 prior(y), and its mean over traces."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.results import LN2, Estimate
from infobound.runtime.jit import jit, read_only
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.labelled import Labelled, task_spans
from infobound.statistics.loss import block_rows, log_likelihoods
from infobound.statistics.subsets import as_rows

DEPENDENCE_LEVEL = 0.1

# From a block of traces and their codes to rows x classes logits. Only leave-one-out looks at the codes.
# One that knows the own classes' probabilities without the others' also has a method `log_likelihoods`.
Logits = Callable[[np.ndarray, np.ndarray], np.ndarray]
Applier = Callable[[Labelled], tuple[Logits, Labelled]]  # Gives logits, and the traces as those take them.
Transform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Scores:
    """Mergeable sums of the powers 0 to 3 of the scores, in bits, for each class.

    With `reweighted`, each class's mean counts by its prior, not by its number of rows.
    batches: the count and the sum of the scores in each batch of rows, where the traces have batches.
    floored: the same with no score below a floor, if one was. That is at most what the model scores once it is
        mixed with as much of the prior, but for the `offset` that the mixing costs.
    """

    powers: np.ndarray
    prior: np.ndarray
    reweighted: bool
    batches: np.ndarray | None = None
    floored: "Scores | None" = None
    offset: float = 0.0

    @classmethod
    def of(cls, scores: np.ndarray, traces: Labelled, floor: float | None = None) -> "Scores":
        # With few classes, neighbours add to separate copies, so that none waits for the last.
        copies = np.zeros((4 if len(traces.prior) < 64 else 1, len(traces.prior), 4))
        _add_powers(scores, traces.codes, copies)
        powers = copies.sum(axis=0)
        if not np.isfinite(powers).all():
            raise DataError(
                "A score is not finite: the model gives a trace's own class the probability 0, or the "
                "traces hold values too large to compute with. Smooth the model, or check the traces' scale."
            )
        batches = None if traces.batches is None else _by_batch(scores, read_only(traces.batches))
        floored = None
        if floor is not None and scores.min(initial=0) < floor:
            floored = replace(cls.of(np.maximum(scores, floor), traces), offset=-math.log2(1 + 2**floor))
        return cls(powers, traces.prior, traces.reweighted, batches, floored)

    def __add__(self, other: "Scores") -> "Scores":
        batches = None if self.batches is None or other.batches is None else self.batches + other.batches
        floored = (self.floored or self) + (other.floored or other) if self.floored or other.floored else None
        offset = min(self.offset, other.offset)
        return Scores(self.powers + other.powers, self.prior, self.reweighted, batches, floored, offset)

    def safest(self) -> "Scores":
        """The scores of the model mixed with the prior, where that saves it from a few disasters."""
        return self.floored if self.floored and self.floored.cumulants()[0] > self.cumulants()[0] else self

    def inflation(self) -> tuple[float, int]:
        """How many times more the batches' means vary than independent rows' would, and its degrees of freedom.

        Where chance could explain that, it is 1 with no freedom, so that independent traces lose next to nothing.
        """
        counts, sums = (np.zeros((0, 2)) if self.batches is None else self.batches[self.batches[:, 0] > 0]).T
        _, mean, square, _ = self.powers.sum(axis=0) / self.count
        if len(counts) < 2 or square - mean**2 <= 1e-12 * square:
            return 1.0, 0
        spread = np.square(sums - counts * mean).sum() / (1 - counts @ counts / self.count**2)
        ratio, freedom = float(spread / (self.count * (square - mean**2))), len(counts) - 1
        return (ratio, freedom) if ratio * freedom > chdtri(freedom, DEPENDENCE_LEVEL) else (1.0, 0)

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
        return (
            float(weights @ mean) + self.offset,
            max(0.0, float(weights**2 @ variance)),
            float(weights**3 @ third),
        )

    def estimate(self, dependent: bool = False) -> Estimate:
        """dependent: the standard error allows for the batches' inflation."""
        mean, variance, _ = self.cumulants()
        return Estimate(mean, math.sqrt(variance * (self.inflation()[0] if dependent else 1)))


@jit
def _add_powers(scores: np.ndarray, codes: np.ndarray, copies: np.ndarray) -> None:
    for row in range(len(codes)):
        score, copy, code = scores[row], np.uint64(row & len(copies) - 1), codes[row]
        copies[copy, code, 0] += 1
        copies[copy, code, 1] += score
        copies[copy, code, 2] += score * score
        copies[copy, code, 3] += score * score * score


@jit
def _by_batch(scores: np.ndarray, batches: np.ndarray) -> np.ndarray:
    sums, start, total = np.zeros((256, 2)), 0, 0.0
    for row in range(len(batches)):
        total += scores[row]
        if row + 1 == len(batches) or batches[row + 1] != batches[row]:
            sums[batches[row], 0] += row + 1 - start
            sums[batches[row], 1] += total
            start, total = row + 1, 0.0
    return sums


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
    logits: Logits, traces: Labelled, transform: Transform | None = None, floor: float | None = None
) -> Scores:
    """Score every trace in one pass, optionally transforming each score. No rows x classes matrix is held."""
    task = functools.partial(_score_part, logits, transform, floor)
    row_cost = len(traces.prior) * (traces.x.shape[1] + 32)
    return functools.reduce(operator.add, traces.map(task, row_cost, "Scoring"))


def _score_part(logits: Logits, transform: Transform | None, floor: float | None, part: Labelled) -> Scores:
    scores = _row_scores(logits, part)
    return Scores.of(scores if transform is None else transform(scores), part, floor)


def score_together(
    jobs: Sequence[tuple[Applier, Labelled, int | None]],
    groups: np.ndarray | None = None,
    floor: float | None = None,
) -> list[Scores]:
    """Score several models on the same traces with one reading. Each job takes one of the `groups`, or all rows."""
    x = jobs[0][1].x
    tasks = [
        (
            x.take(span),
            None if groups is None else groups[span],
            [(apply, traces.take(span), group) for apply, traces, group in jobs],
        )
        for span in task_spans(x, sum(32 * len(traces.prior) + 4 * x.shape[1] for _, traces, _ in jobs) // 8)
    ]
    parts = ordered_map(functools.partial(_score_jobs, floor), tasks, "Scoring", local=not x.stored)
    return functools.reduce(lambda sums, more: list(map(operator.add, sums, more)), parts)


def _score_jobs(
    floor: float | None,
    task: tuple[Matrix, np.ndarray | None, Sequence[tuple[Applier, Labelled, int | None]]],
) -> list[Scores]:
    x, groups, jobs = task
    values, scores = Matrix(x.read_finite()), []
    for apply, traces, group in jobs:
        part = replace(traces, x=values)
        if group is not None and groups is not None:
            part = part.take(as_rows(groups == group))
        logits, part = apply(part)
        scores.append(_score_part(logits, None, floor, part))
    return scores
