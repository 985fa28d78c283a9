"""The attacks that `cpa` tries in turn: on the samples, on the words' bits, and on the products of two samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.targets.evaluation import Fields
from infobound.leakage.attacks.cpa.correlation import Attack, correlate
from infobound.leakage.attacks.cpa.products import Products
from infobound.leakage.attacks.cpa.regression import regressed, regression_peaks
from infobound.leakage.attacks.cpa.verdict import Judge, Verdict
from infobound.leakage.attacks.success import round_counts
from infobound.leakage.budget import Budget
from infobound.leakage.keys.hypotheses import Aim, Hypotheses
from infobound.statistics.blocks import block_lengths, by_loudness, gathered_means, tiling

Order = Literal["auto", 1, 2]

LEAST_TRACES = 10
LEAST_FACTORS, MOST_FACTORS = 16, 2048
UNASKED_OPERATIONS = 5e10  # For the second order at one length of blocks: about a second.


class Candidate(NamedTuple):
    """The targets of one way to leak. Only a `likely` one gets more than the first-order correlation."""

    aims: Sequence[Aim]
    likely: bool = True


@dataclass(frozen=True, eq=False)
class Outcome:
    """The attacks on one candidate, the counts of traces that they record, and each one's verdict and best guess.

    x: the samples, or the products of the means over these `blocks`.
    """

    x: Matrix
    judge: Judge
    attacks: list[Attack]
    counts: np.ndarray
    verdicts: list[tuple[Verdict, int]]
    blocks: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        x: Matrix,
        judge: Judge,
        targets: Sequence[Hypotheses],
        counts: np.ndarray,
        blocks: np.ndarray | None = None,
    ) -> "Outcome":
        attacks = correlate(x, targets, counts, "Correlating")
        return cls(x, judge, attacks, counts, judge.verdicts(attacks, x), blocks)

    def share(self, *wanted: Verdict) -> float:
        return sum(verdict in wanted for verdict, _ in self.verdicts) / len(self.verdicts)

    def merit(self) -> tuple[float, float]:
        peaks = [np.abs(attack.peaks[-1]).max() for attack in self.attacks]
        return self.share("found"), float(np.median(peaks)) / self.judge.threshold

    def with_regression(self, found: bool = False) -> "Outcome":
        """It takes the place of a correlation that found no guess, where it finds one.

        found: it is for those instead in which the key test found another guess than the correlation's.
        """
        verdicts = dict(zip(self.attacks, self.verdicts, strict=True))
        wanted = [
            attack
            for attack, (verdict, guess) in verdicts.items()
            if (guess != attack.best if found else verdict != "found")
        ]
        others = regressed(self.x, wanted)
        judged = zip(others.items(), self.judge.verdicts(list(others.values()), self.x), strict=True)
        better = {attack: (other, verdict) for (attack, other), verdict in judged if verdict[0] == "found"}
        for other, _ in better.values():
            other.peaks[:-1] = regression_peaks(self.x, other, slice(None), self.counts[:-1])
        attacks, final = zip(
            *(better.get(attack, (attack, verdicts[attack])) for attack in verdicts), strict=True
        )
        return replace(self, attacks=list(attacks), verdicts=list(final))


def _best(outcomes: Iterator[Outcome]) -> Outcome:
    """They are tried in turn, until one gives all its key parts."""
    best = next(outcomes)
    while best.share("found") < 1 and (other := next(outcomes, None)) is not None:
        best = max(best, other, key=Outcome.merit)
    return best


def _operations(target: Hypotheses) -> int:
    """For each entry of a Gram matrix."""
    cells = target.in_cells()
    return len(target) * target.guesses if cells is None else len(target) + len(cells[1]) * target.guesses


@dataclass(frozen=True, eq=False)
class Search:
    """So many of the `rows` count as independent. `curves`: rank a known key on growing numbers of them."""

    x: Matrix
    fields: Fields
    candidates: Sequence[Candidate]
    rows: float
    curves: bool

    def run(self, order: Order, budget: Budget) -> tuple[Outcome, int | None]:
        """With the most blocks of one length that were multiplied, if any were."""
        if order == 2:
            return self._second_order(self._likely(), MOST_FACTORS, budget), MOST_FACTORS
        budget = budget.split(2 if order == 1 else 3)
        first = _best(self._first_order(budget))
        if order == 1 or first.share("found", "close") >= 0.5:
            return first, None
        likely = self._likely()
        operations = sum(_operations(target) for targets in likely for target in targets)
        most = int(np.clip(math.sqrt(UNASKED_OPERATIONS / operations), LEAST_FACTORS, MOST_FACTORS))
        second = self._second_order(likely, most, budget)
        return second if second.share("found") > first.share("found") else first, most

    def _targets(self, candidate: Candidate) -> list[Hypotheses]:
        return [Hypotheses.of(aim, self.fields) for aim in candidate.aims]

    def _likely(self) -> list[list[Hypotheses]]:
        return [self._targets(candidate) for candidate in self.candidates if candidate.likely]

    def _has_curves(self, targets: Sequence[Hypotheses]) -> bool:
        return self.curves and any(target.aim.known for target in targets)

    def _first_order(self, budget: Budget) -> Iterator[Outcome]:
        """The correlations and the regressions each have this `budget`."""
        x, likely = self.x, []
        guesses = sum(aim.part.guesses for candidate in self.candidates for aim in candidate.aims)
        judge = Judge(self.rows, guesses, x.shape[1], budget)
        for candidate in self.candidates:
            targets = self._targets(candidate)
            counts = round_counts(LEAST_TRACES if self._has_curves(targets) else len(x), len(x))
            yield (outcome := Outcome.of(x, judge, targets, counts).with_regression(found=True))
            likely += [outcome] * candidate.likely
        yield from map(Outcome.with_regression, likely)

    def _second_order(self, candidates: Sequence[Sequence[Hypotheses]], most: int, budget: Budget) -> Outcome:
        rows, samples = self.x.shape
        lengths, guesses = (
            block_lengths(samples),
            sum(each.guesses for targets in candidates for each in targets),
        )

        def outcomes() -> Iterator[Outcome]:
            for length in lengths:
                blocks = tiling(samples, length)
                blocks = (
                    blocks if len(blocks) <= most else np.sort(by_loudness(self.x, length)[:most], axis=0)
                )
                x = Products.of(gathered_means(self.x, blocks))
                judge = Judge(self.rows, guesses, x.shape[1], budget.split(len(lengths)))
                for targets in candidates:
                    yield Outcome.of(x, judge, targets, np.array([rows]), blocks)

        # Longer blocks may give the same key from fewer traces.
        curves = self._has_curves(candidates[0])
        best = max(outcomes(), key=Outcome.merit) if curves else _best(outcomes())
        if not (curves and best.share("found")):
            return best
        targets = [attack.hypotheses for attack in best.attacks]
        return Outcome.of(best.x, best.judge, targets, round_counts(LEAST_TRACES, rows), best.blocks)
