"""Proposals for the margin that an attacker leaves between N(+mu, Sigma) and N(-mu, Sigma).

Each is a direction w and a shift z, on the way to the least w' Sigma w / 2 - w . mu + epsilon |w|*, where
z = mu - Sigma w. None is trusted.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from infobound.robustness.geometry.covariance import Covariance

Proposals = Iterator[tuple[np.ndarray, np.ndarray]]


def newton_steps(mean: np.ndarray, spread: Covariance, epsilon: float) -> Proposals:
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


def interior_steps(mean: np.ndarray, spread: Covariance, epsilon: float, shared: bool) -> Proposals:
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
        step = _newton_system(spread, slack, price, mean - spread.times(weights), epsilon, shared)
        _, slack_step, price_step, reach = step(np.zeros_like(slack))
        predicted = ((slack + min(reach, 1) * slack_step) * (price + min(reach, 1) * price_step)).sum()
        target = (predicted / duality) ** 3 * duality / slack.size - min(reach, 1) * slack_step * price_step
        weight_step, slack_step, price_step, reach = step(target)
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


def _newton_system(
    spread: Covariance, slack: np.ndarray, price: np.ndarray, wanted: np.ndarray, epsilon: float, shared: bool
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """The linearised optimality conditions at one point, reduced to Sigma plus a diagonal."""
    upper, lower = price / slack
    total = upper + lower
    lean = (upper - lower) / total  # Near +1 or -1 where w is held at +t or -t.
    stiffness = 4 * upper * (lower / total)
    solve = spread.solver(total if shared else stiffness)
    if shared:  # The Schur complement of t, in a form whose large terms do not cancel.
        lag = solve(spread.times(lean))
        follow, curvature = lean - lag, stiffness.sum() + (total * lean) @ lag

    def step(target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The steps that aim slack * price at `target`, and how far along them both stay positive."""
        aimed = target / slack
        for_weights = wanted - (aimed[0] - aimed[1])
        if shared:
            t_step = (aimed.sum() - epsilon + follow @ for_weights) / curvature
            weight_step = solve(for_weights) + follow * t_step
        else:
            for_t = aimed.sum(axis=0) - epsilon
            weight_step = solve(for_weights + lean * for_t)
            t_step = for_t / total + lean * weight_step
        slack_step = np.array([t_step - weight_step, t_step + weight_step])
        price_step = aimed - price - price / slack * slack_step
        shrink = max(-(slack_step / slack).min(), -(price_step / price).min(), 1e-300)
        return weight_step, slack_step, price_step, 1 / shrink

    return step
