"""The one interval that a run ends with, and its sentence."""

import functools
import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from infobound.leakage.bounds.result import ModelBounds, Summary
from infobound.leakage.profiling.gathering import Campaign
from infobound.results import Limit
from infobound.results.rounding import rounded_down, rounded_up


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model's figures, its limits for any chance of missing, and the polynomial family that they speak of.

    binned: the model sees only coarse bins of the samples, so its upper limit holds for no other model.
    """

    bounds: ModelBounds
    lower: Callable[[float], float]
    upper: Callable[[float], float | None]
    degree: int | None
    binned: bool


_at_least = functools.partial(rounded_down, digits=3, decimals=2)
_at_most = functools.partial(rounded_up, digits=3, decimals=2)


def _widest(entries: Sequence[Evidence]) -> list[Evidence]:
    """Each target's limit for the largest certified family, or else the histogram's."""
    limited = [entry for entry in entries if entry.bounds.upper is not None]
    degree = max((entry.bounds.fitted.logit_degree or 0 for entry in limited), default=0)
    widest = [entry for entry in limited if (entry.bounds.fitted.logit_degree or 0) == degree]
    return [entry for entry in widest if entry.bounds.model == widest[0].bounds.model]


def summarise(
    campaign: Campaign, entries: Sequence[Evidence], confidence: float
) -> tuple[ModelBounds, Summary]:
    """The entry with the best lower limit, and the interval on the leakiest target.

    Taking the best of several limits is paid for by Bonferroni's rule.
    """
    miss = (1 - confidence) / 2
    lowers = [entry.lower(miss / len(entries)) for entry in entries]
    best = entries[
        max(range(len(entries)), key=lambda index: (lowers[index], entries[index].bounds.pi.value))
    ]
    lower = replace(best.bounds.lower, value=max(lowers))
    limited = _widest(entries)
    upper = None
    if limited and (first := limited[0].bounds.upper) is not None:
        upper = replace(first, value=max(entry.upper(miss / len(limited)) or 0 for entry in limited))
    leaking = {entry.bounds.target for entry, value in zip(entries, lowers, strict=True) if value > 0}
    if leaking:
        family = limited[0].bounds.fitted.logit_degree if limited else None
        if family is None:
            inside = not any(entry.binned and entry.bounds.model != best.bounds.model for entry in limited)
        else:
            inside = (best.degree or math.inf) <= family
        text = _found(campaign, best.bounds, lower, upper, inside, len(leaking), len(entries))
        text += _worth_of_masks(
            [entry.bounds for entry in entries if entry.bounds.target == best.bounds.target]
        )
    else:
        text = _inconclusive(campaign, entries, upper, confidence)
    return best.bounds, Summary(best.bounds.target, best.bounds.model, lower, upper, text)


def _found(
    campaign: Campaign,
    best: ModelBounds,
    lower: Limit,
    upper: Limit | None,
    inside: bool,
    leaking: int,
    limits: int,
) -> str:
    targets = len(campaign.studies)
    level = f"{100 * (lower.level or 0):g}% confidence"
    if targets > 1:
        opening = f"With {level}, widened to allow for all {targets} targets, {leaking} of them"
        opening += " leaks. It gives" if leaking == 1 else " leak. The leakiest gives"
    else:
        allowing = f", widened to allow for the {limits} models tried," if limits > 1 else ","
        opening = f"With {level}{allowing} {best.target} leaks"
    least = _at_least(lower.value)
    source = f"{best.model} on {best.target}" if targets > 1 else best.model
    if upper is None:
        return (
            f"{opening} at least {least} bit a trace ({source}), of {best.entropy:.3g} bit in all. There is no upper "
            "limit: only a certified logistic regression, such as lr1, or a histogram gives one."
        )
    most = f"{best.entropy:.3g}" if upper.value == best.entropy else _at_most(upper.value)
    empty = " It equals the target's entropy, so it says nothing." if upper.value >= best.entropy else ""
    if inside and lower.value <= upper.value:
        return (
            f"{opening} between {least} and {most} bit a trace, of {best.entropy:.3g} bit in all. The lower limit "
            f"comes from {source}. The upper limit covers {upper.covers}; other models or samples may find more.{empty}"
        )
    return (
        f"{opening} at least {least} bit a trace ({source}), of {best.entropy:.3g} bit in all. The upper limit of "
        f"{most} bit covers {upper.covers}, so it does not limit that figure.{empty}"
    )


def _worth_of_masks(models: Sequence[ModelBounds]) -> str:
    knowing = [entry for entry in models if entry.fitted.needs_shares]
    direct = [entry for entry in models if not entry.fitted.needs_shares]
    if not knowing or not direct:
        return ""
    informed, blind = (max(group, key=lambda entry: entry.pi.value) for group in (knowing, direct))
    return (
        f" Knowing the masks while profiling is worth an estimated {informed.pi.value - max(0, blind.pi.value):.3g} "
        f"bit: the PI is {informed.pi.value:.3g} share by share, "
        f"and at best {blind.pi.value:.3g} directly ({blind.model})."
    )


def _inconclusive(
    campaign: Campaign, entries: Sequence[Evidence], upper: Limit | None, confidence: float
) -> str:
    studies = campaign.studies
    what = studies[0].target.name if len(studies) == 1 else f"any of the {len(studies)} targets"
    text = f"Inconclusive: no leak of {what} was shown at {100 * confidence:g}% confidence."
    if upper is not None:
        text += f" The interval is 0 to {_at_most(upper.value)} bit a trace, and covers {upper.covers}."
    degrees = [entry.bounds.fitted.logit_degree for entry in entries]
    order = (
        "higher-order leakage, as from masking"
        if set(degrees) == {1}
        else "leakage of a higher order than these models learnt"
    )
    left_out = campaign.data.x.shape[1] - min(len(set(study.final_samples)) for study in studies)
    samples = f", the {left_out:,} samples left out" if left_out else ""
    text += f" Not tested: {order}{samples}, and what more traces would show."
    return text if campaign.settings["shares"] else text + _hint_at_shares(campaign)


def _hint_at_shares(campaign: Campaign) -> str:
    fields = campaign.data.fields
    if "shares" in fields and fields["shares"].size > len(campaign.data):
        return " The data holds the shares. Profile with them by adding --share shares"
    if "masks" not in fields:
        return ""
    value = campaign.studies[0].target.expression or "sbox(plaintext[0] ^ key[0])"
    value = (
        value[3:-1] if value.startswith("hw(") and value.count("hw(") == 1 and value.endswith(")") else value
    )
    mask = "masks[0]" if fields["masks"].ndim > 1 else "masks"
    options = shlex.join(["--share", f"{value} ^ {mask}", "--share", mask])
    return f" The data holds masks. Name the shares, with the mask that covers this value, as in {options}"
