"""From every model's evidence to one interval for each target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.leakage.bounds.evidence import Evidence, Options
from infobound.leakage.bounds.rows import ModelBounds, TargetBounds
from infobound.leakage.bounds.upper import Upper, lowest_limits
from infobound.leakage.budget import Budget
from infobound.leakage.capture.drift import tells_labels_within
from infobound.leakage.findings import Claim, Kind, found, voiding
from infobound.leakage.limits.base import UpperLimit
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.wording import clause
from infobound.results.findings import Finding


@dataclass(frozen=True, eq=False)
class Outcome:
    """One target, with the entry that gave its lower limit, and the one that reached furthest whatever the credit.

    doubt: why it has no lower limit above 0, if that is for another reason than the lack of a leak.
    whole: its limit on the whole trace, where the run has such limits.
    family: the entry whose certified limit is the upper end otherwise.
    """

    bounds: TargetBounds
    source: Evidence
    furthest: Evidence
    reached: float
    doubt: Finding | None
    whole: Upper | None
    family: Evidence | None

    @property
    def findings(self) -> list[Finding]:
        withdrawn = self.whole and self.whole.finding
        return [each for each in (self.doubt, None if withdrawn == self.doubt else withdrawn) if each]


def _widest(entries: Sequence[Evidence]) -> Evidence | None:
    """The one with the limit for the largest certified family, or else the histogram's."""
    limited = [entry for entry in entries if entry.bounds.upper is not None]
    return max(limited, key=lambda entry: entry.tags.logit_degree or 0, default=None)


def _counted(entries: Sequence[Evidence]) -> list[Evidence]:
    """Those whose figure is the target's. One that a public input has a share in yields to the target's own part."""
    if voiding(Claim.LIMIT, (entry.credit.doubt for entry in entries)):
        return []
    has_part = any(entry.assessed.own_part for entry in entries)
    return [
        entry
        for entry in entries
        if not entry.credit.doubt
        and (not has_part or not entry.credit.shared or entry.assessed.own_part or entry.tags.only_products)
    ]


def _drift(campaign: Campaign, source: Evidence, lower: float, budget: Budget) -> Finding | None:
    """Drift can give a model only what a row's stretch says of its label. More than that needs no test."""
    trend, depends = campaign.trends[source.target], campaign.capture.scored_dependence
    if source.reach(budget.miss) == 0 or lower > trend.bits:
        return None
    holds = lower > 0 and tells_labels_within(source.assessed.held_out.pieces, depends, budget)
    return None if holds else found(Kind.DRIFT, source.bounds.target)


class _Leak(NamedTuple):
    source: Evidence
    furthest: Evidence
    lower: float
    counted: bool
    doubt: Finding | None


def _leak(campaign: Campaign, entries: Sequence[Evidence], budget: Budget) -> _Leak:
    """The best lower limit of one target that is its own."""
    lowers = {entry: entry.lower(budget.miss) for entry in entries}
    ranked = sorted(entries, key=lambda entry: (-lowers[entry], -entry.bounds.pi.value))
    counted = _counted(ranked)
    source = (counted or ranked)[0]
    drift = _drift(campaign, source, lowers[source], budget) if counted else None
    lower = lowers[source] if counted and not drift else 0.0
    doubt = None if lower else voiding(Claim.LEAK, [*(entry.credit.doubt for entry in ranked), drift])
    if doubt and doubt.kind == Kind.ALTERNATING and not lowers[source]:
        doubt = None
    return _Leak(source, ranked[0], lower, bool(counted) and not drift, doubt)


def _is_shown(campaign: Campaign, leak: _Leak) -> bool:
    """Beside a leak that holds for all targets at once, another's may be shown without its size."""
    if leak.lower or not leak.counted or leak.source.bounds.pi.value <= 0:
        return leak.lower > 0
    pieces, depends = leak.source.assessed.held_out.pieces, campaign.capture.scored_dependence
    return tells_labels_within(pieces, depends, Budget(DIAGNOSTIC_LEVEL))


def outcomes(
    campaign: Campaign,
    entries: Sequence[Evidence],
    methods: Sequence[UpperLimit],
    tries: int,
    options: Options,
) -> list[Outcome]:
    """`tries` is how many lower limits could have been the best, over all targets."""
    below, above = options.budget.end.split(tries), options.budget.end.split(len(campaign.studies))
    by_target = [
        [entry for entry in entries if entry.target == target] for target in range(len(campaign.studies))
    ]
    leaks = [_leak(campaign, own, below) for own in by_target]
    shown = (
        [_is_shown(campaign, leak) for leak in leaks]
        if any(leak.lower for leak in leaks)
        else [False] * len(leaks)
    )
    wholes: Sequence[Upper | None] = [None] * len(leaks)
    if methods:
        wholes = lowest_limits(methods, campaign.whole, by_target, shown, below, above)
    each = []
    for study, own, leak, whole in zip(campaign.studies, by_target, leaks, wholes, strict=True):
        source, lower, doubt = leak.source, replace(leak.source.bounds.lower, value=leak.lower), leak.doubt
        upper = traces = family = None
        if whole is not None:
            upper = whole.limit(above, options.confidence)
            traces = whole.attack_traces(upper, above) if options.simulated else whole.fano(upper)
        elif (family := _widest(own)) is not None and family.bounds.upper is not None:
            upper = replace(family.bounds.upper, value=family.upper(above.miss) or 0.0)
        bounds = TargetBounds(
            target=study.target.name,
            model=source.bounds.model,
            entropy=study.prior.entropy,
            lower=lower,
            upper=upper,
            attack_traces=traces,
            sensitivity=None if whole is None or doubt else whole.sensitivity(above, options.confidence),
            doubt=clause(doubt),
            no_upper=None if whole is None else clause(whole.finding),
            known_noise=0.0 if whole is None else whole.cap.known_noise,
        )
        each.append(
            Outcome(bounds, source, leak.furthest, leak.furthest.lower(below.miss), doubt, whole, family)
        )
    return each


def row_with_limit(entry: Evidence, outcome: Outcome, options: Options) -> ModelBounds:
    """The entry's row. That of a first-order model on all samples, or of named values, shows their limit."""
    row = entry.bounds
    if outcome.doubt:
        row = replace(row, lower=replace(row.lower, value=0.0))
    if outcome.whole and entry.tags.needs_shares and not outcome.whole.finding:
        return replace(row, upper=outcome.bounds.upper)
    if outcome.whole is None or not entry.tags.whole_first_order:
        return row
    return replace(row, upper=outcome.whole.limit(options.budget.end, options.confidence))
