"""What one fit of each model to all training traces says: its gap's law, the size of the leak, and the interval."""

import math
from dataclasses import replace
from statistics import NormalDist

from infobound.leakage.curve.gap_law import GapLaw, constant_from_folds, fit_gap_law
from infobound.leakage.curve.narrowing import MISS, Narrowing, narrowing
from infobound.leakage.profiling.credit import Credits
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.validation import assess_together
from infobound.leakage.whole_trace.limit import WholeTraceLimits
from infobound.models.base import Model
from infobound.results import Estimate

GAP_SHARE = 0.1
GAP_WITHOUT_LEAK = 0.01


class Pilot:
    """leak: the best PI that is plainly above 0 and the target's own, or 0. doubt: why a PI was not counted."""

    def __init__(self, campaign: Campaign, seed: int, width: float | None) -> None:
        self._campaign, self._seed, self._width = campaign, seed, width
        self._credits = Credits(campaign, 0)
        self._own_part = False
        self.leak, self.notes = 0.0, list[str]()
        self.doubt: str | None = None
        self.narrowing: Narrowing | None = None

    def add(self, model: Model, pi: Estimate, models: int) -> GapLaw:
        """`pi` is the model's at the curve's largest size, as one of so many `models`."""
        (study,) = self._campaign.studies_for(model)
        traces, constant, parts = study.narrowed(study.train), None, []
        if model.chooses_samples:
            limits = WholeTraceLimits(self._campaign.data, [traces]) if model.order == 1 else None
            assessed, *parts = assess_together([replace(study, test=None)], model, limits)[0]
            fitted, folded = assessed.fitted, assessed.held_out.scores.estimate(dependent=True)
            constant = constant_from_folds(len(traces), assessed.training.cumulants()[0] - folded.value)
        else:
            fitted = model.clone().learn(traces)
        credit = self._credits.of(study, fitted)
        if model.chooses_samples and limits and constant is not None and not credit.mislabelled:
            self.narrowing = narrowing(
                traces, limits.found[0], folded, constant, study.prior.entropy, self._width
            )
        if credit.shared and parts:
            pi, credit = self._campaign.pi(parts[0].held_out.scores), self._credits.of(study, parts[0].fitted)
        self._own_part |= bool(parts)
        self.doubt = self.doubt or credit.doubt
        counted = not credit.doubt and (parts or not (credit.shared and self._own_part))
        # Scores that sum to a small likelihood ratio show no leak, however alike they are.
        if counted and pi.value > max(
            -NormalDist().inv_cdf(MISS / models) * pi.se, -math.log2(MISS) / len(traces)
        ):
            self.leak = max(self.leak, pi.value)
            if self.narrowing and model.chooses_samples and model.order == 2:
                reason = "it has no upper limit, as pairs of samples leak together"
                self.narrowing = replace(self.narrowing, traces=None, reason=reason)
        self.notes += fitted.notes_
        return fit_gap_law(model, fitted, traces, self._seed, constant)

    def default_gap(self) -> float:
        if self.leak:
            return float(f"{GAP_SHARE * self.leak:.2g}")
        return min(GAP_WITHOUT_LEAK, float(f"{GAP_SHARE * self.narrowing.now:.2g}") if self.narrowing else 1)
