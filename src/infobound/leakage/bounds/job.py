"""How much the traces leak: PI, TI, and the limits that follow from them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import WideWord
from infobound.errors import DataError
from infobound.leakage.bounds.conclusion import summarise, with_training_leak
from infobound.leakage.bounds.evidence import Options
from infobound.leakage.bounds.least_traces import least_traces
from infobound.leakage.bounds.predictions import best_posteriors, given_evidence
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.rivals import best_of_views
from infobound.leakage.bounds.run import Run
from infobound.leakage.bounds.summary import Outcome, outcomes, row_with_limit
from infobound.leakage.bounds.wide import word_bounds
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import before_and_after
from infobound.leakage.capture.prepared import Capture, as_given
from infobound.leakage.detection.snr import snr_chart
from infobound.leakage.limits import registry
from infobound.leakage.limits.base import UpperLimit
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import (
    campaign_of,
    capture_for,
    for_information,
    with_fixed_key_apart,
)
from infobound.leakage.profiling.posteriors import write_posteriors
from infobound.leakage.profiling.predictions import Given, Predictions
from infobound.models.base import Model
from infobound.runtime.output import PathLike, check_output
from infobound.runtime.parallel import single_threaded_blas


@dataclass(frozen=True, eq=False)
class Measured:
    """The result, and what is behind it, for a job that goes on with the same fits.

    capture: as it was given, with test traces that the campaign may have set aside.
    limits: the ways of limiting the whole trace, which can take other labels too.
    """

    bounds: Bounds
    capture: Capture
    campaign: Campaign
    shared: Profiling
    found: Sequence[Outcome]
    limits: Sequence[UpperLimit]
    options: Options

    @property
    def top(self) -> Outcome:
        return next(each for each in self.found if each.bounds.target == self.bounds.summary.target)


@single_threaded_blas
def information_bounds(
    data: Dataset | Capture,
    models: Any = None,
    *,
    folds: int | None = None,
    confidence: float = 0.95,
    effective: bool = False,
    hypothetical: bool = False,
    finite_sample: bool = False,
    mutual_information: float | None = None,
    predictions: Any = None,
    posteriors: PathLike | None = None,
    **profiling: Unpack[ProfilingKeywords],
) -> Bounds:
    """How much the traces leak, in bits: an interval for every target, and PI and TI for every model.

    A trace scores log2 m(y | x) - log2 prior(y). TI is the mean score on the training traces and PI the mean
    on others. Any model's PI gives a lower limit. By default the upper limit covers first-order leakage in all
    samples. The TI of a certified logistic regression gives one for its family (Masure et al.).

    A computed target of 17 to 62 bits, such as "word" or "a ^ b", gets a lower limit only. Its Hamming weight and
    its bytes are bounded together, and the word's limit is the best of theirs, or the sum over bytes that pass for
    independent and uniform. That sum assumes independence: tests of collisions, correlations and parities can
    refute it, but not prove it. Such a word takes no shares, intermediates, predictions, true MI or stated prior,
    and a key that it mixes with an input must vary.

    data: traces x samples, with one or more targets; or a capture from `prepare`.
    models: one or several of our models, their names, scikit-learn classifiers or torch modules. They are
        copied, not changed, and those of one name are numbered, as in "mlp #2". By default "auto", "pooled" and
        "lr1", and "pairs" unless the first-order leak is strong.
    test: held-out traces; by default the data's own. Without any, PI is cross-validated.
    samples: use only these samples.
    poi: give the models that do not choose their own samples so many of the best by SNR, chosen inside each fold.
    prior: "auto", "uniform", "binomial" or "empirical".
    shares: expressions for the shares of a masked target. `poi` then counts for each share.
    intermediates: expressions for values that leak. The model "combined" profiles each, and joins their evidence.
    public: the fields that an attacker knows, beside plaintexts, ciphertexts and nonces.
    shuffled_by: the field that gives the order of the operations, which only profiling reads.
    reduce: "pca:K" or "lda:K", to project onto K directions inside each fold.
    align: "auto", "none", "shift", "warp" or a window of samples. See `align`.
    independent: the rows are not in the order of their capture, so blocks of one label are no sign of drift.
    seed: of the models that are given by name, and of the folds of independent rows.
    folds: by default 5, or leave-one-out for templates on fixed samples. "auto" and "pairs" always use 5.
    confidence: the level of each interval.
    effective, hypothetical: also compute the effective PI, and the HI of templates. Neither is used as a limit.
    finite_sample: take the lower limit from a bound that holds for any number of test traces.
    mutual_information: the true MI, if it is known, to get each model's regret.
    predictions: in place of models, a file or an array of probabilities or logits for the test traces (or else
        for all): rows x classes, or rows x targets x classes.
    posteriors: write each target's best held-out posteriors to this .npz file.

    Returns `Bounds`.

    >>> device = ib.Simulation(snr=0.5, noise_samples=49, label="hw")
    >>> bounds = ib.information_bounds(device.sample(3000))
    >>> bounds.lower.value < device.mutual_information() < bounds.upper.value
    True
    """
    check_confidence(confidence, least=0.5)
    shared, given = Profiling(models, **profiling), None
    options = Options(
        confidence, folds, effective, hypothetical, finite_sample, mutual_information, shared.seed
    )
    if posteriors is not None:
        check_output(posteriors, as_given(data).files)
    if any(isinstance(target, WideWord) for target in as_given(data).targets):
        if (
            shared.combines
            or predictions is not None
            or mutual_information is not None
            or shared.prior not in ("auto", "empirical")
        ):
            raise DataError(
                "A target of more than 16 bits takes no shares, intermediates, order, predictions, true MI or "
                "stated prior. Leave those out, or take a part of it, as with & 0xffff."
            )
        whole = with_fixed_key_apart(as_given(data)) if shared.test is None else as_given(data)
        test = whole.test if shared.test is None else require_dataset(shared.test)
        job = functools.partial(
            _bounds, shared=replace(shared, test=None), options=options, posteriors=posteriors
        )
        return word_bounds(whole, test, job)
    if predictions is not None:
        if models is not None or shared.combines:
            raise DataError(
                "Predictions stand in for the models, so give no models, shares or intermediates with them."
            )
        whole = data.given if isinstance(data, Capture) else as_given(data)
        given = Predictions.read(predictions, shared.test or whole.test or whole)
        shared = replace(shared, models=Given(), poi=None, reduce=None)
        shared = shared if isinstance(data, Capture) else replace(shared, align="none")
    return _bounds(data, shared, options, posteriors, given)


def _bounds(
    data: Dataset | Capture,
    shared: Profiling,
    options: Options,
    posteriors: PathLike | None,
    given: Predictions | None = None,
) -> Bounds:
    views = capture_for(data, shared).views[: None if given is None else 1]
    job = functools.partial(measure, shared=shared, options=replace(options, views=len(views)), given=given)
    measured = best_of_views(views, shared.samples, job, lambda run: run.bounds)
    if posteriors is not None:
        best = best_posteriors(measured.campaign, measured.found)
        write_posteriors(posteriors, best, measured.bounds.input_files())
    return measured.bounds


def measure(
    capture: Capture, shared: Profiling, options: Options, given: Predictions | None = None
) -> Measured:
    measured = _measured(capture if given else for_information(capture), shared, options, given)
    measured = replace(measured, capture=capture)
    bounds = measured.bounds
    tested = measured.campaign.test is not None and not options.finite_sample and given is None
    if not tested or bounds.lower.value > 0 or any(each.doubt for each in measured.found):
        return measured
    # A second look has its own chance of a false leak, so it gets a small one.
    second = replace(
        options,
        confidence=Budget.at(options.confidence).split(5).confidence,
        effective=False,
        hypothetical=False,
    )
    try:
        training = _measured(capture.without_test(), shared, second, None).bounds
    except DataError:  # Too few traces for folds, or a model that needs test traces.
        return measured
    return (
        replace(measured, bounds=with_training_leak(bounds, training)) if training.lower.value else measured
    )


def _measured(capture: Capture, shared: Profiling, options: Options, given: Predictions | None) -> Measured:
    campaign = campaign_of(
        capture, shared, functools.partial(validation.folds_without_test, options.folds, shared.seed)
    )
    if options.finite_sample and any(
        study.test is None or study.test.reweighted for study in campaign.studies
    ):
        raise DataError(
            "The finite-sample limit needs test traces whose labels follow the prior. Give --test."
        )
    run, chosen = Run(campaign, options), dict[str, Model]()
    alike: dict[tuple[str, ...], list[int]] = {}  # A wide target takes no default model away from the others.
    for target, study in enumerate(campaign.studies):
        default = (
            shared.default_models(len(study.prior.classes), len(campaign.data))
            if shared.models is None
            else ()
        )
        alike.setdefault(tuple(default), []).append(target)
    for names, targets in alike.items():
        chosen |= (models := shared.models_by_name(names))
        for name, model in models.items() if given is None else ():
            run.fit(name, model, targets)
    run.weigh()
    settings = campaign.settings | {"models": list(map(repr, chosen.values())), **vars(options)}
    if given is not None:
        run.entries += given_evidence(campaign, given, options)
        run.notes.append(given.note)
        settings["predictions"] = given.describe()
    tries, searched = len(run.entries), None
    if shared.models is None and (weak := run.weak_targets()):
        tries, searched = tries + len(weak), run.search_pairs(weak)
    whole = shared.models is None or any(entry.tags.whole_first_order for entry in run.entries)
    if not any(entry.bounds.upper for entry in run.entries):  # A named family keeps its own limit.
        whole |= any(entry.tags.needs_shares and entry.tags.chooses_samples for entry in run.entries)
    limits = [
        method(campaign) for method in registry.LIMITS if whole and method.combines == campaign.combines
    ]
    entries = sorted(run.entries, key=lambda entry: entry.target)
    found = outcomes(campaign, entries, limits, tries, options)
    best, summary = summarise(campaign, entries, found, options.confidence, searched)
    uppers = [each.whole for each in found if each.whole and not each.whole.cap.finding]
    above = options.budget.end.split(len(found))
    least = (
        least_traces(uppers, above, options.confidence)
        if options.simulated and len(uppers) == len(found)
        else None
    )
    summary = replace(summary, key_traces=least.key if least else None)
    fitted = top.fitted if (top := found[best.target].whole) and top.holds else None
    rows = {entry: row_with_limit(entry, found[entry.target], options) for entry in entries}
    bounds = Bounds(
        results=tuple(rows.values()),
        best=rows[best],
        targets=tuple(each.bounds for each in found),
        summary=summary,
        snr=_snr_chart(campaign),
        alignment=tuple(before_and_after(campaign.data.x)),
        best_attack=tuple(least.chart() if least else ()),
        device=fitted.shares if fitted else None,
        blind_to=" and ".join(dict.fromkeys(each.whole.method.blind_to for each in found if each.whole)),
        diagnostics=tuple(finding for each in found for finding in each.findings),
        settings=settings | {"pairs_searched": len(campaign.candidates) if searched else None},
        notes=campaign.notes_with(
            [*(note for row in rows.values() for note in row.fitted.notes_), *run.notes]
        ),
    )
    return Measured(bounds, capture, campaign, shared, found, limits, options)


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
