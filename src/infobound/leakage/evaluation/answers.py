"""A certifier's questions, each answered in one or two plain sentences."""

import functools
import math
import re
from collections.abc import Sequence

from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.recovery import Recovery
from infobound.leakage.attacks.results import KeyRank
from infobound.leakage.bounds.conclusion import known_noise_in_words
from infobound.leakage.bounds.least_traces import LeastTraces
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.rows import TargetBounds
from infobound.leakage.detection.ttest.result import TTest
from infobound.leakage.evaluation.attack import quickest
from infobound.leakage.findings import Claim, Kind, any_of, voiding
from infobound.leakage.wording import clause, sentence
from infobound.models.templates.pairs import scope
from infobound.results import Limit
from infobound.results.rounding import rounded_down, rounded_up

Attack = KeyRank | Correlations | None
_at_least = functools.partial(rounded_down, digits=2, decimals=0)
_at_most = functools.partial(rounded_up, digits=2, decimals=0)


def wrong_key(bounds: Bounds | None, attack: Attack) -> bool:
    """Whether the traces single out another key than the stated one, which voids every upper limit."""
    doubted = bounds is not None and any_of(Kind.WRONG_KEY, bounds.diagnostics)
    return doubted or (attack is not None and attack.contradicts_key)


def _leaking(bounds: Bounds | None) -> list[TargetBounds]:
    return [each for each in bounds.targets if each.lower.value > 0] if bounds else []


def _broken(attack: Attack) -> Recovery | None:
    return None if attack is None else attack.recovery()


def _sums(attack: Attack) -> bool:
    return isinstance(attack, KeyRank) and attack.summed


def leaks(bounds: Bounds | None, ttest: TTest | None, attack: Attack) -> bool:
    return bool(_leaking(bounds) or (ttest and ttest.leaks) or _broken(attack) or wrong_key(bounds, attack))


def _doubt(bounds: Bounds | None, ttest: TTest | None) -> str | None:
    """What is wrong with a t-test's groups is no reason why other targets showed nothing."""
    part = bounds or ttest
    return None if part is None else clause(voiding(Claim.LEAK, part.diagnostics))


def verdict(bounds: Bounds | None, ttest: TTest | None, attack: Attack, keyed: bool) -> str:
    """keyed: whether a target that reads the key was shown to leak."""
    if wrong_key(bounds, attack):
        return (
            "The stated key is probably wrong: another fits the traces better, so nothing here shows security. "
            "Check the key and its byte order, and evaluate again."
        )
    if not leaks(bounds, ttest, attack):
        if bounds is not None and any_of(Kind.ONLY_PUBLIC, bounds.diagnostics):
            return (
                "Inconclusive: the traces depend on the plaintext or ciphertext, and where many traces share a key "
                "that cannot be told from a leak of the key. Evaluate random keys alone, or try other targets."
            )
        why = _doubt(bounds, ttest) or "no leak was shown"
        return f"Inconclusive: {why}. That does not show that the device is secure."
    if attack is not None and (broken := attack.recovery()):
        text = (
            f"The device leaks, and {broken.traces:,} traces were enough to find {broken.what}, {broken.how}."
        )
        key = attack.full_key
        if key is not None and key.searchable is not None and key.counts[key.searchable] < broken.traces:
            search, fewer = math.ceil(key.log2_rank_bracket[1, key.searchable]), key.counts[key.searchable]
            text += f" With a search of about 2^{search} candidates, {fewer:,} were."
        return text
    if attack is None:
        return "The device leaks. No key was attacked."
    if keyed:
        return "The device leaks. These traces did not give the key, but more of them may."
    return (
        "The device leaks, but no value that depends on the key was shown to. "
        "The plaintext or ciphertext itself may be what leaks, or the key's leak may be hidden."
    )


def whether(
    bounds: Bounds | None, ttest: TTest | None, attack: Attack, tried: Sequence[str], confidence: float
) -> str:
    if wrong_key(bounds, attack):
        return "Yes, but under another key than the stated one."
    level, leaking = f"at {100 * confidence:g}% confidence", _leaking(bounds)
    differ = ttest is not None and ttest.leaks
    if bounds is not None and leaking:
        count, verb = len(bounds.targets), "leaks" if len(leaking) == 1 else "leak"
        which = " and ".join(tried) if len(tried) < 3 else f"{tried[0]} and {len(tried) - 1} more families"
        what = leaking[0].target if count == 1 else f"{len(leaking)} of {count} targets ({which})"
        remarks = [sentence(each) for each in bounds.diagnostics if not each.voids]
        if bounds.summary.model == "pairs":
            block = bounds.best.choices.get("block", 1)
            within = f", in means over {block:,} samples" * (block > 1)
            remarks.append(
                f"The leak is of a higher order, as with masks or jitter, and was found without knowing those{within}."
            )
        remarks += ["The two groups of the t-test differ too."] * differ
        return " ".join([f"Yes: {what} {verb}, {level}.", *remarks[:1]])
    if _broken(attack):
        return "Yes: an attack found the key, or a part of it."
    if differ:
        return f"Yes: the two groups of the t-test differ, {level}." + " No target was shown to leak." * bool(
            bounds
        )
    where = f" in {' or '.join(tried)}" if tried else ""
    doubt = _doubt(bounds, ttest)
    return f"None was shown{where}, {level}." + (f" No leak can be claimed: {doubt}." if doubt else "")


def how_much(bounds: Bounds | None, tried: Sequence[str]) -> str:
    if bounds is None:
        return "Not measured: that needs the key, or labels."
    if not (leaking := _leaking(bounds)):
        return "Not known. With no leak shown, nothing here limits it."
    top = max(leaking, key=lambda each: each.lower.value)
    which = f", in the leakiest target, {top.target}" * (len(bounds.targets) > 1)
    least = f"At least {_at_least(top.lower.value)} bit a trace, of {top.entropy:.3g} possible{which}."
    if unlimited := [each for each in leaking if each not in bounds.limited]:
        why = unlimited[0].no_upper or "these models give none below the entropy"
        return f"{least} There is no upper limit: {why}."
    most = _at_most(max(each.upper.value for each in leaking if each.upper))
    which = " in any of those shown to leak" * (len(bounds.targets) > 1)
    known = known_noise_in_words(leaking)
    together = " The leaks of several families can add up." * (len(tried) > 1)
    return f"{least} At most {most} bit{which}, unless {bounds.blind_to} hide more.{together}{known}"


def combined(bounds: Bounds | None, attack: Attack) -> str:
    """What the model behind the bounds profiled. Many values that differ only in their positions are named once."""
    if bounds is None:
        return ""
    shapes: dict[str, list[str]] = {}
    for text in (*bounds.settings["shares"], *bounds.settings["intermediates"]):
        shapes.setdefault(re.sub(r"\[\d+\]", "", text), []).append(text)
    lines = [
        ", ".join(own) if len(own) <= 3 else f"{own[0]}, and {len(own) - 1} more like it"
        for own in shapes.values()
    ]
    order = bounds.settings["shuffled_by"]
    lines += [f"Every slot of the order in '{order}'"] * bool(order)
    return "\n".join(lines + ["In the attack, the targets that read the same key part"] * _sums(attack))


def key_found(attack: Attack) -> str:
    if attack is None:
        return "No key was attacked: that needs a target which reads one key part."
    if broken := attack.recovery():
        return f"{broken.traces:,} traces gave {broken.what}, {broken.how}."
    if (key := attack.full_key) is not None and key.searchable is not None:
        return f"Nearly: {key.what} is within reach of a search. {key.remaining()}"
    return "Not by the attack that was tried. A better attack or more traces may find it."


def _between(least: Limit, ours: int | None) -> str:
    count = f"{least.value:,.0f}"
    if ours is None or ours < least.value:
        return f"at least {count} trace{'s' * (least.value > 1)}"
    return (
        f"between {count} and {ours:,} traces" if ours > least.value else f"{count} trace{'s' * (ours > 1)}"
    )


def least_traces(least: LeastTraces | None, bounds: Bounds | None, attack: Attack) -> str:
    if least is None or bounds is None:
        if _leaking(bounds):
            advice = " Several values leak the same key part, and --intermediate bounds them together."
            return "Not known, since not all of the leak has an upper limit." + advice * _sums(attack)
        if _broken(attack):
            return "Not known, since the leak that gave the key was not measured."
        return "Not known, since the leak was not shown, and a hidden one can give the key quickly."
    part, key = quickest(attack), attack.full_key if attack and _broken(attack) else None
    ours = [part.traces_measured if part else None, key.traces_measured if key and key.repeatable else None]
    text = f"The best attack needs {_between(least.part, ours[0])} for a key part"
    if least.key:
        text += f", and {_between(least.key, ours[1])} for all parts"
    terms = "with 90% success"
    if any(
        limit and (most or 0) > limit.value for most, limit in zip(ours, (least.part, least.key), strict=True)
    ):
        terms += "; the higher figure is our attack's" + ", roughly" * (
            part is not None and not part.repeatable
        )
    if least.part.guarantee == "estimate":
        text = f"Only an estimate, since the noise is not Gaussian: t{text[1:]}"
    through = "named" if bounds.settings["shares"] or bounds.settings["intermediates"] else "shown to leak"
    return (
        f"{text} ({terms}). Chosen inputs, values other than those {through}, and leaks behind {bounds.blind_to} "
        "may take fewer."
    )


def assumed(bounds: Bounds | None, independent: bool) -> str:
    order = "independent, as stated" if independent else "in the order of their capture"
    items = ["An attacker has the same device, probe and set-up.", f"The rows are {order}."]
    if bounds is not None:
        items += ["The attacker knows the masks while profiling."] * bool(bounds.settings["shares"])
        items += [
            "The attacker knows every field while profiling, and in the attack only the public ones."
        ] * bool(bounds.settings["intermediates"])
        items += ["The attacker knows the order of the operations while profiling."] * bool(
            bounds.settings["shuffled_by"]
        )
        items += ["For the upper limits, the noise is Gaussian and the same for all values."] * bool(
            bounds.limited
        )
    return "\n".join(items)


def untested(bounds: Bounds | None, ttest: TTest | None, attack: Attack, passed_over: Sequence[str]) -> str:
    combined = bounds is not None and bounds.settings["intermediates"]
    items = [
        "other intermediate values" + ", and attacks that combine several" * (not (combined or _sums(attack)))
    ]
    if passed_over:
        items.append(
            f"{len(passed_over)} more families of targets, beyond a search that found no rival peak in them"
        )
    if ttest is None:
        items.append("a fixed against a random input, since the capture has no such groups")
    elif not ttest.leaks and (doubt := _doubt(None, ttest)):
        items.append(f"a fixed against a random input, since {doubt}")
    if bounds is not None:
        rows, columns = bounds.settings["data"]["rows"], bounds.settings["data"]["columns"]
        if (samples := bounds.settings["pairs_searched"]) is None:
            items.append(
                "shares other than those named" if combined or bounds.settings["shares"] else "masked leakage"
            )
        else:
            items += scope.unseen(rows, samples)
        if not _leaking(bounds) and bounds.settings["align"] != "warp":
            items.append(
                "jitter and delays that leave no common shape to align on, and shuffling in an unknown order"
            )
        if bounds.settings["samples"] not in (f"0:{columns}", "0" if columns == 1 else None):
            items.append(f"all but the samples {bounds.settings['samples']}")
    return "\n".join(
        f"{item[0].upper()}{item[1:]}." for item in [*items, "other probes, devices and more traces"]
    )
