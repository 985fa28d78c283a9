"""Solving with the Hessian of a logistic regression: exactly where it is small, else by conjugate gradients."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from infobound.models.logistic.likelihood import Likelihood
from infobound.models.logistic.sparse_hessian import sparse_hessian

MAX_EXACT_PARAMETERS = 400
MAX_BLOCK_VALUES = 1 << 22
MAX_FACTORED_PARAMETERS = 5500
FACTORED_PRODUCTS = 40

Operator = Callable[[np.ndarray], np.ndarray]


def conjugate_gradients(
    times: Operator, inverse: Operator, right: np.ndarray, reduction: float, max_products: int
) -> tuple[np.ndarray, bool]:
    """Solve `times(x) = right`, and say whether the residual shrank by `reduction`. `inverse` may be inexact."""
    solution, residual, wanted = np.zeros_like(right), right.copy(), reduction * np.abs(right).max()
    direction, image, curvature = solution, solution, 1.0
    for _ in range(max_products):
        if np.abs(residual).max() <= wanted:
            break
        scaled = inverse(residual)
        direction = scaled - np.vdot(scaled, image) / curvature * direction
        image = times(direction)
        if not (curvature := float(np.vdot(direction, image))) > 0:
            break
        length = np.vdot(residual, direction) / curvature
        solution += length * direction
        residual -= length * image
    return solution, bool(np.abs(residual).max() <= wanted)


def _block_inverse(blocks: np.ndarray, damping: np.ndarray) -> Operator:
    inverses = np.linalg.inv(blocks + damping[:, None] * np.eye(blocks.shape[1]))
    return lambda right: (inverses @ right[:, :, None])[:, :, 0]


class _PairModel:
    """A likeness of the Hessian whose products need no traces.

    The Hessian is the sum over pairs of classes of (e_k - e_l)(e_k - e_l)' times E[p_k p_l x x']. Here each such
    term is c_kl ((a_k + a_l)(a_k + a_l)' + S): where two classes compete, the traces lie midway, with one spread.
    It captures what the diagonal blocks miss, that neighbouring classes can move together at little cost.
    """

    def __init__(self, blocks: np.ndarray, coupling: np.ndarray, damping: np.ndarray) -> None:
        classes, width, _ = blocks.shape
        self.coupling, self.damping = coupling - np.diag(coupling.diagonal()), damping
        self.degrees = self.coupling.sum(axis=1, keepdims=True)
        ridge = 1e-6 * self.degrees + damping
        self.halves = halves = np.linalg.solve(
            self.coupling + np.diagflat(self.degrees + ridge), blocks[:, 0]
        )
        own, cross = (halves[:, :, None] * other[:, None] for other in (halves, self.coupling @ halves))
        others = (self.coupling @ own.reshape(classes, -1)).reshape(classes, width, width)
        midway = self.degrees[:, None] * own + cross + cross.swapaxes(1, 2) + others
        self.spread = (blocks - midway).sum(axis=0) / self.degrees.sum()
        self.block_inverse = _block_inverse(midway + self.degrees[:, None] * self.spread, damping)
        # The products over all pairs are in float32, without the pairs so weak that they would be subnormal.
        self._pairs = np.where(self.coupling > 1e-18, self.coupling, 0).astype(np.float32)

    def times(self, direction: np.ndarray) -> np.ndarray:
        size = np.abs(direction).max()
        moves, halves = (direction / size).astype(np.float32), self.halves.astype(np.float32)
        # For each pair of classes, how far the direction moves their logits apart midway between them.
        own = (moves * halves).sum(axis=1, keepdims=True)
        ones = np.ones_like(own)
        flows = np.hstack([moves, halves, own, ones]) @ np.hstack([halves, -moves, ones, -own]).T
        flows *= self._pairs
        midway = flows @ ones * halves + flows @ halves
        around = (self.degrees * moves - self._pairs @ moves) @ self.spread
        return size * (midway + around) + self.damping * direction

    def improve(self, block_inverse: Operator, right: np.ndarray) -> np.ndarray:
        """The true blocks' answer, plus what the model's own blocks miss of the model's answer."""
        plain = block_inverse(right)
        solved, _ = conjugate_gradients(self.times, self.block_inverse, right, 0.02, 10)
        improved = plain + solved - self.block_inverse(right)
        return improved if np.vdot(right, improved) > 0.25 * np.vdot(right, plain) else plain


def _exact_inverse(likelihood: Likelihood, weights: np.ndarray, damping: float, cutoff: float) -> Operator:
    classes, width = weights.shape
    # Adding one vector to every class changes nothing. Giving that direction curvature fixes it at 0.
    fixed = np.tile(np.eye(width) / classes, (classes, classes))
    damped = likelihood.hessian(weights, cutoff) + fixed + damping * np.eye(weights.size)
    factors, pivots, _ = lapack.dgetrf(damped.T, overwrite_a=True)
    return lambda right: lapack.dgetrs(factors, pivots, right.ravel())[0].reshape(right.shape)


def _rough_inverse(likelihood: Likelihood, weights: np.ndarray, damping: float, cutoff: float) -> Operator:
    classes, width = weights.shape
    if width > 128 or classes * width**2 > MAX_BLOCK_VALUES:
        diagonal = likelihood.class_hessians(weights, cutoff, full=False)[0] + damping
        return lambda right: right / diagonal
    # The model pays only where its products cost far less than those on the traces.
    coupled = likelihood.large and 2 < classes <= min(likelihood.rows // 128, 128 * width, 1024)
    blocks, coupling = likelihood.class_hessians(weights, cutoff, full=True, coupled=coupled)
    dampings = damping + 1e-6 * np.trace(blocks, axis1=1, axis2=2)[:, None] / width  # For the rounding.
    inverse = _block_inverse(blocks, dampings)
    return functools.partial(_PairModel(blocks, coupling, dampings).improve, inverse) if coupled else inverse


def _sparse_inverse(likelihood: Likelihood, weights: np.ndarray, damping: float, cutoff: float) -> Operator:
    hessian = sparse_hessian(likelihood.blocks(), weights, cutoff).reshape(weights.size, -1)
    diagonal = np.einsum("ii->i", hessian)
    diagonal += damping * likelihood.rows + 1e-11 * diagonal + 1e-15 * diagonal.max()  # For the rounding.
    factor, failed = lapack.dpotrf(hessian.T, overwrite_a=True, clean=False)
    if failed:
        return _rough_inverse(likelihood, weights, damping, cutoff)

    def inverse(right: np.ndarray) -> np.ndarray:
        solved = lapack.dpotrs(factor, (right - right.mean(axis=0)).ravel())[0].reshape(right.shape)
        return likelihood.rows * (solved - solved.mean(axis=0))  # Moving all classes alike changes nothing.

    return inverse


def _patience(likelihood: Likelihood) -> float:
    """How many products with a cheap preconditioner cost about as much as factoring the whole Hessian."""
    parameters = math.prod(likelihood.shape)
    if parameters > MAX_FACTORED_PARAMETERS:
        return math.inf
    assembly = 0 if parameters <= MAX_EXACT_PARAMETERS else likelihood.shape[1]
    return 12 + assembly + parameters**3 / (6 * likelihood.rows * parameters + 1e8)


class Curvature:
    """Solves (Hessian + damping) x = b at some weights. An `inverse` from weights nearby may precondition it."""

    def __init__(
        self,
        likelihood: Likelihood,
        weights: np.ndarray,
        damping: float,
        cutoff: float = 0,
        inverse: Operator | None = None,
    ) -> None:
        self._at = likelihood, weights, damping, cutoff
        self._small, self._factored = weights.size <= MAX_EXACT_PARAMETERS, False
        if (self._small and (cutoff or not likelihood.large)) or (
            likelihood.stiff and _patience(likelihood) < math.inf
        ):
            self._factor()
        else:
            self.inverse = inverse or _rough_inverse(*self._at)

    def _factor(self) -> None:
        self.inverse, self._factored = (_exact_inverse if self._small else _sparse_inverse)(*self._at), True

    def solve(self, right: np.ndarray, reduction: float, max_products: int) -> np.ndarray:
        """A solution whose residual has shrunk by `reduction`, or the best after `max_products`."""
        likelihood, weights, damping, cutoff = self._at
        if self._factored and self._small:
            return self.inverse(right)
        hessian = likelihood.hessian_operator(weights, cutoff)
        patience = math.inf if self._factored else _patience(likelihood)
        solution, converged = conjugate_gradients(
            lambda direction: hessian(direction) + damping * direction,
            self.inverse,
            right,
            reduction,
            int(min(max_products, FACTORED_PRODUCTS if self._factored else patience)),
        )
        if converged or patience > max_products:
            return solution
        likelihood.stiff = True
        self._factor()
        return self.solve(right, reduction, max_products)
