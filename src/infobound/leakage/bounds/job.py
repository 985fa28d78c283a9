"""How much the traces leak: PI, TI, and the limits that follow from them."""

import functools
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.conclusion import Evidence, summarise
from infobound.leakage.bounds.coverage import lower_covers, upper_covers
from infobound.leakage.bounds.effective import effective_information
from infobound.leakage.bounds.result import Bounds, ModelBounds
from infobound.leakage.detection.snr import snr_chart
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import prepare
from infobound.leakage.theorems import ehi_bias_bound, ehi_deviation
from infobound.models.base import Model
from infobound.results import Estimate, Limit
from infobound.runtime.parallel import single_threaded_blas
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Scores, score


@dataclass(frozen=True)
class _Options:
    confidence: float
    folds: int | None
    effective: bool
    hypothetical: bool
    finite_sample: bool
    mutual_information: float | None
    seed: int


@single_threaded_blas
def information_bounds(
    data: Dataset,
    models: Any = None,
    *,
    folds: int | None = None,
    confidence: float = 0.95,
    effective: bool = False,
    hypothetical: bool = False,
    finite_sample: bool = False,
    mutual_information: float | None = None,
    **profiling: Unpack[ProfilingKeywords],
) -> Bounds:
    """PI, TI and the interval on the learnable information, in bits, for every target and model.

    A trace scores log2 m(y | x) - log2 prior(y). TI is the mean score on the training traces and PI the mean
    on others. Any model's PI gives a lower limit. The TI of a certified logistic regression gives an upper
    limit for its family, and that of a histogram for the mutual information (Masure et al.).

    models: one or several of our models, their names, scikit-learn classifiers or torch modules. They are
        copied, not changed, and those of one name are numbered, as in "mlp #2".
        By default, pooled templates and logistic regression.
    test: held-out traces; by default the data's own. Without any, PI is cross-validated.
    samples, poi: use these samples, or the `poi` best of them by SNR, chosen inside each fold.
    prior: "auto", "uniform", "binomial" or "empirical".
    shares: expressions for the Boolean shares of a masked target. `poi` then counts for each share.
    reduce: "pca:K" or "lda:K", to project onto K directions inside each fold.
    seed: of the folds, and of the models that are given by name.
    folds: by default 5, or leave-one-out for templates on fixed samples.
    effective, hypothetical: also compute the effective PI, and the HI of templates. Neither is used as a limit.
    finite_sample: take the lower limit from a bound that holds for any number of test traces.
    mutual_information: the true MI, if it is known, to get each model's regret.
    """
    check_confidence(confidence, least=0.5)
    shared = Profiling(models, **profiling)
    options = _Options(
        confidence, folds, effective, hypothetical, finite_sample, mutual_information, shared.seed
    )
    campaign = prepare(data, shared, functools.partial(validation.folds_without_test, folds, shared.seed))
    if finite_sample and any(study.test is None or study.test.reweighted for study in campaign.studies):
        raise DataError(
            "The finite-sample limit needs test traces whose labels follow the prior. Give --test."
        )
    chosen = shared.models_by_name(shared.default_models(campaign.classes))

    def evaluate(job: tuple[Study, str, Model]) -> Evidence:
        return _evaluate(campaign, *job, options)

    jobs = [(study, *named) for study in campaign.studies for named in chosen.items()]
    if len(campaign.studies) > 1:
        evidence = list(
            validation.map_fits(evaluate, jobs, chosen.values(), len(campaign.data) * campaign.classes)
        )
    else:
        evidence = list(map(evaluate, jobs))
    best, summary = summarise(campaign, evidence, confidence)
    return Bounds(
        results=tuple(entry.bounds for entry in evidence),
        best=best,
        summary=summary,
        snr=_snr_chart(campaign),
        settings=campaign.settings | {"models": list(map(repr, chosen.values())), **vars(options)},
        notes=campaign.notes_with(note for entry in evidence for note in entry.bounds.fitted.notes_),
    )


def _snr_chart(campaign: Campaign) -> Any:
    if campaign.poi is None:
        return None
    studies = campaign.studies
    marked = [np.flatnonzero(np.isin(campaign.candidates, study.final_samples)) for study in studies]
    prefix = "shares of " if campaign.settings["shares"] else ""
    curves = [study.snr for study in studies if study.snr is not None]
    return snr_chart(
        [prefix + study.target.name for study in studies], campaign.candidates, curves, marked, "chosen"
    )


def _evaluate(campaign: Campaign, study: Study, name: str, model: Model, options: _Options) -> Evidence:
    train, entropy = study.narrowed(study.train), study.prior.entropy
    fitted = model.clone().learn(train)
    training = fitted.training_scores(train)
    held_out = validation.held_out(campaign, study, model, fitted, options.folds)
    pi = held_out.scores.estimate()
    mixed = score(*held_out.pieces[0], intervals.mixed_with_prior) if options.finite_sample else None
    binning = fitted.binning()
    ehi = None if binning is None else _empirical_information(training, entropy)

    def lower(miss: float) -> float:
        if mixed is not None:
            return intervals.finite_sample_lower_limit(mixed, miss)
        return intervals.lower_limit(held_out.scores, entropy, miss)

    def upper(miss: float) -> float | None:
        if (gap := fitted.certified_gap()) is not None:
            return intervals.upper_limit(training, gap, entropy, miss)
        if ehi is not None and not train.reweighted:
            return min(entropy, ehi + ehi_deviation(len(train.prior), len(train), miss))
        return None

    miss, level = (1 - options.confidence) / 2, options.confidence
    ceiling = upper(miss)
    known = options.mutual_information
    bounds = ModelBounds(
        target=study.target.name,
        model=name,
        samples=study.final_samples,
        prior=study.prior.name,
        entropy=entropy,
        ti=training.estimate(),
        pi=pi,
        pi_method=held_out.method,
        lower=Limit(lower(miss), "confidence", lower_covers(campaign, fitted, options.finite_sample), level),
        upper=None
        if ceiling is None
        else Limit(ceiling, "confidence", upper_covers(campaign, fitted), level),
        gap=fitted.certified_gap(),
        effective_pi=effective_information(held_out) if options.effective else None,
        hi=fitted.hypothetical_information(options.seed) if options.hypothetical else None,
        ehi=ehi,
        ehi_bias=None if binning is None else _bias_limit(binning.cells, train),
        regret=None if known is None else Estimate(known - pi.value, pi.se),
        fitted=fitted,
    )
    binned = binning is not None and not binning.lossless
    return Evidence(bounds, lower, upper, None if options.finite_sample else fitted.logit_degree, binned)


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
