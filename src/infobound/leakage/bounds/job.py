"""How much the traces leak: PI, TI, and the limits that follow from them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.leakage.bounds.conclusion import summarise, with_training_leak
from infobound.leakage.bounds.evidence import Evidence, Options, weigh
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.summary import findings, whole_trace_limit
from infobound.leakage.detection.snr import snr_chart
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.credit import Credits
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import prepare
from infobound.leakage.whole_trace.limit import WholeTrace, WholeTraceLimits
from infobound.models.base import Model
from infobound.models.templates import pairs
from infobound.runtime.parallel import ordered_map, single_threaded_blas

STRONG = 0.25  # Of the entropy. Below this much first-order leakage, a mask may be hiding more.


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
    options = Options(
        confidence, folds, effective, hypothetical, finite_sample, mutual_information, shared.seed
    )
    bounds = _bounds(data, shared, options)
    tested = bounds.settings["test"] is not None and not finite_sample
    if not tested or bounds.lower.value > 0 or any(each.doubt for each in bounds.targets):
        return bounds
    # A second look has its own chance of a false leak, so it gets a small one.
    second = replace(options, confidence=1 - (1 - confidence) / 5, effective=False, hypothetical=False)
    try:
        training = _bounds(data.replace(test=None), replace(shared, test=None), second)
    except DataError:  # Too few traces for folds, or a model that needs test traces.
        return bounds
    if training.lower.value == 0:
        return bounds
    return replace(bounds, summary=with_training_leak(bounds.summary, training.summary))


def _bounds(data: Dataset, shared: Profiling, options: Options) -> Bounds:
    campaign = prepare(
        data, shared, functools.partial(validation.folds_without_test, options.folds, shared.seed)
    )
    if options.finite_sample and any(
        study.test is None or study.test.reweighted for study in campaign.studies
    ):
        raise DataError(
            "The finite-sample limit needs test traces whose labels follow the prior. Give --test."
        )
    chosen = shared.models_by_name(shared.default_models(campaign.classes, len(campaign.data)))
    run = _Run(campaign, options)
    for name, model in chosen.items():
        run.add(name, model, range(len(campaign.studies)))
    tries, searched = len(run.entries), None
    if shared.models is None and run.wholes is not None and (weak := run.weak_targets()):
        tries, searched = tries + len(weak), run.search_pairs(weak)
    if shared.models is None and run.wholes is None:
        reason = (
            "a masked leak is not first-order"
            if shared.shares
            else "the classes are too many, or the traces too few"
        )
        run.wholes = [WholeTrace(None, reason=reason)] * len(campaign.studies)

    entries = sorted(run.entries, key=lambda entry: entry.target)
    found = findings(campaign, entries, run.wholes, tries, options)
    best, summary = summarise(campaign, entries, found, options.confidence, searched)
    rows = [entry.bounds for entry in entries]
    for place, entry in enumerate(entries):
        whole, fitted = found[entry.target].whole, entry.bounds.fitted
        if whole is not None and fitted.chooses_samples and fitted.order == 1:
            limit = whole_trace_limit(campaign, entry.assessed.study, whole, options.miss, options.confidence)
            rows[place] = replace(entry.bounds, upper=limit)
    return Bounds(
        results=tuple(rows),
        best=rows[[entry.bounds for entry in entries].index(best)],
        targets=tuple(each.bounds for each in found),
        summary=summary,
        snr=_snr_chart(campaign),
        settings=campaign.settings | {"models": list(map(repr, chosen.values())), **vars(options)},
        notes=campaign.notes_with([*(note for row in rows for note in row.fitted.notes_), *run.notes]),
    )


class _Run:
    """Collects each model's evidence, and the limits on the whole trace if a model takes the sums for them."""

    def __init__(self, campaign: Campaign, options: Options) -> None:
        self.campaign, self.options = campaign, options
        self.entries: list[Evidence] = []
        self.notes: list[str] = []
        self.wholes: Sequence[WholeTrace] | None = None
        self._credits = [Credits(campaign, target) for target in range(len(campaign.studies))]

    def add(self, name: str, model: Model, targets: Sequence[int]) -> None:
        campaign = self.campaign
        studies = [campaign.studies_for(model)[target] for target in targets]
        if model.chooses_samples:
            first_order = model.order == 1 and self.wholes is None
            limits = WholeTraceLimits([study.train for study in studies]) if first_order else None
            assessed = validation.assess_together(studies, model, limits)
            self.wholes = self.wholes if limits is None else limits.found
        else:
            assess = functools.partial(validation.assess, campaign, model=model, folds=self.options.folds)
            size = len(campaign.data) * campaign.classes
            fits = (
                validation.map_fits(assess, studies, [model], size)
                if len(studies) > 1
                else map(assess, studies)
            )
            assessed = [[each] for each in fits]

        def weighed(job: tuple[int, list[validation.Assessed]]) -> list[Evidence]:
            target, (whole, *parts) = job
            return [
                weigh(
                    campaign,
                    target,
                    own,
                    each,
                    self._credits[target].of(each.study, each.fitted),
                    self.options,
                )
                for own, each in [(name, whole), *((f"{name} (own part)", part) for part in parts)]
            ]

        jobs = list(zip(targets, assessed, strict=True))
        for entries in ordered_map(weighed, jobs, local=True) if model.order else map(weighed, jobs):
            self.entries += entries

    def weak_targets(self) -> list[int]:
        strong = {
            entry.target
            for entry in self.entries
            if entry.bounds.lower.value > STRONG * entry.bounds.entropy
            and not (entry.credit.shared and entry.bounds.fitted.own_part())
        }
        return [target for target in range(len(self.campaign.studies)) if target not in strong]

    def search_pairs(self, targets: Sequence[int]) -> str | None:
        """Add the model of pairs where it finds any. Returns what was searched, in words."""
        rows, samples = len(self.campaign.data), len(self.campaign.candidates)
        if samples > pairs.MAX_SAMPLES:
            self.notes.append(
                f"Masked leakage was not searched for: that takes {pairs.MAX_SAMPLES:,} samples at most (--samples)."
            )
        if samples > pairs.MAX_SAMPLES or rows < pairs.LEAST_ROWS:
            return None
        before = len(self.entries)
        self.add("pairs", pairs.PairTemplates(), targets)
        self.entries[before:] = [entry for entry in self.entries[before:] if len(entry.bounds.samples)]
        return f"the pairs of these {samples:,} samples, searched on {pairs.searched_rows(rows, samples):,} traces"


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
