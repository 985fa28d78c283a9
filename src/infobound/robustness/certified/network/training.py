"""Training a network on its own interval bounds, so that no attack has to be run."""

import itertools
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from infobound.errors import import_extra
from infobound.robustness.certified.base import TrainingSet
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.contexts import seeded
from infobound.robustness.networks.inputs import point_shape
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import resources
from infobound.runtime.products import torch_device
from infobound.runtime.progress import track

BATCH_ROWS = 128
EPOCHS = 30
MOST_EPOCHS, LONGER = 200, 4  # Against a clock: so many epochs, or so many times the usual run.
FEWEST_STEPS, MOST_STEPS, MOST_VALUES = 200, 4500, 1000  # Larger inputs get fewer steps.
FEWEST_IMAGE_STEPS = 500  # Where the budget grew within 60 steps, a CNN often ended as a constant.
RATE, WARM_UP_STEPS, GRADIENT_LENGTH = 4e-3, 50, 5.0
# The shares of the run in which the budget grows, the layers are centred, and the rate falls to 0.
RAMP, CENTRED, DECAY = 0.3, 0.7, 0.6
MOMENTUM = 0.1  # As in batch normalisation.


class IntervalFit:
    """Adam on the certified loss of an "interval" network. The clean loss fades out while the budget grows.

    x, labels: on the network's device. With a `deadline`, the schedule follows the clock, and ends in time.
    long: fill that time. Images then move by up to a pixel, or the network would learn them by heart.

    Left alone, half of a CNN's units die as the intervals widen, and a longer run has nothing to train. So at
    first each unit's mean over the batch is a parameter, and its bias only follows.
    """

    def __init__(
        self,
        network: Network,
        x: Tensor,
        labels: Tensor,
        threat: Threat,
        epochs: int | None,
        deadline: float,
        long: bool = False,
    ) -> None:
        self.network, self.x, self.labels, self.threat, self.deadline = network, x, labels, threat, deadline
        self.batches = math.ceil(len(x) / BATCH_ROWS)
        fewest = FEWEST_IMAGE_STEPS if network.convolutional else FEWEST_STEPS
        usual = max(fewest, min(EPOCHS * self.batches, MOST_STEPS * min(1, MOST_VALUES / x.shape[1])))
        self.epochs = epochs or math.ceil(usual / self.batches)
        if long:
            self.epochs = max(LONGER * self.epochs, MOST_EPOCHS)
        # Beyond the longest usual run, more time goes to the full budget.
        self.ramp_steps = RAMP * min(self.epochs * self.batches, MOST_STEPS if long else math.inf)
        self.shifted = long and network.convolutional
        self.mixed = network.convolutional and _has_quick_bfloat16(x.device)
        self.means = {
            layer: nn.Parameter(layer.bias.detach().clone())
            for layer in list(network.body.children())[:-1]
            if network.convolutional and isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None
        }
        self.parameters = [*network.parameters(), *self.means.values()]
        import_extra("torch._dynamo", "torch")  # An optimizer would import it, open to Ctrl-C.
        self.optimizer = torch.optim.Adam(self.parameters, RATE, (0.9, 0.99), fused=x.device.type == "cpu")

    def _loss(self, x: Tensor, labels: Tensor, share: float) -> Tensor:
        body: Any = self.network.body
        radius, (ramps, *hidden, last) = share * float(self.threat.epsilon), body
        lower, upper = (
            ramps(self.network.standardised((x + move).clip(*self.threat.limits(x))))
            for move in (-radius, radius)
        )
        if self.shifted:
            shift = torch.randint(-1, 2, (2,)).tolist()
            lower, upper = lower.roll(shift, (2, 3)), upper.roll(shift, (2, 3))
        with torch.autocast(x.device.type, torch.bfloat16, self.mixed):
            for layer in hidden:
                lower, upper = _interval(layer, lower, upper, self.means.get(layer))
        logits, radii = last((upper + lower).float() / 2), (upper - lower).float() / 2
        worst = logits + ((last.weight[labels, None] - last.weight).abs() @ radii[..., None])[..., 0]
        return torch.lerp(*(functional.cross_entropy(each, labels) for each in (logits, worst)), share)  # type: ignore[call-overload]

    def run(self) -> Iterator[float]:
        """Train, and yield the mean objective after each epoch."""
        started, steps, count = time.monotonic(), itertools.count(1), self.epochs * self.batches
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        progress = 0.0
        while progress < 1:
            losses = []
            for rows in torch.randperm(len(self.x)).to(self.x.device).tensor_split(self.batches):
                step = next(steps)
                self.optimizer.param_groups[0]["lr"] = RATE * min(
                    1, step / min(WARM_UP_STEPS, count / 10), (1 - progress) / DECAY
                )
                self.optimizer.zero_grad()
                loss = self._loss(
                    self.x[rows],
                    self.labels[rows],
                    min(1.0, max(progress / RAMP, (step - 1) / self.ramp_steps)),
                )
                loss.backward()
                nn.utils.clip_grad_norm_(self.parameters, GRADIENT_LENGTH, foreach=True)
                self.optimizer.step()
                losses.append(loss.detach())
                progress = max(
                    step / count, (time.monotonic() - started) / max(self.deadline - started, 1e-9)
                )
                if progress >= CENTRED:
                    self.means.clear()
                if progress >= 1:
                    break
            yield float(torch.stack(losses).mean())
        self.optimizer.zero_grad()
        self.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _interval(layer: nn.Module, lower: Tensor, upper: Tensor, mean: Tensor | None) -> tuple[Tensor, Tensor]:
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        return layer(lower), layer(upper)
    product: Any = functional.linear
    if isinstance(layer, nn.Conv2d):
        product = partial(functional.conv2d, stride=layer.stride, padding=layer.padding)
    centre = product((upper + lower) / 2, layer.weight, layer.bias if mean is None else None)
    radius = product((upper - lower) / 2, layer.weight.abs())
    if mean is not None and layer.bias is not None:
        bias = mean - centre.mean((0, *range(2, centre.ndim)))
        layer.bias.detach().lerp_(bias.detach(), MOMENTUM)
        centre = centre + bias.to(centre.dtype).view(-1, *[1] * (centre.ndim - 2))
    return centre - radius, centre + radius


def _has_quick_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "get_capabilities", dict[str, bool])().get(
        "avx512_bf16", False
    )


def trained_for_ceiling(points: TrainingSet, threat: Threat, seed: int, long: bool) -> tuple[Network, Tensor]:
    """The network in float64 on the CPU, and some of its inputs. It trains on a GPU only if one was named."""
    device, x = torch_device(resources().device or "cpu"), torch.from_numpy(points.x).float()
    with seeded(seed, device):
        shape, classes = point_shape(points.item_shape, None), range(len(points.counts))
        network = Network("interval", shape, classes, widening=2 if long else 1)
        network.standardise_on(x)
        labels = torch.from_numpy(points.labels.astype(np.int64)).to(device)
        fit = IntervalFit(network.to(device), x.to(device), labels, threat, None, points.deadline, long)
        total = None if long else fit.epochs
        for _ in track(fit.run(), f"Ceiling at {format_budget(threat.epsilon)}, network", total):
            pass
    return network.cpu().double().eval().requires_grad_(False), x[:2].double()
