"""Fitting and scoring each model of a run on every target."""

import functools
from collections.abc import Sequence

from infobound.leakage.bounds.evidence import Evidence, Options, weigh
from infobound.leakage.bounds.words import word_study
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.credit import Credits
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.whole_trace.limit import WholeTrace, WholeTraceLimits
from infobound.models.base import Model
from infobound.models.templates import pairs
from infobound.runtime.parallel import ordered_map


class Run:
    """Collects each model's evidence, and the limits on the whole trace if a model takes the sums for them.

    with_words: also limit the words behind the targets that are Hamming weights, in `words`.
    """

    def __init__(self, campaign: Campaign, options: Options, with_words: bool = False) -> None:
        self.campaign, self.options, self.with_words = campaign, options, with_words
        self.words: dict[int, tuple[Study, WholeTrace]] = {}
        self.entries: list[Evidence] = []
        self.notes: list[str] = []
        self.wholes: dict[int, WholeTrace] = {}
        self._credits = [Credits(campaign, target) for target in range(len(campaign.studies))]

    def add(self, name: str, model: Model, targets: Sequence[int]) -> None:
        campaign = self.campaign
        studies = [campaign.studies_for(model)[target] for target in targets]
        if model.chooses_samples:
            first_order = model.order == 1 and not self.wholes
            limits = (
                WholeTraceLimits(campaign.data, [study.train for study in studies]) if first_order else None
            )
            assessed = validation.assess_together(studies, model, limits)
            if limits is not None:
                self.wholes |= dict(zip(targets, limits.found, strict=True))
                self._limit_words(limits, targets)
        else:
            assess = functools.partial(validation.assess, campaign, model=model, folds=self.options.folds)
            size = len(campaign.data) * campaign.classes
            fits = (
                validation.map_fits(assess, studies, [model], size)
                if len(studies) > 1
                else map(assess, studies)
            )
            assessed = [[each] for each in fits]
        self._weigh(name, model, targets, assessed)

    def _weigh(
        self, name: str, model: Model, targets: Sequence[int], assessed: Sequence[list[validation.Assessed]]
    ) -> None:
        def weighed(job: tuple[int, list[validation.Assessed]]) -> list[Evidence]:
            target, (whole, *parts) = job
            return [
                weigh(
                    self.campaign,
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

    def _limit_words(self, limits: WholeTraceLimits, targets: Sequence[int]) -> None:
        if not self.with_words or any(whole.reason for whole in limits.found):
            return
        campaign = self.campaign
        words = {
            target: word for target in targets if (word := word_study(campaign.whole[target], campaign.data))
        }
        found = limits.relabelled([word.train for word in words.values()]) if words else []
        self.words = dict(zip(words, zip(words.values(), found, strict=True), strict=True))

    def weak_targets(self) -> list[int]:
        strong = {
            entry.target
            for entry in self.entries
            if entry.bounds.lower.value > pairs.STRONG * entry.bounds.entropy
            and not (entry.credit.shared and entry.bounds.fitted.own_part())
        }
        return [target for target in self.wholes if target not in strong]

    def search_pairs(self, targets: Sequence[int]) -> str | None:
        """Add the model of pairs where it finds any. Returns what was searched, in words."""
        rows, samples = len(self.campaign.data), len(self.campaign.candidates)
        if samples > pairs.MAX_SAMPLES:
            self.notes.append(
                f"Masked leakage was not searched for: that takes {pairs.MAX_SAMPLES:,} samples at most (--samples)."
            )
        if samples > pairs.MAX_SAMPLES or rows < pairs.LEAST_ROWS:
            return None
        model, studies = pairs.PairTemplates(), self.campaign.whole
        learnt = validation.learn_together([studies[target] for target in targets], model)
        if found := {
            target: fits for target, fits in zip(targets, learnt, strict=True) if fits[-1].choices()["pairs"]
        }:
            assessed = validation.assess_learnt([studies[target] for target in found], list(found.values()))
            self._weigh("pairs", model, list(found), assessed)
        return f"the pairs of these {samples:,} samples, searched on {pairs.searched_rows(rows, samples):,} traces"
