"""Projected gradient ascent within a threat. No step waits for the device, so it fits in a CUDA graph."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from infobound.checks import positive, whole
from infobound.robustness.networks.contexts import evaluating
from infobound.robustness.threats.threat import Threat, require_threat

Logits = Callable[[Tensor], Tensor]


def at_least_single(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def random_start(x: Tensor, threat: Threat) -> Tensor:
    """A random point within the budget and the box."""
    return threat.project(x, x + threat.norm.random_shifts(x, float(threat.epsilon)))


def _uphill(logits: Tensor, targets: Tensor) -> Tensor:
    """The direction of the cross-entropy's gradient in the logits.

    For a label it is divided by 1 - p, so that it does not round to 0 where the model is sure.
    """
    if targets.ndim == 2:
        return logits.softmax(1) - targets
    column = targets[:, None]
    return logits.scatter(1, column, -math.inf).softmax(1).scatter_(1, column, -1.0)


def ascend(
    model: Logits, x: Tensor, start: Tensor, targets: Tensor, threat: Threat, sizes: Sequence[float]
) -> Tensor:
    """Take one step of each size from `start`, and return each row's point of the highest cross-entropy.

    `targets` are int64 labels, or rows x classes probabilities.
    """
    points = best = start
    step, row_shape = threat.norm.stepper(x, functools.partial(threat.project, x)), (-1, *[1] * (x.ndim - 1))
    highest = torch.full((len(x),), -math.inf, device=x.device)
    for size in (*sizes, None):
        with torch.set_grad_enabled(size is not None):
            probe = points.detach().requires_grad_(size is not None)
            outputs = at_least_single(model(probe))
        logits = outputs.detach()
        losses = functional.cross_entropy(logits, targets, reduction="none")
        highest = torch.fmax(losses, highest)
        # Where the loss rounds to 0, the later point is the better one.
        best = torch.where((losses == highest).view(row_shape), points, best)
        if size is not None:
            points = step(points, torch.autograd.grad(outputs, probe, _uphill(logits, targets))[0], size)
    return best


def even_steps(threat: Threat, steps: int, step_size: float | None) -> list[float]:
    threat, steps = require_threat(threat), whole("steps", steps, 1)
    if step_size is not None:
        positive(step_size=step_size)
    return [float(step_size or 2.5 * threat.epsilon / steps)] * steps


def shrinking_steps(threat: Threat, steps: int) -> list[float]:
    """From the ball's diameter down to nearly 0: long steps explore, and short ones settle on a maximum."""
    return [2 * float(threat.epsilon) * (1 - step / steps) ** 3 for step in range(steps)]


def pgd(
    model: Logits,
    x: Tensor,
    labels: Tensor,
    threat: Threat,
    *,
    steps: int = 40,
    step_size: float | None = None,
    random: bool = True,
) -> Tensor:
    """For each row of `x`, the point of the highest cross-entropy that PGD visits, flipped or not.

    model: gives logits. A module is run in eval mode and keeps its own mode and gradients.
    x: rows x any shape, in the units of the budget.
    threat: one budget. Name the box, as in `Threat("l2", 3, box=(0, 1))`: "auto" does not clip here.
    labels: the position of each row's class among the logits.
    step_size: 2.5 epsilon / steps by default.
    random: start from a random point of the ball, drawn from torch's generator.
    """
    x, sizes = x.detach(), even_steps(threat, steps, step_size)
    with evaluating(model):
        start = random_start(x, threat) if random else x
        return ascend(model, x, start, labels.long(), threat, sizes)
