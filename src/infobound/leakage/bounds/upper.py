"""A target's upper limit on all samples, and the least traces that follow from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infobound.data.targets.keys import key_parts
from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.coverage import all_samples
from infobound.leakage.bounds.evidence import Evidence
from infobound.leakage.budget import Budget
from infobound.leakage.findings import OBSTACLES, Claim, Kind, found, voiding
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.leakage.profiling.gathering import Study
from infobound.leakage.theorems import information_needed
from infobound.results import Limit
from infobound.results.findings import Finding

SUCCESS = 0.9
BYTE_GUESSES = 256


@dataclass(frozen=True, eq=False)
class Upper:
    """The lowest of a study's limits, or the reason why it has none. `tries` is how many it could have been."""

    study: Study
    method: UpperLimit
    cap: Cap
    tries: int

    @property
    def finding(self) -> Finding | None:
        return self.cap.finding and replace(self.cap.finding, target=self.study.target.name)

    def bits(self, budget: Budget) -> float:
        return math.inf if self.cap.finding else self.cap.bits(budget.split(self.tries))

    def limit(self, budget: Budget, level: float) -> Limit:
        """At worst the entropy, or an upper limit on that where the prior is estimated."""
        prior, campaign = self.study.prior, self.method.campaign
        estimated, most = prior.name == "empirical", prior.entropy
        if estimated:
            most = max(most, intervals.entropy_limit(self.study.train.counts(), budget.miss))
        if (value := self.bits(budget)) < most:
            return Limit(
                value, "confidence", f"{self.method.scope}, for every model on {all_samples(campaign)}", level
            )
        covers = "every model and every sample, being the target's entropy"
        return Limit(most, "confidence", covers, level) if estimated else Limit(most, "proven", covers)

    def attack_traces(self, upper: Limit) -> Limit | None:
        """Less noise is as much more information. The entropy limits that whatever the attacker knows."""
        parts, entropy = (
            key_parts(self.study.target, self.method.campaign.data.fields),
            self.study.prior.entropy,
        )
        if len(parts) > 1:
            return None
        guesses, key = (parts[0].guesses, str(parts[0].leaf)) if parts else (BYTE_GUESSES, "a key byte")
        if guesses * SUCCESS <= 1:
            return None
        most = max(upper.value, min(entropy, upper.value / max(1 - self.cap.known_noise, 1e-9)))
        covers = f"every attack that finds {key} through this target with {SUCCESS:.0%} success"
        if upper.value < entropy:
            covers += ", if the upper limit holds and the attacker can predict no more of the noise"
        return replace(upper, value=math.ceil(information_needed(SUCCESS, guesses) / most), covers=covers)


def _is_obstacle(cap: Cap) -> bool:
    return cap.finding is not None and cap.finding.kind in OBSTACLES


def _checked(upper: Upper, entries: Sequence[Evidence], lower: Budget, budget: Budget) -> Upper:
    """The same, unless the labels are in doubt or what a model reaches refutes the assumption."""
    reasons = [voiding(Claim.LIMIT, (entry.credit.doubt for entry in entries))]
    for entry in entries:
        if (reached := entry.lower(lower.miss)) > 0 and (kind := upper.method.refuted_by(entry.tags)):
            reasons.append(found(kind))
        elif reached > upper.bits(budget):
            reasons.append(found(Kind.EXCEEDED, model=entry.bounds.model))
    reason = voiding(Claim.LIMIT, [None if _is_obstacle(upper.cap) else upper.cap.finding, *reasons])
    return upper if reason is None else replace(upper, cap=replace(upper.cap, finding=reason))


def lowest_limits(
    methods: Sequence[UpperLimit],
    studies: Sequence[Study],
    entries: Sequence[Sequence[Evidence]],
    lower: Budget,
    budget: Budget,
) -> list[Upper]:
    """For each study, with its `entries`. `lower` is the budget of each of those, and `budget` that of its limit."""
    chosen = []
    for study, own, *caps in zip(studies, entries, *(each.caps(studies) for each in methods), strict=True):
        tries = max(1, sum(not _is_obstacle(cap) for cap in caps))
        uppers = [
            _checked(Upper(study, method, cap, tries), own, lower, budget)
            for method, cap in zip(methods, caps, strict=True)
        ]
        chosen.append(min(uppers, key=lambda upper: (upper.bits(budget), _is_obstacle(upper.cap))))
    return chosen
