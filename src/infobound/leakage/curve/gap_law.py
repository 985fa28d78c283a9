"""The law that TI - PI is about a constant over the number of traces, and that constant from one fit."""

import math
from dataclasses import dataclass

import numpy as np

from infobound.checks import positive
from infobound.errors import DataError
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.profiling import validation
from infobound.models.base import Model
from infobound.results import LN2
from infobound.statistics.labelled import Labelled

# The pilot traces needed for each parameter. Nearly separable classes blow up a regression's gap.
REGRESSION_PILOT = 10
OTHER_PILOT = 2
GAP_ROWS = 50_000


@dataclass(frozen=True)
class TraceCount:
    """An estimate of the profiling traces that bring TI - PI down to `gap` bit, with a range."""

    gap: float
    traces: int
    low: int
    high: int


@dataclass(frozen=True)
class GapLaw:
    """TI - PI in bits is about `constant` / N. One fit's gap strays within `low` / N and `high` / N.

    `doubt` says why the pilot is no basis for extrapolation, if it is not.
    """

    constant: float
    low: float
    high: float
    doubt: str | None

    def traces_for(self, gap: float) -> TraceCount:
        positive(gap=gap)
        if self.doubt:
            raise DataError(f"No extrapolation is possible: {self.doubt}.")
        return TraceCount(gap, *(math.ceil(value / gap) for value in (self.constant, self.low, self.high)))


def _paired_constant(model: Model, fitted: Model, pilot: Labelled, seed: int) -> float:
    """From TI and PI on the same traces, whose noise cancels. An independent PI would swamp the gap."""
    # Each trace's own gap is a sample of the mean gap, so a part of a large pilot is enough.
    some = (
        pilot
        if len(pilot) <= GAP_ROWS
        else pilot.take(np.sort(np.random.default_rng(seed).choice(len(pilot), GAP_ROWS, replace=False)))
    )
    if (left_out := validation.leave_one_out(fitted, some)) is not None:
        return len(pilot) * (fitted.training_scores(some).cumulants()[0] - left_out.scores.cumulants()[0])
    ti = fitted.training_scores(pilot).cumulants()[0]
    folds = validation.DEFAULT_FOLDS
    held_out = validation.cross_validate(
        model, validation.fold_subsets(Dependence(len(pilot), None, False, ()), folds, seed), lambda _: pilot
    )
    return constant_from_folds(len(pilot), ti - held_out.scores.cumulants()[0])


def constant_from_folds(rows: int, gap: float) -> float:
    """Half the gap lies on the side of PI, and that half is larger for a fit to part of the traces."""
    folds = validation.DEFAULT_FOLDS
    return max(0.0, rows * gap / (0.5 + 0.5 * folds / (folds - 1)))


def _has_learnt(fitted: Model, pilot: Labelled, constant: float) -> bool:
    """A network that stopped at the prior has a tiny gap, which says nothing of what it could learn."""
    ti = fitted.training_scores(pilot).estimate()
    return ti.value - constant / len(pilot) > 2 * ti.se


def fit_gap_law(
    model: Model, fitted: Model, pilot: Labelled, seed: int, measured: float | None = None
) -> GapLaw:
    """`fitted` is `model` fitted to the `pilot`. `measured` is the constant, if folds have given it already."""
    if (parameters := fitted.parameter_count(pilot)) is not None:
        constant, needed = parameters.effective / LN2, REGRESSION_PILOT * parameters.free
    else:
        constant = max(0.0, _paired_constant(model, fitted, pilot, seed)) if measured is None else measured
        needed = math.ceil(OTHER_PILOT * constant * LN2)
    doubt = None
    if len(pilot) < needed:
        doubt = (
            f"a pilot of {len(pilot):,} traces is too small for {fitted.name}, which needs {needed:,} or more"
        )
    elif (
        (counts := pilot.counts()).min() < 2
        and not fitted.tags.chooses_samples
        and pilot.prior[counts < 2].sum() > 0.01
    ):
        doubt = (
            f"a pilot of {len(pilot):,} traces is too small: {(counts < 2).sum():,} classes have under two"
        )
    elif constant == 0 or (not fitted.tags.logit_degree and not _has_learnt(fitted, pilot, constant)):
        doubt = f"{fitted.name} has learnt too little from the pilot for its gap to follow the law"
    # The gap of one fit with P parameters is about chi-squared with P degrees of freedom. Without a
    # polynomial family the model's own size changes with N, so the law is rougher.
    spread = 1.96 * math.sqrt(2 / max(constant * LN2, 2) + (0.1 if fitted.tags.logit_degree else 0.5) ** 2)
    return GapLaw(constant, constant * math.exp(-spread), constant * math.exp(spread), doubt)
