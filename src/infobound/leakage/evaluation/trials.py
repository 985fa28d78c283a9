"""The bounds of an evaluation: on the view, the families and the masking scheme that show the most."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.ranges import named_samples
from infobound.leakage.bounds.evidence import Options
from infobound.leakage.bounds.job import Measured, measure
from infobound.leakage.bounds.rivals import best_of_views
from infobound.leakage.bounds.words import word_of
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.detection.ttest.groups import with_groups
from infobound.leakage.evaluation.choice import choose
from infobound.leakage.evaluation.schemes import Plan, found_plans
from infobound.leakage.evaluation.targets import Family, families, with_targets
from infobound.leakage.findings import Kind, found
from infobound.leakage.profiling.options import Profiling
from infobound.results.findings import Finding


class Trial(NamedTuple):
    """The families that one view of the traces singles out, and its runs from the best down."""

    chosen: list[Family]
    passed_over: list[Family]
    runs: list[Measured]


def families_or_groups(data: Dataset) -> list[Family]:
    return families(data) or [Family("the two groups of the t-test", with_groups(data).targets, ())]


def unnamed_leak(runs: Sequence[Measured]) -> Finding | None:
    """A limit on the best run's named values says nothing of a leak that another run shows beside them."""
    if (
        len(runs) < 2
        or not runs[0].shared.combines
        or not any(each.bounds in runs[0].bounds.limited for each in runs[0].found)
    ):
        return None
    fits = [(each.whole.study.target, each.whole.fitted) for each in runs[0].found if each.whole]
    bare = [target.values for target, fit in fits if fit and fit.device and fit.device.together is None]
    for run in runs[1:]:
        for each in run.found:
            if each.bounds.lower.value and (each.source.tags.order == 1 or run.shared.combines):
                target = each.source.assessed.study.target
                word = word_of(target, run.campaign.data) or target
                if not any(np.array_equal(word.values, values) for values in bare):
                    return found(Kind.UNNAMED_LEAK, value=target.name)
    return None


def best_trial(capture: Capture, usual: list[Family], shared: Profiling, budget: Budget) -> Trial:
    """`usual` are the families of the first view. The others may have lost other rows to screening."""
    views, columns = capture.views, named_samples(shared.samples, capture.screened.x.shape[1])
    tried = sum(len(each.targets) * (1 + (each.words is not None)) for each in usual)
    choices: dict[Capture, tuple[list[Family], list[Family]]] = {}
    for view in views:
        own = usual if view is views[0] else families_or_groups(view.screened)
        chosen, passed_over = choose(own, view, columns, budget.split(tried * len(views)))
        choices[view.with_data(partial(with_targets, chosen))] = chosen, passed_over

    def trial(view: Capture) -> Trial:
        chosen, passed_over = choices[view]
        plans = [plain := Plan(chosen, view, shared), *found_plans(plain, passed_over)]
        # Whichever families the traces single out, each has only its own part of the chance of a miss.
        each_plan = budget.split(tried / len(view.targets)).split(len(plans))
        options = Options(each_plan.confidence, 5, False, False, False, None, shared.seed, len(views))
        options = replace(options, simulated=False)  # The first page has its own, of the whole bytes.
        runs = {measure(plan.capture, plan.options, options): plan.families for plan in plans}
        ranked = sorted(runs, key=lambda run: -run.bounds.lower.value)
        bounded = {family.name for each in runs.values() for family in each}
        return Trial(runs[ranked[0]], [each for each in passed_over if each.name not in bounded], ranked)

    return best_of_views(list(choices), shared.samples, trial, lambda each: each.runs[0].bounds)
