"""Correlation power analysis: the best guesses, whether they are significant, and how many traces they took."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset
from infobound.data.matrix import Matrix, as_positions
from infobound.data.ranges import Samples, format_indices, named_samples
from infobound.data.targets.usual import attacked_words
from infobound.errors import DataError
from infobound.leakage.attacks.cpa.correlation import Attack, peaks_of
from infobound.leakage.attacks.cpa.master_key import master_key
from infobound.leakage.attacks.cpa.products import Products
from infobound.leakage.attacks.cpa.regression import regression_peaks
from infobound.leakage.attacks.cpa.result import Correlations, PartGuess
from infobound.leakage.attacks.cpa.search import LEAST_TRACES, Candidate, Order, Outcome, Search
from infobound.leakage.attacks.cpa.verdict import Verdict, leads_over, log_likelihoods, ranks_of
from infobound.leakage.attacks.full_key import FullKey, key_bits, rank_brackets
from infobound.leakage.attacks.success import SEPARATE, traces_needed
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import Align
from infobound.leakage.capture.prepared import Capture, as_given, prepare
from infobound.leakage.findings import Kind
from infobound.leakage.keys.hypotheses import Aim, aims_of
from infobound.leakage.wording import clause
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track

MAX_GUESSES = 1 << 20
MAX_EXPERIMENTS = 1000
SUCCESS = 0.9
CHEAP_CORRELATIONS = 1 << 21  # Guesses x samples.


def _columns(outcome: Outcome, numbers: np.ndarray) -> np.ndarray:
    """Columns x factors of the samples that were correlated. A block has the number of its first."""
    if isinstance(outcome.x, Products) and outcome.blocks is not None:
        return numbers[outcome.blocks[:, 0]][outcome.x.pairs]
    return numbers[:, None]


def _envelope(attack: Attack, outcome: Outcome, samples: int) -> np.ndarray:
    """A pair's counts for each of its samples."""
    if not isinstance(outcome.x, Products) or outcome.blocks is None:
        return attack.envelope
    by_block, envelope = np.zeros(len(outcome.blocks), np.float32), np.zeros(samples, np.float32)
    for factor in outcome.x.pairs.T:
        np.maximum.at(by_block, factor, attack.envelope)
    for (start, stop), top in zip(outcome.blocks, by_block, strict=True):
        envelope[start:stop] = envelope[start:stop].clip(top)
    return envelope


def _guess(
    attack: Attack, outcome: Outcome, verdict: Verdict, best: int, columns: np.ndarray, samples: int
) -> PartGuess:
    counts, (sample, *paired) = outcome.counts, columns[attack.places[best]].tolist()
    hypotheses, peaks = attack.hypotheses, attack.peaks[-1]
    second = next(int(guess) for guess in np.argsort(-np.abs(peaks), kind="stable") if guess != best)
    ranks = None if hypotheses.truth is None else ranks_of(attack.peaks, hypotheses.truth)
    first_from = None
    if ranks is not None and ranks[-1] == 1:
        first_from = int(counts[np.flatnonzero(ranks > 1).max(initial=-1) + 1])
    return PartGuess(
        target=hypotheses.aim.name,
        key_part=str(hypotheses.aim.part.leaf),
        best_guess=best,
        correlation=float(peaks[best]),
        sample=sample,
        paired_with=paired[0] if paired else None,
        regressed=attack.bits > 0,
        runner_up=second,
        runner_up_correlation=float(peaks[second]),
        p_value=outcome.judge.chance(float(peaks[best]), attack.bits),
        verdict=verdict,
        relative=hypotheses.relative,
        true_guess=hypotheses.truth,
        rank=None if ranks is None else float(ranks[-1]),
        ranks=ranks,
        first_from=first_from,
        peaks=peaks,
        envelope=_envelope(attack, outcome, samples),
        strips=tuple(strip for _, strip in sorted(attack.strips.items())),
    )


def _checked(part: PartGuess, proven: int | None) -> PartGuess:
    """Another target on the same key part may have favoured another guess."""
    if part.best_guess == proven:
        return replace(part, verdict="found")
    return replace(part, verdict="input") if part.found else part


def _full_key(
    x: Matrix, attacks: Sequence[Attack], counts: np.ndarray, experiments: int, bits: int | None
) -> FullKey | None:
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

    def record(number: int, done: Sequence[np.ndarray], stages: np.ndarray) -> None:
        leads, chance = [], 1.0
        for attack, peaks in zip(attacks, done, strict=True):
            truth = attack.hypotheses.truth or 0
            scores, ahead = log_likelihoods(peaks, counts[stages, None]), leads_over(peaks, truth)
            leads.append(np.where(ahead == 0, 0, scores - scores[:, truth, None])[None])
            chance *= (ahead <= 0).all(axis=1) / (ahead == 0).sum(axis=1)
        brackets[number, stages], wins[number, stages] = rank_brackets(leads)[0], chance

    record(0, [attack.peaks for attack in attacks], np.arange(len(counts)))
    enough = counts[wins[0] < 1].max(initial=counts[0])
    stages = np.flatnonzero((counts <= 4 * enough) & (counts <= len(x) // SEPARATE))
    if x.shape[1] * sum(attack.guesses for attack in attacks) > CHEAP_CORRELATIONS:
        stages = stages[counts[stages] >= enough / 2]  # Where the success rate rises.
    short = counts[stages]
    more = range(1, min(experiments, len(x) // short[-1]) if len(short) else 0)
    for number in track(more, "Attacking", len(more)):
        rows = slice(number * int(short[-1]), (number + 1) * int(short[-1]))
        targets = [attack.hypotheses.take(rows) for attack in attacks if not attack.bits]
        plain = iter(peaks_of(x.take(rows), targets, short) if targets else ())
        done = [
            regression_peaks(x, attack, rows, short) if attack.bits else next(plain) for attack in attacks
        ]
        record(number, done, stages)
    rates = np.nanmean(wins, axis=0)
    parts = {str(attack.hypotheses.aim.part.leaf): attack.guesses for attack in attacks}
    needed = traces_needed(counts, rates, SUCCESS, np.isfinite(wins).sum(axis=0), len(x))
    return FullKey.of(parts, counts, brackets, rates, needed, bits)


def _candidates(data: Dataset, target: str | Sequence[str] | None) -> list[Candidate]:
    """The targets that were asked for; or else each usual leakage of AES that the fields allow."""
    if target:
        return [Candidate(aims_of(data, [target] if isinstance(target, str) else target))]
    own = [each for each in data.targets if each.expression]
    if own:
        aims = aims_of(data, [each.expression or "" for each in own])
        return [Candidate([Aim(each.name, aim.part, aim.known) for each, aim in zip(own, aims, strict=True)])]
    usual = attacked_words(data.fields)
    if not usual:
        raise DataError(
            'Correlation needs a target that reads one key part, such as --target "hw(sbox(plaintext ^ key))". '
            "The data need not have the key. Without a target, it needs a 16-byte plaintext or ciphertext of AES."
        )
    return [
        Candidate(aims_of(data, [f"hw({word.on(data.fields)})"]), word.name.endswith("sbox"))
        for word in usual
    ]


@single_threaded_blas
def cpa(
    data: Dataset | Capture,
    target: str | Sequence[str] | None = None,
    *,
    order: Order = "auto",
    samples: Samples = None,
    experiments: int = 10,
    confidence: float = 0.99,
    align: Align = "auto",
    independent: bool = False,
) -> Correlations:
    """Correlation power analysis: guess each key part by the prediction that follows some sample best.

    It needs no profiling and no key. Where the data has the key, that only ranks the guesses. The values are
    Pearson's correlations. SCALib's differ only in that it takes the predictions' deviation over all possible inputs.

    data: traces x samples, with the public inputs as fields; or a capture from `prepare`.
    target: expressions that each read one key part, and whose value the device leaks. The key's field may be
        missing. By default the data's own targets; or else the usual leakages of AES are tried, and the best is kept.
    order: 1 correlates with the samples, and 2 with the centred product of every two, which breaks a mask. "auto"
        goes on to a short attack of the second order, unless the first gives half of the key parts.
    samples: which to correlate; by default all.
    experiments: with a known key, the most attacks on separate traces that measure the full key's success rate.
        With 0, ranks are measured only on all traces, which is quickest.
    confidence: that no guess is called found because of noise.
    align: "auto", "none", "shift", "warp" or a window of samples. See `align`.
    independent: the rows are not in the order of their capture, so a run of one input is no sign of dependence.

    Returns `Correlations`, with a `PartGuess` for each target.

    >>> traces = ib.Simulation(key="2b" * 16, label="hw").sample(500)
    >>> result = ib.cpa(traces, "hw(sbox(plaintext[0] ^ key[0]))")
    >>> hex(result[0].best_guess), result[0].found
    ('0x2b', True)
    """
    experiments = whole("experiments", experiments, 0, MAX_EXPERIMENTS)
    if isinstance(order, bool) or order not in ("auto", 1, 2):
        raise DataError(f'order must be 1, 2 or "auto", not {order!r}.')
    budget = Budget.at(confidence)
    columns = named_samples(samples, as_given(data).x.shape[1])
    candidates = _candidates(as_given(data), target)
    guesses = sum(aim.part.guesses for candidate in candidates for aim in candidate.aims)
    if guesses > MAX_GUESSES:
        raise DataError(
            f"The targets have {guesses:,} guesses in all; the limit is {MAX_GUESSES:,}. Take fewer at once."
        )
    public = {aim.operands[0]: aim for aim in candidates[0].aims}.values()

    def by_inputs(data: Dataset) -> Dataset:
        return data.replace(targets=tuple(aim.public_target(data.fields) for aim in public), test=None)

    data = data.with_data(by_inputs) if isinstance(data, Capture) else by_inputs(as_given(data))

    def attempt(view: Capture, budget: Budget) -> tuple[Outcome, int | None, Capture]:
        x, rows = view.data.x.take_columns(columns), view.dependence.effective_rows
        if len(x) < LEAST_TRACES:
            raise DataError(f"Correlation needs at least {LEAST_TRACES} traces, not {len(x)}.")
        return *Search(x, view.data.fields, candidates, rows, experiments > 0).run(order, budget), view

    prepared = prepare(data, align=align, independent=independent)
    outcome, multiplied, capture = prepared.best_view(budget, attempt, lambda tried: tried[0].merit())
    attacks, counts, verdicts = outcome.attacks, outcome.counts, outcome.verdicts
    data, depends, numbers = capture.data, capture.dependence, as_positions(columns)
    # The key test counts each input once, so inputs that come in blocks leave no doubt.
    doubt = next((each for each in depends.doubts if each and each.kind == Kind.FEW_INPUTS), None)
    correlated = _columns(outcome, numbers)
    results = tuple(
        _guess(attack, outcome, "noise" if doubt else verdict, best, correlated, len(numbers))
        for attack, (verdict, best) in zip(attacks, verdicts, strict=True)
    )
    notes = list(capture.notes)
    if len(candidates) > 1:
        notes.append("With no target given, the usual leakages of AES were tried, and the best is shown.")
    if names := [each.key_part for each in results if each.regressed]:
        notes.append(
            f"The bits leak unequally, so a regression on them found {', '.join(names)}. "
            "The correlation shown there is the multiple one, which has a higher threshold."
        )
    leaves = [attack.hypotheses.aim.part.leaf for attack in attacks]
    ordered = sorted(
        zip(leaves, results, strict=True), key=lambda one: (one[1].found, abs(one[1].correlation))
    )
    found = {leaf: each.best_guess for leaf, each in ordered if not each.relative}
    if (key := master_key(found, data.fields)) is not None:  # An encryption outweighs any statistic.
        results = tuple(_checked(each, found.get(leaf)) for leaf, each in zip(leaves, results, strict=True))
    return Correlations(
        results=results,
        samples=numbers,
        counts=counts,
        threshold=outcome.judge.threshold,
        pairs=None if outcome.blocks is None else correlated,
        block=1 if outcome.blocks is None else int(np.ptp(outcome.blocks[0])),
        multiplied=multiplied and min(multiplied, len(numbers)),
        doubt=clause(doubt),
        diagnostics=() if doubt is None else (doubt,),
        key=key,
        full_key=_full_key(
            outcome.x,
            attacks,
            counts,
            max(1, experiments) if len(counts) > 1 else 1,
            key_bits(data.fields),
        ),
        settings=capture.settings()
        | {
            "samples": format_indices(columns),
            "order": order,
            "experiments": experiments,
            "confidence": confidence,
        },
        notes=tuple(notes),
    )
