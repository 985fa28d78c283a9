"""The fewest traces with which any attack finds a key part, or all parts, through some targets."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.data.targets.keys import key_parts
from infobound.data.targets.tree import Input
from infobound.leakage.bounds.upper import SUCCESS, Upper
from infobound.leakage.budget import Budget
from infobound.leakage.limits.worst_case.attack import Success, traces_for
from infobound.results import Limit
from infobound.results.views import LineChart, Series
from infobound.runtime.parallel import ordered_map

POINTS = 40


@dataclass(frozen=True, eq=False)
class LeastTraces:
    """For the weakest key `part`, and for the `key` that several parts of one round make up.

    by_part: the count of each key part, by its name. curves: the simulated best attack on the weakest, and on all.
    """

    part: Limit
    key: Limit | None
    by_part: dict[str, int]
    curves: Sequence[Series]

    def chart(self, measured: Sequence[Series] = ()) -> list[LineChart]:
        title = "Success of the best attack on the worst-case device" + ", and of ours" * bool(measured)
        return [LineChart(title, "Attack traces", "Success rate", [*self.curves, *measured], True)] * bool(
            self.curves
        )


def _part(own: Sequence[Upper], budget: Budget, level: float) -> tuple[Limit, Success | None] | None:
    """Of the targets of one key part. In Fano's bound their information adds up."""
    first = own[0]
    joint = (
        len(own) == 1 or not first.method.campaign.settings["shares"]
    )  # Other devices hold all such targets.
    curve = first.success(budget) if joint and all(each.fitted is not None for each in own) else None
    counts = [each.fano(each.limit(budget, level)) for each in own]
    if fanos := [each for each in counts if each and None not in counts]:
        count = replace(fanos[0], value=max(1, int(1 / sum(1 / each.value for each in fanos) + 1e-9)))
        return first.simulated(count, curve if first.holds else None, level), curve if first.holds else None
    return None if curve is None else (first.simulated(None, curve, None), curve)


def least_traces(uppers: Sequence[Upper], budget: Budget, level: float) -> LeastTraces | None:
    """None unless each has a limit, or lacks one only for the noise's tails. That makes the counts estimates."""
    targets: dict[Input | int, list[Upper]] = {}
    for place, upper in enumerate(uppers):
        parts = key_parts(upper.study.target, upper.method.campaign.data.fields)
        targets.setdefault(parts[0].leaf if parts else place, []).append(upper)
    counts, curves, rounds = {}, {}, dict[object, list[Input | int]]()
    groups, job = list(targets.values()), functools.partial(_part, budget=budget, level=level)
    # The first takes the sums that all share.
    each = itertools.chain(map(job, groups[:1]), ordered_map(job, groups[1:], local=True))
    for leaf, found in zip(targets, each, strict=True):
        if found is None:
            return None
        counts[leaf], curves[leaf] = found
        if isinstance(leaf, Input):
            rounds.setdefault((leaf.field, leaf.round), []).append(leaf)
    if not counts:
        return None
    weakest = min(counts, key=lambda leaf: counts[leaf].value)
    part, key, drawn = counts[weakest], None, {"a key part": [curve] if (curve := curves[weakest]) else []}
    if any(each.guarantee == "estimate" for each in counts.values()):
        part = replace(part, guarantee="estimate", level=None)
    for leaves in (own for own in rounds.values() if len(own) > 1):
        simulated = [curve for leaf in leaves if (curve := curves[leaf])]
        value = max(
            [counts[leaf].value for leaf in leaves] + [traces_for(simulated, SUCCESS) if simulated else 0]
        )
        if key is None or value < key.value:
            covers = (
                f"every attack that finds these {len(leaves)} key parts at once with {SUCCESS:.0%} success, on the "
                "terms of the count for one"
            )
            key, drawn["the key"] = replace(part, value=value, covers=covers), simulated
    series = [_series(name, own, part) for name, own in drawn.items() if own]
    return LeastTraces(part, key, {str(leaf): int(count.value) for leaf, count in counts.items()}, series)


def _series(name: str, parts: Sequence[Success], count: Limit) -> Series:
    longest = max(part.counts[-1] for part in parts)
    counts = np.unique(np.geomspace(max(1, longest / 300), 1 + longest, POINTS).round())
    rates = [math.prod(part.after(traces) for part in parts) for traces in counts]
    return Series(
        f"{name}: at most" + " (estimate)" * (count.guarantee == "estimate"),
        counts,
        rates,
        style="dashed",
        group=name,
    )
