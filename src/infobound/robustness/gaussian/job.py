"""The least robust loss on two Gaussian classes: Theorem 2 of Bhagoji et al., for any priors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.robustness.gaussian.margin import SEPARATED, best_margin, robust_mean
from infobound.robustness.gaussian.pair import GaussianPair, fit_pair
from infobound.robustness.gaussian.result import TIGHT, GaussianBudget, GaussianFloor, LinearClassifier
from infobound.robustness.points import pick_points
from infobound.robustness.threats.threat import Threat, format_budget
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

    >>> round(gaussian_floor(GaussianPair([1, 0]), Threat("l2", 0.5)).cross_entropy, 4)
    0.5817
    """
    if not isinstance(threat, Threat):
        raise DataError("Give the attacker as a Threat, such as Threat('l2', 0.5).")
    if isinstance(threat.box, tuple):
        raise DataError("A Gaussian does not stay in a box, so its floor has none. Leave out --box.")
    threat = Threat(threat.norm, threat.budgets or None, None)
    if isinstance(source, GaussianPair):
        if classes is not None or per_class is not None or diagonal or shrinkage:
            raise DataError("--classes, --per-class, --diagonal and --shrinkage apply only to a fit to data.")
        pair, notes = source, []
        settings: dict[str, Any] = {"parameters": _described(pair)}
    elif isinstance(source, Dataset):
        points = pick_points(source, threat, classes, per_class)[0]
        pair = fit_pair(points, diagonal, shrinkage)
        settings = {"data": source.describe(), "points": len(points), "per_class": per_class}
        settings |= {"scale": source.scale, "diagonal": diagonal, "shrinkage": shrinkage}
        notes = [
            *source.notes,
            "Real classes are not Gaussian, so their floor may be far lower or higher than this. For a "
            "proven floor of these points, use the floor command.",
        ]
    else:
        raise DataError("Give a GaussianPair(mean, covariance), or a Dataset to fit one to.")
    saturation = float(threat.size(pair.half_difference[None])[0])
    threat = threat if threat.budgets else threat.at(_grid(saturation))
    budgets = track(threat.budgets, "Solving", len(threat.budgets))
    entries = tuple(_solve(pair, threat.at(epsilon)) for epsilon in budgets)
    if pair.spread.rank < len(pair.mean):
        notes.append(f"The covariance is singular: its rank is {pair.spread.rank:,} of {len(pair.mean):,}.")
    notes += [
        f"At epsilon {format_budget(entry.epsilon)} rounding leaves the floor open: the true one is at most "
        f"{entry.gap:.2g} above the figure shown."
        for entry in entries
        if entry.gap > TIGHT
    ]
    settings |= threat.describe() | {"classes": pair.classes, "probability": pair.probability}
    fitted = isinstance(source, Dataset)
    return GaussianFloor(
        pair=pair,
        threat=threat,
        entries=entries,
        saturation=saturation,
        fitted=fitted,
        settings=settings,
        notes=tuple(notes),
    )


def losses_at_margin(margin: float, probability: float) -> tuple[float, float]:
    """The Bayes cross-entropy, in nats, and error rate of two Gaussians that lie 2 a deviations apart.

    With the log-odds c and Z ~ N(0, 1), they are the means over the classes y = +-1 of
    E ln(1 + exp(-(2 a^2 + 2 a Z + y c))) and of Phi(-a - y c / (2 a)).
    """
    if margin > SEPARATED:
        return 0.0, 0.0
    priors = np.array([probability, 1 - probability])
    odds = np.log(priors / priors[::-1])
    step = 0.25 / max(margin, 1)  # The poles lie pi / (2 a) off the real line: the error is about exp(-39).
    z = np.arange(-math.ceil((2 * margin + 10) / step), 10 / step) * step
    density = np.exp(-(z**2) / 2) * step / math.sqrt(2 * math.pi)
    cross_entropy = priors @ np.logaddexp(0, -(2 * margin * (margin + z) + odds[:, None])) @ density
    if margin == 0:
        return float(cross_entropy), float(priors.min())
    errors = [math.erfc((margin + float(c) / (2 * margin)) / math.sqrt(2)) / 2 for c in odds]
    return float(cross_entropy), float(priors @ errors)


def _solve(pair: GaussianPair, threat: Threat) -> GaussianBudget:
    mean = pair.half_difference
    margin = best_margin(mean, pair.spread, threat)
    floor, reached = (losses_at_margin(end, pair.probability) for end in (margin.high, margin.low))
    weights = margin.direction
    if (
        margin.low > 0
    ):  # The optimal logit has the mean 2 a^2. Classes that separate have no optimum to reach.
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
    return [
        f"{step * digit}e{exponent}" for step in range(math.ceil(saturation / digit / 10.0**exponent) + 1)
    ]


def _described(pair: GaussianPair) -> dict[str, Any]:
    """The files of the parameters, and their values when those are few."""
    arrays = {"mean": pair.mean, "other_mean": pair.other_mean, "covariance": pair.covariance}
    return {"files": pair.files} | {name: values for name, values in arrays.items() if values.size <= 100}
