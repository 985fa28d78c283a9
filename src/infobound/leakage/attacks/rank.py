"""The measured rank of each key part, and of the full key, against the number of attack traces."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.quality.runs import STRETCHES
from infobound.data.targets.evaluation import Rows
from infobound.data.targets.keys import KeyPart, fixed_value, is_fixed_key, only_key_part
from infobound.data.targets.parser import parse
from infobound.errors import DataError
from infobound.leakage.attacks.experiments import Evidence, Outcomes, Plan, evidence_for
from infobound.leakage.attacks.full_key import FullKey, key_bits, rank_brackets
from infobound.leakage.attacks.joint import GraphAttacks
from infobound.leakage.attacks.results import ByteRank, KeyRank
from infobound.leakage.attacks.setting import LUCK, Attacker, Setting, by_predictions, by_profiling
from infobound.leakage.attacks.success import round_counts, success_band, traces_needed
from infobound.leakage.attacks.summing import best_sum
from infobound.leakage.capture.dependence import Dependence, dependence
from infobound.leakage.capture.drift import tells_labels_within
from infobound.leakage.capture.prepared import Capture, as_given
from infobound.leakage.findings import Kind, found
from infobound.leakage.keys.attribution import key_test
from infobound.leakage.keys.hypotheses import Aim, Hypotheses
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.posteriors import Posteriors, write_posteriors
from infobound.leakage.theorems import information_needed
from infobound.leakage.wording import clause
from infobound.results import Estimate
from infobound.runtime.output import PathLike, check_output
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled

MAX_ATTACK_TRACES = 200_000
MAX_EVIDENCE = 1 << 26  # Attack traces x guesses.
MAX_EXPERIMENTS = 100_000
MOST_RANKED = 200
MOST_LEADS = 1 << 25
KEY_ROWS = 1 << 16  # Enough to tell how often a key is used.


class _Attacked(NamedTuple):
    """beats_chance: tests whether its model tells the labels better than luck would."""

    rank: ByteRank
    outcomes: Outcomes
    beats_chance: Callable[[], bool]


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


@dataclass(frozen=True, eq=False)
class _Attacks:
    """Those of one setting, on its first rows, of which `depends` is the dependence."""

    setting: Setting
    parts: Sequence[KeyPart]
    plan: Plan
    depends: Dependence
    success: float

    def _evidence(self, attacker: Attacker) -> tuple[Labelled, Evidence]:
        traces = attacker.traces.take(slice(self.depends.rows))
        traces, part = (
            replace(traces, batches=self.depends.batches(STRETCHES, 0)),
            self.parts[attacker.target],
        )
        return traces, evidence_for(attacker.logits, traces, part, self.setting.attacked.fields)

    def _figures(
        self, outcomes: Outcomes, pi: Estimate, guesses: int, beats_chance: Callable[[], bool]
    ) -> dict:
        plan, spare, rates = self.plan, self.depends.effective_rows, outcomes.wins.mean(axis=0)
        needed = traces_needed(plan.counts, rates, self.success, plan.attacks, spare)
        first = needed.traces is not None and beats_chance()
        return {
            "pi": pi,
            "counts": plan.counts,
            "guessing_entropy": outcomes.ranks.mean(axis=0),
            "rank_band": np.quantile(outcomes.ranks, [0.05, 0.95], axis=0),
            "success_rate": rates,
            # Experiments share their traces, so only as many count as could have been run on separate ones.
            "success_band": success_band(rates, np.minimum(plan.attacks, spare / plan.counts)),
            "traces_measured": needed.traces,
            "traces_range": (needed.low, needed.high),
            "traces_predicted": information_needed(self.success, guesses) / pi.value if _shown(pi) else None,
            "clearly_first": first,
            "repeatable": needed.repeatable and first,
        }

    def by(self, attacker: Attacker, graphs: GraphAttacks) -> _Attacked:
        setting, part, (traces, evidence) = (
            self.setting,
            self.parts[attacker.target],
            self._evidence(attacker),
        )
        outcomes = graphs.outcomes(attacker.logits, part, evidence.guesses)
        target, luck = setting.attacked.targets[attacker.target], setting.luck.split(len(setting.attackers))
        fixed = is_fixed_key(target, setting.attacked.fields)

        @functools.cache
        def beats_chance() -> bool:
            if (
                fixed
            ):  # With one label there is no other to compare with, but a blind model favours it only by luck.
                return 1 / part.guesses < luck.miss
            return tells_labels_within([(attacker.logits, traces)], self.depends, luck)

        fits_better = None if attacker.doubt or fixed else _better_key(setting, part, evidence.expected)
        rank = ByteRank(
            target=target.name,
            key_byte=str(part.leaf),
            guesses=part.guesses,
            model=attacker.name,
            samples=attacker.samples,
            same_key=_favoured(part, setting.profiled, _key_shares(part, setting.attacked)),
            outranked=fits_better is not None,
            fits_better=fits_better,
            doubt=clause(attacker.doubt),
            **self._figures(outcomes, attacker.pi, part.guesses, beats_chance),
        )
        return _Attacked(rank, outcomes, beats_chance)

    def summed(self, done: Sequence[_Attacked]) -> Iterator[_Attacked]:
        """For each key part of which several targets say more together than the best alone."""
        by_part: dict[tuple[str, int], list[tuple[Attacker, _Attacked]]] = {}
        for attacker, each in zip(self.setting.attackers, done, strict=True):
            if _shown(attacker.pi) and not attacker.doubt:
                by_part.setdefault((each.rank.key_byte, each.rank.guesses), []).append((attacker, each))
        for own in (own for own in by_part.values() if len(own) > 1):
            own.sort(key=lambda pair: -pair[0].pi.value)
            total = best_sum(self._evidence(attacker)[1].guesses for attacker, _ in own)
            if len(total.terms) > 1:
                ranks, lead = [own[term][1].rank for term in total.terms], own[0][1]
                outcomes = self.plan.run(total.evidence)
                rank = replace(
                    lead.rank,
                    target=", ".join(each.target for each in ranks),
                    model="summed",
                    samples=np.unique(np.concatenate([each.samples for each in ranks])),
                    **self._figures(outcomes, total.pi, lead.rank.guesses, lead.beats_chance),
                )
                yield _Attacked(rank, outcomes, lead.beats_chance)


def _shown(pi: Estimate) -> bool:
    return pi.value > 2 * pi.se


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
    ranks, outcomes, _ = zip(*best.values(), strict=True)
    rates = np.prod([each.wins for each in outcomes], axis=0).mean(axis=0)
    needed = traces_needed(plan.counts, rates, success, plan.attacks, spare)
    return FullKey.of(
        {rank.key_byte: rank.guesses for rank in ranks},
        plan.ranked_counts,
        rank_brackets([each.leads for each in outcomes]),
        rates[plan.counts.searchsorted(plan.ranked_counts)],
        needed._replace(repeatable=needed.repeatable and all(rank.clearly_first for rank in ranks)),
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
    summing: bool = False,
) -> KeyRank:
    """summing: also add up the evidence of the targets that read the same key part."""
    attacked, notes = setting.attacked, setting.notes
    parts = _key_parts(setting.profiled, attacked)
    rows = min(len(attacked), MAX_ATTACK_TRACES, MAX_EVIDENCE // max(part.guesses for part in parts))
    if rows < len(attacked):
        notes += (f"The attacks draw on the first {rows:,} of the {len(attacked):,} attack traces.",)
    depends = dependence(attacked.take(slice(rows)), None, setting.settings["independent"])
    plan = _plan(parts, min(rows, max_traces or rows), experiments, seed)

    graphs = GraphAttacks(
        [(each.logits, each.traces, parts[each.target]) for each in setting.attackers if _shown(each.pi)],
        attacked.take(slice(rows)).fields,
        plan,
    )
    attacks = _Attacks(setting, parts, plan, depends, success)
    done = [
        attacks.by(each, graphs) for each in track(setting.attackers, "Attacking", len(setting.attackers))
    ]
    sums = list(attacks.summed(done)) if summing else []
    best: dict[str, _Attacked] = {}  # For each key part, the attack of the highest PI.
    for each in *done, *sums:
        best[each.rank.key_byte] = max(
            best.get(each.rank.key_byte, each), each, key=lambda one: one.rank.pi.value
        )
    asked = {"max_traces": max_traces, "experiments": experiments, "success": success, "seed": seed}
    return KeyRank(
        results=tuple(each.rank for each in (*done, *sums)),
        summed=bool(sums),
        full_key=_full_key(best, plan, depends.effective_rows, success, key_bits(attacked.fields)),
        diagnostics=(
            *(each.doubt for each in setting.attackers if each.doubt),
            *(found(Kind.WRONG_KEY, each.rank.target) for each in done if each.rank.outranked),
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
        by_profiling(data, options) if predictions is None else by_predictions(data, options, predictions)
    )
    result = attack(setting, options.seed, max_traces, experiments, success)
    if posteriors is not None:
        entries = [
            Posteriors(rank.target, each.name, [(each.logits, each.traces)], setting.attacked.x.row_numbers)
            for rank, each in zip(result.results, setting.attackers, strict=True)
        ]
        write_posteriors(posteriors, entries, result.input_files())
    return result
