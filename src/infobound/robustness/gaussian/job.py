"""The least robust loss on two Gaussian classes: Theorem 2 of Bhagoji et al., for any priors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.robustness.findings import Kind, found
from infobound.robustness.gaussian.margin import SEPARATED, best_margin, losses_at_margin, robust_mean
from infobound.robustness.gaussian.pair import GaussianPair, fit_pair
from infobound.robustness.gaussian.result import TIGHT, GaussianBudget, GaussianFloor, LinearClassifier
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.threat import Threat, require_threat
from infobound.robustness.wording import reported
from infobound.runtime.progress import track

GRID_STEPS = 12


def gaussian_floor(
    source: GaussianPair | Dataset,
    threat: Threat,
    *,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    diagonal: bool = False,
    shrinkage: float = 0.0,
) -> GaussianFloor:
    """The least cross-entropy and error rate of any classifier under attack, on two Gaussian classes.

    A `GaussianPair` gives the exact answer. A `Dataset` gives an estimate: the answer for the pair fitted to
    the first `per_class` rows of two `classes`, with a `diagonal` covariance if asked, moved by `shrinkage`
    (0 to 1) towards its mean variance. Without budgets, a grid runs from 0 to where the classes coincide.

    source: a `GaussianPair` or a `Dataset`.
    threat: with one budget, several, or none.

    Returns a `GaussianFloor`.

    >>> round(ib.gaussian_floor(ib.GaussianPair([1, 0]), ib.Threat("l2", 0.5)).cross_entropy, 4)
    0.5817
    """
    if isinstance(require_threat(threat).box, tuple):
        raise DataError("A Gaussian does not stay in a box, so its floor has none. Leave out --box.")
    threat = Threat(threat.norm, threat.budgets or None, None)
    if isinstance(source, GaussianPair):
        if classes is not None or per_class is not None or diagonal or shrinkage:
            raise DataError("--classes, --per-class, --diagonal and --shrinkage apply only to a fit to data.")
        pair, findings = source, []
        settings: dict[str, Any] = {"parameters": _described(pair)}
    elif isinstance(source, Dataset):
        points = pick_points(source, threat, classes, per_class)[0]
        pair = fit_pair(points, diagonal, shrinkage)
        settings = {"data": source.describe(), "points": len(points), "per_class": per_class}
        settings |= {"scale": source.scale, "diagonal": diagonal, "shrinkage": shrinkage}
        findings = [found(Kind.FITTED_GAUSSIANS)]
    else:
        raise DataError("Give a GaussianPair(mean, covariance), or a Dataset to fit one to.")
    saturation = float(threat.norm.size(pair.half_difference[None])[0])
    threat = threat if threat.budgets else threat.at(_grid(saturation))
    budgets = track(threat.budgets, "Solving", len(threat.budgets))
    entries = tuple(_solve(pair, threat.at(epsilon)) for epsilon in budgets)
    if pair.spread.rank < len(pair.mean):
        findings.append(found(Kind.SINGULAR, rank=pair.spread.rank, features=len(pair.mean)))
    findings += [
        found(Kind.LEFT_OPEN, epsilon=entry.epsilon, gap=entry.gap) for entry in entries if entry.gap > TIGHT
    ]
    settings |= threat.describe() | {"classes": pair.classes, "probability": pair.probability}
    return GaussianFloor(
        pair=pair,
        threat=threat,
        entries=entries,
        saturation=saturation,
        settings=settings,
        **reported(findings, source.notes if isinstance(source, Dataset) else ()),
    )


def _solve(pair: GaussianPair, threat: Threat) -> GaussianBudget:
    mean = pair.half_difference
    margin = best_margin(mean, pair.spread, threat)
    floor, reached = (losses_at_margin(end, pair.probability) for end in (margin.high, margin.low))
    weights = margin.direction
    if margin.low > 0:
        # The optimal logit has the mean 2 a^2. Classes that separate have no optimum to reach.
        aimed = margin.low if math.isfinite(margin.high) else min(margin.low, SEPARATED)
        weights = weights * (2 * aimed**2 / robust_mean(mean, weights, threat))
    bias = math.log(pair.probability / (1 - pair.probability)) - float(weights @ pair.centre)
    return GaussianBudget(
        epsilon=threat.epsilon,
        cross_entropy=floor[0],
        error_rate=floor[1],
        margin=margin.high,
        gap=max(reached[0] - floor[0], reached[1] - floor[1], 0.0),
        classifier=LinearClassifier(weights, bias, np.array(pair.classes)),
        shift=margin.shift,
    )


def _grid(saturation: float) -> list[str]:
    """Round budgets from 0 to just beyond the one at which the classes coincide."""
    if saturation == 0:
        return ["0"]
    exponent = math.floor(math.log10(saturation / GRID_STEPS))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**exponent * GRID_STEPS >= saturation)
    steps = math.ceil(saturation / digit / 10.0**exponent)
    return [f"{step * digit}e{exponent}" for step in range(steps + 1)]


def _described(pair: GaussianPair) -> dict[str, Any]:
    """The files of the parameters, and their values when those are few."""
    arrays = {"mean": pair.mean, "other_mean": pair.other_mean, "covariance": pair.covariance}
    return {"files": pair.files} | {name: values for name, values in arrays.items() if values.size <= 100}
