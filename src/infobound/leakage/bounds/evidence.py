"""From a model's scores to its row of the result, and to its limits at any level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.additions import additions
from infobound.leakage.bounds.coverage import lower_covers, upper_covers
from infobound.leakage.bounds.effective import effective_information
from infobound.leakage.bounds.rows import ModelBounds
from infobound.leakage.budget import Budget
from infobound.leakage.profiling.credit import Credit
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.validation import Assessed
from infobound.leakage.theorems import ehi_bias_bound, ehi_deviation
from infobound.models.base import Tags
from infobound.results import Estimate, Limit
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Scores, score


@dataclass(frozen=True)
class Options:
    confidence: float
    folds: int | None
    effective: bool
    hypothetical: bool
    finite_sample: bool
    mutual_information: float | None
    seed: int
    views: int = 1
    simulated: bool = True  # Whether the least traces are the simulated best attack's, or only Fano's.

    @property
    def budget(self) -> Budget:
        """That of one view of the traces."""
        return Budget.at(self.confidence).split(self.views)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model's figures, its limits for any chance of missing, and the polynomial family that they speak of.

    target: its position.
    reach: the limit on the model's PI. lower: the same less what drift could add, whatever the `credit`.
    binned: the model sees only coarse bins of the samples, so its upper limit holds for no other model.
    """

    target: int
    bounds: ModelBounds
    reach: Callable[[float], float]
    lower: Callable[[float], float]
    upper: Callable[[float], float | None]
    degree: int | None
    binned: bool
    credit: Credit
    assessed: Assessed

    @property
    def tags(self) -> Tags:
        return self.bounds.fitted.tags


def weigh(
    campaign: Campaign, target: int, name: str, assessed: Assessed, credit: Credit, options: Options
) -> Evidence:
    study, fitted, training, held_out = assessed.study, assessed.fitted, assessed.training, assessed.held_out
    entropy, train, estimated = study.prior.entropy, study.train, study.prior.name == "empirical"
    safest = held_out.scores.safest()
    pi = campaign.pi(held_out.scores)
    mixed = score(*held_out.pieces[0], intervals.mixed_with_prior) if options.finite_sample else None
    binning = fitted.binning()
    ehi = None if binning is None else _empirical_information(training, entropy)

    def reach(miss: float) -> float:
        if mixed is not None:
            return intervals.finite_sample_lower_limit(mixed, miss)
        return intervals.lower_limit(safest, entropy, miss)

    def lower(miss: float) -> float:
        return max(0.0, reach(miss) - campaign.trends[target].clear_bits)

    def upper(miss: float) -> float | None:
        if (gap := fitted.certified_gap()) is not None:
            return intervals.upper_limit(training, gap, entropy, miss, estimated)
        if ehi is not None and not train.reweighted:
            most = intervals.entropy_limit(train.counts(), miss) if estimated else entropy
            outlying = campaign.data.outlying * entropy
            return min(most, ehi + outlying + ehi_deviation(len(train.prior), len(train), miss))
        return None

    level, ceiling, known = options.confidence, upper(options.budget.end.miss), options.mutual_information
    floored = safest is not held_out.scores
    covers = lower_covers(campaign, fitted, floored, options.finite_sample)
    takes_public = fitted.tags.needs_shares and fitted.n_features_in_ > train.x.shape[1]
    covers += ", for an attacker who knows the public input" * (assessed.own_part or takes_public)
    effective = None
    if options.effective:  # A model that tunes itself has chosen its power already.
        effective = pi if fitted.tags.chooses_samples else effective_information(held_out)
    terms = fitted.main_terms()
    bounds = ModelBounds(
        target=study.target.name,
        model=name,
        samples=study.final_samples if terms is None else study.samples[np.unique(terms)],
        prior=study.prior.name,
        entropy=entropy,
        ti=training.estimate(),
        pi=pi,
        pi_method=held_out.method,
        lower=Limit(0.0 if credit.doubt else lower(options.budget.end.miss), "confidence", covers, level),
        upper=None
        if ceiling is None
        else Limit(ceiling, "confidence", upper_covers(campaign, fitted), level),
        gap=fitted.certified_gap(),
        effective_pi=effective,
        hi=fitted.hypothetical_information(options.seed) if options.hypothetical else None,
        ehi=ehi,
        ehi_bias=None if binning is None else _bias_limit(binning.cells, train),
        regret=None if known is None else Estimate(known - pi.value, pi.se),
        choices=fitted.choices(),
        adds=None if campaign.settings["shares"] else additions(held_out),
        fitted=fitted,
    )
    degree = None if options.finite_sample or floored else fitted.tags.logit_degree
    binned = binning is not None and not binning.lossless
    return Evidence(target, bounds, reach, lower, upper, degree, binned, credit, assessed)


def _empirical_information(training: Scores, entropy: float) -> float:
    """eHI: H(Y) less the histogram's training loss. TI differs only in using the labels' own mean surprise."""
    counts = training.powers[:, 0]
    shares = training.prior * (counts > 0) if training.reweighted else counts / counts.sum()
    return training.cumulants()[0] + entropy + float(shares @ np.log2(training.prior))


def _bias_limit(cells: int, train: Labelled) -> Limit:
    bias = ehi_bias_bound(cells, len(train.prior), len(train))
    return Limit(
        bias, "expectation", "how far eHI exceeds the mutual information of the binned samples, on average"
    )
