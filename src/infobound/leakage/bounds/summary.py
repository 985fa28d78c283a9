"""From every model's evidence to one interval for each target, and one for the run.

Taking the best of several limits is paid for by Bonferroni's rule.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infobound.data.targets.keys import key_parts
from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.coverage import whole_trace_covers
from infobound.leakage.bounds.evidence import Evidence, Options
from infobound.leakage.bounds.rows import ModelBounds, TargetBounds
from infobound.leakage.profiling.credit import Credit
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.theorems import information_needed
from infobound.leakage.whole_trace.limit import WholeTrace
from infobound.results import Limit

SUCCESS = 0.9
BYTE_GUESSES = 256


@dataclass(frozen=True, eq=False)
class Finding:
    """One target, with the entry that gave its lower limit, and the one that reached furthest whatever the credit.

    whole: its limit on the whole trace, where the run has such limits.
    family: the entry whose certified limit is the upper end otherwise.
    """

    bounds: TargetBounds
    source: Evidence
    furthest: Evidence
    reached: float
    whole: WholeTrace | None
    family: Evidence | None


def _most_information(study: Study, miss: float) -> float:
    """H(Y), or an upper limit on it where the prior is estimated."""
    if study.prior.name == "empirical":
        return max(study.prior.entropy, intervals.entropy_limit(study.train.counts(), miss))
    return study.prior.entropy


def _whole_trace_limit(
    campaign: Campaign, study: Study, whole: WholeTrace, miss: float, level: float
) -> Limit:
    most = _most_information(study, miss)
    if (value := whole.limit(miss)) < most:
        return Limit(value, "confidence", whole_trace_covers(campaign), level)
    covers = "every model and every sample, being the target's entropy"
    return (
        Limit(most, "confidence", covers, level)
        if study.prior.name == "empirical"
        else Limit(most, "proven", covers)
    )


def _attack_traces(campaign: Campaign, study: Study, upper: Limit, whole: WholeTrace) -> Limit | None:
    """Less noise is as much more information. The entropy limits that whatever the attacker knows."""
    parts = key_parts(study.target, campaign.data.fields)
    if len(parts) > 1:
        return None
    guesses, key = (parts[0].guesses, str(parts[0].leaf)) if parts else (BYTE_GUESSES, "a key byte")
    if guesses * SUCCESS <= 1:
        return None
    most = max(upper.value, min(study.prior.entropy, upper.value / max(1 - whole.known_noise, 1e-9)))
    covers = f"every attack that finds {key} through this target with {SUCCESS:.0%} success"
    if upper.value < study.prior.entropy:
        covers += ", if the upper limit holds and the attacker can predict no more of the noise"
    return replace(upper, value=math.ceil(information_needed(SUCCESS, guesses) / most), covers=covers)


def word_traces(campaign: Campaign, word: Study, whole: WholeTrace, options: Options) -> Limit | None:
    """The fewest traces for an attack through the word behind a target, if its limit is below its entropy."""
    upper = _whole_trace_limit(
        campaign, word, whole, options.miss / len(campaign.studies), options.confidence
    )
    return _attack_traces(campaign, word, upper, whole) if upper.value < word.prior.entropy else None


def _widest(entries: Sequence[Evidence]) -> Evidence | None:
    """The one with the limit for the largest certified family, or else the histogram's."""
    limited = [entry for entry in entries if entry.bounds.upper is not None]
    return max(limited, key=lambda entry: entry.bounds.fitted.logit_degree or 0, default=None)


def _counted(entries: Sequence[Evidence]) -> list[Evidence]:
    """Those whose figure is the target's. One that a public input has a share in yields to the target's own part."""
    if any(entry.credit.mislabelled for entry in entries):
        return []
    parts = [part for entry in entries if (part := entry.bounds.fitted.own_part()) is not None]
    return [
        entry
        for entry in entries
        if not entry.credit.doubt
        and (not parts or not entry.credit.shared or entry.bounds.fitted in parts or _is_second_order(entry))
    ]


def _is_second_order(entry: Evidence) -> bool:
    """Whether the model sees nothing but products of samples."""
    return entry.bounds.fitted.chooses_samples and entry.bounds.fitted.order == 2


def _checked(whole: WholeTrace, entries: Sequence[Evidence], lower_miss: float, miss: float) -> WholeTrace:
    """The limit, unless what a model reaches refutes its assumption."""
    for entry in () if whole.refuted else entries:
        reached = entry.lower(lower_miss)
        if entry.credit.mislabelled:
            return whole.withdrawn("the labels may not mean what they say")
        if _is_second_order(entry) and reached > 0:
            return whole.withdrawn("pairs of samples leak together, so the leak is not only first-order")
        if reached > whole.limit(miss):
            return whole.withdrawn(f"{entry.bounds.model} reaches more than it allows")
    return whole


def findings(
    campaign: Campaign,
    entries: Sequence[Evidence],
    wholes: Sequence[WholeTrace] | None,
    tries: int,
    options: Options,
) -> list[Finding]:
    """`tries` is how many lower limits could have been the best, over all targets."""
    found, lower_miss, miss = [], options.miss / tries, options.miss / len(campaign.studies)
    for target, study in enumerate(campaign.studies):
        own = [entry for entry in entries if entry.target == target]
        lowers = {entry: entry.lower(lower_miss) for entry in own}
        ranked = sorted(own, key=lambda entry: (-lowers[entry], -entry.bounds.pi.value))
        counted = _counted(ranked)
        source = (counted or ranked)[0]
        lower = replace(source.bounds.lower, value=lowers[source] if counted else 0.0)
        doubted = [entry.credit for entry in ranked if entry.credit.doubt]
        gravest = max(doubted, key=lambda credit: credit.mislabelled, default=Credit())
        whole = upper = traces = family = None
        if wholes is not None:
            whole = _checked(wholes[target], own, lower_miss, miss)
            upper = _whole_trace_limit(campaign, study, whole, miss, options.confidence)
            traces = _attack_traces(campaign, study, upper, whole)
        elif (family := _widest(own)) is not None and family.bounds.upper is not None:
            upper = replace(family.bounds.upper, value=family.upper(miss) or 0.0)
        bounds = TargetBounds(
            target=study.target.name,
            model=source.bounds.model,
            entropy=study.prior.entropy,
            lower=lower,
            upper=upper,
            attack_traces=traces,
            doubt=gravest.doubt if lower.value == 0 else None,
            no_upper=None if whole is None else whole.reason,
        )
        found.append(Finding(bounds, source, ranked[0], lowers[ranked[0]], whole, family))
    return found


def row_with_limit(campaign: Campaign, entry: Evidence, found: Finding, options: Options) -> ModelBounds:
    """The entry's row. That of a first-order model on all samples shows the limit on the whole trace."""
    row, fitted = entry.bounds, entry.bounds.fitted
    if found.bounds.doubt:
        row = replace(row, lower=replace(row.lower, value=0.0))
    if found.whole is None or not fitted.chooses_samples or fitted.order != 1:
        return row
    study = campaign.studies[entry.target]
    return replace(
        row, upper=_whole_trace_limit(campaign, study, found.whole, options.miss, options.confidence)
    )
