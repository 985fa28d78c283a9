"""The operations of a network, each with its bounds: intervals forward, and linear functions backward.

A step is a function of one point. Its tensors gain a first axis for the points, and slopes a second one for the
functions that are bounded.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import vjp, vmap


class Interval(NamedTuple):
    """`noise` is the part of each side that allows for the rounding in the step that gave it."""

    lower: Tensor
    upper: Tensor
    noise: Tensor | None = None

    @property
    def size(self) -> Tensor:
        return torch.maximum(self.lower.abs(), self.upper.abs())

    def widened(self, noise: Tensor) -> "Interval":
        return Interval(self.lower - noise, self.upper + noise, noise)


@dataclass(frozen=True, eq=False, repr=False)  # vmap would print the constants at every call.
class Call:
    """`function` takes a list of the inputs, and one of the `constants`, which are float64."""

    function: Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]
    constants: Sequence[Tensor]

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs, self.constants)

    def with_constants(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return replace(self, constants=list(map(change, self.constants)))


def dot(slopes: Tensor, values: Tensor) -> Tensor:
    """Points x functions, for `values` of each point."""
    return (slopes.flatten(2) @ values.flatten(1)[..., None])[..., 0]


def least(slopes: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return dot(slopes.clamp(min=0), lower) + dot(slopes.clamp(max=0), upper)


class Step(ABC):
    """sources: the positions of the values that it takes. zeros: a value in the shape of each."""

    def __init__(self, call: Call, sources: Sequence[int], zeros: Sequence[Tensor]) -> None:
        self.call, self.sources, self.zeros = call, sources, zeros
        self.at_zero = call(*zeros)

    @abstractmethod
    def interval(self, inputs: Sequence[Interval], roundoff: float) -> Interval:
        """It holds the output in any arithmetic whose single operations err by at most that share."""

    @abstractmethod
    def back(self, slopes: Tensor, inputs: Sequence[Interval]) -> tuple[Sequence[Tensor], Tensor]:
        """Slopes on the inputs, and a constant, whose sum is at most slopes . output."""


class Affine(Step):
    """Each output's weights on one input must have one sign once the constants are made positive.

    terms: the most roundings on the way to an output, or 0 if values are only moved.
    """

    def __init__(self, call: Call, sources: Sequence[int], zeros: Sequence[Tensor], terms: float) -> None:
        super().__init__(call, sources, zeros)
        self.terms, self.positive = terms, call.with_constants(torch.abs)
        self.positive_at_zero = self.positive(*zeros)
        # A bias and a running mean may cancel, though each is rounded. With one of them negated they add up.
        self.bias_size = self.positive_at_zero.abs()
        for one in self.positive.constants:
            negated = self.positive.with_constants(lambda each, one=one: -each if each is one else each)  # type: ignore[misc]
            self.bias_size = torch.fmax(self.bias_size, negated(*zeros).abs())

    def _spread(self, radii: Sequence[Tensor]) -> Any:
        """The absolute weights times the radii."""
        zeros, positive = list(map(torch.zeros_like, radii)), vmap(self.positive)
        return sum(
            (positive(*zeros[:place], radius, *zeros[place + 1 :]) - self.positive_at_zero).abs()
            for place, radius in enumerate(radii)
        )

    def interval(self, inputs: Sequence[Interval], roundoff: float) -> Interval:
        lowers, uppers, _ = zip(*inputs, strict=True)
        if not self.terms:
            return Interval(vmap(self.call)(*lowers), vmap(self.call)(*uppers))
        centre = vmap(self.call)(*((each.upper + each.lower) / 2 for each in inputs))
        radius = self._spread([(each.upper - each.lower) / 2 for each in inputs])
        size = self._spread([each.size for each in inputs]) + self.bias_size
        return Interval(centre - radius, centre + radius).widened(math.expm1(self.terms * roundoff) * size)

    def back(self, slopes: Tensor, inputs: Sequence[Interval]) -> tuple[Sequence[Tensor], Tensor]:
        pulled = vmap(vjp(self.call, *self.zeros)[1])(slopes.flatten(0, 1))
        return [each.unflatten(0, slopes.shape[:2]) for each in pulled], dot(slopes, self.at_zero[None])


class Bend(Step):
    """A step of one input that is not affine, so that its linear bounds depend on that input's interval."""

    @abstractmethod
    def undecided(self, given: Interval) -> Tensor:
        """The inputs whose intervals are worth narrowing."""


class Activation(Bend):
    """A function of each value that is linear between its `kinks`."""

    def __init__(self, call: Call, sources: Sequence[int], zeros: Sequence[Tensor], kinks: Sequence[float]):
        super().__init__(call, sources, zeros)
        self.kinks = kinks

    def undecided(self, given: Interval) -> Tensor:
        return torch.stack([(given.lower < kink) & (kink < given.upper) for kink in self.kinks]).any(0)

    def _offsets(self, given: Interval, slope: Any) -> tuple[Tensor, Tensor]:
        """The least and the most of f(x) - slope x, which lie at an end or at a kink."""
        lower, upper, _ = given
        corners = lower, upper, *(lower.clamp(min=kink).minimum(upper) for kink in self.kinks)
        return torch.stack([vmap(self.call)(x) - slope * x for x in corners]).aminmax(dim=0)

    def interval(self, inputs: Sequence[Interval], roundoff: float) -> Interval:
        exact = Interval(*self._offsets(inputs[0], 0))
        return exact.widened(2 * roundoff * exact.size)

    def back(self, slopes: Tensor, inputs: Sequence[Interval]) -> tuple[Sequence[Tensor], Tensor]:
        """Below lies a line with the slope at the interval's middle, and above one with that of its chord."""
        (lower, upper, _), function = inputs[0], vmap(self.call)
        tangent = vjp(function, (lower + upper) / 2)[1](torch.ones_like(lower))[0]
        chord = ((function(upper) - function(lower)) / (upper - lower)).where(upper > lower, tangent)
        constant = least(slopes, self._offsets(inputs[0], tangent)[0], self._offsets(inputs[0], chord)[1])
        return [slopes * torch.where(slopes > 0, tangent[:, None], chord[:, None])], constant


class Largest(Bend):
    """Max pooling. A window's leader is its input of the highest lower bound."""

    def undecided(self, given: Interval) -> Tensor:
        return given.upper > given.lower

    def interval(self, inputs: Sequence[Interval], roundoff: float) -> Interval:
        return Interval(vmap(self.call)(inputs[0].lower), vmap(self.call)(inputs[0].upper))

    def back(self, slopes: Tensor, inputs: Sequence[Interval]) -> tuple[Sequence[Tensor], Tensor]:
        pulled, constant = vmap(self._back)(slopes, inputs[0].lower, inputs[0].upper)
        return [pulled], constant

    def _back(self, slopes: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Below lies the leader, and above the chord of max(leader, the most that another input can be)."""
        low, to_leaders = vjp(self.call, lower)[:2]
        leads, high = to_leaders(torch.ones_like(low))[0] > 0, self.call(upper)
        places = torch.arange(lower.numel()).to(lower).view_as(lower)
        last, minus_first = (self.call(each.where(leads, -math.inf)) for each in (places, -places))
        # Where windows overlap, one may hold its neighbour's leader too, which must not be overlooked.
        others = self.call(upper.where(~leads, -math.inf)).where(last == -minus_first, high).maximum(low)
        chord = ((high - others) / (high - low)).where(high > others, 0)
        constant = dot(slopes.clamp(max=0)[None], (others - chord * low)[None])[0]
        return vmap(to_leaders)(slopes.where(slopes > 0, slopes * chord))[0], constant
