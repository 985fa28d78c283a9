"""The measured rank of a key byte against the number of attack traces."""

import functools
import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target
from infobound.data.targets.keys import KeyPart, fixed_key, key_parts, labels_under_guesses
from infobound.errors import DataError
from infobound.leakage.attacks.results import ByteRank, KeyRank
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import prepare
from infobound.models.base import Model
from infobound.runtime.jit import jit
from infobound.runtime.parallel import ordered_map, single_threaded_blas, spans
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.subsets import Subsets

MAX_ATTACK_TRACES = 200_000
MAX_EXPERIMENTS = 100_000


def information_needed(success: float, guesses: int) -> float:
    """Fano's bound on the bits needed to find a uniform key with this success rate (de Cherisey et al.)."""
    miss = 1 - success
    return (
        math.log2(guesses) + success * math.log2(success) + miss * (math.log2(miss) - math.log2(guesses - 1))
    )


@jit
def _attack(evidence: np.ndarray, order: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """After each count of traces, how many guesses beat the true key (guess 0), and how many tie with it."""
    totals = np.zeros(evidence.shape[1])
    outcome = np.zeros((len(counts), 2))
    used = 0
    for step in range(len(counts)):
        while used < counts[step]:
            line = evidence[order[used]]
            for guess in range(len(totals)):
                totals[guess] += line[guess]
            used += 1
        rounding = 1e-9 * used
        for guess in range(1, len(totals)):
            lead = totals[guess] - totals[0]
            outcome[step, 0] += lead > rounding
            outcome[step, 1] += abs(lead) <= rounding
    return outcome


def _key_part(data: Dataset, target: Target) -> KeyPart:
    parts = key_parts(target, data.fields)
    if len(parts) != 1:
        raise DataError(
            f"A key rank needs a target that reads exactly one key byte, such as 'sbox(plaintext[0] ^ key[0])', "
            f"but '{target.name}' reads {len(parts)}. Give it with --target."
        )
    return parts[0]


def _evidence(fitted: Model, traces: Labelled, guessed: np.ndarray) -> np.ndarray:
    """Rows x guesses of log-likelihoods, with the prior removed. A class unknown to the model counts as neutral."""
    evidence = np.empty(guessed.shape, np.float32)

    def fill(span: slice) -> None:
        ratios = log_softmax(fitted.logits(traces.x.take(span).read_finite())) - np.log(traces.prior)
        codes = np.minimum(np.searchsorted(traces.classes, guessed[span]), len(traces.classes) - 1)
        evidence[span] = np.where(
            traces.classes[codes] == guessed[span], np.take_along_axis(ratios, codes, 1), 0
        )

    list(
        ordered_map(
            fill,
            spans(len(traces), block_rows(max(guessed.shape[1], len(traces.prior)), traces.x.shape[1])),
            local=True,
        )
    )
    return evidence


def _rank_byte(
    campaign: Campaign, study: Study, target: Target, name: str, model: Model, settings: dict[str, Any]
) -> tuple[ByteRank, list[str]]:
    assert campaign.test is not None and study.test is not None
    fitted = model.for_prediction().learn(study.narrowed(study.train))
    test, attack = study.narrowed(study.test), campaign.test.take(slice(MAX_ATTACK_TRACES))
    part = _key_part(attack, target)
    guessed = labels_under_guesses(part, attack.fields)
    evidence = _evidence(fitted, test.take(slice(len(attack))), guessed)
    largest = min(len(attack), settings["max_traces"] or len(attack))
    counts = np.unique(np.geomspace(1, largest, 100).round().astype(np.int64))
    experiment = functools.partial(_experiment, evidence, counts, settings["seed"])
    outcomes = np.array(list(ordered_map(experiment, range(settings["experiments"]), local=True)))
    ranks = 1 + outcomes[..., 0] + outcomes[..., 1] / 2
    successes = ((outcomes[..., 0] == 0) / (1 + outcomes[..., 1])).mean(axis=0)
    pi = fitted.scores(test).estimate()
    reached = np.flatnonzero(np.minimum.accumulate(successes[::-1])[::-1] >= settings["success"])
    key = fixed_key(study.target, campaign.data.fields)
    rank = ByteRank(
        target=study.target.name,
        key_byte=str(part.leaf),
        guesses=part.guesses,
        model=name,
        samples=study.final_samples,
        pi=pi,
        counts=counts,
        guessing_entropy=ranks.mean(axis=0),
        rank_band=np.quantile(ranks, [0.05, 0.95], axis=0),
        success_rate=successes,
        # Experiments share their traces, so only as many count as could have been run on separate ones.
        success_band=_success_band(successes, np.minimum(len(outcomes), len(attack) / counts)),
        traces_measured=int(counts[reached[0]]) if len(reached) else None,
        traces_predicted=information_needed(settings["success"], part.guesses) / pi.value
        if pi.value > 2 * pi.se
        else None,
        same_key=key is not None and key == fixed_key(target, attack.fields),
        repeatable=bool(len(reached) and 2 * counts[reached[0]] <= len(attack)),
    )
    return rank, fitted.notes_


def _experiment(evidence: np.ndarray, counts: np.ndarray, seed: int, number: int) -> np.ndarray:
    order = np.random.default_rng([seed, number]).choice(len(evidence), counts[-1], replace=False)
    return _attack(evidence, order, counts)


def _success_band(rate: np.ndarray, trials: np.ndarray, z: float = 1.96) -> np.ndarray:
    """Wilson's interval. While the rate holds up, more traces keep the lower end that fewer have reached."""
    centre = (rate * trials + z * z / 2) / (trials + z * z)
    half = z * np.sqrt(rate * (1 - rate) * trials + z * z / 4) / (trials + z * z)
    return np.clip([np.minimum(np.maximum.accumulate(centre - half), rate), centre + half], 0, 1)


@single_threaded_blas
def key_rank(
    data: Dataset,
    models: Any = None,
    *,
    max_traces: int | None = None,
    experiments: int = 200,
    success: float = 0.9,
    **profiling: Unpack[ProfilingKeywords],
) -> KeyRank:
    """Profile on `data`, then attack `test`: guessing entropy and success rate against the number of traces.

    Each target is an expression that reads one key byte. Guesses are taken relative to each trace's own key,
    so the attack traces may have one key or many. Without test traces, the last fifth of the rows is attacked.

    max_traces: the longest attack; by default all attack traces, up to 200,000.
    experiments: how many attacks to run, each on a random order of the traces.
    success: the success rate whose trace count is reported.
    The other arguments are those of `information_bounds`. The default model is pooled templates.
    """
    options = Profiling(models, **profiling)
    experiments = whole("experiments", experiments, 1, MAX_EXPERIMENTS)
    max_traces = None if max_traces is None else whole("max_traces", max_traces, 1)
    guesses = min(_key_part(data, target).guesses for target in require_dataset(data).require_targets())
    if not 1 / guesses < success < 1:
        raise DataError(f"A key rank takes a success rate above 1/{guesses} and below 1, not {success}.")
    if options.test is None and data.test is None:
        cut = len(data) * 4 // 5
        note = f"With no attack traces given, the last {len(data) - cut:,} rows are attacked."
        options = replace(options, test=data.take(slice(cut, None)).replace(notes=(note,)))
        data = data.take(slice(cut))
    campaign = prepare(data, options, lambda rows, _: Subsets.whole(rows))
    if campaign.test is None:
        raise DataError("The attack traces are copies of the profiling traces. Give others with --test.")
    chosen = options.models_by_name([] if options.shares else ["pooled"])
    settings = {
        "max_traces": max_traces,
        "experiments": experiments,
        "success": success,
        "seed": options.seed,
    }
    pairs = zip(campaign.studies, campaign.test.targets, strict=True)
    jobs = [(study, target, *named) for study, target in pairs for named in chosen.items()]
    ranks, notes = zip(
        *(_rank_byte(campaign, *job, settings) for job in track(jobs, "Attacking", len(jobs))), strict=True
    )
    return KeyRank(
        results=ranks,
        settings=campaign.settings | {"models": list(map(repr, chosen.values()))} | settings,
        notes=campaign.notes_with(note for group in notes for note in group),
    )
