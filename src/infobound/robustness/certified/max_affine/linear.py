"""The best linear classifier under attack. Its worst-case loss is convex, so L-BFGS finds it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import expit

from infobound.robustness.certified.max_affine.model import MaxAffine
from infobound.robustness.certified.max_affine.region import Standardised
from infobound.robustness.certified.max_affine.replies import worst_replies
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import ordered_map, single_threaded_blas, spans

SMOOTHING = (0.3, 0.03, 3e-3, 3e-4, 3e-5)  # In logits. Each stage starts where the last one ended.
STAGE_STEPS = 1000
SEPARATED = 1e-3  # Below this loss the attacked classes do not overlap, and the weights would grow for ever.
NO_GAIN = 1e-4
CHUNK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class LinearFit:
    """`objective` is the loss after each step. `hopeless`: no linear model gains `NO_GAIN` on a constant."""

    model: MaxAffine
    objective: np.ndarray
    hopeless: bool
    converged: bool


class _Objective:
    """The mean smoothed loss and its gradient, in one flat vector of evenly scaled weights and biases."""

    def __init__(self, data: Standardised, weight_decay: float) -> None:
        self.data, self.decay = data, weight_decay / data.unit**2
        self.chunks = spans(len(data.x), max(16, CHUNK_VALUES // data.x.shape[1]))

    def unpack(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = flat.reshape(len(self.data.prior), -1)
        return table[:, :-1] / self.data.spreads, table[:, -1] + np.log(self.data.prior)

    def _chunk(self, weights: np.ndarray, biases: np.ndarray, softness: float, rows: slice) -> tuple:
        x, labels = self.data.x[rows], self.data.labels[rows]
        attacked, odds, shares = worst_replies(x, labels, weights, biases, self.data.region, softness)
        shares[np.arange(len(x)), labels] = -1
        shares *= expit(odds)[:, None]
        return np.logaddexp(0, odds).sum(), shares.T @ attacked, shares.sum(0)

    def __call__(self, flat: np.ndarray, softness: float) -> tuple[float, np.ndarray]:
        weights, biases = self.unpack(flat)
        parts = ordered_map(
            functools.partial(self._chunk, weights, biases, softness), self.chunks, local=True
        )
        loss, by_weight, by_bias = (sum(each) / len(self.data.x) for each in zip(*parts, strict=True))
        by_weight = (by_weight + self.decay * weights) / self.data.spreads
        return loss + self.decay * np.square(weights).sum() / 2, np.column_stack([by_weight, by_bias]).ravel()


@single_threaded_blas
def fit_linear(
    x: np.ndarray,
    labels: np.ndarray,
    threat: Threat,
    weight_decay: float = 0.0,
    after_stage: Callable[[MaxAffine, int], None] = lambda model, steps: None,
    follow: Callable[[Iterable[float], int], Iterable[float]] = lambda stages, total: stages,
) -> LinearFit:
    """Minimise the worst-case cross-entropy of a linear model, plus `weight_decay` |weights|^2 / 2.

    x: points x features, in units of x / scale. labels: from 0, with every class present.
    after_stage, follow: are shown the model and the steps so far; and the stages, for a progress bar.

    The attacker is charged a little for the length of its move, less in each stage. That makes the loss
    smooth and never raises it, so a smoothed minimum near H(Y) shows that the true one is no lower.
    """
    data = Standardised.of(x, labels, threat, np.float64)
    objective, entropy = _Objective(data, weight_decay), -data.prior @ np.log(data.prior)
    flat, losses = np.zeros(len(data.prior) * (x.shape[1] + 1)), list[float]()

    _, _, epsilon, order = data.region
    longest = epsilon**2 * (x.shape[1] if order == np.inf else 1) or 1.0  # The longest move, squared.

    def record(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun)
        if losses[-1] < SEPARATED and not weight_decay:
            raise StopIteration

    def model() -> MaxAffine:
        weights, biases = objective.unpack(flat)
        return MaxAffine.of(weights[:, None] / data.unit, biases[:, None], data.centre)

    for smoothing in follow(SMOOTHING, len(SMOOTHING)):
        options = {"maxiter": STAGE_STEPS, "maxcor": 30, "ftol": max(1e-9, smoothing * 1e-5), "gtol": 1e-8}
        softness = 2 * smoothing / longest
        found = minimize(objective, flat, softness, "L-BFGS-B", True, callback=record, options=options)
        hopeless = found.fun > entropy - NO_GAIN and not weight_decay and found.nit < STAGE_STEPS
        flat = np.zeros_like(flat) if hopeless else found.x
        losses += [entropy] if hopeless else [] if found.nit else [found.fun]
        after_stage(model(), len(losses))
        if hopeless:
            break
    return LinearFit(model(), np.array(losses), bool(hopeless), found.nit < STAGE_STEPS)
