"""The Mahalanobis margin that an attacker leaves between N(+mu, Sigma) and N(-mu, Sigma):

    a = min over |z| <= epsilon of sqrt((mu - z)' Sigma^-1 (mu - z))
      = max over w of (w . mu - epsilon |w|*) / sqrt(w' Sigma w).

Any shift z limits a from above and any direction w from below. The norm only proposes them, and
`best_margin` does the judging.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from infobound.robustness.geometry.covariance import Covariance
from infobound.robustness.threats.threat import Threat

MAX_PROPOSALS = 300
TOLERANCE = 1e-13
TIE = 1e-14  # Within this, a later proposal wins.
SEPARATED = 40.0  # From this margin on, both losses round to 0.


@dataclass(frozen=True)
class Margin:
    """`direction` achieves the margin `low`, and after `shift` no classifier achieves more than `high`."""

    low: float
    high: float
    direction: np.ndarray
    shift: np.ndarray


def robust_mean(mean: np.ndarray, weights: np.ndarray, threat: Threat) -> float:
    """The mean of weights . x after the worst shift."""
    return float(weights @ mean - float(threat.epsilon) * threat.norm.dual_size(weights[None])[0])


def best_margin(mean: np.ndarray, spread: Covariance, threat: Threat) -> Margin:
    epsilon, origin = float(threat.epsilon), np.zeros_like(mean)
    saturation = threat.norm.size(mean[None])[0]
    if saturation <= epsilon:
        return Margin(0.0, 0.0, origin, mean.copy())
    if epsilon < 1e-60 * saturation:
        proposals = iter([(spread.solver(0.0)(mean), origin)])
    else:
        proposals = threat.norm.margin_proposals(mean, spread, epsilon)
    low, high, direction, shift, closed = 0.0, math.inf, origin, origin, 0
    with np.errstate(all="ignore"):  # A step that overflows is not finite, and ends the search.
        for weights, moved in itertools.islice(proposals, MAX_PROPOSALS):
            if not (np.isfinite(weights).all() and np.isfinite(moved).all()):
                break
            moved = threat.project(origin[None], moved[None])[0]
            # Projecting from far outside a small ball cancels, and may stop short of it.
            if (size := threat.norm.size(moved[None])[0]) > epsilon * (1 + TOLERANCE):
                moved *= epsilon / size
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
