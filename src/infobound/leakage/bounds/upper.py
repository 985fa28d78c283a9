"""A target's upper limit on all samples, and the least traces that follow from it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infobound.data.targets.keys import key_parts
from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.coverage import all_samples
from infobound.leakage.bounds.evidence import Evidence
from infobound.leakage.budget import Budget
from infobound.leakage.findings import OBSTACLES, TAILS, Claim, Kind, found, voiding
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.leakage.limits.worst_case.attack import Success, traces_for
from infobound.leakage.limits.worst_case.fitting import Fitted
from infobound.leakage.profiling.gathering import Study
from infobound.leakage.theorems import information_needed
from infobound.results import Limit
from infobound.results.findings import Finding

SUCCESS = 0.9
BYTE_GUESSES = 256


@dataclass(frozen=True, eq=False)
class Upper:
    """The lowest of a study's limits, or the reason why it has none. `tries` is how many it could have been.

    reached: the best lower limit of any model.
    """

    study: Study
    method: UpperLimit
    cap: Cap
    tries: int
    reached: float = 0.0

    @property
    def refuted(self) -> bool:
        return self.cap.finding is not None and not _is_obstacle(self.cap)

    def without(self, why: Finding | None) -> "Upper":
        return replace(self, cap=replace(self.cap, finding=why))

    @property
    def finding(self) -> Finding | None:
        return self.cap.finding and replace(self.cap.finding, target=self.study.target.name)

    def bits(self, budget: Budget) -> float:
        return math.inf if self.cap.finding else self.cap.bits(budget.split(self.tries))

    def sensitivity(self, budget: Budget, level: float) -> Limit | None:
        """Where no leak was shown, what the limit would have been. That is how much the search could have missed."""
        if self.cap.finding is None or self.cap.finding.kind != Kind.NO_LEAK or self.method.combines:
            return None
        bits = self.cap.bits(budget.split(self.tries))
        covers = f"only {self.method.scope}, and no leak that {self.method.blind_to} hide"
        return Limit(bits, "confidence", covers, level) if bits < self.study.prior.entropy else None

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

    @property
    def only_tails(self) -> bool:
        """Whether nothing speaks against the limit but, at most, the noise's tails."""
        return _at_most_tails(self.cap.finding)

    @property
    def fitted(self) -> Fitted | None:
        """The device, if nothing speaks against it but the noise's tails."""
        if not self.only_tails:
            return None
        fitted = self.cap.fitted()
        return fitted if fitted.device and _at_most_tails(fitted.finding) else None

    @property
    def holds(self) -> bool:
        """Whether there is a device, and nothing at all speaks against it."""
        return not self.cap.finding and self.fitted is not None and not self.fitted.finding

    def success(self, budget: Budget) -> Success | None:
        """That of the best attack on the worst case of the device, unless a model learns more than it leaks."""
        device, budget = self.fitted and self.fitted.device, budget.split(self.tries)
        if not device or not device.channel.keyed or self.reached > device.bits(budget):
            return None
        return device.success(budget)

    def attack_traces(self, upper: Limit, budget: Budget) -> Limit | None:
        """The simulated best attack's count, or Fano's where that is higher."""
        if (fano := self.fano(upper)) is None or not key_parts(
            self.study.target, self.method.campaign.data.fields
        ):
            return fano
        return self.simulated(fano, self.success(budget) if self.holds else None, upper.level)

    def simulated(self, fano: Limit | None, curve: Success | None, level: float | None) -> Limit:
        """The higher count. Without Fano's it is an estimate."""
        count = traces_for([curve], SUCCESS) if curve else 0
        if fano is not None and count <= fano.value:
            return fano
        (part,) = key_parts(self.study.target, self.method.campaign.data.fields)
        through = "the named values" if self.method.combines else "this target"
        covers = (
            f"every attack that finds {part.leaf} through {through} with {SUCCESS:.0%} success, if "
            f"{self.method.assumption}, inputs are not chosen, and no more of the noise can be predicted"
        )
        return Limit(count, "confidence" if fano else "estimate", covers, level)

    def fano(self, upper: Limit) -> Limit | None:
        """Less noise is as much more information. The entropy limits that whatever the attacker knows."""
        parts, entropy = (
            key_parts(self.study.target, self.method.campaign.data.fields),
            self.study.prior.entropy,
        )
        if len(parts) > 1 or self.cap.finding:
            return None
        guesses, key = (parts[0].guesses, str(parts[0].leaf)) if parts else (BYTE_GUESSES, "a key byte")
        if guesses * SUCCESS <= 1:
            return None
        most = max(upper.value, min(entropy, upper.value / max(1 - self.cap.known_noise, 1e-9)))
        covers = f"every attack that finds {key} through this target with {SUCCESS:.0%} success"
        if upper.value < entropy:
            covers += (
                ", if the upper limit holds, inputs are not chosen, and no more of the noise can be predicted"
            )
        return replace(upper, value=math.ceil(information_needed(SUCCESS, guesses) / most), covers=covers)


def _at_most_tails(finding: Finding | None) -> bool:
    return finding is None or finding.kind in TAILS


def _outweighs(new: Finding, old: Finding | None) -> bool:
    return old is None or (_at_most_tails(old) and not _at_most_tails(new))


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
    own = None if _is_obstacle(upper.cap) else upper.cap.finding
    # Tails that fail still allow an estimate, so any other reason comes before them.
    reason = voiding(Claim.LIMIT, [*reasons, own] if _at_most_tails(own) else [own, *reasons])
    upper = replace(upper, reached=max((entry.lower(lower.miss) for entry in entries), default=0.0))
    return upper if reason is None else upper.without(reason)


def _family(study: Study) -> str:
    return re.sub(r"\[\d+\]", "", study.target.expression or "")


def _caps(method: UpperLimit, studies: Sequence[Study], shown: bool) -> Sequence[Cap]:
    """Without any leak, only a limit on unmasked values is of use: as the sensitivity of the search."""
    if method.campaign.capture.out_of_line:
        return [Cap(finding=found(Kind.OUT_OF_LINE))] * len(studies)
    return (
        method.caps(studies)
        if shown or not method.combines
        else [Cap(finding=found(Kind.NO_LEAK))] * len(studies)
    )


def lowest_limits(
    methods: Sequence[UpperLimit],
    studies: Sequence[Study],
    entries: Sequence[Sequence[Evidence]],
    shown: Sequence[bool],
    lower: Budget,
    budget: Budget,
) -> list[Upper]:
    """For each study, with its `entries`. `lower` is the budget of each of those, and `budget` that of its limit.

    A good countermeasure makes traces look just like noise, so a limit needs its target's leak to be `shown`.
    What refutes an assumption for one byte refutes it for its family, which the same code handles.
    """
    caps = [_caps(method, studies, any(shown)) for method in methods]
    tries = [max(1, sum(not _is_obstacle(cap) for cap in own)) for own in zip(*caps, strict=True)]
    candidates = []
    for method, own in zip(methods, caps, strict=True):
        uppers = [
            _checked(Upper(study, method, cap, count), evidence, lower, budget)
            for study, cap, count, evidence in zip(studies, own, tries, entries, strict=True)
        ]
        refuted = sorted((each for each in uppers if each.refuted), key=lambda each: not each.only_tails)
        reasons = {_family(each.study): each.cap.finding for each in refuted}
        for place, upper in enumerate(uppers):
            why = reasons.get(_family(upper.study)) or (None if shown[place] else found(Kind.NO_LEAK))
            uppers[place] = upper.without(why) if why and _outweighs(why, upper.cap.finding) else upper
        candidates.append(uppers)
    return [
        min(own, key=lambda upper: (upper.bits(budget), not upper.refuted, upper.cap.bits(budget)))
        for own in zip(*candidates, strict=True)
    ]
