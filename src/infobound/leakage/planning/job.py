"""How many profiling traces a model needs, from the theorems alone."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.checks import at_least, check_confidence, one_of, positive, whole
from infobound.data.labels import MAX_CLASSES
from infobound.errors import DataError
from infobound.leakage.planning.claims import Claim, Curve, Scenario, claims
from infobound.leakage.planning.result import MAX_TRACES, Plan, PlanRow
from infobound.results import Limit

MODELS = ("pooled", "diagonal", "gaussian", "lr1", "lr2", "mlp", "histogram")
MIN_TRACES = 10  # Every bound holds, and falls, from here on.
MAX_DIMENSIONS = 100_000
TRACES_PER_PARAMETER = 10  # With fewer, the 1/N law can be off by a large factor.


def plan(
    *,
    classes: int,
    dimensions: int,
    traces: float | Sequence[float] = (),
    slack: float | Sequence[float] = (),
    models: str | Sequence[str] = MODELS,
    prior: str = "uniform",
    confidence: float = 0.95,
    logit_bound: float = 5.0,
    trace_norm: float | None = None,
    weight_norm: float | None = None,
    pseudo_dimension: float | None = None,
    hidden: int | Sequence[int] = 100,
    weights: int | None = None,
    layers: int | None = None,
    resolution: int = 8,
    bins: int | None = None,
    distance: float | None = None,
) -> Plan:
    """Table 1 of Masure et al. in numbers: each proven bound, beside the practical 1/N estimate.

    Give `traces` to learn the slack in bits, or `slack` to learn the traces; either may be a list.

    classes, dimensions: Q, and the D samples that the model sees.
    models, confidence: the models to tabulate, and the level of the bounds that have one.
    prior: "uniform", or "binomial" for Hamming weights.
    logit_bound: V, the largest logit of the models that Theorem 5 and Corollary 1 cover.
    trace_norm, weight_norm: R and S, which Corollaries 2 to 4 need.
    pseudo_dimension: that of one MLP output, which Theorem 5 needs and Theorem 4 leaves unknown.
    hidden: the MLP's hidden widths. `weights` and `layers` replace the W and L that follow from them.
    resolution, bins: the histogram's bits a sample, or its number of bins in all.
    distance: the Mahalanobis distance between two classes, for Theorem 11.

    Returns a `Plan`.

    >>> ib.plan(classes=9, dimensions=10, slack=0.01, models="pooled").row("pooled", "Thm 7").traces
    10485
    """
    check_confidence(confidence)
    sizes = [whole("traces", count, MIN_TRACES, MAX_TRACES) for count in _listed(traces)]
    slacks = _listed(slack)
    for value in slacks:
        positive(slack=value)
    if not sizes and not slacks:
        raise DataError("Give the number of traces (--traces), or the slack in bits to reach (--slack).")
    scenario = Scenario(
        classes=whole("classes", classes, 2, MAX_CLASSES),
        dimensions=whole("dimensions", dimensions, 1, MAX_DIMENSIONS),
        prior=prior,
        delta=1 - confidence,
        logit_bound=logit_bound,
        trace_norm=trace_norm,
        weight_norm=weight_norm,
        pseudo_dimension=pseudo_dimension,
        hidden=tuple(whole("hidden", width, 1, 10**9) for width in _listed(hidden)),
        weights=None if weights is None else whole("weights", weights, 1, 10**15),
        layers=None if layers is None else whole("layers", layers, 1, 10_000),
        resolution=whole("resolution", resolution, 1, 32),
        bins=None if bins is None else whole("bins", bins, 1, MAX_TRACES),
        distance=distance,
    )
    _check(scenario)
    names = list(dict.fromkeys(_listed(models)))
    if not names:
        raise DataError(f"Name at least one model, such as {', '.join(MODELS)}.")
    stated = [(name, claim) for name in names for claim in claims(name, scenario)]
    row = functools.partial(_row, scenario.law.entropy, confidence)
    rows = [row(name, claim, traces=size) for size in sizes for name, claim in stated]
    rows += [row(name, claim, slack=float(value)) for value in slacks for name, claim in stated]
    settings = {"models": names, "traces": sizes, "slack": slacks, "confidence": confidence}
    settings |= {name: value for name, value in dataclasses.asdict(scenario).items() if name != "delta"}
    return Plan(rows=tuple(rows), entropy=scenario.law.entropy, settings=settings)


def traces_needed(bound: Curve, slack: float) -> int | None:
    """The fewest traces at which a falling `bound(traces)` is at most `slack`, or None beyond 1e18."""
    if _evaluate(bound, MAX_TRACES) > slack:
        return None
    too_few, enough = MIN_TRACES - 1, MAX_TRACES
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if _evaluate(bound, middle) <= slack else (middle, enough)
    return enough


def _listed(values: Any) -> list[Any]:
    return np.atleast_1d(np.array(values, object)).tolist()


def _check(scenario: Scenario) -> None:
    one_of("The prior", scenario.prior, ("uniform", "binomial"))
    if scenario.prior == "binomial" and scenario.classes > 129:
        raise DataError(
            "A binomial prior is that of a Hamming weight: a byte has 9 classes, and 129 is the limit."
        )
    if (scenario.trace_norm is None) != (scenario.weight_norm is None):
        raise DataError("The fast rates need both norms: give --trace-norm and --weight-norm together.")
    for name in ("logit_bound", "trace_norm", "weight_norm", "pseudo_dimension"):
        value = getattr(scenario, name)
        if value is not None and not 1e-30 <= value <= 1e30:
            raise DataError(f"{name} must be a positive number from 1e-30 to 1e30, not {value}.")
    if scenario.distance is not None:
        at_least(0, distance=scenario.distance)
        if scenario.classes != 2:
            raise DataError(f"The distance serves Theorem 11, which has 2 classes, not {scenario.classes}.")


def _evaluate(bound: Curve, traces: int) -> float:
    try:
        return bound(traces)
    except OverflowError:  # High powers of the norms.
        return math.inf


def _row(
    entropy: float,
    level: float,
    model: str,
    claim: Claim,
    traces: int | None = None,
    slack: float | None = None,
) -> PlanRow:
    """Answer for the given one of `traces` and `slack`."""
    estimated_slack = estimated_traces = proven = None
    if traces is not None:
        proven = None if claim.bound is None else _evaluate(claim.bound, traces)
        if claim.constant is not None and claim.constant / traces < entropy:
            estimated_slack = claim.constant / traces
    elif slack is not None:
        traces = None if claim.bound is None else traces_needed(claim.bound, slack)
        proven = None if traces is None else slack
        if claim.constant is not None and claim.constant / slack <= MAX_TRACES:
            estimated_traces = max(MIN_TRACES, math.ceil(claim.constant / slack))
    estimated_at = traces if slack is None else estimated_traces
    level_shown = level if claim.guarantee == "confidence" else None
    return PlanRow(
        model=model,
        source=claim.source,
        quantity=claim.quantity,
        guarantee=claim.guarantee,
        rate=claim.rate,
        assumptions=claim.assumptions,
        given="traces" if slack is None else "slack",
        traces=traces,
        slack=proven if slack is None else slack,
        limit=None if proven is None else Limit(proven, claim.guarantee, claim.assumptions, level_shown),
        vacuous=proven is not None and proven >= entropy,
        needs=claim.needs,
        estimated_slack=estimated_slack,
        estimated_traces=estimated_traces,
        rough=estimated_at is not None and estimated_at < TRACES_PER_PARAMETER * claim.parameters,
        constant=claim.constant,
        bound=None if claim.bound is None else functools.partial(_evaluate, claim.bound),
    )
