"""The measured rank of each key part, and of the full key, against the number of attack traces."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.priors import choose_prior
from infobound.data.quality.runs import STRETCHES
from infobound.data.targets.evaluation import Rows
from infobound.data.targets.keys import KeyPart, fixed_value, is_fixed_key, only_key_part
from infobound.data.targets.parser import parse
from infobound.errors import DataError
from infobound.leakage.attacks.experiments import Outcomes, Plan, evidence_for
from infobound.leakage.attacks.full_key import FullKey, key_bits, rank_brackets
from infobound.leakage.attacks.joint import GraphAttacks
from infobound.leakage.attacks.results import ByteRank, KeyRank
from infobound.leakage.attacks.success import round_counts, success_band, traces_needed
from infobound.leakage.budget import Budget
from infobound.leakage.capture.dependence import Dependence, dependence
from infobound.leakage.capture.drift import tells_labels_within
from infobound.leakage.capture.prepared import Capture, as_given, prepare_alone, with_test
from infobound.leakage.findings import Kind, found
from infobound.leakage.keys.attribution import key_test
from infobound.leakage.keys.hypotheses import Aim, Hypotheses
from infobound.leakage.profiling.credit import Fit, credits
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import campaign_of, capture_for
from infobound.leakage.profiling.posteriors import Posteriors, write_posteriors
from infobound.leakage.profiling.predictions import Given, Predictions
from infobound.leakage.profiling.validation import HeldOut
from infobound.leakage.theorems import information_needed
from infobound.leakage.wording import clause
from infobound.models.base import Model
from infobound.results import Estimate
from infobound.results.findings import Finding
from infobound.runtime.output import PathLike, check_output
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits

MAX_ATTACK_TRACES = 200_000
MAX_EVIDENCE = 1 << 26  # Attack traces x guesses.
MAX_EXPERIMENTS = 100_000
MOST_RANKED = 200
LUCK = Budget(0.01)  # For all parts and models together.
MOST_LEADS = 1 << 25
KEY_ROWS = 1 << 16  # Enough to tell how often a key is used.


@dataclass(frozen=True, eq=False)
class Attacker:
    """A fitted model's logits, and the attack traces as it takes them. `target` is a position among the targets."""

    target: int
    name: str
    logits: Logits
    traces: Labelled
    samples: np.ndarray
    pi: Estimate
    doubt: Finding | None


@dataclass(frozen=True, eq=False)
class Setting:
    """Who attacks what. `profiled` is None where the traces that made the predictions are unknown."""

    profiled: Dataset | None
    attacked: Dataset
    attackers: Sequence[Attacker]
    settings: dict[str, Any]
    notes: tuple[str, ...]
    luck: Budget = LUCK


class _Attacked(NamedTuple):
    rank: ByteRank
    outcomes: Outcomes
    beats_chance: bool


def _key_part(data: Dataset, target: Target) -> KeyPart:
    if target.expression is None:
        raise DataError(
            "A key rank needs a target that reads exactly one key byte or other key part, such as "
            f"'sbox(plaintext[0] ^ key[0])', but '{target.name}' is stored labels. Give it with --target."
        )
    return only_key_part(parse(target.expression, data.fields)[0], data.fields)


def _key_parts(profiled: Dataset | None, attacked: Dataset) -> list[KeyPart]:
    """One key does not show how many there are, so the profiling traces count too."""
    return [
        max((_key_part(data, target) for data in (attacked, profiled) if data), key=lambda part: part.guesses)
        for target in attacked.targets
    ]


def _with_last_fifth(data: Dataset) -> Dataset:
    cut = len(data) * 4 // 5
    note = f"With no attack traces given, the last {len(data) - cut:,} rows are attacked."
    return data.take(slice(cut)).replace(test=data.take(slice(cut, None)).replace(notes=(note,)))


def _fits(campaign: Campaign, model: Model) -> list[Fit]:
    """The model on all training traces of each target; under few keys, on the target's own part of them."""
    studies = campaign.studies_for(model)
    if not model.tags.chooses_samples:
        return [Fit(study, model.for_prediction().learn(study.narrowed(study.train))) for study in studies]
    learnt = model.learn_together([study.train for study in studies], folds=False)
    return [
        Fit(study, fitted.own_part() or fitted, fitted.own_part() is not None)
        for study, (fitted,) in zip(studies, learnt, strict=True)
    ]


def _by_profiling(data: Dataset | Capture, options: Profiling) -> Setting:
    if options.test is None and as_given(data).test is None:
        data = data.with_data(_with_last_fifth) if isinstance(data, Capture) else _with_last_fifth(data)
    job = functools.partial(profiled_setting, options)
    return capture_for(data, options).best_view(
        LUCK, job, lambda setting: sum(each.pi.value for each in setting.attackers)
    )


def profiled_setting(options: Profiling, capture: Capture, budget: Budget) -> Setting:
    campaign = campaign_of(capture, options)
    if campaign.test is None:
        raise DataError("The attack traces are copies of the profiling traces. Give others with --test.")
    models = options.models_by_name(options.default_attackers(campaign.classes, len(campaign.data)))

    notes: list[str] = []

    def attackers() -> Iterator[Attacker]:
        for name, model in models.items():
            for target, fit in enumerate(_fits(campaign, model)):
                study, fitted = fit.study, fit.model
                assert study.test is not None
                (logits, traces), terms = fitted.applied_to(study.narrowed(study.test)), fitted.main_terms()
                scores = HeldOut.of("held out", [(logits, traces)]).scores
                pi = campaign.pi(scores)
                notes.extend(fitted.notes_)
                samples = study.final_samples if terms is None else study.final_samples[np.unique(terms)]
                yield Attacker(
                    target,
                    name,
                    logits,
                    traces,
                    samples,
                    pi,
                    credits(campaign, target, [fit], budget.split(len(campaign.studies)))[0].doubt,
                )

    ordered = sorted(attackers(), key=lambda attacker: attacker.target)
    settings = campaign.settings | {"models": list(map(repr, models.values()))}
    return Setting(campaign.data, campaign.test, ordered, settings, campaign.notes_with(notes), budget)


def _by_predictions(data: Dataset | Capture, options: Profiling, source: Any) -> Setting:
    if options.models is not None or options.combines:
        raise DataError(
            "Predictions take the place of a model. Leave out --model, and what it would combine."
        )
    independent = data.independent if isinstance(data, Capture) else options.independent
    data = with_test(data.given if isinstance(data, Capture) else data, options.test)
    test, predictions = data.test, Predictions.read(source, data.test or data)
    capture = prepare_alone(predictions.scored, "none", independent)
    attacked, attackers, priors = capture.data, [], []
    for target, doubt in enumerate(capture.dependence.doubts):
        priors.append(choose_prior(attacked.targets[target], options.prior))
        traces = predictions.labelled(attacked, target, priors[-1])
        fitted, samples = Given().learn(traces), np.empty(0, np.intp)
        attackers.append(
            Attacker(
                target,
                fitted.name,
                fitted.plain_logits(),
                traces,
                samples,
                fitted.scores(traces).estimate(),
                doubt,
            )
        )
    notes = [*attacked.notes, *(note for prior in priors for note in prior.notes), predictions.note]
    if test is None:
        notes.append(
            "The profiling traces are not given. If they had this same fixed key, a rank is no evidence."
        )
    settings = {
        "data": data.describe(),
        "test": attacked.describe(),
        "predictions": predictions.describe(),
        "independent": independent,
        "prior": ", ".join(dict.fromkeys(prior.name for prior in priors)),
    }
    return Setting(None if test is None else data, attacked, attackers, settings, tuple(dict.fromkeys(notes)))


def _key_shares(part: KeyPart, data: Dataset) -> np.ndarray:
    """The share of the traces that have each value of the part."""
    values = part.values(Rows(data.fields, slice(0, len(data), len(data) // KEY_ROWS + 1)))
    return np.bincount(values, minlength=part.guesses) / len(values)


def _favoured(part: KeyPart, profiled: Dataset | None, shares: np.ndarray) -> bool:
    """Whether profiling used keys of these `shares` so often that learning the public input would rank them first."""
    if profiled is None:
        return False
    often = min(max(8 / part.guesses, 10 / len(profiled)), (1 + 1 / part.guesses) / 2)
    return bool(_key_shares(part, profiled) @ shares >= often)


def _better_key(setting: Setting, part: KeyPart, expected: np.ndarray) -> int | None:
    """Another value than the one that the attack traces are given, if the key test prefers that."""
    if fixed_value(part.leaf, setting.attacked.fields) is None:
        return None
    hypotheses = Hypotheses.of(Aim("", part, True), setting.attacked.take(slice(len(expected))).fields)
    tested = key_test(hypotheses, expected, expected.shape[1], LUCK)
    # A model that has learnt the public input always names the profiling key.
    learnt = _favoured(part, setting.profiled, np.arange(part.guesses) == tested.guess)
    return tested.guess if tested.leak == "another key" and not learnt else None


def _attack_part(
    setting: Setting,
    attacker: Attacker,
    part: KeyPart,
    plan: Plan,
    depends: Dependence,
    success: float,
    graphs: GraphAttacks,
) -> _Attacked:
    """On the first rows, of which this is the dependence."""
    traces = replace(attacker.traces.take(slice(depends.rows)), batches=depends.batches(STRETCHES, 0))
    evidence, spare = (
        evidence_for(attacker.logits, traces, part, setting.attacked.fields),
        depends.effective_rows,
    )
    outcomes, pi = graphs.outcomes(attacker.logits, part, evidence.guesses), attacker.pi
    rates, shares = outcomes.wins.mean(axis=0), _key_shares(part, setting.attacked)
    needed = traces_needed(plan.counts, rates, success, plan.attacks, spare)
    luck = setting.luck.split(len(setting.attackers))
    # With one label there is no other to compare with, but a blind model favours that one only by luck.
    fixed = is_fixed_key(setting.attacked.targets[attacker.target], setting.attacked.fields)
    beats_chance = needed.traces is not None and (
        1 / part.guesses < luck.miss
        if fixed
        else tells_labels_within([(attacker.logits, traces)], depends, luck)
    )
    fits_better = None if attacker.doubt or fixed else _better_key(setting, part, evidence.expected)
    rank = ByteRank(
        target=setting.attacked.targets[attacker.target].name,
        key_byte=str(part.leaf),
        guesses=part.guesses,
        model=attacker.name,
        samples=attacker.samples,
        pi=pi,
        counts=plan.counts,
        guessing_entropy=outcomes.ranks.mean(axis=0),
        rank_band=np.quantile(outcomes.ranks, [0.05, 0.95], axis=0),
        success_rate=rates,
        # Experiments share their traces, so only as many count as could have been run on separate ones.
        success_band=success_band(rates, np.minimum(plan.attacks, spare / plan.counts)),
        traces_measured=needed.traces,
        traces_range=(needed.low, needed.high),
        traces_predicted=information_needed(success, part.guesses) / pi.value
        if pi.value > 2 * pi.se
        else None,
        same_key=_favoured(part, setting.profiled, shares),
        clearly_first=beats_chance,
        repeatable=needed.repeatable and beats_chance,
        outranked=fits_better is not None,
        fits_better=fits_better,
        doubt=clause(attacker.doubt),
    )
    return _Attacked(rank, outcomes, beats_chance)


def _plan(parts: Sequence[KeyPart], longest: int, experiments: int, seed: int) -> Plan:
    coarse = round_counts(1, longest)
    counts = np.union1d(np.geomspace(1, longest, 100).round().astype(np.int64), coarse)
    guesses = {part.leaf: part.guesses for part in parts}
    ranked = min(experiments, MOST_RANKED, max(1, MOST_LEADS // (len(coarse) * sum(guesses.values()))))
    return Plan(experiments, counts, seed, ranked * (len(guesses) > 1), coarse)


def _full_key(
    best: dict[str, _Attacked], plan: Plan, spare: float, success: float, bits: int | None
) -> FullKey | None:
    if len(best) < 2:
        return None
    ranks, outcomes, beat_chance = zip(*best.values(), strict=True)
    rates = np.prod([each.wins for each in outcomes], axis=0).mean(axis=0)
    needed = traces_needed(plan.counts, rates, success, plan.attacks, spare)
    return FullKey.of(
        {rank.key_byte: rank.guesses for rank in ranks},
        plan.ranked_counts,
        rank_brackets([each.leads for each in outcomes]),
        rates[plan.counts.searchsorted(plan.ranked_counts)],
        needed._replace(repeatable=needed.repeatable and all(beat_chance)),
        bits,
    )


def same_keys(profiled: Dataset, attacked: Dataset) -> bool:
    """Whether the two share the keys of their targets, so that a profiled attack would be no evidence."""
    return all(
        _favoured(part, profiled, _key_shares(part, attacked)) for part in _key_parts(profiled, attacked)
    )


def attack(
    setting: Setting,
    seed: int,
    max_traces: int | None = None,
    experiments: int = 200,
    success: float = 0.9,
) -> KeyRank:
    attacked, notes = setting.attacked, setting.notes
    parts = _key_parts(setting.profiled, attacked)
    rows = min(len(attacked), MAX_ATTACK_TRACES, MAX_EVIDENCE // max(part.guesses for part in parts))
    if rows < len(attacked):
        notes += (f"The attacks draw on the first {rows:,} of the {len(attacked):,} attack traces.",)
    depends = dependence(attacked.take(slice(rows)), None, setting.settings["independent"])
    plan = _plan(parts, min(rows, max_traces or rows), experiments, seed)

    graphs = GraphAttacks(
        [
            (each.logits, each.traces, parts[each.target])
            for each in setting.attackers
            if each.pi.value > 2 * each.pi.se
        ],
        attacked.take(slice(rows)).fields,
        plan,
    )
    ranks: list[ByteRank] = []
    best: dict[str, _Attacked] = {}  # For each key part, the attack of the highest PI.
    for attacker in track(setting.attackers, "Attacking", len(setting.attackers)):
        done = _attack_part(setting, attacker, parts[attacker.target], plan, depends, success, graphs)
        ranks.append(rank := done.rank)
        if rank.key_byte not in best or rank.pi.value > best[rank.key_byte].rank.pi.value:
            best[rank.key_byte] = done
    asked = {"max_traces": max_traces, "experiments": experiments, "success": success, "seed": seed}
    return KeyRank(
        results=tuple(ranks),
        full_key=_full_key(best, plan, depends.effective_rows, success, key_bits(attacked.fields)),
        diagnostics=(
            *(each.doubt for each in setting.attackers if each.doubt),
            *(found(Kind.WRONG_KEY, rank.target) for rank in ranks if rank.outranked),
        ),
        settings=setting.settings | asked,
        notes=(*notes, *graphs.notes),
    )


@single_threaded_blas
def key_rank(
    data: Dataset | Capture,
    models: Any = None,
    *,
    max_traces: int | None = None,
    experiments: int = 200,
    success: float = 0.9,
    predictions: Any = None,
    posteriors: PathLike | None = None,
    **profiling: Unpack[ProfilingKeywords],
) -> KeyRank:
    """Profile on `data`, then attack `test`: guessing entropy and success rate against the number of traces.

    Each target is an expression that reads one key part. Guesses are taken relative to each trace's own key,
    so the attack traces may have one key or many. Without test traces, the last fifth of the rows is attacked.

    max_traces: the longest attack; by default all attack traces, up to 200,000.
    experiments: how many attacks to run, each on a random order of the traces.
    success: the success rate whose trace count is reported.
    predictions: in place of a model, a file or an array of probabilities or logits: attack traces x classes, or
        attack traces x targets x classes. Without test traces, they are for all of `data`.
    posteriors: an .npz file in which to save each model's posteriors for the attack traces.
    The other arguments are those of `information_bounds`. The default model is `auto`.

    Returns a `KeyRank`, with a `ByteRank` for each target and model and, for several key parts, the `full_key`.

    >>> device = ib.Simulation(aes=True, label="hw")
    >>> result = ib.key_rank(device.sample(3000), test=device.sample(2000, seed=1))
    >>> result[0].recovered, result[0].traces_measured < 30
    (True, True)
    """
    options = Profiling(models, **profiling)
    experiments = whole("experiments", experiments, 1, MAX_EXPERIMENTS)
    max_traces = None if max_traces is None else whole("max_traces", max_traces, 1)
    given = as_given(data)
    guesses = min(_key_part(given, target).guesses for target in given.require_targets())
    data = data if isinstance(data, Capture) else given
    if not 1 / guesses < success < 1:
        raise DataError(f"A key rank takes a success rate above 1/{guesses} and below 1, not {success}.")
    if posteriors is not None:
        check_output(posteriors, given.files)
    setting = (
        _by_profiling(data, options) if predictions is None else _by_predictions(data, options, predictions)
    )
    result = attack(setting, options.seed, max_traces, experiments, success)
    if posteriors is not None:
        entries = [
            Posteriors(rank.target, each.name, [(each.logits, each.traces)], setting.attacked.x.row_numbers)
            for rank, each in zip(result.results, setting.attackers, strict=True)
        ]
        write_posteriors(posteriors, entries, result.input_files())
    return result
