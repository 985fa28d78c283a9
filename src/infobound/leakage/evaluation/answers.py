"""A certifier's questions, answered in plain words."""

import functools
import math
from collections.abc import Sequence

from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.results import KeyRank
from infobound.leakage.bounds.conclusion import UNSEEN_BY_PAIRS
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.rows import TargetBounds
from infobound.leakage.detection.ttest.result import TTest
from infobound.leakage.findings import Kind, any_of
from infobound.leakage.wording import sentence
from infobound.models.templates import pairs
from infobound.results import Limit
from infobound.results.rounding import rounded_down, rounded_up

Attack = KeyRank | Correlations | None

_at_least = functools.partial(rounded_down, digits=3, decimals=2)
_at_most = functools.partial(rounded_up, digits=3, decimals=2)


def leaks(bounds: Bounds | None, ttest: TTest | None, attack: Attack) -> bool:
    return bool(
        (bounds and bounds.lower.value > 0)
        or (ttest and ttest.leaks)
        or (attack and attack.recovery())
        or wrong_key(bounds, attack)
    )


def wrong_key(bounds: Bounds | None, attack: Attack) -> bool:
    """Whether the traces single out another key than the stated one, which voids every upper limit."""
    doubted = bounds is not None and any_of(Kind.WRONG_KEY, bounds.diagnostics)
    return doubted or (attack is not None and attack.contradicts_key)


def verdict(bounds: Bounds | None, ttest: TTest | None, attack: Attack) -> str:
    if wrong_key(bounds, attack):
        return (
            "The stated key is probably wrong: another fits the traces better, so nothing here shows security. "
            "Check the key and its byte order, and evaluate again."
        )
    if not leaks(bounds, ttest, attack):
        if bounds is not None and any_of(Kind.ONLY_PUBLIC, bounds.diagnostics):
            return (
                "Inconclusive: the traces depend on the plaintext or ciphertext, and with so few keys that cannot "
                "be told from a leak of the key. Measure with random keys, or try other targets."
            )
        return "Inconclusive: no leak was shown. That does not show that the device is secure."
    if attack is not None and (broken := attack.recovery()):
        text = (
            f"The device leaks, and {broken.traces:,} traces were enough to find {broken.what}, {broken.how}."
        )
        key = attack.full_key
        if (
            key is not None
            and key.searchable is not None
            and (fewer := key.counts[key.searchable]) < broken.traces
        ):
            text += f" With a search of 2^{math.ceil(key.log2_rank_bracket[1, key.searchable])} keys, {fewer:,} were."
        return text
    if attack is None:
        return "The device leaks. No key was attacked."
    return "The device leaks. These traces did not give the key, but more of them may."


def _leaking(bounds: Bounds) -> list[TargetBounds]:
    return [each for each in bounds.targets if each.lower.value > 0]


def whether(
    bounds: Bounds | None, ttest: TTest | None, attack: Attack, tried: Sequence[str], confidence: float
) -> str:
    if wrong_key(bounds, attack):
        return "Yes, but under another key than the stated one. Nothing can be said of these targets until it is right."
    sentences = ["Yes." if leaks(bounds, ttest, attack) else "None was shown."]
    if bounds is not None:
        leaking, count = _leaking(bounds), len(bounds.targets)
        if not leaking and attack is not None and attack.recovery():
            return "Yes: an attack found the key, or a part of it. The traces are too few to say how much they leak."
        if count == 1:
            sentences.append(
                f"The target {bounds.targets[0].target} " + ("leaks" if leaking else "shows no leak")
            )
        else:
            verb = "leaks" if len(leaking) == 1 else "leak"
            sentences.append(f"Of {count} targets ({' and '.join(tried)}), {len(leaking)} {verb}")
        sentences[-1] += f", at {100 * confidence:g}% confidence for all that was tried."
        if bounds.summary.model == "pairs" and leaking:
            sentences.append(
                "The leak is of the second order, as with a mask. Finding it took no knowledge of masks."
            )
        if doubt := next((each.doubt for each in bounds.targets if each.doubt), None):
            doubted = sum(each.doubt is not None for each in bounds.targets)
            sentences.append(
                "No leak can be claimed" + f" for {doubted} of them" * (count > 1) + f": {doubt}."
            )
        sentences += [
            sentence(each) for each in bounds.diagnostics if each.kind in (Kind.SMALL_TEST, Kind.TEST_DEFEATS)
        ]
    if ttest is not None:
        sentences.append(
            f"The t-test finds {'a' if ttest.leaks else 'no'} difference between the two groups of traces."
        )
    return " ".join(sentences)


def _no_limit(bounds: Bounds) -> str:
    """Why the leakiest target, or else some other, has no upper limit."""
    ordered = sorted(bounds.targets, key=lambda each: -each.lower.value)
    if bounds.attack_traces is None and not any(each.no_upper for each in ordered):
        return "these models give none on the whole trace"
    return next((each.no_upper for each in ordered if each.no_upper), "it is no lower than the entropy")


def how_much(bounds: Bounds | None, confidence: float) -> str:
    if bounds is None:
        return "Not measured: that needs the key, or labels."
    count, limited, sentences = len(bounds.targets), bounds.limited, []
    if leaking := _leaking(bounds):
        top = max(leaking, key=lambda each: each.lower.value)
        which = f", for the leakiest target, {top.target}" * (count > 1)
        sentences.append(
            f"At least {_at_least(top.lower.value)} bit a trace, of {top.entropy:.3g} possible{which}."
        )
    if limited:
        most = max(each.upper.value for each in limited if each.upper)
        which = "each of these" if len(limited) == count else f"{len(limited)} of the"
        sentences.append(
            f"If the leak is first-order, at most {_at_most(most)} bit"
            + f" for {which} targets" * (count > 1)
            + "."
        )
    if sentences:
        limits = "These are confidence limits" if len(sentences) > 1 else "This is a confidence limit"
        sentences.append(f"{limits} at {100 * confidence:g}%.")
    if len(limited) < count:
        sentences.append(
            f"There is no useful upper limit{' for the others' * bool(limited)}: {_no_limit(bounds)}."
        )
    return " ".join(sentences)


def key_found(attack: Attack) -> str:
    if attack is None:
        return "No key was attacked: that needs a target which reads one key part."
    return attack.conclusion


def least_traces(limit: Limit | None, confidence: float) -> str:
    if limit is None:
        return "Not known. That takes an upper limit on the leak of every target, and of the byte behind a weight."
    return (
        f"At least {limit.value:,.0f} trace{'s' * (limit.value > 1)} to find a key part with 90% success through one "
        f"of these targets, if the leak is first-order. This is a confidence limit at {100 * confidence:g}%. "
        "For a byte's Hamming weight, it covers all that the byte leaks. "
        "Another intermediate value may give the key sooner."
    )


def assumed(bounds: Bounds | None, independent: bool) -> str:
    sentences = ["An attacker has the same device, probe and set-up."]
    if bounds is not None:
        sentences.append(
            "The stated inputs and key are right, and there are enough traces for the statistics to hold."
        )
        if bounds.settings["shares"]:
            sentences.append("The attacker knows the masks while profiling.")
        if bounds.limited:
            sentences.append(
                "For the upper limit and the least traces, the noise is Gaussian, the same for all values, "
                "and beyond an attacker's prediction."
            )
    order = "independent, as stated" if independent else "in the order of their capture"
    sentences.append(f"The rows are {order}.")
    return " ".join(sentences)


def untested(bounds: Bounds | None, ttest: TTest | None, passed_over: Sequence[str]) -> str:
    items = ["other intermediate values, and attacks that combine several"]
    if passed_over:
        items.append(f"{' and '.join(passed_over)}, beyond an SNR that showed little or nothing")
    if ttest is None:
        items.append("a fixed against a random input, since the capture has no such groups")
    if bounds is not None:
        rows, columns = bounds.settings["data"]["rows"], bounds.settings["data"]["columns"]
        if (samples := bounds.settings["pairs_searched"]) is None:
            items.append(
                "masked leakage" if not bounds.settings["shares"] else "shares other than those named"
            )
        else:
            searched = pairs.searched_rows(rows, samples)
            items.append(UNSEEN_BY_PAIRS)
            items += [f"pairs of samples too weak to show in {searched:,} traces"] * (searched < rows)
        if bounds.settings["samples"] not in (f"0:{columns}", "0" if columns == 1 else None):
            items.append(f"all but the samples {bounds.settings['samples']}")
    return "\n".join(
        f"{item[0].upper()}{item[1:]}." for item in [*items, "other probes, devices and more traces"]
    )
