"""The measured rank of each key part, and of the full key, against the number of attack traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target
from infobound.data.priors import choose_prior
from infobound.data.quality.dependence import dependence
from infobound.data.targets.evaluation import Rows
from infobound.data.targets.keys import KeyPart, fixed_value, only_key_part
from infobound.data.targets.parser import parse
from infobound.errors import DataError
from infobound.leakage.attacks.experiments import Outcomes, Plan, better_guess, evidence_for
from infobound.leakage.attacks.full_key import FullKey, rank_brackets
from infobound.leakage.attacks.results import ByteRank, KeyRank
from infobound.leakage.attacks.success import round_counts, success_band, traces_needed
from infobound.leakage.detection.units import effective_rows
from infobound.leakage.profiling.credit import Credits
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import prepare
from infobound.leakage.profiling.posteriors import Posteriors, write_posteriors
from infobound.leakage.profiling.predictions import Given, Predictions
from infobound.leakage.profiling.screening import screen
from infobound.leakage.profiling.validation import HeldOut
from infobound.leakage.theorems import information_needed
from infobound.results import Estimate
from infobound.runtime.output import PathLike, check_output
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits

MAX_ATTACK_TRACES = 200_000
MAX_EVIDENCE = 1 << 26  # Attack traces x guesses.
MAX_EXPERIMENTS = 100_000
MOST_RANKED = 200
LUCK_LEVEL = 0.01  # For all parts and models together.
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
    doubt: str | None


@dataclass(frozen=True, eq=False)
class Setting:
    """Who attacks what. `profiled` is None where the traces that made the predictions are unknown."""

    profiled: Dataset | None
    attacked: Dataset
    attackers: Sequence[Attacker]
    settings: dict[str, Any]
    notes: tuple[str, ...]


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


def _by_profiling(data: Dataset, options: Profiling) -> Setting:
    if options.test is None and data.test is None:
        cut = len(data) * 4 // 5
        note = f"With no attack traces given, the last {len(data) - cut:,} rows are attacked."
        options = replace(options, test=data.take(slice(cut, None)).replace(notes=(note,)))
        data = data.take(slice(cut))
    campaign = prepare(data, options)
    if campaign.test is None:
        raise DataError("The attack traces are copies of the profiling traces. Give others with --test.")
    models = options.models_by_name(options.default_attackers(campaign.classes, len(campaign.data)))
    credits = [Credits(campaign, target) for target in range(len(campaign.studies))]

    notes: list[str] = []

    def attackers() -> Iterator[Attacker]:
        for name, model in models.items():
            for target, (study, fitted) in enumerate(
                zip(campaign.studies_for(model), campaign.fits(model), strict=True)
            ):
                assert study.test is not None
                traces, terms = study.narrowed(study.test), fitted.main_terms()
                scores = HeldOut.of("held out", [(fitted.plain_logits(), traces)]).scores
                pi = campaign.pi(scores)
                notes.extend(fitted.notes_)
                samples = study.final_samples if terms is None else study.final_samples[np.unique(terms)]
                yield Attacker(
                    target,
                    name,
                    fitted.plain_logits(),
                    traces,
                    samples,
                    pi,
                    credits[target].of(study, fitted).doubt,
                )

    ordered = sorted(attackers(), key=lambda attacker: attacker.target)
    settings = campaign.settings | {"models": list(map(repr, models.values()))}
    return Setting(campaign.data, campaign.test, ordered, settings, campaign.notes_with(notes))


def _by_predictions(data: Dataset, options: Profiling, source: Any) -> Setting:
    if options.models is not None or options.shares:
        raise DataError("Predictions take the place of a model. Leave out --model and --share.")
    test = options.test or data.test
    if test is not None and not test.targets:
        test = test.replace(targets=test.evaluate([target.expression or "" for target in data.targets]))
    predictions = Predictions.read(source, test or data)
    attacked, attackers, priors = screen(predictions.scored, None)[0], [], []
    for target, doubt in enumerate(dependence(attacked, None, options.independent).doubts):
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


def _attack_part(
    setting: Setting, attacker: Attacker, part: KeyPart, plan: Plan, rows: int, spare: float, success: float
) -> _Attacked:
    """On the first so many `rows`, which are worth `spare` independent ones."""
    fields = setting.attacked.fields
    evidence = evidence_for(attacker.logits, attacker.traces.take(slice(rows)), part, fields)
    outcomes, pi = plan.run(evidence.guesses), attacker.pi
    beats_chance = evidence.beats_chance(spare, LUCK_LEVEL / len(setting.attackers))
    rates, shares = outcomes.wins.mean(axis=0), _key_shares(part, setting.attacked)
    needed = traces_needed(plan.counts, rates, success, plan.attacks, spare)
    fits_better, outranked = None, False
    checkable = attacker.doubt is None and fixed_value(part.leaf, fields) is not None
    if checkable and (better := better_guess(evidence.guesses, spare)) is not None:
        step, no_ghost = better
        guess = int(part.moved(np.array([shares.argmax()]), np.array([step]))[0])
        # A model that has learnt the public input always names the profiling key.
        outranked = not _favoured(part, setting.profiled, np.arange(part.guesses) == guess)
        fits_better = guess if outranked and no_ghost else None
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
        repeatable=needed.repeatable and beats_chance,
        outranked=outranked,
        fits_better=fits_better,
        doubt=attacker.doubt,
    )
    return _Attacked(rank, outcomes, beats_chance)


def _plan(parts: Sequence[KeyPart], longest: int, experiments: int, seed: int) -> Plan:
    coarse = round_counts(1, longest)
    counts = np.union1d(np.geomspace(1, longest, 100).round().astype(np.int64), coarse)
    guesses = {part.leaf: part.guesses for part in parts}
    ranked = min(experiments, MOST_RANKED, max(1, MOST_LEADS // (len(coarse) * sum(guesses.values()))))
    return Plan(experiments, counts, seed, ranked * (len(guesses) > 1), coarse)


def _full_key(best: dict[str, _Attacked], plan: Plan, spare: float, success: float) -> FullKey | None:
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
    )


def same_keys(profiled: Dataset, attacked: Dataset) -> bool:
    """Whether the two share the keys of their targets, so that a profiled attack would be no evidence."""
    parts = [_key_part(attacked, target) for target in attacked.targets]
    return all(_favoured(part, profiled, _key_shares(part, attacked)) for part in parts)


def attack(
    setting: Setting,
    options: Profiling,
    max_traces: int | None = None,
    experiments: int = 200,
    success: float = 0.9,
) -> KeyRank:
    attacked, notes = setting.attacked, setting.notes
    parts = [_key_part(attacked, target) for target in attacked.targets]
    rows = min(len(attacked), MAX_ATTACK_TRACES, MAX_EVIDENCE // max(part.guesses for part in parts))
    if rows < len(attacked):
        notes += (f"The attacks draw on the first {rows:,} of the {len(attacked):,} attack traces.",)
    spare = effective_rows(dependence(attacked.take(slice(rows)), None, options.independent))
    plan = _plan(parts, min(rows, max_traces or rows), experiments, options.seed)

    ranks: list[ByteRank] = []
    best: dict[str, _Attacked] = {}  # For each key part, the attack of the highest PI.
    for attacker in track(setting.attackers, "Attacking", len(setting.attackers)):
        done = _attack_part(setting, attacker, parts[attacker.target], plan, rows, spare, success)
        ranks.append(rank := done.rank)
        if rank.key_byte not in best or rank.pi.value > best[rank.key_byte].rank.pi.value:
            best[rank.key_byte] = done
    asked = {"max_traces": max_traces, "experiments": experiments, "success": success, "seed": options.seed}
    return KeyRank(
        results=tuple(ranks),
        full_key=_full_key(best, plan, spare, success),
        settings=setting.settings | asked,
        notes=notes,
    )


@single_threaded_blas
def key_rank(
    data: Dataset,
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
    guesses = min(_key_part(data, target).guesses for target in require_dataset(data).require_targets())
    if not 1 / guesses < success < 1:
        raise DataError(f"A key rank takes a success rate above 1/{guesses} and below 1, not {success}.")
    if posteriors is not None:
        check_output(posteriors, data.files)
    setting = (
        _by_profiling(data, options) if predictions is None else _by_predictions(data, options, predictions)
    )
    result = attack(setting, options, max_traces, experiments, success)
    if posteriors is not None:
        entries = [
            Posteriors(rank.target, each.name, [(each.logits, each.traces)], setting.attacked.x.row_numbers)
            for rank, each in zip(result.results, setting.attackers, strict=True)
        ]
        write_posteriors(posteriors, entries, result.input_files())
    return result
