"""The attack on the key that an evaluation's traces allow, and the least that any attack needs."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.targets.evaluation import Rows
from infobound.data.targets.keys import key_parts
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import has_table
from infobound.leakage.attacks.cpa.job import cpa
from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.cpa.search import Order
from infobound.leakage.attacks.rank import attack, same_keys
from infobound.leakage.attacks.results import ByteRank, KeyRank
from infobound.leakage.attacks.setting import LUCK, Attacker, Setting, profiled_setting
from infobound.leakage.bounds.job import Measured
from infobound.leakage.bounds.least_traces import LeastTraces, least_traces
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.bounds.upper import lowest_limits
from infobound.leakage.bounds.words import word_of, word_study
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.findings import Kind, any_of
from infobound.leakage.limits.worst_case.shares import Shares
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.selection import attacks_fixed_target
from infobound.statistics.bases import mean_bases
from infobound.statistics.subsets import as_rows

SHORTEST_ATTACK = 100
ATTACK_BITS = 300  # Attacks end once the weakest target has leaked so much, which is many times a key part.


def attack_key(run: Measured, budget: Budget) -> KeyRank | Correlations | None:
    """The attack on the round key that falls soonest. Two rounds' parts make no one key."""
    rounds: dict[tuple[str, int | None], list[Outcome]] = {}
    for each in run.found:
        if len(parts := key_parts(each.source.assessed.study.target, run.campaign.data.fields)) == 1:
            rounds.setdefault((parts[0].leaf.field, parts[0].leaf.round), []).append(each)
    leaking = [own for own in rounds.values() if any(each.bounds.lower.value for each in own)]
    tried = leaking or list(rounds.values())
    return min(
        (_attack_round(run, own, budget.split(len(tried))) for own in tried), key=_effort, default=None
    )


def _effort(attack: KeyRank | Correlations) -> tuple[bool, bool, float]:
    broken = attack.recovery()
    whole = broken is not None and attack.full_key is not None and attack.full_key.traces_measured is not None
    return not attack.contradicts_key, not whole, broken.traces if broken else math.inf


class _Split(NamedTuple):
    """The `attacked` traces are these `rows` of a held-out `fold`."""

    fold: int
    rows: slice | np.ndarray
    profiled: Dataset
    attacked: Dataset


def _held_out(data: Dataset, folds: np.ndarray | None) -> Iterator[_Split]:
    """The last fold; and then the first without the commonest key, where most of it has others."""
    assert folds is not None
    last = int(folds.max())
    yield _Split(last, slice(None), data.take(as_rows(folds != last)), data.take(as_rows(folds == last)))
    keys = key_parts(data.targets[0], data.fields)[0].values(Rows(data.fields, slice(0, len(data))))
    if (others := keys[folds == 0] != np.bincount(keys).argmax()).mean() > 0.5:
        rows = as_rows(others)
        yield _Split(0, rows, data.take(as_rows(folds != 0)), data.take(as_rows(folds == 0)).take(rows))


def _attack_round(run: Measured, keyed: Sequence[Outcome], budget: Budget) -> KeyRank | Correlations:
    """The models behind the bounds, on traces that they have not seen. If those share their key, correlation."""
    campaign, shared = run.campaign, run.shared
    profiled, attacked = campaign.data, campaign.test
    if attacks_fixed_target(run.capture):
        model = keyed[0].source.bounds.fitted.clone()
        capture = run.capture.with_data(
            lambda data: _only(data, keyed).replace(test=_only(data.test or data, keyed))
        )
        return _profiled_attack(
            profiled_setting(replace(shared, models=model), capture, LUCK), keyed, shared.seed
        )
    profiled = _only(profiled, keyed)
    if attacked is None:
        splits = _held_out(profiled, keyed[0].source.assessed.held_out.folds)
    else:
        splits = iter([_Split(0, slice(None), profiled, _only(attacked, keyed))])
    if (
        split := next((each for each in splits if not same_keys(each.profiled, each.attacked)), None)
    ) is None:
        # A guess of a target without an S-box ties with its complement.
        unlike = [
            each
            for each in keyed
            if has_table(parse(each.source.assessed.study.target.expression or "", campaign.data.fields)[0])
        ]
        capture = campaign.capture.with_data(lambda data: _only(data, unlike or keyed))
        # Where the search for unknown masks showed no leak, a correlation will hardly find the key.
        shown = [row.fitted.tags for row in run.bounds.results if row.lower.value]
        masked = any(tags.only_products or tags.needs_shares for tags in shown)
        return replace(_correlate(capture, shared, budget, "auto" if masked else 1), withheld=True)
    profiled, attacked = split.profiled, split.attacked
    attackers = [_attacker(place, each, split) for place, each in enumerate(keyed)]
    settings = {"data": profiled.describe(), "test": attacked.describe()}
    settings |= {name: campaign.settings[name] for name in ("prior", "independent")}
    return _profiled_attack(Setting(profiled, attacked, attackers, settings, ()), keyed, shared.seed)


def _profiled_attack(setting: Setting, keyed: Sequence[Outcome], seed: int) -> KeyRank:
    weakest = min(each.bounds.lower.value for each in keyed)
    longest = max(SHORTEST_ATTACK, int(ATTACK_BITS / weakest)) if weakest else None
    return replace(attack(setting, seed, longest, summing=True), withheld=True)


def _correlate(capture: Capture, shared: Profiling, budget: Budget, order: Order) -> Correlations:
    """Words are attacked by their weights. Bits that leak with unlike signs cancel in those, so each is tried next."""
    data, attempt = (
        capture.data,
        functools.partial(cpa, capture, samples=shared.samples, confidence=budget.split(2).confidence),
    )
    words = [word_of(target, data) or target for target in data.targets]
    if not all(0 < _width(word) <= 8 for word in words):
        return attempt(order=order)
    by_weight = attempt([f"hw({word.expression})" for word in words], order=order)
    # A leak of another kind shows as peaks that fit no guess, or in the target's being a word and not its weight.
    done = {part.key_part for part in by_weight.results if part.found and part.rank == 1}
    if by_weight.order == 2 or not any(
        part.found or part.verdict == "input" or word is target
        for part, word, target in zip(by_weight.results, words, data.targets, strict=True)
        if part.key_part not in done
    ):
        return by_weight
    each_bit = [f"({word.expression}) >> {bit} & 1" for word in words for bit in range(_width(word))]
    return min(attempt(each_bit, order=1), by_weight, key=lambda each: (-_parts_found(each), _effort(each)))


def _width(word: Target) -> int:
    """Its bits; or 0 for stored labels, and for values that are no word."""
    bits = mean_bases(word.observed[0]).get("bits") if word.expression else None
    return 0 if bits is None else bits.shape[1]


def _parts_found(result: Correlations) -> int:
    return len({part.key_part for part in result.results if part.found})


def needs_of(
    run: Measured, attack: KeyRank | Correlations | None, confidence: float
) -> tuple[LeastTraces, Shares | None] | None:
    """What an attack needs through the targets that leak, and the leakiest's device. An estimate needs an `attack`.

    A weight stands for its word, all of whose leak an attacker may use.
    """
    # The least of several counts is too high only if the weakest part's is, so each may have the whole chance.
    campaign, budget = run.campaign, Budget.at(confidence).end.split(run.options.views)
    leaking = sorted(
        (each for each in run.found if each.bounds.lower.value > 0), key=lambda each: -each.bounds.lower.value
    )
    uppers = [each.whole for each in leaking if each.whole]
    measured = attack is not None and (attack.recovery() or quickest(attack)) is not None
    limited = [each.bounds in run.bounds.limited for each in leaking]
    # Classes of a weight differ in their covariance where the word leaks more, so the word's own tests decide.
    near = [each.only_tails or any_of(Kind.SECOND_ORDER, filter(None, [each.finding])) for each in uppers]
    if not uppers or not (all(limited) or (measured and all(near))):
        return None
    words = [None if campaign.combines else word_study(each.study, campaign.data) for each in uppers]
    if any(words):
        studies = [word or each.study for word, each in zip(words, uppers, strict=True)]
        of_words = lowest_limits(
            run.limits, studies, [()] * len(studies), [True] * len(studies), budget, budget
        )
        uppers = [
            replace(word, reached=own.reached).without(word.cap.finding or own.cap.finding)
            for word, own in zip(of_words, uppers, strict=True)
        ]
    least = least_traces(uppers, budget, confidence)
    if least is None or (least.part.guarantee == "estimate" and (not measured or beats(attack, least))):
        return None
    shares = uppers[0].fitted.shares if uppers[0].fitted else None
    return least, shares and replace(shares, gaussian=uppers[0].holds)


def quickest(attack: KeyRank | Correlations | None) -> ByteRank | None:
    """The key part that our profiled attack finds soonest."""
    ranks = attack.results if isinstance(attack, KeyRank) else ()
    sound = [rank for rank in ranks if not (rank.same_key or rank.doubt or rank.outranked)]
    found = (rank for rank in sound if rank.clearly_first)
    return min(found, key=lambda rank: rank.traces_measured or 0, default=None)


def beats(attack: KeyRank | Correlations | None, least: LeastTraces) -> bool:
    """Whether our attack plainly takes fewer traces, which refutes the device."""
    if not isinstance(attack, KeyRank):
        return False
    pairs = [
        (rank.traces_range[1], least.by_part.get(rank.key_byte, 0))
        for rank in attack.results
        if rank.recovered
    ]
    if attack.full_key and attack.full_key.repeatable and least.key:
        pairs.append((attack.full_key.traces_range[1], int(least.key.value)))
    return any(most is not None and most < count for most, count in pairs)


def _only(data: Dataset, keyed: Sequence[Outcome]) -> Dataset:
    return data.replace(targets=tuple(data.targets[each.source.target] for each in keyed), test=None)


def _attacker(place: int, found: Outcome, split: _Split) -> Attacker:
    source = found.source
    logits, traces = source.assessed.held_out.pieces[split.fold]
    row = source.bounds
    return Attacker(
        place,
        row.model,
        logits,
        traces.take(split.rows),
        np.asarray(row.samples),
        row.pi,
        source.credit.doubt,
    )
