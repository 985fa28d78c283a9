"""The one interval that a run ends with, and its sentences."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from infobound.data.quality.masks import hint_at_shares
from infobound.leakage import findings
from infobound.leakage.bounds.coverage import all_samples
from infobound.leakage.bounds.evidence import Evidence
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.rows import ModelBounds, Summary, TargetBounds
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.bounds.upper import SUCCESS
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.wording import clause, sentence
from infobound.models.templates.pairs import scope
from infobound.results import Limit
from infobound.results.rounding import rounded_down, rounded_up

_at_least = functools.partial(rounded_down, digits=3, decimals=2)
_at_most = functools.partial(rounded_up, digits=3, decimals=2)


def summarise(
    campaign: Campaign,
    entries: Sequence[Evidence],
    found: Sequence[Outcome],
    confidence: float,
    pairs: str | None,
) -> tuple[Evidence, Summary]:
    """The entry that reaches furthest on the leakiest target, and the interval on that target.

    pairs: what the search for pairs covered, if there was one.
    """
    top = max(found, key=lambda each: (each.bounds.lower.value, each.furthest.bounds.pi.value))
    limited = [each for each in found if each.bounds.upper is not None]
    loosest = max(limited, key=lambda each: each.bounds.upper.value if each.bounds.upper else 0, default=None)
    upper = None if loosest is None else loosest.bounds.upper
    missed = [each.bounds.sensitivity for each in found if each.bounds.sensitivity]
    sensitivity = None
    if top.bounds.lower.value == 0 and len(missed) == len(found):
        sensitivity = max(missed, key=lambda limit: limit.value)
    if top.bounds.lower.value > 0:
        sentences = [
            _leaks(entries, found, top),
            *_limit(campaign, found, top, loosest),
            _beside(top),
        ]
        sentences.append(
            _worth_of_combining(
                [entry.bounds for entry in entries if entry.target == top.source.target],
                bool(campaign.settings["shares"]),
            )
        )
        sentences += _doubts(found)
    else:
        what = top.bounds.target if len(found) == 1 else f"any of the {len(found)} targets"
        sentences = [f"Inconclusive: no leak of {what} was shown at {100 * confidence:.3g}% confidence."]
        sentences += [
            *_doubts(found),
            *(_unlimited(found, sensitivity) if top.whole else _limit(campaign, found, None, loosest)),
            "" if top.bounds.doubt else _untested(campaign, entries, pairs),
        ]
    counts = [each.bounds.attack_traces for each in found if each.bounds.attack_traces]
    traces = min(counts, key=lambda limit: limit.value, default=None) if len(counts) == len(found) else None
    text = " ".join(filter(None, sentences))
    return top.furthest, Summary(
        top.bounds.target, top.bounds.model, top.bounds.lower, upper, traces, sensitivity, text
    )


def sensitivity_in_words(limit: Limit) -> str:
    return (
        f"The search was sensitive to {_at_most(limit.value)} bit a trace only where a leak is unmasked and at a fixed "
        "time. A device with masking, shuffling, delays or jitter can leak far more unseen."
    )


def known_noise_in_words(limited: Sequence[TargetBounds]) -> str:
    """To follow an upper limit, which is on a model that sees only the trace."""
    if not (share := max(each.known_noise for each in limited)):
        return ""
    return (
        f" But the inputs or other targets explain about {share:.0%} of the noise, and an attacker who subtracts "
        "that gets more."
    )


def _unlimited(found: Sequence[Outcome], sensitivity: Limit | None) -> list[str]:
    """What stands in place of an upper limit where no leak was shown."""
    signs = [
        each for outcome in found for each in outcome.findings if each.kind == findings.Kind.UNEQUAL_NOISE
    ]
    hint = f"But {clause(signs[0])}." if signs else sensitivity_in_words(sensitivity) if sensitivity else ""
    return ["That sets no upper limit.", hint]


def with_training_leak(tested: Bounds, training: Bounds) -> Bounds:
    """Where the test traces show no leak, but folds of the training traces do."""
    found = training.summary
    lower = replace(
        found.lower, covers=f"{found.lower.covers}, of the training capture", level=tested.lower.level
    )
    best = max((row.pi for row in tested.results if row.target == found.target), key=lambda pi: pi.value)
    defeated = best.value + 2 * best.se < found.lower.value
    why = findings.found(findings.Kind.TEST_DEFEATS if defeated else findings.Kind.SMALL_TEST)
    summary = replace(found, lower=lower, sentence=f"{sentence(why)} By cross-validation, {found.sentence}")
    return replace(
        tested, targets=training.targets, summary=summary, diagnostics=(why, *training.diagnostics)
    )


def _leaks(entries: Sequence[Evidence], found: Sequence[Outcome], top: Outcome) -> str:
    bounds, targets = top.bounds, len(found)
    amount = f"at least {_at_least(bounds.lower.value)} bit a trace, of {bounds.entropy:.3g} bit in all"
    level = f"That holds with {100 * (bounds.lower.level or 0):.3g}% confidence"
    if targets == 1:
        allowing = ", allowing for the models tried" * (len(entries) > 1)
        return f"{bounds.target} leaks {amount}. {level}{allowing}, and comes from {bounds.model}."
    leaking = sum(each.bounds.lower.value > 0 for each in found)
    opening = f"{leaking} of {targets} targets " + (
        "leaks. It is" if leaking == 1 else "leak. The leakiest is"
    )
    return f"{opening} {bounds.target}, with {amount}. {level}, allowing for all targets and models."


def _limit(
    campaign: Campaign, found: Sequence[Outcome], top: Outcome | None, loosest: Outcome | None
) -> list[str]:
    if loosest is None or loosest.bounds.upper is None:
        return ["There is no upper limit: add the model auto, lr1 or histogram for one." if top else ""]
    if loosest.whole is None:
        return [_family_limit(campaign, top, loosest, loosest.bounds.upper)]
    limited = [each for each in found if each.bounds.upper and each.bounds.upper.value < each.bounds.entropy]
    sentences = [_whole_trace(campaign, limited, len(found))] if limited else []
    if others := [each for each in found if each not in limited]:
        first = max(others, key=_is_withdrawn)
        which = (
            f" for {first.bounds.target}" + f" and {len(others) - 1} more" * (len(others) > 1)
            if limited
            else ""
        )
        if first.bounds.no_upper is None:
            sentences.append(f"The upper limit{which} is no lower than the target's entropy.")
        elif _is_withdrawn(first):
            sentences.insert(
                0, f"The upper limit{which} is withdrawn, which leaves the entropy: {first.bounds.no_upper}."
            )
        else:
            sentences.append(f"There is no upper limit{which} below the entropy: {first.bounds.no_upper}.")
    return sentences


def _is_withdrawn(outcome: Outcome) -> bool:
    return outcome.whole is not None and outcome.whole.refuted


def _whole_trace(campaign: Campaign, limited: Sequence[Outcome], targets: int) -> str:
    loosest = max(
        (each.bounds for each in limited), key=lambda bounds: bounds.upper.value if bounds.upper else 0
    )
    assert loosest.upper is not None
    which = (
        ""
        if targets == 1
        else " of any target"
        if len(limited) == targets
        else f" of {len(limited)} of the targets"
    )
    assumptions = dict.fromkeys(each.whole.method.assumption for each in limited if each.whole)
    text = (
        f"If {' and '.join(assumptions)}, no model gets more than "
        f"{_at_most(loosest.upper.value)} bit{which} from {all_samples(campaign)}."
    ) + known_noise_in_words([each.bounds for each in limited])
    if counts := [each.bounds.attack_traces.value for each in limited if each.bounds.attack_traces]:
        through = "this target" if targets == 1 else "one of those targets"
        text += (
            f" An attack through {through} that cannot predict more of that noise then needs at least "
            f"{min(counts):,} traces to find its key part with {SUCCESS:.0%} success."
        )
    blind = dict.fromkeys(each.whole.method.blind_to for each in limited if each.whole)
    return f"{text} That excludes chosen inputs, and whatever {' and '.join(blind)} hide."


def _family_limit(campaign: Campaign, top: Outcome | None, loosest: Outcome, upper: Limit) -> str:
    """The two ends are paired only where the upper one covers the model and the samples behind the lower one."""
    assert loosest.family is not None
    empty = (
        " That is the target's entropy, so it says nothing." if upper.value >= loosest.bounds.entropy else ""
    )
    most = f"{upper.value:.3g}" if upper.value == loosest.bounds.entropy else _at_most(upper.value)
    if top is None:
        return f"For {upper.covers}, the interval is 0 to {most} bit a trace.{empty}"
    degree, source = loosest.family.bounds.fitted.tags.logit_degree, top.source
    if degree is None:
        inside = not loosest.family.binned or loosest.family.bounds.model == source.bounds.model
    else:
        inside = (source.degree or math.inf) <= degree
    same_samples = not source.bounds.fitted.tags.chooses_samples and (
        campaign.poi is None or campaign.test is not None
    )
    if inside and same_samples and top.bounds.lower.value <= upper.value:
        return (
            f"For {upper.covers}, it lies between {_at_least(top.bounds.lower.value)} and {most} bit; other models "
            f"or samples may find more.{empty}"
        )
    return f"For {upper.covers}, the upper limit is {most} bit, which does not limit that figure.{empty}"


def _beside(top: Outcome) -> str:
    if top.furthest.credit.shared and top.reached > 1.05 * top.bounds.lower.value:
        return (
            f"With what the plaintext or ciphertext may leak by itself, {top.furthest.bounds.model} reaches "
            f"{_at_least(top.reached)} bit. Under so few keys the target gets no credit for that."
        )
    if top.source.credit.shared and (top.source.tags.needs_shares or not top.source.tags.chooses_samples):
        return "Under so few keys, that may include what the plaintext or ciphertext leaks by itself."
    return ""


def _doubts(found: Sequence[Outcome]) -> list[str]:
    doubted = [each.bounds for each in found if each.bounds.doubt]
    if not doubted:
        return []
    which = (
        ""
        if len(found) == 1
        else f" for {doubted[0].target}" + f" and {len(doubted) - 1} more" * (len(doubted) > 1)
    )
    return [f"No leak can be claimed{which}: {doubted[0].doubt}."]


def _worth_of_combining(models: Sequence[ModelBounds], shares: bool) -> str:
    knowing = [entry for entry in models if entry.fitted.tags.needs_shares]
    direct = [entry for entry in models if not entry.fitted.tags.needs_shares]
    if not knowing or not direct:
        return ""
    informed, blind = (max(group, key=lambda entry: entry.pi.value) for group in (knowing, direct))
    what, how = (
        ("Knowing the masks while profiling", "share by share")
        if shares
        else ("Combining what leaks", "that way")
    )
    gain = informed.pi.value - max(0, blind.pi.value)
    worth = f"is worth an estimated {gain:.3g} bit" if gain > 0 else "gains nothing"
    return (
        f"{what} {worth}: the PI is {informed.pi.value:.3g} {how}, "
        f"and at best {blind.pi.value:.3g} directly ({blind.model})."
    )


def _untested(campaign: Campaign, entries: Sequence[Evidence], pairs: str | None) -> str:
    models = [entry.bounds.fitted for entry in entries]
    order = "leakage of a higher order than these models learnt"
    if pairs:
        order = ", ".join(scope.unseen(len(campaign.data), len(campaign.candidates)))
    elif all(model.tags.order == 1 for model in models):
        order = "higher-order leakage, as from masking"
    used = min(len(set(study.final_samples)) for study in campaign.studies)
    if any(model.tags.chooses_samples for model in models):
        used = len(campaign.candidates)
    samples = f", the {left_out:,} samples left out" if (left_out := campaign.data.x.shape[1] - used) else ""
    text = f"No leak showed in {pairs}. " if pairs else ""
    text += f"Not tested: {order}{samples}, and what more traces would show."
    named = campaign.data.evaluate(campaign.settings["shares"]) if campaign.settings["shares"] else ()
    return text + hint_at_shares(campaign.data, campaign.studies[0].target, named)
