"""A torch network as a certified model."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from infobound.errors import import_extra
from infobound.robustness.certified.base import CertifiedModel, TrainingSet, UncoveredError
from infobound.robustness.certified.max_affine.region import has_closed_form
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans

if TYPE_CHECKING:  # Torch is optional.
    from infobound.robustness.certified.network.steps import Step

# In numbers a point: a backward pass from all the margins; and from a layer, for every point and for those that remain.
SMALL_NETWORK, QUICK_EFFORT, FULL_EFFORT = 1 << 15, 1 << 20, 1 << 27
OWN_ROUNDOFF = 2.0**-48  # For the float64 arithmetic of the bounds themselves.


@dataclass(frozen=True, eq=False, repr=False)
class TracedNetwork(CertifiedModel):
    """Its logits are `gain` times what the steps make of inputs times `units`.

    precision: that of the module which was traced. The margins hold for its own floating-point answers.
    """

    steps: Sequence["Step"]
    units: np.ndarray
    precision: float
    classes_: np.ndarray
    gain: float = 1.0

    def __repr__(self) -> str:
        return f"<TracedNetwork of {len(self.steps)} steps on {self.features:,} features>"

    @classmethod
    def covers(cls, threat: Threat) -> bool:
        return has_closed_form(threat)

    @classmethod
    def trains(cls, threat: Threat) -> bool:
        """Intervals take a ball for the box around it, which only in linf loses nothing."""
        return threat.norm == "linf"

    @classmethod
    def trained(cls, points: TrainingSet, threat: Threat, seed: int) -> Iterator[Self]:
        if time.monotonic() < points.deadline and 2 * threat.epsilon < np.ptp(points.x, axis=0).max():
            import_extra("torch", "torch")
            from infobound.robustness.certified.network.training import trained_for_ceiling

            for long in (False, True):  # The usual network stays a candidate, since a longer run may overfit.
                started = time.monotonic()
                network, probes = trained_for_ceiling(points, threat, seed, long)
                with suppress(UncoveredError):  # Data beyond float32 leaves it without finite answers.
                    yield cls.from_module(network, probes)
                if not time.monotonic() - started < points.deadline - time.monotonic() < math.inf:
                    return

    @classmethod
    def from_module(cls, module: Any, probes: Any) -> Self:
        from infobound.robustness.certified.network.tracing import traced

        import_extra("torch._dynamo", "torch")  # The backward passes would import it, open to Ctrl-C.
        steps, precision = traced(module, probes)
        return cls(steps, np.ones(probes[0].numel()), precision, np.arange(steps[-1].at_zero.numel()))

    @property
    def description(self) -> str:
        weights = sum(constant.numel() for step in self.steps for constant in step.call.constants)
        return f"network, {weights:,} weights"

    @property
    def features(self) -> int:
        return len(self.units)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        from infobound.robustness.certified.network.tracing import outputs

        like = self.steps[0].zeros[0]
        parts = (like.new_tensor(inputs[rows] * self.units) for rows in self._blocks(len(inputs), 1))
        return self.gain * np.concatenate([outputs(self.steps, part).cpu().numpy() for part in parts])

    def sharpened(self, factor: float) -> Self:
        return self.replace(gain=factor * self.gain)

    def rescaled(self, units: np.ndarray) -> Self:
        return self.replace(units=self.units * units)

    def rounding(self, inputs: np.ndarray, precision: float) -> np.ndarray:
        """The margins allow for it already."""
        return np.zeros(len(inputs))

    def margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """From intervals. A small network gets linear bounds at once."""
        is_small = len(self.classes_) * self._size <= SMALL_NETWORK
        return self._margins(inputs, labels, threat, QUICK_EFFORT * is_small)

    def tighter_margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray | None:
        is_too_large = len(self.classes_) * self._size > FULL_EFFORT
        return None if is_too_large else self._margins(inputs, labels, threat, FULL_EFFORT)

    @property
    def _size(self) -> int:
        return self.features + sum(step.at_zero.numel() for step in self.steps)

    def _blocks(self, rows: int, functions: int) -> list[slice]:
        from infobound.robustness.certified.network.bounds import BLOCK_VALUES

        return spans(rows, max(1, BLOCK_VALUES // (functions * self._size)))

    def _margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat, effort: int) -> np.ndarray:
        from infobound.robustness.certified.network.bounds import Bounds

        parts, roundoff = [], self.precision / 2 + OWN_ROUNDOFF
        for rows in self._blocks(len(inputs), max(len(self.classes_), effort // self._size)):
            bounds = Bounds(self.steps, inputs[rows], self.units, threat, roundoff, effort)
            parts.append(bounds.margins(labels[rows], linear=effort > 0))
        return self.gain * np.concatenate(parts)
