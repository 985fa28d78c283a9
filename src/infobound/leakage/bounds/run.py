"""Fitting and scoring each model of a run on every target."""

import functools
from collections.abc import Sequence

from infobound.leakage.bounds.evidence import Evidence, Options, weigh
from infobound.leakage.bounds.intervals import lower_limit
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.credit import Fit, credits
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.validation import Assessed
from infobound.models.base import Model
from infobound.models.templates.pairs import scope
from infobound.models.templates.pairs.model import PairTemplates
from infobound.runtime.parallel import ordered_map


class Run:
    """Collects each model's evidence."""

    def __init__(self, campaign: Campaign, options: Options) -> None:
        self.campaign, self.options = campaign, options
        self.entries: list[Evidence] = []
        self.notes: list[str] = []
        self._waiting: dict[int, list[tuple[str, Assessed]]] = {}

    def fit(self, name: str, model: Model, targets: Sequence[int]) -> None:
        campaign = self.campaign
        studies = [campaign.studies_for(model)[target] for target in targets]
        if model.tags.chooses_samples:
            assessed = validation.assess_together(studies, model)
        else:
            assess = functools.partial(validation.assess, campaign, model=model, folds=self.options.folds)
            size = len(campaign.data) * campaign.classes
            fits = (
                validation.map_fits(assess, studies, [model], size)
                if len(studies) > 1
                else map(assess, studies)
            )
            assessed = [[each] for each in fits]
        self._add(name, targets, assessed)

    def _add(self, name: str, targets: Sequence[int], assessed: Sequence[list[Assessed]]) -> None:
        for target, own in zip(targets, assessed, strict=True):
            named = [(f"{name} (own part)" if each.own_part else name, each) for each in own]
            self._waiting.setdefault(target, []).extend(named)

    def weigh(self) -> None:
        """Turn the fits so far into entries. Those of one target are credited together."""
        campaign, budget = self.campaign, self.options.budget.end.split(len(self.campaign.studies))

        def weighed(job: tuple[int, list[tuple[str, Assessed]]]) -> list[Evidence]:
            target, named = job
            fits = [
                Fit(
                    each.study,
                    each.fitted,
                    each.own_part,
                    lower_limit(each.held_out.scores, each.study.prior.entropy, budget.miss),
                )
                for _, each in named
            ]
            return [
                weigh(campaign, target, name, each, credit, self.options)
                for (name, each), credit in zip(named, credits(campaign, target, fits, budget), strict=True)
            ]

        jobs, self._waiting = list(self._waiting.items()), {}
        ours = all(
            each.fitted.tags.order for _, named in jobs for _, each in named
        )  # Others may use threads.
        for entries in ordered_map(weighed, jobs, local=True) if ours else map(weighed, jobs):
            self.entries += entries

    def weak_targets(self) -> list[int]:
        """Those in whose first-order leak on all samples a mask may be hiding more."""
        strong = {
            entry.target
            for entry in self.entries
            if entry.bounds.lower.value > scope.STRONG * entry.bounds.entropy
            and not (entry.credit.shared and entry.bounds.fitted.own_part())
        }
        searched = {entry.target for entry in self.entries if entry.tags.whole_first_order}
        return sorted(searched - strong)

    def search_pairs(self, targets: Sequence[int]) -> str | None:
        """Add the model of pairs where it finds any. Returns what was searched, in words."""
        rows, samples = len(self.campaign.data), len(self.campaign.candidates)
        if rows < scope.LEAST_ROWS:
            return None
        model, studies = PairTemplates(), self.campaign.whole
        learnt = validation.learn_together([studies[target] for target in targets], model)
        if found := {
            target: fits
            for target, fits in zip(targets, learnt, strict=True)
            if "block" in fits[-1].choices()
        }:
            assessed = validation.assess_learnt([studies[target] for target in found], list(found.values()))
            self._add("pairs", list(found), assessed)
            self.weigh()
        return scope.searched(rows, samples)
