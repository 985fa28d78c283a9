"""Whether what a model finds is the target's leak, or an artefact of the campaign."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.leakage.budget import Budget
from infobound.leakage.findings import Kind
from infobound.leakage.keys.attribution import MOST_TERMS, Attribution
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.models.base import Model
from infobound.results.findings import Finding
from infobound.statistics.bases import mean_bases
from infobound.statistics.snr import snr_table

MULTIPLIED = 7  # So many samples have about `MOST_TERMS` products.


class Fit(NamedTuple):
    """own_part: it was fitted net of what the public input's bits leak. reach: a lower limit on its PI."""

    study: Study
    model: Model
    own_part: bool = False
    reach: float = 0


@dataclass(frozen=True)
class Credit:
    """doubt: why the target gets none. shared: the figure may include what a public input leaks."""

    doubt: Finding | None = None
    shared: bool = False


def credits(campaign: Campaign, target: int, fits: Sequence[Fit], budget: Budget) -> list[Credit]:
    """For some models of one target. Those that rest on single samples share one key test."""
    capture, name = campaign.capture, fits[0].study.target.name
    if doubt := capture.dependence.doubts[target]:
        return [Credit(doubt)] * len(fits)
    if campaign.settings["shares"] or (few := capture.few_keys[target]) is None:
        return [Credit()] * len(fits)

    def test(terms: np.ndarray) -> Attribution:
        searched = len(campaign.candidates) ** terms.shape[1]
        return capture.key_test(target, terms, searched, budget) or Attribution("none")

    terms = [_terms(fit) for fit in fits]
    singles = [each[: MOST_TERMS // 2] for each in terms if each.shape[1] == 1]
    first = test(np.unique(np.concatenate(singles))[:, None]) if singles else Attribution("none")

    def credit(fit: Fit, own: np.ndarray) -> Credit:
        if fit.model.tags.needs_shares and (scheme := fit.study.train.scheme) and not scheme.relabels_public:
            # The key test looks at fixed samples, in which a masked or shuffled value hardly shows.
            return Credit()
        found = first if own.shape[1] == 1 else test(own[:MOST_TERMS])
        if own.shape[1] == 1 and fit.model.tags.order != 1 and first.leak != "own":
            second = test(np.array(list(itertools.combinations_with_replacement(own[:MULTIPLIED, 0], 2))))
            found = second if second.leak == "own" or first.leak == "none" else first
        doubt, public = found.finding(name), fit.study.train.public
        net_of_bits = fit.own_part and public is not None and public.terms.shape[1] == len(public.terms)
        if doubt and doubt.kind == Kind.ONLY_PUBLIC:
            # No leak of the public input can tell more of the target than that input itself does.
            more = (
                fit.reach > 0 and not fit.own_part and fit.reach > fit.study.prior.entropy - few.unexplained()
            )
            doubt = None if more or (net_of_bits and not found.beyond_bits) else doubt
        if fit.model.tags.needs_shares:
            return Credit(doubt, True)
        return Credit(
            doubt, found.bits_leak or found.leak != "own" or "bits" in mean_bases(fit.study.prior.classes)
        )

    return list(map(credit, fits, terms))


def _terms(fit: Fit) -> np.ndarray:
    """Terms x factors of the samples that the model rests on, most important first."""
    study, terms = fit.study, fit.model.main_terms()
    if terms is None:
        used = np.arange(len(study.samples)) if study.picks is None else study.picks[-1]
        snr = snr_table(study.narrowed(study.train).x, [study.train.codes])[0, 0]
        terms = used[np.argsort(-snr, kind="stable"), None]
    return study.samples[terms]
