"""What theory says of each model: one claim for each theorem that applies, as a function of the traces."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from infobound.data.labels import Law, binomial_law, uniform_law
from infobound.errors import DataError
from infobound.leakage import theorems
from infobound.leakage.theorems.templates import Covariance
from infobound.results import LN2, Guarantee

MAX_DEGREE = 16
REGRET, SHORTFALL, GAP = "MI - PI", "LI - PI", "|TI - PI|"
NORMS = "--trace-norm, --weight-norm"
EXACT_FIT = "an exact maximiser of TI"
COVARIANCES: dict[str, Covariance] = {"pooled": "pooled", "diagonal": "diagonal", "gaussian": "full"}

Curve = Callable[[int], float]


@dataclass(frozen=True)
class Scenario:
    """The checked arguments of `plan`."""

    classes: int
    dimensions: int
    prior: str
    delta: float
    logit_bound: float
    trace_norm: float | None
    weight_norm: float | None
    pseudo_dimension: float | None
    hidden: tuple[int, ...]
    weights: int | None
    layers: int | None
    resolution: int
    bins: int | None
    distance: float | None

    @functools.cached_property
    def law(self) -> Law:
        return (
            uniform_law(np.arange(self.classes))
            if self.prior == "uniform"
            else binomial_law(self.classes - 1)
        )

    def counts(self, traces: int) -> np.ndarray:
        """The traces of each class, rounded down."""
        if self.prior == "uniform":
            return np.full(self.classes, float(traces // self.classes))
        return np.floor(self.law.probabilities * float(traces))


@dataclass(frozen=True)
class Claim:
    """`bound` limits the `quantity`, in bits. Without one, `needs` names the options that it lacks.

    In practice the quantity is near `constant` / N bits, once N is well above `parameters`.
    """

    source: str
    quantity: str
    guarantee: Guarantee
    rate: str
    assumptions: str
    bound: Curve | None
    constant: float | None = None
    parameters: float = 0
    needs: str | None = None


def claims(model: str, scenario: Scenario) -> list[Claim]:
    if model in COVARIANCES:
        return list(_templates(COVARIANCES[model], scenario))
    if model in ("mlp", "histogram"):
        return list((_mlp if model == "mlp" else _histogram)(scenario))
    degree = re.fullmatch(r"lr([0-9]{1,2})", model)
    if degree and 1 <= int(degree[1]) <= MAX_DEGREE:
        return list(_logistic(int(degree[1]), scenario))
    raise DataError(
        f"The theorems do not cover the model {model!r}. Choose pooled, gaussian, diagonal, "
        f"lr1 to lr{MAX_DEGREE}, mlp or histogram."
    )


def _half_gap(parameters: float) -> float:
    """Wilks: with P free parameters, TI lies about this over N bits above the best, and PI as far below."""
    return parameters / (2 * LN2)


def _templates(covariance: Covariance, scenario: Scenario) -> Iterator[Claim]:
    d, law = scenario.dimensions, scenario.law.probabilities
    source, rate, shape, per_class = {
        "full": ("Cor. 5", "Q D^2 / N", "any covariances", d * (d + 3) // 2),
        "diagonal": ("Cor. 6", "Q D / N", "independent samples", 2 * d),
        "pooled": ("Thm 7, Markov", "D (Q + D) / N", "one covariance", d),
    }[covariance]
    parameters = (scenario.classes - 1) * per_class
    constant = _half_gap(parameters)
    assumptions = f"Gaussian classes with {shape}, each with its share of the traces"

    def expected(traces: int) -> float:
        return theorems.expected_template_regret(covariance, d, scenario.counts(traces), law)

    def likely(traces: int) -> float:
        return theorems.template_regret(covariance, d, scenario.counts(traces), scenario.delta, law)

    yield Claim("Thm 7", REGRET, "expectation", rate, assumptions, expected, constant, parameters)
    yield Claim(source, REGRET, "confidence", rate, assumptions, likely, constant, parameters)
    if covariance == "pooled" and scenario.classes == 2:
        distance = scenario.distance
        limit = None if distance is None else theorems.pooled_regret_limit(d, distance)
        apart = "a known Mahalanobis distance" if distance is None else f"Mahalanobis distance {distance:g}"
        assumptions = f"two equal Gaussian classes with one covariance, at {apart}; a limit for large N"
        needs = "--distance" if distance is None else None
        yield Claim(
            "Thm 11, Cor. 7", REGRET, "estimate", "D / N", assumptions, None, limit, parameters, needs
        )


def _general(pdim: float | None, size: str, parameters: float, scenario: Scenario) -> Iterator[Claim]:
    """Theorem 5 and Corollary 1, which need no assumption on the leakage."""
    family = "a known pseudo-dimension" if pdim is None else f"pseudo-dimension {pdim:,.15g}"
    assumptions = f"any leakage; logits within +-{scenario.logit_bound:g}; {family}"
    for source, quantity, theorem, halves, fit in (
        ("Thm 5", GAP, theorems.uniform_deviation, 2, ""),
        ("Cor. 1", SHORTFALL, theorems.learning_shortfall, 1, f"; {EXACT_FIT}"),
    ):
        bound, needs = None, "--pseudo-dimension"
        if pdim is not None:
            bound = functools.partial(
                theorem, pdim, scenario.classes, scenario.logit_bound, delta=scenario.delta
            )
        yield Claim(
            source,
            quantity,
            "confidence",
            f"sqrt({size} / N)",
            assumptions + fit,
            bound,
            halves * _half_gap(parameters),
            parameters,
            None if bound else needs,
        )


def _fast(
    source: str, size: str, family: str, theorem: Callable[..., float], parameters: float, scenario: Scenario
) -> Claim:
    """A corollary of Theorem 6."""
    r, s = scenario.trace_norm, scenario.weight_norm
    bound, norms = None, "bounded norms of traces and weights"
    if r is not None and s is not None:
        bound = functools.partial(theorem, scenario.classes, r, s, delta=scenario.delta)
        norms = f"trace norms up to {r:g} and weight norms up to {s:g}"
    assumptions = f"a true posterior that is {family}; {norms}; {EXACT_FIT}"
    constant, needs = _half_gap(parameters), None if bound else NORMS
    return Claim(source, REGRET, "confidence", f"{size} / N", assumptions, bound, constant, parameters, needs)


def _logistic(degree: int, scenario: Scenario) -> Iterator[Claim]:
    pdim = theorems.pseudo_dimension(scenario.dimensions, degree)
    parameters = (scenario.classes - 1) * pdim
    size = "Q D" if degree == 1 else f"Q D^{degree}"
    yield from _general(pdim, size, parameters, scenario)
    theorem = functools.partial(theorems.logistic_regret, scenario.dimensions, degree)
    source = {1: "Cor. 2", 2: "Cor. 3"}.get(degree, "Thm 6")
    yield _fast(source, size, f"a softmax of polynomials of degree {degree}", theorem, parameters, scenario)


def _mlp(scenario: Scenario) -> Iterator[Claim]:
    widths = (scenario.dimensions, *scenario.hidden)
    inner = sum(inputs * outputs for inputs, outputs in zip(widths, scenario.hidden, strict=False))
    weights, layers = scenario.weights or inner + widths[-1], scenario.layers or len(widths)
    shared = inner + sum(scenario.hidden) + (widths[-1] + 1) * (scenario.classes - 1)
    parameters = shared if scenario.weights is None else (scenario.classes - 1) * weights
    yield from _general(scenario.pseudo_dimension, "Q W L", parameters, scenario)
    family = (
        f"a softmax of separate ReLU networks without biases, each of {weights:,} weights in {layers} layers"
    )

    def theorem(classes: int, r: float, s: float, traces: int, delta: float) -> float:
        # The corollary needs S >= 1, and a class with a smaller S lies inside that one.
        return theorems.mlp_regret(weights, layers, classes, r, max(s, 1), traces, delta)

    yield _fast("Cor. 4", "Q W L", family, theorem, parameters, scenario)


def _histogram(scenario: Scenario) -> Iterator[Claim]:
    q, delta = scenario.classes, scenario.delta
    exponent = scenario.resolution * scenario.dimensions
    bins = scenario.bins or 1 << exponent
    counted = f"{scenario.bins:,}" if scenario.bins else f"2^{exponent}"
    constant = theorems.ehi_bias_limit(bins, q)
    bias = functools.partial(theorems.ehi_bias_bound, bins, q)
    cells = constant * 2 * LN2
    yield Claim(
        "Thm 1", "eHI - MI", "expectation", "B Q / N", f"any leakage in {counted} bins", bias, constant, cells
    )
    spread = functools.partial(theorems.ehi_concentration, delta=delta)
    yield Claim("Thm 2", "|eHI - E[eHI]|", "confidence", "sqrt(1 / N)", "any leakage in any bins", spread)
    shortfall = functools.partial(theorems.ehi_deviation, q, delta=delta)
    yield Claim(
        "Thm 2, one side", "MI - eHI", "confidence", "sqrt(1 / N)", "any leakage in any bins", shortfall
    )
