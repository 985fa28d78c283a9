"""Projected gradient ascent within a threat. No step waits for the device, so it fits in a CUDA graph."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from infobound.checks import positive, whole
from infobound.robustness.networks.contexts import evaluating
from infobound.robustness.threats.norm import Step
from infobound.robustness.threats.threat import Threat, require_threat

Logits = Callable[[Tensor], Tensor]

SHORT_RUN = 12


def at_least_single(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def random_start(x: Tensor, threat: Threat) -> Tensor:
    """A random point within the budget and the box."""
    return threat.project(x, x + threat.norm.random_shifts(x, float(threat.epsilon)))


def uphill(logits: Tensor, targets: Tensor) -> Tensor:
    """The direction of the cross-entropy's gradient in the logits.

    For a label it is divided by 1 - p, so that it does not round to 0 where the model is sure.
    """
    if targets.ndim == 2:
        return logits.softmax(1) - targets
    column = targets[:, None]
    return logits.scatter(1, column, -math.inf).softmax(1).scatter_(1, column, -1.0)


def _stepper(x: Tensor, threat: Threat, inward: bool) -> Step:
    step, (low, high) = threat.norm.stepper(x, functools.partial(threat.project, x)), threat.limits(x)
    if not (threat.sides or (inward and threat.is_boxed)):
        return step

    def unblocked(points: Tensor, gradient: Tensor, size: float) -> Tensor:
        # Where most pixels lie on the box, most of a plain step would be spent pushing against it.
        return step(points, gradient.clamp((low - points).mul_(1e30), (high - points).mul_(1e30)), size)

    return unblocked


def advance(
    model: Logits, x: Tensor, points: Tensor, targets: Tensor, threat: Threat, sizes: Sequence[float]
) -> Tensor:
    """Carry on an attack from `points` with one step of each size, and return where it ends."""
    step = _stepper(x, threat, inward=True)
    for size in sizes:
        probe = points.detach().requires_grad_()
        outputs = at_least_single(model(probe))
        points = step(points, torch.autograd.grad(outputs, probe, uphill(outputs.detach(), targets))[0], size)
    return points


def ascend(
    model: Logits,
    x: Tensor,
    start: Tensor,
    targets: Tensor,
    threat: Threat,
    sizes: Sequence[float],
    inward: bool = False,
) -> Tensor:
    """Take one step of each size from `start`, and return each row's point of the highest cross-entropy.

    `targets` are int64 labels, or rows x classes probabilities. `inward` ignores gradient that the box blocks.
    """
    points = best = start
    step, row_shape = _stepper(x, threat, inward), (-1, *[1] * (x.ndim - 1))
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
            points = step(points, torch.autograd.grad(outputs, probe, uphill(logits, targets))[0], size)
    return best


def even_steps(threat: Threat, steps: int, step_size: float | None) -> list[float]:
    threat, steps = require_threat(threat), whole("steps", steps, 1)
    if step_size is not None:
        positive(step_size=step_size)
    return [float(step_size or 2.5 * threat.epsilon / steps)] * steps


def explore(
    model: Logits, x: Tensor, starts: Iterator[Tensor], labels: Tensor, threat: Threat, steps: int
) -> Tensor:
    """Spend `steps` on short runs from several of the endless `starts`, and then on settling the best of them.

    A trained model has many local maxima, and the highest often lie toward a point of another class.
    """
    settling = steps // 4
    runs = max(1, round((steps - settling) / SHORT_RUN))
    length, epsilon = (steps - settling) // runs, float(threat.epsilon)
    sizes = [2 * epsilon * (1 - step / length) ** 1.5 for step in range(length)]
    found = [ascend(model, x, next(starts), labels, threat, sizes, inward=True) for _ in range(runs)]
    best = found[0]
    if runs > 1:
        with torch.no_grad():
            odds = torch.stack([log_odds(at_least_single(model(points)), labels) for points in found])
        best = torch.stack(found)[odds.nan_to_num(-math.inf).argmax(0), torch.arange(len(x))]
    sizes = [epsilon / 4 * (1 - step / settling) ** 2 for step in range(settling)]
    return ascend(model, x, best, labels, threat, sizes, inward=True)


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Against each row's label. They rank points as the loss does, but do not round to 0."""
    column = labels[:, None]
    return logits.scatter(1, column, -math.inf).logsumexp(1) - logits.gather(1, column)[:, 0]


def toward_rivals(
    x: Tensor,
    labels: Tensor,
    pool: Tensor,
    pool_labels: Tensor,
    threat: Threat,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Each row moved as far as allowed toward a random point of another class in the pool, if that has one."""
    draws = torch.rand((len(x), len(pool)), generator=generator, device=x.device)
    return threat.project(x, pool[(draws + (labels[:, None] != pool_labels)).argmax(1)])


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
    steps: how many to take.
    step_size: 2.5 epsilon / steps by default.
    random: start from a random point of the ball, drawn from torch's generator.

    Returns a tensor in the shape of `x`.

    >>> import torch
    >>> model, x, labels = torch.nn.Linear(4, 2), torch.zeros(8, 4), torch.arange(8) % 2
    >>> worst = ib.pgd(model, x, labels, ib.Threat("linf", 0.25))
    >>> float((worst - x).abs().max())
    0.25
    """
    x, sizes = x.detach(), even_steps(threat, steps, step_size)
    with evaluating(model):
        start = random_start(x, threat) if random else x
        return ascend(model, x, start, labels.long(), threat, sizes)
