"""The parts of AutoAttack (Croce and Hein 2020), for any class count and any range of inputs.

Its own driver needs four classes, assumes inputs in [0, 1], and drops every point whose label holds.
"""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from infobound.errors import import_extra
from infobound.robustness.networks.pgd import Logits
from infobound.robustness.threats.threat import Threat

MOST_TARGETS = 9
SPARSE_STAGES = {3: 0.3, 2: 0.3, 1: 0.4}  # Multiples of an l1 budget, and the share of the steps at each.
SPARSE_RESTARTS = SPARSE_TARGETS = 5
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


def _apgd(
    model: Logits, x: Tensor, labels: Tensor, steps: int, loss: str, options: dict[str, Any]
) -> list[Tensor]:
    """The points of the highest loss, and those that change the label."""
    make = functools.partial(_library("autopgd_base").APGDAttack, model, steps, loss=loss, **options)
    apgd = make()
    apgd.init_hyperparam(x)
    if not options["use_largereps"]:
        highest_loss, _, _, flipped = apgd.attack_single_run(x, labels)
        return [highest_loss, flipped]
    budgets = [options["eps"] * multiple for multiple in SPARSE_STAGES]
    counts = [round(steps * share) for share in SPARSE_STAGES.values()]
    highest_loss, holds, _, flipped = apgd.decr_eps_pgd(x, labels, budgets, counts)
    if holds.any():
        flipped[holds] = make(n_restarts=SPARSE_RESTARTS - 1).perturb(x[holds], labels[holds])
    return [highest_loss, flipped]


def attack(
    part: str, model: Logits, x: Tensor, labels: Tensor, threat: Threat, rivals: int, steps: int
) -> list[Tensor]:
    """One or more candidates for each row of the float64 `x`. For Square, `steps` counts queries.

    rivals: the targeted parts aim at so many of the likeliest other classes.
    """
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
    targets = min(MOST_TARGETS, rivals)
    sparse = common["norm"] == "L1"
    # In l1, standard AutoAttack starts each run of APGD on larger budgets, and needs a step for each.
    apgd_options = {"logger": _logger, "use_largereps": sparse and steps >= len(SPARSE_STAGES) * 2, **common}
    if part in ("apgd-ce", "apgd-dlr"):
        found = _apgd(predict, unit, labels, steps, part[5:], apgd_options)
    elif part == "apgd-t":
        targets = min(targets, SPARSE_TARGETS) if sparse else targets
        apgd = _library("autopgd_base").APGDAttack_targeted(
            predict, steps, n_target_classes=targets, **apgd_options
        )
        found = [apgd.perturb(unit, labels)]
    elif part == "fab-t":
        fab = _library("fab_pt").FABAttack_PT(
            predict, n_iter=steps, targeted=True, n_target_classes=targets, **common
        )
        found = [fab.perturb(unit, labels)]
    else:
        # In l2 and l1, Square lays out its start for a square image. The model never sees the margin.
        height, breadth = unit.shape[2:]
        side = None if common["norm"] == "Linf" else max(height, breadth)
        padded = functional.pad(unit, (0, (side or breadth) - breadth, 0, (side or height) - height))
        square = _library("square").SquareAttack(
            lambda images: predict(images[..., :height, :breadth]),
            n_queries=steps,
            resc_schedule=False,
            **common,
        )
        square.init_hyperparam(padded)
        found = [square.attack_single_run(padded, labels)[1][..., :height, :breadth]]
    return [torch.where(points.isfinite(), points.detach().double() * width + low, x) for points in found]
