"""Correlation power analysis: the best guesses, whether they are significant, and how many traces they took."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax, stdtr, stdtrit

from infobound.checks import check_confidence, whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.quality.dependence import dependence
from infobound.data.quality.marks import Marks
from infobound.data.ranges import Samples, format_indices, named_samples
from infobound.errors import DataError
from infobound.leakage.attacks.cpa.correlation import Attack, correlate, partial_correlation
from infobound.leakage.attacks.cpa.hypotheses import Aim, Hypotheses, aims_of
from infobound.leakage.attacks.cpa.master_key import master_key
from infobound.leakage.attacks.cpa.result import Correlations, PartGuess, Verdict
from infobound.leakage.attacks.full_key import FullKey, rank_brackets
from infobound.leakage.attacks.success import SEPARATE, round_counts, traces_needed
from infobound.leakage.detection.units import effective_rows
from infobound.leakage.profiling.alignment import Align
from infobound.leakage.profiling.screening import on_screened
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track

USUAL_TARGETS = (
    ("plaintext", "hw(sbox(plaintext ^ key))"),
    ("ciphertext", "hw(inv_sbox(ciphertext ^ last_key))"),
    ("ciphertext", "hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))"),
)
MAX_GUESSES = 1 << 20
MAX_EXPERIMENTS = 1000
LEAST_TRACES = 10
TIE = 2e-6  # Correlations are summed in float32.
SUCCESS = 0.9
CHEAP_CORRELATIONS = 1 << 21  # Guesses x samples.


@dataclass(frozen=True, eq=False)
class _Judge:
    """So many `rows` count as independent. Noise passes for a key in any of the `tests` with at most this `level`."""

    rows: float
    tests: int
    level: float
    doubt: str | None

    @property
    def threshold(self) -> float:
        t = -stdtrit(self.rows - 2, self.level / self.tests / 2)
        return float(t / math.sqrt(t * t + self.rows - 2)) if self.rows > 3 else 1.0

    def chance(self, correlation: float, taken_out: int = 0) -> float:
        """That noise gives as large a correlation in any of the tests, by Bonferroni's bound."""
        freedom = max(1, self.rows - 2 - taken_out)
        t = abs(correlation) * math.sqrt(freedom / max(1 - correlation**2, 1e-12))
        return min(1.0, float(2 * self.tests * stdtr(freedom, -t)))

    def verdict(self, attack: Attack) -> Verdict:
        sizes = np.abs(attack.peaks[-1])
        best = int(sizes.argmax())
        if self.doubt is not None or self.chance(float(sizes[best])) > self.level:
            return "noise"
        if softmax(_log_likelihoods(sizes, self.rows))[best] < 1 - self.level or _ranks(sizes, best) > 1:
            return "close"
        # A wrong guess correlates a little with the input's own leakage, and enough traces make that significant.
        own = partial_correlation(attack, best) * np.sign(attack.peaks[-1, best])
        return "found" if own > 0 and self.chance(own, len(attack.bits)) <= self.level else "input"


def _log_likelihoods(peaks: np.ndarray, rows: Any) -> np.ndarray:
    """Of a linear model with Gaussian noise at each guess's best sample."""
    return -rows / 2 * np.log1p(-np.minimum(np.square(peaks, dtype=np.float64), 1 - 10 * TIE))


def _leads(peaks: np.ndarray, truth: int) -> np.ndarray:
    """Each guess's size of correlation less the true one's, and exactly 0 for a tie."""
    leads = np.abs(peaks) - np.abs(peaks[..., truth, None])
    return np.where(np.abs(leads) > TIE, leads, 0)


def _ranks(peaks: np.ndarray, truth: int) -> np.ndarray:
    leads = _leads(peaks, truth)
    return (leads > 0).sum(axis=-1) + ((leads == 0).sum(axis=-1) + 1) / 2


def _guess(attack: Attack, judge: _Judge, counts: np.ndarray, samples: np.ndarray) -> PartGuess:
    hypotheses, peaks = attack.hypotheses, attack.peaks[-1]
    second, best = map(int, np.argsort(-np.abs(peaks), kind="stable")[1::-1])
    ranks = None if hypotheses.truth is None else _ranks(attack.peaks, hypotheses.truth)
    first_from = None
    if ranks is not None and ranks[-1] == 1:
        first_from = int(counts[np.flatnonzero(ranks > 1).max(initial=-1) + 1])
    return PartGuess(
        target=hypotheses.aim.name,
        key_part=str(hypotheses.aim.part.leaf),
        best_guess=best,
        correlation=float(peaks[best]),
        sample=int(samples[attack.places[-1, best]]),
        runner_up=second,
        runner_up_correlation=float(peaks[second]),
        p_value=judge.chance(float(peaks[best])),
        verdict=judge.verdict(attack),
        relative=hypotheses.relative,
        true_guess=hypotheses.truth,
        rank=None if ranks is None else float(ranks[-1]),
        ranks=ranks,
        first_from=first_from,
        peaks=peaks,
        envelope=attack.envelope,
        strips=tuple(strip[: attack.guesses] for _, strip in sorted(attack.strips.items())),
    )


def _full_key(x: Matrix, attacks: Sequence[Attack], counts: np.ndarray, experiments: int) -> FullKey | None:
    """From the attack on all rows, and from shorter ones on separate rows. Each part takes its strongest target."""
    ordered = sorted(attacks, key=lambda attack: np.abs(attack.peaks[-1]).max())
    strongest = {attack.hypotheses.aim.part.leaf: attack for attack in ordered}
    attacks = [attack for attack in attacks if attack in strongest.values()]
    if len(attacks) < 2 or any(attack.hypotheses.truth is None for attack in attacks):
        return None
    brackets, wins = (
        np.full((experiments, len(counts), 2), np.nan),
        np.full((experiments, len(counts)), np.nan),
    )

    def record(number: int, done: Sequence[Attack], stages: np.ndarray) -> None:
        leads, chance = [], 1.0
        for attack in done:
            truth = attack.hypotheses.truth or 0
            scores, ahead = _log_likelihoods(attack.peaks, counts[stages, None]), _leads(attack.peaks, truth)
            leads.append(np.where(ahead == 0, 0, scores - scores[:, truth, None])[None])
            chance *= (ahead <= 0).all(axis=1) / (ahead == 0).sum(axis=1)
        brackets[number, stages], wins[number, stages] = rank_brackets(leads)[0], chance

    record(0, attacks, np.arange(len(counts)))
    enough = counts[wins[0] < 1].max(initial=counts[0])
    stages = np.flatnonzero((counts <= 4 * enough) & (counts <= len(x) // SEPARATE))
    if x.shape[1] * sum(attack.guesses for attack in attacks) > CHEAP_CORRELATIONS:
        stages = stages[counts[stages] >= enough / 2]  # Where the success rate rises.
    short = counts[stages]
    more = range(1, min(experiments, len(x) // short[-1]) if len(short) else 0)
    for number in track(more, "Attacking", len(more)):
        rows = slice(number * int(short[-1]), (number + 1) * int(short[-1]))
        record(
            number,
            correlate(x.take(rows), [attack.hypotheses.take(rows) for attack in attacks], short),
            stages,
        )
    rates = np.nanmean(wins, axis=0)
    parts = {str(attack.hypotheses.aim.part.leaf): attack.guesses for attack in attacks}
    needed = traces_needed(counts, rates, SUCCESS, np.isfinite(wins).sum(axis=0), len(x))
    return FullKey.of(parts, counts, brackets, rates, needed)


def _candidates(data: Dataset, target: str | Sequence[str] | None) -> list[list[Aim]]:
    """The targets that were asked for; or else each usual leakage of AES that the fields allow."""
    if target:
        return [aims_of(data, [target] if isinstance(target, str) else target)]
    own = [each for each in data.targets if each.expression]
    if own:
        aims = aims_of(data, [each.expression or "" for each in own])
        return [[Aim(each.name, aim.part, aim.known) for each, aim in zip(own, aims, strict=True)]]
    usual = [
        text for field, text in USUAL_TARGETS if field in data.fields and data.fields[field][0].size == 16
    ]
    if not usual:
        raise DataError(
            "Correlation needs a target that reads one key part, such as --target 'hw(sbox(plaintext ^ key))'. "
            "The data need not have the key. Without a target, it needs a 16-byte plaintext or ciphertext of AES."
        )
    return [aims_of(data, [text]) for text in usual]


def _attack_all(
    data: Dataset, columns: Index, candidates: Sequence[Sequence[Aim]], curves: bool, marks: Marks | None
) -> tuple[list[Attack], np.ndarray]:
    """The attacks of the candidate whose typical part correlates best, and the counts of traces that they record."""
    if len(data) < LEAST_TRACES:
        raise DataError(f"Correlation needs at least {LEAST_TRACES} traces, not {len(data)}.")
    x = data.x.take_columns(columns)
    outcomes: list[tuple[list[Attack], np.ndarray]] = []
    for aims in candidates:
        staged = curves and any(aim.known for aim in aims)
        counts = round_counts(LEAST_TRACES if staged else len(x), len(x))
        targets = [Hypotheses.of(aim, data.fields) for aim in aims]
        outcomes.append((correlate(x, targets, counts, None if outcomes else marks, "Correlating"), counts))
    return max(outcomes, key=lambda each: float(np.median([np.abs(one.peaks[-1]).max() for one in each[0]])))


@single_threaded_blas
def cpa(
    data: Dataset,
    target: str | Sequence[str] | None = None,
    *,
    samples: Samples = None,
    experiments: int = 10,
    confidence: float = 0.99,
    align: Align = "auto",
    independent: bool = False,
) -> Correlations:
    """Correlation power analysis: guess each key part by the prediction that follows some sample best.

    It needs no profiling and no key. Where the data has the key, that only ranks the guesses.

    data: traces x samples, with the public inputs as fields.
    target: expressions that each read one key part, and whose value the device leaks. The key's field may be
        missing. By default the data's own targets; or else the usual leakages of AES are tried, and the best is kept.
    samples: which to correlate; by default all.
    experiments: with a known key, the most attacks on separate traces that measure the full key's success rate.
        With 0, ranks are measured only on all traces, which is quickest.
    confidence: that no guess is called found because of noise.
    align: "auto", "none", or a window of samples to align on.
    independent: the rows are not in the order of their capture, so inputs in blocks are no sign of drift.

    Returns `Correlations`, with a `PartGuess` for each target.

    >>> result = ib.cpa(ib.load("traces.h5"), "hw(sbox(plaintext ^ key))")
    >>> bytes(result.best_guesses).hex(), result[0].found
    """
    experiments = whole("experiments", experiments, 0, MAX_EXPERIMENTS)
    check_confidence(confidence, 0.5)
    columns = named_samples(samples, require_dataset(data).x.shape[1])
    candidates = _candidates(data, target)
    guesses = sum(aim.part.guesses for aims in candidates for aim in aims)
    if guesses > MAX_GUESSES:
        raise DataError(
            f"The targets have {guesses:,} guesses in all; the limit is {MAX_GUESSES:,}. Take fewer at once."
        )

    def measure(
        kept: Dataset, _test: Dataset | None, marks: Marks | None
    ) -> tuple[Dataset, list[Attack], np.ndarray]:
        return kept, *_attack_all(kept, columns, candidates, experiments > 0, marks)

    public = {aim.operands[0]: aim for aim in candidates[0]}
    labelled = data.replace(targets=tuple(aim.public_target(data.fields) for aim in public.values()))
    data, attacks, counts = on_screened(labelled, None, columns, measure, align)
    depends = dependence(data, None, independent)
    doubt = next(filter(None, depends.doubts), None)
    judge, numbers = (
        _Judge(effective_rows(depends), guesses * len(columns), 1 - confidence, doubt),
        as_positions(columns),
    )
    results = tuple(_guess(attack, judge, counts, numbers) for attack in attacks)
    notes = [*data.notes, *depends.notes]
    if len(candidates) > 1:
        notes.append(
            f"With no target given, {len(candidates)} usual leakages of AES were tried, and the best is shown."
        )
    found = {
        attack.hypotheses.aim.part.leaf: each.best_guess
        for attack, each in zip(attacks, results, strict=True)
        if not each.relative
    }
    if (key := master_key(found, data.fields)) is not None:  # An encryption outweighs any statistic.
        results = tuple(replace(each, verdict="found") for each in results)
    return Correlations(
        results=results,
        samples=numbers,
        counts=counts,
        threshold=judge.threshold,
        doubt=doubt,
        key=key,
        full_key=_full_key(
            data.x.take_columns(columns), attacks, counts, max(1, experiments) if len(counts) > 1 else 1
        ),
        settings={
            "data": data.describe(),
            "samples": format_indices(columns),
            "experiments": experiments,
            "confidence": confidence,
            "align": str(align),
            "independent": independent,
        },
        notes=tuple(notes),
    )
