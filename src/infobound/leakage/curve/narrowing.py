"""How many traces would narrow the interval on the whole trace, or the bracket on the best attack."""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np

from infobound.leakage.budget import USUAL
from infobound.leakage.findings import TAILS, Kind, found
from infobound.leakage.limits.base import Cap
from infobound.leakage.limits.whole_trace.limit import FirstOrder
from infobound.leakage.limits.whole_trace.wilks import Wilks, rows_needed
from infobound.leakage.limits.worst_case.fitting import Fitted
from infobound.leakage.wording import clause
from infobound.results import LN2, Estimate
from infobound.statistics.labelled import Labelled

Z = 1.96
MOST_TRACES = 10**12
GROWTH = 1, 4, 16, 64, 1024


@dataclass(frozen=True)
class Narrowing:
    """An estimate of the `traces` that bring the 95% interval from `now` down to `width` bit.

    least: the width that stays, since the upper limit allows for more than the default attacker can learn.
    reason: why there is no count, as a clause.
    """

    now: float
    width: float
    least: float
    traces: int | None
    reason: str | None = None


def narrowing(
    pilot: Labelled, cap: Cap, pi: Estimate, constant: float, entropy: float, width: float | None
) -> Narrowing:
    """From the default attacker's PI and gap `constant` on the pilot. By default the width is about halved."""
    (rows, samples), classes = pilot.x.shape, len(pilot.prior)
    shown = pi.value > Z * pi.se
    now = min(entropy, math.inf if cap.finding else cap.bits(USUAL)) - max(0.0, pi.value - Z * pi.se)
    if cap.finding and cap.finding.kind not in (Kind.TOO_FEW_TRACES, Kind.TOO_LONG):
        return Narrowing(
            now,
            width or float(f"{now / 2:.2g}"),
            now,
            None,
            f"it has no upper limit, as {clause(cap.finding)}",
        )
    learnable = min(entropy, pi.value + constant / (2 * rows)) if shown else 0.0
    whole = cap if isinstance(cap, FirstOrder) else None
    wilks, stretch = (whole.wilks, whole.stretch) if whole else (Wilks(0.0, rows, samples, classes), 1.0)
    # Only what the estimate shows beyond its own noise counts as out of the attacker's reach.
    clear = 0.0 if whole is None else wilks.information - wilks.deviation(max(wilks.information, 0))
    wilks = replace(wilks, information=max(learnable * LN2, clear))
    least = min(entropy, wilks.information / LN2) - learnable

    def width_at(count: int) -> float:
        upper = min(entropy, replace(wilks, rows=count).limit(USUAL.miss, stretch))
        return upper - max(0.0, learnable - constant / (2 * count) - Z * pi.se * (rows / count) ** 0.5)

    if width is None:
        width = float(f"{least + min(now - least, learnable or now) / 2:.2g}")
    if now <= width:
        return Narrowing(now, width, least, rows)
    counts = range(max(rows, rows_needed(wilks.samples, classes)), MOST_TRACES)
    first = bisect.bisect(counts, False, key=lambda count: width_at(count) <= width)
    if first == len(counts):
        reason = (
            f"about {least:.2g} bit of it lies between what templates can learn and what the limit allows for"
        )
        return Narrowing(now, width, least, None, reason)
    return Narrowing(now, width, least, counts[first])


@dataclass(frozen=True)
class Bracketing:
    """An estimate of the `traces` that bring our attack's traces over the least traces from `now` down to `ratio`.

    reason: why there is no count, as a clause.
    """

    now: float | None
    ratio: float
    traces: int | None
    reason: str | None = None


def bracketing(rows: int, cap: Cap, pi: Estimate, constant: float, ratio: float) -> Bracketing:
    """An attack's traces go as the inverse of its information, so that ratio is the upper limit over the PI."""
    fitted = cap.fitted() if cap.finding is None or cap.finding.kind in TAILS else Fitted(finding=cap.finding)
    if fitted.device is None or (fitted.finding and fitted.finding.kind not in TAILS):
        return Bracketing(None, ratio, None, clause(fitted.finding))
    if pi.value <= Z * pi.se:
        return Bracketing(None, ratio, None, clause(found(Kind.NO_LEAK)))
    ratios = [fitted.device.bits(USUAL) / pi.value]
    for factor in GROWTH[1:]:
        if ratios[-1] > ratio:
            learnt = pi.value + constant / (2 * rows) * (1 - 1 / factor)
            ratios.append(fitted.device.grown(factor).bits(USUAL) / learnt)
    if ratios[-1] > ratio:
        reason = f"{GROWTH[-1]:,} times the traces would still leave a ratio of about {ratios[-1]:.2g}"
        return Bracketing(ratios[0], ratio, None, reason)
    # The slack falls about as the inverse root of the traces.
    roots = np.power(GROWTH[: len(ratios)], -0.5)
    return Bracketing(
        ratios[0], ratio, math.ceil(rows / np.interp(ratio, ratios[:-3:-1], roots[:-3:-1]) ** 2)
    )
