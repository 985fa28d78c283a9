"""Newton's method for logistic regression, and the dual certificate of how near it came to the optimum.

Any probabilities A whose moments equal the labels' prove that no weights have a mean loss below the mean
entropy of A. The Newton step gives such an A. Half the squared Newton decrement is no such bound.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from infobound.models.likelihood import Likelihood
from infobound.runtime.progress import track

MAX_EXACT_PARAMETERS = 400  # Up to here the whole Hessian is cheaper than conjugate gradients.
MAX_BLOCK_VALUES = 1 << 22
MAX_STEPS = 100
MAX_RESIDUAL = 1e-10
# Separable classes drive some probabilities to 0. The certificate then needs them to be exactly 0.
CUTOFFS = (0, 1e-9, 1e-6, 1e-3)
GOOD_GAP = 2e-5


class Curvature:
    """Solves (Hessian + damping) x = b at some weights."""

    def __init__(
        self, likelihood: Likelihood, weights: np.ndarray, damping: float, cutoff: float = 0
    ) -> None:
        self._likelihood, self._weights, self._damping, self._cutoff = likelihood, weights, damping, cutoff
        self._exact = weights.size <= MAX_EXACT_PARAMETERS
        classes, width = weights.shape
        self._approximate: Callable[[np.ndarray], np.ndarray]
        if self._exact:
            # Adding one vector to every class changes nothing. Giving that direction curvature fixes it at 0.
            fixed = np.kron(np.full((classes, classes), 1 / classes), np.eye(width))
            self._approximate = _solver(likelihood.hessian(weights, cutoff)[None] + fixed, damping)
        elif width <= 128 and classes * width**2 <= MAX_BLOCK_VALUES:
            blocks = likelihood.class_hessians(weights, cutoff, full=True)
            rounding = 1e-6 * np.trace(blocks, axis1=1, axis2=2)[:, None, None] / width
            self._approximate = _solver(blocks, damping + rounding)
        else:
            diagonal = likelihood.class_hessians(weights, cutoff, full=False) + damping
            self._approximate = lambda right: right / diagonal

    def solve(self, right: np.ndarray, reduction: float, max_products: int) -> np.ndarray:
        """Preconditioned conjugate gradients, until the residual has shrunk by `reduction`."""
        direction = self._approximate(right)
        if self._exact:
            return direction
        solution, residual = np.zeros_like(right), right.copy()
        size = first_size = np.vdot(residual, direction)
        for _ in range(max_products):
            if size <= reduction**2 * first_size:
                break
            image = (
                self._likelihood.hessian_times(self._weights, self._cutoff, direction)
                + self._damping * direction
            )
            if (curvature := np.vdot(direction, image)) <= 0:
                break
            solution += size / curvature * direction
            residual -= size / curvature * image
            scaled = self._approximate(residual)
            size, previous = np.vdot(residual, scaled), size
            direction = scaled + size / previous * direction
        return solution


def _solver(blocks: np.ndarray, damping: float | np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    damped = blocks + damping * np.eye(blocks.shape[1])
    if len(blocks) == 1:
        return lambda right: np.linalg.solve(damped[0], right.ravel()).reshape(right.shape)
    inverses = np.linalg.inv(damped)
    return lambda right: np.einsum("kij,kj->ki", inverses, right)


def minimise(
    likelihood: Likelihood, starts: list[np.ndarray], tolerance: float, tilt: np.ndarray | float = 0
) -> tuple[np.ndarray, float]:
    """The weights that minimise loss + <tilt, weights> to about `tolerance` nats, and that minimum."""

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, gradient = likelihood.loss(weights)
        return loss + float(np.sum(tilt * weights)), gradient + tilt, weights

    loss, gradient, weights = min(map(evaluate, starts), key=lambda point: point[0])
    caution = 0.01
    for _ in track(range(MAX_STEPS), "Fitting logistic regression"):
        curvature = Curvature(likelihood, weights, caution * float(np.linalg.norm(gradient)) + 1e-14)
        step = curvature.solve(-gradient, 0.1, 50)
        expected = -float(np.vdot(gradient, step))
        length, trial = 1.0, evaluate(weights + step)
        while trial[0] > loss - 1e-4 * length * expected:
            if length * expected < 1e-14:
                return weights, loss
            length /= 4
            trial = evaluate(weights + length * step)
        caution = min(caution / length**2, 1) if length < 1 else caution / 4
        # Along a direction that separates classes the loss keeps falling, so longer steps save many passes.
        while 1 <= length < 16 and np.vdot(trial[1], step) < -0.1 * expected:
            longer = evaluate(weights + 2 * length * step)
            if longer[0] >= trial[0]:
                break
            length, trial = 2 * length, longer
        loss, gradient, weights = trial
        if expected < tolerance:
            break
    return weights, loss


@dataclass(frozen=True)
class Certificate:
    """No weights have a mean training loss more than `gap` nats below the fit's.

    `attained` says that the optimum has finite weights, which it has not when some classes are separable.
    """

    gap: float
    attained: bool


def certify(likelihood: Likelihood, weights: np.ndarray, loss: float) -> Certificate:
    best = Certificate(loss, False)  # The labels themselves are such an A, of entropy 0.
    for cutoff in CUTOFFS:
        if best.gap < GOOD_GAP:
            break
        curvature = Curvature(likelihood, weights, 1e-13, cutoff)
        step, previous = np.zeros_like(weights), np.inf
        while True:
            entropy, residual, interior = likelihood.dual(weights, cutoff, step)
            worst = float(np.abs(residual).max())
            if worst < MAX_RESIDUAL and (step.any() or loss - entropy < GOOD_GAP):
                allowance = worst * float(np.abs(weights).sum())  # For the residual that rounding leaves.
                gap = max(0.0, loss - entropy) + allowance
                best = min(best, Certificate(gap, interior and not cutoff), key=lambda found: found.gap)
                break
            if worst > previous / 3:
                break
            step += curvature.solve(-residual, max(1e-4, 0.2 * MAX_RESIDUAL / worst), 300)
            previous = worst
    return best
