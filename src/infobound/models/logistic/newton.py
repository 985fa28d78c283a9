"""Newton's method for logistic regression, and the dual certificate of how near it came to the optimum.

Any probabilities A whose moments equal the labels' prove that no weights have a mean loss below the mean
entropy of A. The Newton step gives such an A. Half the squared Newton decrement is no such bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from infobound.models.logistic.curvature import Curvature, Operator
from infobound.models.logistic.likelihood import Likelihood
from infobound.runtime.progress import track

MAX_STEPS = 100
MAX_RESIDUAL = 1e-10
# Separable classes drive some probabilities to 0. The certificate then needs them to be exactly 0.
CUTOFFS = (0, 1e-9, 1e-6, 1e-3)
GOOD_GAP = 2e-5


class Iterate(NamedTuple):
    weights: np.ndarray
    loss: float
    gradient: np.ndarray
    inverse: Operator | None = None


def minimise(
    likelihood: Likelihood, starts: list[np.ndarray], tolerance: float, tilt: np.ndarray | float = 0
) -> Iterate:
    """Minimise loss + <tilt, weights> to about `tolerance` nats, from the first start that beats a blind guess."""

    def evaluate(weights: np.ndarray, roughly: bool = False) -> Iterate:
        loss, gradient = likelihood.loss(weights, roughly)
        return Iterate(weights, loss + float(np.sum(tilt * weights)), gradient + tilt)

    blind = float(entr(likelihood.label_moments[:, 0]).sum())
    for start in starts:
        # Far from the optimum, a step gains much more than float32 can lose.
        if (fit := evaluate(start, roughly := likelihood.large and not likelihood.stiff)).loss <= blind:
            break
    caution = 0.01
    for _ in track(range(MAX_STEPS), "Fitting logistic regression"):
        curvature = Curvature(likelihood, fit.weights, caution * float(np.linalg.norm(fit.gradient)) + 1e-14)
        step = curvature.solve(-fit.gradient, 0.05, 50)
        expected = -float(np.vdot(fit.gradient, step))
        length, trial = 1.0, evaluate(fit.weights + step)
        if roughly and trial.loss > fit.loss - 1e-5:
            fit, roughly = evaluate(fit.weights), False
        while trial.loss > fit.loss - 1e-4 * length * expected:
            if length * expected < 1e-14:
                return evaluate(fit.weights) if roughly else fit
            length /= 4
            trial = evaluate(fit.weights + length * step)
        caution = min(caution / length**2, 1) if length < 1 else caution / 4
        # Along a direction that separates classes the loss keeps falling, so longer steps save many passes.
        while 1 <= length < 16 and np.vdot(trial.gradient, step) < -0.1 * expected:
            longer = evaluate(fit.weights + 2 * length * step)
            if longer.loss >= trial.loss:
                break
            length, trial = 2 * length, longer
        fit, roughly = trial._replace(inverse=curvature.inverse), False
        # After a plain Newton step the old curvature still holds, and tells what is left without a pass.
        left = np.vdot(fit.gradient, curvature.inverse(fit.gradient)) if length == 1 else expected
        if min(left, expected) < tolerance:
            break
    return evaluate(fit.weights) if roughly else fit


@dataclass(frozen=True)
class DualBound:
    """No weights have a mean training loss more than `gap` nats below the fit's.

    `attained` says that the optimum has finite weights, which it has not when some classes are separable.
    """

    gap: float
    attained: bool


def certify(likelihood: Likelihood, fit: Iterate, last_try: bool = True) -> DualBound:
    best = DualBound(fit.loss, False)  # The labels themselves are such an A, of entropy 0.
    for cutoff in CUTOFFS:
        # Where the Hessian must be factored, a closer fit costs less than the cutoffs and helps more.
        if best.gap < GOOD_GAP or (cutoff and likelihood.stiff and not last_try):
            break
        curvature = Curvature(likelihood, fit.weights, 1e-13, cutoff, None if cutoff else fit.inverse)
        step = np.zeros_like(fit.weights)
        residual = likelihood.dual(fit.weights, cutoff, step)[1] if cutoff else fit.gradient
        worst, previous = float(np.abs(residual).max()), np.inf
        while worst < previous / 3:
            step += curvature.solve(-residual, min(0.1, max(1e-6, 0.7 * MAX_RESIDUAL / (worst or 1))), 300)
            entropy, residual, interior = likelihood.dual(fit.weights, cutoff, step)
            worst, previous = float(np.abs(residual).max()), worst
            if worst < MAX_RESIDUAL:
                allowance = worst * float(np.abs(fit.weights).sum())  # For the residual that rounding leaves.
                found = DualBound(max(0.0, fit.loss - entropy) + allowance, interior and not cutoff)
                best = found if found.gap < best.gap else best
                break
    return best
