"""Whether what a model finds is the target's leak, or an artefact of the campaign."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.profiling.public import MAX_TERMS, Attribution, KeyCheck, public_input
from infobound.models.base import Model
from infobound.statistics.snr import snr_table

MULTIPLIED = 7  # So many samples have about `MAX_TERMS` products.


@dataclass(frozen=True)
class Credit:
    """doubt: why the target gets none, as a clause. shared: the figure includes what a public input leaks.

    mislabelled: the labels may stand for something else, so that no upper limit holds for the target either.
    """

    doubt: str | None = None
    shared: bool = False
    mislabelled: bool = False

    @classmethod
    def of(cls, found: Attribution) -> "Credit":
        return cls(found.doubt, found.public_leaks, found.better_key)


class Credits:
    """For the models of one target of a campaign."""

    def __init__(self, campaign: Campaign, target: int) -> None:
        self._campaign, self._target = campaign, target
        self._attributions: dict[tuple[int, bytes], Attribution] = {}

    @functools.cached_property
    def _check(self) -> KeyCheck | None:
        target, fields = self._campaign.studies[self._target].target, self._campaign.data.fields
        public = None if self._campaign.settings["shares"] else public_input(target, fields)
        return None if public is None else KeyCheck(target, fields, public, self._campaign.dependence.units)

    def of(self, study: Study, fitted: Model) -> Credit:
        if doubt := self._campaign.dependence.doubts[self._target]:
            return Credit(doubt, mislabelled=True)
        if self._check is None:
            return Credit()
        if (terms := fitted.main_terms()) is not None:
            found = self._attribute(study, terms) if len(terms) else Attribution(False, False, False)
            return Credit.of(found)
        samples = _leakiest(study)
        found = self._attribute(study, samples[:, None])
        if fitted.logit_degree != 1 and not found.stands_out:
            pairs = np.array(list(itertools.combinations_with_replacement(samples[:MULTIPLIED], 2)))
            second = self._attribute(study, pairs)
            if second.stands_out or not found.doubt:
                return Credit.of(second)
        return Credit.of(found)

    def _attribute(self, study: Study, terms: np.ndarray) -> Attribution:
        assert self._check is not None
        key = terms.shape[1], study.samples[terms[:MAX_TERMS]].tobytes()
        if key not in self._attributions:
            self._attributions[key] = self._check.attribute(study.train.x, terms)
        return self._attributions[key]


def _leakiest(study: Study) -> np.ndarray:
    """The positions of the samples in use, by falling SNR."""
    used = np.arange(len(study.samples)) if study.picks is None else study.picks[-1]
    snr = snr_table(study.narrowed(study.train).x, [study.train.codes])[0, 0]
    return used[np.argsort(-snr, kind="stable")]
