"""The Mahalanobis margin that an attacker leaves between N(+mu, Sigma) and N(-mu, Sigma):

    a = min over |z| <= epsilon of sqrt((mu - z)' Sigma^-1 (mu - z))
      = max over w of (w . mu - epsilon |w|*) / sqrt(w' Sigma w).

Any shift z limits a from above and any direction w from below. The solvers only propose them, by minimising
w' Sigma w / 2 - w . mu + epsilon |w|*, at whose optimum z = mu - Sigma w. `best_margin` does the judging.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.threats.threat import Threat

MAX_PROPOSALS = 300
TOLERANCE = 1e-13
TIE = 1e-14  # Within this, a later proposal wins.
SEPARATED = 40.0  # From this margin on, both losses round to 0.

Proposals = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Margin:
    """`direction` achieves the margin `low`, and after `shift` no classifier achieves more than `high`."""

    low: float
    high: float
    direction: np.ndarray
    shift: np.ndarray


def robust_mean(mean: np.ndarray, weights: np.ndarray, threat: Threat) -> float:
    """The mean of weights . x after the worst shift."""
    return float(weights @ mean - float(threat.epsilon) * threat.dual_norm(weights[None])[0])


def best_margin(mean: np.ndarray, spread: Covariance, threat: Threat) -> Margin:
    epsilon, origin = float(threat.epsilon), np.zeros_like(mean)
    saturation = threat.size(mean[None])[0]
    if saturation <= epsilon:
        return Margin(0.0, 0.0, origin, mean.copy())
    if epsilon < 1e-60 * saturation:
        proposals: Proposals = iter([(spread.solver(0.0)(mean), origin)])
    elif threat.norm == "l2":
        proposals = _newton_steps(mean, spread, epsilon)
    else:
        proposals = _interior_steps(mean, spread, epsilon, shared=threat.norm == "l1")
    low, high, direction, shift, closed = 0.0, math.inf, origin, origin, 0
    with np.errstate(all="ignore"):  # A step that overflows is not finite, and ends the search.
        for weights, moved in itertools.islice(proposals, MAX_PROPOSALS):
            if not (np.isfinite(weights).all() and np.isfinite(moved).all()):
                break
            moved = threat.project(origin[None], moved[None])[0]
            if (allowed := spread.mahalanobis(mean - moved)) <= high * (1 + TIE):
                high, shift = allowed, moved
            reached = np.divide(robust_mean(mean, weights, threat), spread.deviation(weights))
            if reached > low * (1 - TIE):
                low, direction = float(reached), weights
            # The gap is of second order in the error of the shift, so one more proposal follows its closing.
            closed += high - low <= TOLERANCE * (1 + low)
            if closed == 2 or (low > SEPARATED and high == math.inf):
                break
    return Margin(min(low, high), high, direction, shift)


def _newton_steps(mean: np.ndarray, spread: Covariance, epsilon: float) -> Proposals:
    """For l2 the shift is z = (I + s Sigma)^-1 mu, for the s with |z| = epsilon.

    1 / |z| is concave in s, so Newton's method climbs from 0 to the root without passing it.
    """
    s, shift, pull = 0.0, mean, spread.times(mean)
    while True:
        size = np.linalg.norm(shift)
        step = (size / epsilon - 1) * size**2 / (shift @ pull)
        yield shift, shift
        if not 1e-16 * s < step < math.inf:
            return
        s += step
        solve = spread.solver(1 / s)
        shift = solve(mean) / s
        pull = solve(spread.times(shift)) / s


def _interior_steps(mean: np.ndarray, spread: Covariance, epsilon: float, shared: bool) -> Proposals:
    """Mehrotra's interior-point method, with epsilon |w|* written as epsilon sum(t) for -t <= w <= t.

    An l1 attacker has one t that all dimensions share, and an linf attacker one for each. The rows of `slack`
    are t - w and t + w, and the difference of their multipliers, the rows of `price`, is the shift.
    """
    weights = np.zeros_like(mean)
    yield spread.solver(0.0)(mean), weights
    typical = np.linalg.norm(mean / spread.units) / spread.units
    slack = np.tile(np.full_like(typical, typical.max()) if shared else typical, (2, 1))
    price = np.full_like(slack, epsilon / (2 * len(mean) if shared else 2))
    while (duality := (slack * price).sum()) > 1e-24 * abs(weights @ mean):
        system = _NewtonSystem(spread, slack, price, mean - spread.times(weights), epsilon, shared)
        _, slack_step, price_step, reach = system.step(np.zeros_like(slack))
        predicted = ((slack + min(reach, 1) * slack_step) * (price + min(reach, 1) * price_step)).sum()
        target = (predicted / duality) ** 3 * duality / slack.size - min(reach, 1) * slack_step * price_step
        weight_step, slack_step, price_step, reach = system.step(target)
        length = min(1.0, 0.99 * reach)
        weights, slack = _reconciled(weights + length * weight_step, slack + length * slack_step, shared)
        price = price + length * price_step
        # The two forms of the shift agree in the end. The first is ahead, the second keeps more digits.
        yield weights, price[0] - price[1]
        yield weights, mean - spread.times(weights)


def _reconciled(weights: np.ndarray, slack: np.ndarray, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    """Undo the drift between weights and slacks, which rounding causes and shrinking magnifies.

    Of a weight and its tighter slack, the smaller is known better, so the other follows from it.
    """
    t, tight = slack.mean() if shared else slack.mean(axis=0), slack.min(axis=0)
    held = tight < t / 2
    weights = np.where(held, np.sign(slack[1] - slack[0]) * (t - tight), weights.clip(-t / 2, t / 2))
    return weights, np.where(held & (slack == tight), slack, [t - weights, t + weights])


class _NewtonSystem:
    """The linearised optimality conditions at one point, reduced to Sigma plus a diagonal."""

    def __init__(
        self,
        spread: Covariance,
        slack: np.ndarray,
        price: np.ndarray,
        wanted: np.ndarray,
        epsilon: float,
        shared: bool,
    ) -> None:
        self.slack, self.price, self.wanted, self.epsilon, self.shared = slack, price, wanted, epsilon, shared
        upper, lower = price / slack
        self.total = upper + lower
        self.lean = (upper - lower) / self.total  # Near +1 or -1 where w is held at +t or -t.
        stiffness = 4 * upper * (lower / self.total)
        self.solve = spread.solver(self.total if shared else stiffness)
        if shared:  # The Schur complement of t, in a form whose large terms do not cancel.
            self.lag = self.solve(spread.times(self.lean))
            self.curvature = stiffness.sum() + (self.total * self.lean) @ self.lag

    def step(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The steps that aim slack * price at `target`, and how far along them both stay positive."""
        aimed = target / self.slack
        for_weights = self.wanted - (aimed[0] - aimed[1])
        if self.shared:
            follow = self.lean - self.lag
            t_step = (aimed.sum() - self.epsilon + follow @ for_weights) / self.curvature
            weight_step = self.solve(for_weights) + follow * t_step
        else:
            for_t = aimed.sum(axis=0) - self.epsilon
            weight_step = self.solve(for_weights + self.lean * for_t)
            t_step = for_t / self.total + self.lean * weight_step
        slack_step = np.array([t_step - weight_step, t_step + weight_step])
        price_step = aimed - self.price - self.price / self.slack * slack_step
        shrink = max(-(slack_step / self.slack).min(), -(price_step / self.price).min(), 1e-300)
        return weight_step, slack_step, price_step, 1 / shrink
