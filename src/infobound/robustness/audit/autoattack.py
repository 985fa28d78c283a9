"""The parts of AutoAttack (Croce and Hein 2020), for any class count and any range of inputs.

Its own driver needs four classes, assumes inputs in [0, 1], and drops every point whose label holds.
"""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from infobound.errors import import_extra
from infobound.robustness.networks.pgd import Logits
from infobound.robustness.threats.threat import Threat

MOST_TARGETS = 9
SMALLEST_SQUARE_IMAGE = 8

_logger = logging.getLogger(__name__)
_logger.addHandler(logging.NullHandler())


def suits(part: str, outputs: int, shape: Sequence[int]) -> bool:
    """The DLR loss reads three logits and its targeted form four. Square needs images."""
    if part == "square":
        return len(shape) == 3 and min(shape[1:]) >= SMALLEST_SQUARE_IMAGE
    return {"apgd-dlr": outputs == 3, "apgd-t": outputs >= 4}.get(part, True)


def _library(module: str) -> Any:
    return import_extra(f"pyautoattack.{module}", "torch")


def attack(
    part: str, model: Logits, x: Tensor, labels: Tensor, threat: Threat, outputs: int, steps: int
) -> list[Tensor]:
    """One or more candidates for each row of the float64 `x`. For Square, `steps` counts queries."""
    epsilon = float(threat.epsilon)
    # One shift and one scale map the box, or a cube that holds every ball, to [0, 1] and keep balls as balls.
    low, high = (
        max(float(x.min()) - epsilon, threat.bounds[0]),
        min(float(x.max()) + epsilon, threat.bounds[1]),
    )
    width = high - low
    unit = ((x - low) / width).float()

    def predict(points: Tensor) -> Tensor:
        # A flat model can send FAB, which divides by the gradient, to NaN. Square writes into the logits.
        return model(points.nan_to_num(0.5).double() * width + low).float().clone()

    common = {
        "norm": threat.norm.autoattack_name(),
        "eps": epsilon / width,
        "seed": int(torch.randint(1 << 31, ())),
        "device": x.device,
    }
    targets = min(MOST_TARGETS, outputs - 1)
    if part in ("apgd-ce", "apgd-dlr"):
        apgd = _library("autopgd_base").APGDAttack(predict, steps, loss=part[5:], logger=_logger, **common)
        apgd.init_hyperparam(unit)
        highest_loss, _, _, flipped = apgd.attack_single_run(unit, labels)
        found = [highest_loss, flipped]
    elif part == "apgd-t":
        apgd = _library("autopgd_base").APGDAttack_targeted(
            predict, steps, n_target_classes=targets, logger=_logger, **common
        )
        found = [apgd.perturb(unit, labels)]
    elif part == "fab-t":
        fab = _library("fab_pt").FABAttack_PT(
            predict, n_iter=steps, targeted=True, n_target_classes=targets, **common
        )
        found = [fab.perturb(unit, labels)]
    else:
        square = _library("square").SquareAttack(predict, n_queries=steps, resc_schedule=False, **common)
        square.init_hyperparam(unit)
        found = [square.attack_single_run(unit, labels)[1]]
    return [torch.where(points.isfinite(), points.detach().double() * width + low, x) for points in found]
