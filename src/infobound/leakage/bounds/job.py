"""How much the traces leak: PI, TI, and the limits that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset
from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.leakage.bounds import intervals
from infobound.leakage.bounds.conclusion import Evidence, summarise
from infobound.leakage.bounds.coverage import lower_covers, upper_covers
from infobound.leakage.bounds.result import Bounds, ModelBounds
from infobound.leakage.detection.snr import snr_chart
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.campaign import Campaign, Study, prepare
from infobound.leakage.profiling.options import line_up
from infobound.leakage.profiling.selection import Poi, Samples
from infobound.leakage.theorems import ehi_bias_bound, ehi_deviation
from infobound.models.base import Model
from infobound.models.histogram.empirical import Histogram
from infobound.models.reduction import Reduced
from infobound.models.templates.gaussian import GaussianTemplates
from infobound.results import Estimate, Limit
from infobound.runtime.parallel import single_threaded_blas
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Scores, score
from infobound.statistics.subsets import Subsets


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
    test: Dataset | None = None,
    samples: Samples = None,
    poi: Poi = None,
    prior: str = "auto",
    shares: Sequence[str] | None = None,
    reduce: str | None = None,
    folds: int | None = None,
    confidence: float = 0.95,
    effective: bool = False,
    hypothetical: bool = False,
    finite_sample: bool = False,
    mutual_information: float | None = None,
    seed: int = 0,
) -> Bounds:
    """PI, TI and the interval on the learnable information, in bits, for every target and model.

    A trace scores log2 m(y | x) - log2 prior(y). TI is the mean score on the training traces and PI the mean
    on others. Any model's PI gives a lower limit. The TI of a certified logistic regression gives an upper
    limit for its family, and that of a histogram for the mutual information (Masure et al.).

    models: one or several of our models, their names, scikit-learn classifiers or torch modules. They are
        copied, not changed. By default, pooled templates and logistic regression.
    test: held-out traces; by default the data's own. Without any, PI is cross-validated.
    samples, poi: use these samples, or the `poi` best of them by SNR, chosen inside each fold.
    prior: "auto", "uniform", "binomial" or "empirical".
    shares: expressions for the Boolean shares of a masked target. `poi` then counts for each share.
    reduce: "pca:K" or "lda:K", to project onto K directions inside each fold.
    folds: by default 5, or leave-one-out for templates on fixed samples.
    effective, hypothetical: also compute the effective PI, and the HI of templates. Neither is used as a limit.
    finite_sample: take the lower limit from a bound that holds for any number of test traces.
    mutual_information: the true MI, if it is known, to get each model's regret.
    """
    check_confidence(confidence, least=0.5)
    options = _Options(confidence, folds, effective, hypothetical, finite_sample, mutual_information, seed)

    def split(rows: int, has_test: bool) -> Subsets:
        if has_test:
            return Subsets.whole(rows)
        return validation.fold_subsets(rows, validation.DEFAULT_FOLDS if folds is None else folds, seed)

    campaign = prepare(data, test, samples, poi, prior, shares, split)
    if finite_sample and any(study.test is None or study.test.reweighted for study in campaign.studies):
        raise DataError(
            "The finite-sample limit needs test traces whose labels follow the prior. Give --test."
        )
    classes = max(len(study.prior.classes) for study in campaign.studies)
    chosen = line_up(models, classes, shares, reduce, seed)

    def evaluate(job: tuple[Study, Model]) -> Evidence:
        return _evaluate(campaign, *job, options)

    jobs = [(study, model) for study in campaign.studies for model in chosen]
    if len(campaign.studies) > 1:
        evidence = list(validation.map_fits(evaluate, jobs, chosen, len(campaign.data) * classes))
    else:
        evidence = list(map(evaluate, jobs))
    notes = [note for entry in evidence for note in entry.bounds.fitted.notes_]
    settings = {"models": list(map(repr, chosen)), **vars(options)}
    return Bounds(
        results=tuple(entry.bounds for entry in evidence),
        summary=summarise(campaign, evidence, confidence),
        snr=_snr_chart(campaign),
        settings=campaign.settings | settings,
        notes=tuple(dict.fromkeys([*campaign.notes, *notes])),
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


def _held_out(
    campaign: Campaign, study: Study, model: Model, fitted: Model, folds: int | None
) -> validation.HeldOut:
    if study.test is not None:
        return validation.on_test(fitted, study.narrowed(study.test))
    # Samples chosen on all traces have seen the one left out, so selection needs real folds.
    closed = (
        validation.leave_one_out(fitted, study.train) if study.choices is None and folds is None else None
    )
    return closed or validation.cross_validate(
        model, campaign.subsets, lambda fold: study.narrowed(study.train, fold)
    )


def _evaluate(campaign: Campaign, study: Study, model: Model, options: _Options) -> Evidence:
    train, entropy = study.narrowed(study.train), study.prior.entropy
    fitted = model.clone().learn(train)
    training = fitted.training_scores(train)
    held_out = _held_out(campaign, study, model, fitted, options.folds)
    pi = held_out.scores.estimate()
    mixed = score(*held_out.pieces[0], intervals.mixed_with_prior) if options.finite_sample else None
    ehi = _empirical_information(training, entropy) if isinstance(_inner(fitted), Histogram) else None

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
        model=fitted.name,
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
        effective_pi=validation.effective_information(held_out) if options.effective else None,
        hi=_hypothetical(fitted, train, options.seed) if options.hypothetical else None,
        ehi=ehi,
        ehi_bias=None if ehi is None else _bias_limit(_inner(fitted), train),
        regret=None if known is None else Estimate(known - pi.value, pi.se),
        fitted=fitted,
    )
    inner = _inner(fitted)
    binned = isinstance(inner, Histogram) and not inner.keeps_every_value_
    return Evidence(bounds, lower, upper, None if options.finite_sample else inner.logit_degree, binned)


def _inner(model: Model) -> Any:
    return model.fitted_ if isinstance(model, Reduced) else model


def _empirical_information(training: Scores, entropy: float) -> float:
    """eHI: H(Y) less the histogram's training loss. TI differs only in using the labels' own mean surprise."""
    counts = training.powers[:, 0]
    shares = training.prior * (counts > 0) if training.reweighted else counts / counts.sum()
    return training.cumulants()[0] + entropy + float(shares @ np.log2(training.prior))


def _bias_limit(histogram: Histogram, train: Labelled) -> Limit:
    bias = ehi_bias_bound(histogram.possible_cells(), len(train.prior), len(train))
    return Limit(
        bias, "expectation", "how far eHI exceeds the mutual information of the binned samples, on average"
    )


def _hypothetical(fitted: Model, train: Labelled, seed: int) -> Estimate | None:
    """HI: the model's mean score on traces drawn from the model itself."""
    model = _inner(fitted)
    if not isinstance(model, GaussianTemplates):
        return None
    rng = np.random.default_rng(seed)
    rows = int(np.clip((1 << 23) // max(model.n_features_in_, len(train.prior) // 16), 2000, 200_000))
    codes = rng.choice(len(train.prior), rows, p=train.prior).astype(np.uint16)
    return model.scores(
        Labelled(Matrix(model.draw(codes, rng)), codes, train.prior, train.classes)
    ).estimate()
