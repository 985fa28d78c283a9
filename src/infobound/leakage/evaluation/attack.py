"""The attack on the key that an evaluation's traces allow, and the least that any attack needs."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.targets.keys import key_parts
from infobound.leakage.attacks.cpa.job import cpa
from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.rank import Attacker, Setting, attack, same_keys
from infobound.leakage.attacks.results import KeyRank
from infobound.leakage.bounds.job import Measured
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.bounds.upper import lowest_limits
from infobound.leakage.bounds.words import word_of, word_study
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.profiling.options import Profiling
from infobound.results import Limit
from infobound.statistics.bases import mean_bases
from infobound.statistics.subsets import as_rows

SHORTEST_ATTACK = 100
ATTACK_BITS = 300  # Attacks end once the weakest target has leaked so much, which is many times a key part.


def attack_key(run: Measured, budget: Budget) -> KeyRank | Correlations | None:
    """The models behind the bounds, on traces that they have not seen. If those share their key, correlation."""
    campaign, shared = run.campaign, run.shared
    keyed = [
        each
        for each in run.found
        if len(key_parts(each.source.assessed.study.target, campaign.data.fields)) == 1
    ]
    if not keyed:
        return None
    profiled, attacked = campaign.data, campaign.test
    if attacked is None:
        folds = keyed[0].source.assessed.held_out.folds
        assert folds is not None
        last = folds == folds.max()
        profiled, attacked = profiled.take(as_rows(~last)), profiled.take(as_rows(last))
    profiled, attacked = (_only(each, keyed) for each in (profiled, attacked))
    if same_keys(profiled, attacked):
        capture = campaign.capture.with_data(lambda data: _only(data, keyed))
        return replace(_correlate(capture, shared, budget), withheld=True)
    attackers = [_attacker(place, each) for place, each in enumerate(keyed)]
    settings = {"data": profiled.describe(), "test": attacked.describe()}
    settings |= {name: campaign.settings[name] for name in ("prior", "independent")}
    weakest = min(each.bounds.lower.value for each in keyed)
    longest = max(SHORTEST_ATTACK, int(ATTACK_BITS / weakest)) if weakest else None
    return replace(
        attack(Setting(profiled, attacked, attackers, settings, ()), shared.seed, longest), withheld=True
    )


def _correlate(capture: Capture, shared: Profiling, budget: Budget) -> Correlations:
    """Words are attacked by their weights. Bits that leak with unlike signs cancel in those, so each is tried next."""
    data, attempt = (
        capture.data,
        functools.partial(cpa, capture, samples=shared.samples, confidence=budget.split(2).confidence),
    )
    words = [word_of(target, data) or target for target in data.targets]
    if not all(0 < _width(word) <= 8 for word in words):
        return attempt()
    by_weight = attempt([f"hw({word.expression})" for word in words])
    # A leak of another kind shows as peaks that fit no guess, or in the target's being a word and not its weight.
    if not any(
        part.rank != 1 if part.found else part.verdict == "input" or word is target
        for part, word, target in zip(by_weight.results, words, data.targets, strict=True)
    ):
        return by_weight
    each_bit = [f"({word.expression}) >> {bit} & 1" for word in words for bit in range(_width(word))]
    return max(attempt(each_bit), by_weight, key=_parts_found)


def _width(word: Target) -> int:
    """Its bits; or 0 for stored labels, and for values that are no word."""
    bits = mean_bases(word.observed[0]).get("bits") if word.expression else None
    return 0 if bits is None else bits.shape[1]


def _parts_found(result: Correlations) -> int:
    return len({part.key_part for part in result.results if part.found})


def least_traces(run: Measured) -> Limit | None:
    """What an attack through any one target needs, if all have limits. For a weight, that is through its word."""
    if len(run.bounds.limited) < len(run.bounds.targets):
        return None
    campaign, options = run.campaign, run.options
    words = [word_study(study, campaign.data) for study in campaign.whole]
    limits = [
        each.attack_traces for each, word in zip(run.bounds.targets, words, strict=True) if word is None
    ]
    studies, budget = list(filter(None, words)), options.budget.end.split(len(words))
    for upper in lowest_limits(run.limits, studies, [()] * len(studies), budget, budget) if studies else ():
        limit = upper.limit(budget, options.confidence)
        limits.append(upper.attack_traces(limit) if limit.value < upper.study.prior.entropy else None)
    return min(filter(None, limits), key=lambda limit: limit.value) if all(limits) else None


def _only(data: Dataset, keyed: Sequence[Outcome]) -> Dataset:
    return data.replace(targets=tuple(data.targets[each.source.target] for each in keyed), test=None)


def _attacker(place: int, found: Outcome) -> Attacker:
    source = found.source
    logits, traces = source.assessed.held_out.pieces[-1]
    row = source.bounds
    return Attacker(place, row.model, logits, traces, np.asarray(row.samples), row.pi, source.credit.doubt)
