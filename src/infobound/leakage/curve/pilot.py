"""What one fit of each model to all training traces says: its gap's law, the size of the leak, and the interval."""

import math
from dataclasses import replace
from statistics import NormalDist

from infobound.leakage.budget import USUAL
from infobound.leakage.curve.gap_law import GapLaw, constant_from_folds, fit_gap_law
from infobound.leakage.curve.narrowing import Bracketing, Narrowing, bracketing, narrowing
from infobound.leakage.findings import Claim, Kind, found, voiding
from infobound.leakage.limits.named_values import NamedValues
from infobound.leakage.limits.whole_trace.limit import WholeTrace
from infobound.leakage.profiling.credit import Fit, credits
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.profiling.validation import assess_together
from infobound.leakage.wording import clause
from infobound.models.base import Model
from infobound.results import Estimate
from infobound.results.findings import Finding

GAP_SHARE = 0.1
GAP_WITHOUT_LEAK = 0.01


class Pilot:
    """leak: the best PI that is plainly above 0 and the target's own, or 0. doubt: why a PI was not counted."""

    def __init__(self, campaign: Campaign, seed: int, width: float | None, ratio: float | None) -> None:
        self._campaign, self._seed, self._width, self._ratio = campaign, seed, width, ratio
        self._own_part = False
        self.leak, self.notes = 0.0, list[str]()
        self.doubt: Finding | None = None
        self.narrowing: Narrowing | None = None
        why = "that needs traces in line, labels beyond doubt, and the default models"
        self.bracketing = None if ratio is None else Bracketing(None, ratio, None, why)

    def add(self, model: Model, pi: Estimate, models: int) -> GapLaw:
        """`pi` is the model's at the curve's largest size, as one of so many `models`."""
        (study,) = self._campaign.studies_for(model)
        traces, constant, parts = study.narrowed(study.train), None, []
        if model.tags.chooses_samples:
            assessed, *parts = assess_together([replace(study, test=None)], model)[0]
            fitted, folded = assessed.fitted, assessed.held_out.scores.estimate(dependent=True)
            constant = constant_from_folds(len(traces), assessed.training.cumulants()[0] - folded.value)
        else:
            fitted = model.clone().learn(traces)
        fits = [Fit(study, fitted), *(Fit(study, part.fitted, True) for part in parts)]
        credit, *of_parts = credits(self._campaign, 0, fits, USUAL)
        if constant is not None and not voiding(Claim.LIMIT, [credit.doubt]):
            self._narrow(model, study, folded, constant)
        if credit.shared and parts:
            pi, credit = self._campaign.pi(parts[0].held_out.scores), of_parts[0]
        self._own_part |= bool(parts)
        self.doubt = self.doubt or credit.doubt
        counted = not credit.doubt and (parts or not (credit.shared and self._own_part))
        # Scores that sum to a small likelihood ratio show no leak, however alike they are.
        least = max(
            -NormalDist().inv_cdf(USUAL.split(models).miss) * pi.se, -math.log2(USUAL.miss) / len(traces)
        )
        if counted and pi.value - self._campaign.trends[0].clear_bits > least:
            self.leak = max(self.leak, pi.value)
            if self.narrowing and model.tags.only_products:
                reason = f"it has no upper limit, as {clause(found(Kind.SECOND_ORDER))}"
                self.narrowing = replace(self.narrowing, traces=None, reason=reason)
                self.bracketing = self.bracketing and replace(
                    self.bracketing, now=None, traces=None, reason=reason
                )
        self.notes += fitted.notes_
        return fit_gap_law(model, fitted, traces, self._seed, constant)

    def _narrow(self, model: Model, study: Study, pi: Estimate, constant: float) -> None:
        campaign, combines = self._campaign, self._campaign.combines
        limited = model.tags.needs_shares and self._ratio if combines else model.tags.whole_first_order
        if not limited or campaign.capture.out_of_line:
            return
        (cap,) = (NamedValues if combines else WholeTrace)(campaign).caps([study])
        if not combines:
            self.narrowing = narrowing(study.train, cap, pi, constant, study.prior.entropy, self._width)
        if self._ratio:
            self.bracketing = bracketing(len(study.train), cap, pi, constant, self._ratio)

    def default_gap(self) -> float:
        if self.leak:
            return float(f"{GAP_SHARE * self.leak:.2g}")
        return min(GAP_WITHOUT_LEAK, float(f"{GAP_SHARE * self.narrowing.now:.2g}") if self.narrowing else 1)
