"""Bounds on a network's margins: intervals (Gowal et al. 2018), and linear bounds (CROWN, Zhang et al. 2018)."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from infobound.robustness.certified.max_affine.kernels import lowest_shifts
from infobound.robustness.certified.max_affine.region import region_of
from infobound.robustness.certified.network.steps import Bend, Interval, Step, dot, least
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans

BLOCK_VALUES = 1 << 22
SOFTMAX_TERMS = 4  # A last log_softmax subtracts twice from each logit.


class Bounds:
    """The interval of every value of a network, around each of some flat `inputs`, which it takes times `units`.

    roundoff: the relative error of one operation.
    effort: linear bounds narrow a layer if that takes at most this many numbers a point.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: np.ndarray,
        units: np.ndarray,
        threat: Threat,
        roundoff: float,
        effort: int,
    ) -> None:
        self.steps, self.inputs, self.units, self.roundoff = steps, inputs, units, roundoff
        self.region, self.sizes = region_of(threat, np.zeros(inputs.shape[1])), _sizes_up_to(steps)
        (low, high, radius, order), like = self.region, steps[0].zeros[0]
        ends = inputs - (inputs - low).clip(0, radius), inputs + (high - inputs).clip(0, radius)
        box = Interval(*(torch.tensor(end * units).to(like).view(-1, *like.shape) for end in ends))
        self.intervals = [box.widened(2 * roundoff * box.size)]
        are_tight = order == math.inf  # Until the first bend, a box loses nothing of a box.
        for step in steps:
            if isinstance(step, Bend):
                source = step.sources[0]
                if not are_tight and 2 * step.zeros[0].numel() * self.sizes[source] <= effort:
                    self._narrow(source, step.undecided(self.intervals[source]).flatten(1))
                are_tight = False
            self.intervals.append(step.interval([self.intervals[each] for each in step.sources], roundoff))

    def _narrow(self, value: int, wanted: Tensor) -> None:
        lower, upper, noise = self.intervals[value]
        shape, lower, upper = lower.shape, lower.flatten(1).clone(), upper.flatten(1).clone()
        chosen = wanted.double().topk(int(wanted.sum(1).max())).indices
        for part in spans(chosen.shape[1], max(1, BLOCK_VALUES // (2 * len(lower) * self.sizes[value]))):
            places = chosen[:, part]
            picks = lower.new_zeros(*places.shape, lower.shape[1]).scatter_(2, places[..., None], 1)
            slopes = torch.cat([picks, -picks], 1).view(len(lower), -1, *shape[1:])
            low, minus_high = self._lowest(value, slopes, linear=True).chunk(2, 1)
            lower.scatter_reduce_(1, places, low, "amax")
            upper.scatter_reduce_(1, places, -minus_high, "amin")
        self.intervals[value] = Interval(lower.view(shape), upper.view(shape), noise)

    def _lowest(self, value: int, slopes: Tensor, linear: bool) -> Tensor:
        """Points x functions: lower bounds on slopes . value. Unless `linear`, they stop at the last bends."""
        waiting, total = {value: slopes}, slopes.new_zeros(slopes.shape[:2])
        while waiting:
            value = max(waiting)
            slopes, (lower, upper, noise) = waiting.pop(value), self.intervals[value]
            step = self.steps[value - 1]
            if value and isinstance(step, Bend) and not linear:
                total += least(slopes, lower, upper)
                continue
            if noise is not None:
                total -= dot(slopes.abs(), noise)
            if not value:
                total += self._at_input(slopes)
                continue
            pulled, constant = step.back(slopes, [self.intervals[source] for source in step.sources])
            total += constant
            for source, part in zip(step.sources, pulled, strict=True):
                waiting[source] = waiting[source] + part if source in waiting else part
        return total.nan_to_num(-math.inf, -math.inf, -math.inf)

    def _at_input(self, slopes: Tensor) -> Tensor:
        """Exact, in a ball that the box cuts."""
        rows = slopes.flatten(2).flatten(0, 1).cpu().numpy() * self.units
        x = np.repeat(self.inputs, slopes.shape[1], axis=0)
        lowest = (
            np.einsum("ij,ij->i", rows, x) + lowest_shifts(np.ascontiguousarray(rows), x, self.region, 0.0)[0]
        )
        return torch.from_numpy(lowest).to(slopes).view(slopes.shape[:2])

    def margins(self, labels: np.ndarray, linear: bool) -> np.ndarray:
        logits = self.intervals[-1]
        classes = logits.lower[0].numel()
        each, parts, last = torch.eye(classes).to(logits.lower), [], len(self.steps)
        for rivals in spans(classes, max(1, BLOCK_VALUES // (len(labels) * self.sizes[-1]))):
            slopes = (each[labels.tolist(), None] - each[rivals]).view(
                len(labels), -1, *logits.lower.shape[1:]
            )
            lowest = self._lowest(last, slopes, linear=False)
            parts.append(lowest.maximum(self._lowest(last, slopes, linear=True)) if linear else lowest)
        lowest = torch.cat(parts, 1)
        lowest -= 2 * SOFTMAX_TERMS * self.roundoff * (logits.size.flatten(1).amax(1, True) + classes)
        margins = lowest.nan_to_num(-math.inf, neginf=-math.inf).cpu().numpy()
        margins[np.arange(len(labels)), labels] = np.inf
        return margins


def _sizes_up_to(steps: Sequence[Step]) -> list[int]:
    """For each value, the size of a backward pass from it: its own entries, and those of all before it."""
    return list(itertools.accumulate([steps[0].zeros[0].numel(), *(step.at_zero.numel() for step in steps)]))
