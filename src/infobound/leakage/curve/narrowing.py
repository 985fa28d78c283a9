"""How many traces would narrow the interval on the whole trace."""

import bisect
from dataclasses import dataclass, replace

from infobound.leakage.whole_trace.limit import WholeTrace
from infobound.leakage.whole_trace.wilks import Wilks, rows_needed
from infobound.results import LN2, Estimate
from infobound.statistics.grams import MAX_WIDTH
from infobound.statistics.labelled import Labelled

MISS, Z = 0.025, 1.96
MOST_TRACES = 10**12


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
    pilot: Labelled, whole: WholeTrace, pi: Estimate, constant: float, entropy: float, width: float | None
) -> Narrowing:
    """From the default attacker's PI and gap `constant` on the pilot. By default the width is about halved."""
    (rows, samples), classes = pilot.x.shape, len(pilot.prior)
    shown = pi.value > Z * pi.se
    now = min(entropy, whole.limit(MISS)) - max(0.0, pi.value - Z * pi.se)
    if whole.refuted or samples > MAX_WIDTH:
        return Narrowing(
            now, width or float(f"{now / 2:.2g}"), now, None, f"it has no upper limit, as {whole.reason}"
        )
    learnable = min(entropy, pi.value + constant / (2 * rows)) if shown else 0.0
    wilks = whole.wilks or Wilks(0.0, rows, samples, classes)
    # Only what the estimate shows beyond its own noise counts as out of the attacker's reach.
    clear = 0.0 if whole.wilks is None else wilks.information - wilks.deviation(max(wilks.information, 0))
    wilks = replace(wilks, information=max(learnable * LN2, clear))
    least = min(entropy, wilks.information / LN2) - learnable

    def width_at(count: int) -> float:
        upper = min(entropy, replace(wilks, rows=count).limit(MISS, whole.stretch))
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
