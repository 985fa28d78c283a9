"""The attack on the key that an evaluation's traces allow, and the least that any attack needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.targets.keys import key_parts
from infobound.leakage.attacks.cpa.job import cpa
from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.rank import Attacker, Setting, attack, same_keys
from infobound.leakage.attacks.results import KeyRank
from infobound.leakage.bounds.job import Measured
from infobound.leakage.bounds.summary import Finding
from infobound.results import Limit
from infobound.statistics.subsets import as_rows

SHORTEST_ATTACK = 100
ATTACK_BITS = 300  # Attacks end once the weakest target has leaked so much, which is many times a key part.


def attack_key(run: Measured) -> KeyRank | Correlations | None:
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
        result = cpa(
            _only(campaign.data, keyed), samples=shared.samples, align="none", independent=shared.independent
        )
        return replace(result, withheld=True)
    attackers = [_attacker(place, each) for place, each in enumerate(keyed)]
    settings = {"data": profiled.describe(), "test": attacked.describe(), "prior": campaign.settings["prior"]}
    weakest = min(each.bounds.lower.value for each in keyed)
    longest = max(SHORTEST_ATTACK, int(ATTACK_BITS / weakest)) if weakest else None
    return replace(
        attack(Setting(profiled, attacked, attackers, settings, ()), shared, longest), withheld=True
    )


def least_traces(run: Measured) -> Limit | None:
    """What an attack through any one target needs, if all have limits. For a weight, that is through its word."""
    if len(run.bounds.limited) < len(run.bounds.targets):
        return None
    limits = [run.word_traces.get(place, each.attack_traces) for place, each in enumerate(run.bounds.targets)]
    return min(filter(None, limits), key=lambda limit: limit.value) if all(limits) else None


def _only(data: Dataset, keyed: Sequence[Finding]) -> Dataset:
    return data.replace(targets=tuple(data.targets[each.source.target] for each in keyed), test=None)


def _attacker(place: int, found: Finding) -> Attacker:
    source = found.source
    logits, traces = source.assessed.held_out.pieces[-1]
    row = source.bounds
    return Attacker(place, row.model, logits, traces, np.asarray(row.samples), row.pi, source.credit.doubt)
