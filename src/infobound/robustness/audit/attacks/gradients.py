"""Our own attacks along a module's gradient."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from infobound.robustness.audit.effort import Effort
from infobound.robustness.certified.max_affine.region import furthest_along
from infobound.robustness.networks.pgd import Logits, explore, random_start
from infobound.robustness.threats.threat import Threat

MOST_RIVALS = 9
STEPS_A_RIVAL = 0.1  # Of the steps of the other attacks.


def pgd(
    model: Logits,
    x: Tensor,
    worst: Tensor,
    rival: Callable[[], Tensor],
    labels: Tensor,
    threat: Threat,
    effort: Effort,
) -> Iterator[Tensor]:
    """Each round starts once at the `worst` points so far or at random, and else toward a fresh `rival` each time."""
    rivals = (threat.project(x, rival()) for _ in itertools.count())
    for restart in range(effort.restarts):
        first = random_start(x, threat) if restart else worst
        yield explore(model, x, itertools.chain([first], rivals), labels, threat, effort.steps)


def against_the_leader(model: Logits, labels: Tensor) -> tuple[Logits, Tensor]:
    """A model of two classes, each row's own and whichever other leads, and the labels for it.

    The loss of many classes spreads an attack over the rivals, but a label falls to one of them.
    """

    def two_classes(points: Tensor) -> Tensor:
        logits, column = model(points), labels[:, None]
        return torch.cat([logits.gather(1, column), logits.scatter(1, column, -torch.inf).amax(1, True)], 1)

    return two_classes, torch.zeros_like(labels)


def frank_wolfe(
    model: Logits,
    x: Tensor,
    labels: Tensor,
    threat: Threat,
    effort: Effort,
    standing: Callable[[], np.ndarray],
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Toward each likely rival in turn, steps to the exact worst case of the model's tangent: (rows, points).

    The first step solves a linear model. Later rivals are tried only on the rows that are still `standing`.
    """
    with torch.no_grad():
        order = model(x).scatter(1, labels[:, None], -torch.inf).argsort(1, descending=True)[:, :-1]
    flat, row_shape = x.flatten(1).cpu().numpy(), (-1, *[1] * (x.ndim - 1))
    for turn, rivals in enumerate(order.T[:MOST_RIVALS]):
        rows = np.flatnonzero(standing()) if turn else np.arange(len(x))
        if not len(rows):
            return
        points = best = x[rows]
        pairs, highest = (
            torch.stack([labels[rows], rivals[rows]], 1),
            torch.full((len(rows),), -torch.inf).to(x),
        )
        for step in range(steps := max(1, round(STEPS_A_RIVAL * effort.steps))):
            probe = points.detach().requires_grad_()
            leads = model(probe).gather(1, pairs).diff()[:, 0]
            slopes = torch.autograd.grad(leads.sum(), probe)[0].flatten(1).nan_to_num(0, 0, 0)
            if step:
                best = torch.where((leads > highest).view(row_shape), points, best)
                highest = torch.fmax(leads.detach().to(x), highest)
            corner = torch.from_numpy(furthest_along(slopes.cpu().numpy(), flat[rows], threat))
            points = points.lerp(corner.to(x).view_as(points), 2 / (step + 2))
        yield rows, points
        if steps > 1:
            yield rows, best
