"""Theorems 3, 5 and 6 and Corollaries 1 to 4: models that maximise the training information exactly.

The paper states these in nats. The functions return bits.
"""

import math

from infobound.checks import at_least, positive, surprise
from infobound.results import LN2


def pseudo_dimension(dimensions: int, degree: int) -> int:
    """Theorem 3: polynomials of this degree in D variables have the pseudo-dimension C(D + k, k)."""
    at_least(1, dimensions=dimensions, degree=degree)
    return math.comb(dimensions + degree, degree)


def _loss_range(logit_bound: float, classes: int) -> float:
    """Lemma 8: the largest log-loss, in nats, when every logit is within +-V."""
    at_least(2, classes=classes)
    return 2 * logit_bound + math.log(classes)


def uniform_deviation(pdim: float, classes: int, logit_bound: float, traces: int, delta: float) -> float:
    """Theorem 5, derived again: at probability 1 - delta, |TI - PI| is at most this for the whole class.

    Each class's logit comes from a family of pseudo-dimension `pdim` and stays within +-V. Symmetrisation, a
    cover at epsilon / 8 and Haussler's bound on its size give, with b = 2 V + ln Q,

        N epsilon^2 / (32 b^2) = ln(4 / delta) + Q (1 + ln(pdim + 1)) + pdim Q ln(32 e V Q / epsilon).
    """
    from scipy.special import wrightomega

    at_least(1, pdim=pdim, traces=traces)
    positive(logit_bound=logit_bound)
    half = pdim * classes / 2
    log_slope = math.log(traces / 32 / half) - 2 * math.log(_loss_range(logit_bound, classes))
    fixed = math.log(4) + surprise(delta) + classes * (1 + math.log(pdim + 1))
    level = fixed / half + 2 * math.log(32 * math.e * logit_bound * classes)
    # With u = slope * epsilon^2 the equation is u + ln u = level + ln(slope).
    return math.sqrt(wrightomega(level + log_slope)) * math.exp(-log_slope / 2) / LN2


def uniform_deviation_as_proved(
    pdim: float, classes: int, logit_bound: float, traces: int, delta: float
) -> float:
    """Theorem 5 as the paper's appendix derives it: its statement with max(-eta, 0) in place of eta.

    It needs V >= 1/2. Where it says anything, `uniform_deviation` is smaller.
    """
    at_least(1, pdim=pdim, traces=traces)
    at_least(0.5, logit_bound=logit_bound)
    span, size = _loss_range(logit_bound, classes), pdim * classes
    h = math.log(math.e * span * classes**1.5) + math.log(math.e * pdim + 1) / pdim + LN2 / size
    eta = math.log(64 * span**2 / traces) + math.log(size * h + surprise(delta))
    return 8 * span * math.sqrt((surprise(delta) + size * (h + max(-eta, 0) / 2)) / traces) / LN2


def learning_shortfall(pdim: float, classes: int, logit_bound: float, traces: int, delta: float) -> float:
    """Corollary 1: LI - PI <= 2 epsilon for the TI maximiser. In the same event |TI - LI| <= epsilon."""
    return 2 * uniform_deviation(pdim, classes, logit_bound, traces, delta)


def fast_rate_regret(
    parameters: float, lipschitz: float, diameter: float, log_ratio_bound: float, traces: int, delta: float
) -> float:
    """Theorem 6: MI - PI <= (8 B (P ln(16 U T N) + ln(1 / delta)) + 1) / N nats, at probability 1 - delta.

    The P parameters lie in a convex set of diameter T that holds the true posterior p. The log-loss is
    U-Lipschitz in them, and |ln(m / p)| <= B. As precautions B counts as at least 1, and the logarithm, which
    is that of a cover's size, as at least 0.
    """
    at_least(5, traces=traces)
    positive(parameters=parameters, lipschitz=lipschitz, diameter=diameter, log_ratio_bound=log_ratio_bound)
    cover = max(math.log(16 * traces) + math.log(lipschitz) + math.log(diameter), 0)
    return (8 * max(log_ratio_bound, 1) * (parameters * cover + surprise(delta)) + 1) / traces / LN2


def polynomial_logit_bound(degree: int, trace_norm: float, weight_norm: float) -> float:
    """The largest logit of a polynomial, written as a tensor of norm S applied to k copies of (trace, 1)."""
    positive(trace_norm=trace_norm, weight_norm=weight_norm)
    return math.hypot(trace_norm, 1) ** degree * weight_norm


def logistic_regret(
    dimensions: int,
    degree: int,
    classes: int,
    trace_norm: float,
    weight_norm: float,
    traces: int,
    delta: float,
) -> float:
    """Corollaries 2 and 3: Theorem 6 for logistic regression, with P = (D + 1)^k Q.

    R bounds the norm of every trace, and S that of each class's weights. The paper has k = 1 and 2; its proof
    carries over to any k with rho = (R^2 + 1)^(k / 2).
    """
    at_least(1, dimensions=dimensions, degree=degree)
    logit_bound = polynomial_logit_bound(degree, trace_norm, weight_norm)
    span, root = _loss_range(logit_bound, classes), math.sqrt(classes)
    parameters = float(dimensions + 1) ** degree * classes
    return fast_rate_regret(
        parameters, root * logit_bound / weight_norm, 2 * root * weight_norm, span, traces, delta
    )


def mlp_regret(
    weights: int, layers: int, classes: int, trace_norm: float, weight_norm: float, traces: int, delta: float
) -> float:
    """Corollary 4: Theorem 6 for Q separate ReLU networks without biases, each of W weights and L layers.

    R bounds the norm of every trace, and S >= 1 the Frobenius norm of each layer.
    """
    at_least(1, weights=weights, layers=layers, weight_norm=weight_norm)
    at_least(2, classes=classes)
    positive(trace_norm=trace_norm)
    lipschitz = math.sqrt(classes) * trace_norm * float(weight_norm) ** layers
    diameter = 2 * weight_norm * classes * layers
    return fast_rate_regret(weights * classes, lipschitz, diameter, lipschitz * diameter, traces, delta)
