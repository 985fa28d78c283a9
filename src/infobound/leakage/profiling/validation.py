"""Scoring a model on traces that it was not fitted to: a test set, leave-one-out, or folds."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from infobound.errors import DataError
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.models.base import Model, NoClosedFormError
from infobound.runtime.parallel import ordered_map
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits, Scores, score, score_together
from infobound.statistics.subsets import GROUPS, Subsets, as_rows

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_FOLDS = 5


def fold_subsets(rows: Dependence, folds: int, seed: int) -> Subsets:
    """Folds that keep dependent rows together. Subset k is all rows but fold k, and the last subset is all rows."""
    if not 2 <= folds <= min(rows.rows // 2, 100):
        raise DataError(
            f"{rows.rows:,} traces cannot be cut into {folds} folds: use 2 to 100, of two traces or more."
        )
    return Subsets(functools.partial(rows.batches, folds, seed), ~np.eye(folds + 1, folds, dtype=bool))


def folds_without_test(folds: int | None, seed: int, rows: Dependence, has_test: bool) -> Subsets:
    """A `Split`, once its first two arguments are bound."""
    return (
        Subsets.whole(rows.rows)
        if has_test
        else fold_subsets(rows, DEFAULT_FOLDS if folds is None else folds, seed)
    )


def map_fits(fit: Callable[[T], R], jobs: Sequence[T], models: Iterable[Model], size: int) -> Iterator[R]:
    """Fits of `size` rows x classes that are too small to fill the cores run side by side.

    Other models run one by one: they may use threads, or random state, of their own.
    """
    if size <= 1 << 21 and all(model.tags.logit_degree for model in models):
        return ordered_map(fit, jobs, "Fitting", local=True)
    return iter(track(map(fit, jobs), "Fitting", len(jobs)))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sets of traces, each with logits that owe nothing to it, and their scores.

    folds: each row's piece, where there are several.
    """

    method: str
    pieces: Sequence[tuple[Logits, Labelled]]
    scores: Scores
    folds: np.ndarray | None = None

    @classmethod
    def of(cls, method: str, pieces: Sequence[tuple[Logits, Labelled]]) -> "HeldOut":
        floor = _floor(sum(len(traces) for _, traces in pieces))
        scores = (score(logits, traces, floor=floor) for logits, traces in pieces if len(traces))
        return cls(method, pieces, functools.reduce(operator.add, scores))


def _floor(rows: int) -> float:
    """The least score of a model that is mixed with one trace's worth of the prior."""
    return -math.log2(max(rows, 100))


def leave_one_out(fitted: Model, train: Labelled) -> HeldOut | None:
    try:
        return HeldOut.of("leave-one-out", [(fitted.left_out_logits(), train)])
    except NoClosedFormError:
        return None


def cross_validate(model: Model, folds: Subsets, traces_for: Callable[[int], Labelled]) -> HeldOut:
    """`traces_for(k)` is all traces, narrowed to the samples that were chosen without fold k."""

    def fit(fold: int) -> tuple[Logits, Labelled]:
        traces, inside = traces_for(fold), folds.groups == fold
        return model.for_prediction().learn(traces.take(~inside)).applied_to(traces.take(as_rows(inside)))

    count, traces = folds.members.shape[1], traces_for(0)
    pieces = list(map_fits(fit, range(count), [model], len(traces) * len(traces.prior)))
    return replace(HeldOut.of(f"{count}-fold cross-validation", pieces), folds=folds.groups)


def held_out(campaign: Campaign, study: Study, model: Model, fitted: Model, folds: int | None) -> HeldOut:
    """The scores behind PI. `fitted` is `model` on all training traces, and `folds` is what the user asked for."""
    if study.test is not None:
        return HeldOut.of("held out", [fitted.applied_to(study.narrowed(study.test))])
    # Samples chosen on all traces have seen the one left out, and so have the traces that depend on it.
    alone = study.picks is None and folds is None and campaign.dependence.units is None
    closed = leave_one_out(fitted, study.train) if alone else None
    return closed or cross_validate(model, campaign.subsets, lambda fold: study.narrowed(study.train, fold))


@dataclass(frozen=True, eq=False)
class Assessed:
    """A model on all training traces of a study, with the scores behind its TI and its PI."""

    study: Study
    fitted: Model
    training: Scores
    held_out: HeldOut
    own_part: bool = False


def assess(campaign: Campaign, study: Study, model: Model, folds: int | None) -> Assessed:
    train = study.narrowed(study.train)
    fitted = model.clone().learn(train)
    return Assessed(
        study, fitted, fitted.training_scores(train), held_out(campaign, study, model, fitted, folds)
    )


def assess_together(studies: Sequence[Study], model: Model) -> list[list[Assessed]]:
    """For each study: a model that chooses its samples, and its own part where it has one. They share passes."""
    return assess_learnt(studies, learn_together(studies, model))


def learn_together(studies: Sequence[Study], model: Model) -> list[list[Model]]:
    """For each study: without test traces a fit for each fold, and last the one to all traces."""
    return model.learn_together([study.train for study in studies], studies[0].test is None)


def assess_learnt(studies: Sequence[Study], learnt: Sequence[list[Model]]) -> list[list[Assessed]]:
    folds = studies[0].test is None
    fits: list[tuple[Study, list[Model]]] = []
    for study, each in zip(studies, learnt, strict=True):
        parts = [part for fitted in each if (part := fitted.own_part()) is not None]
        fits += [(study, each)] + [(study, parts)] * bool(parts)
    groups = studies[0].train.groups()
    jobs = [
        (fitted.applied_to, study.train, group if folds and group < GROUPS else None)
        for study, each in fits
        for group, fitted in enumerate(each)
    ]
    scores = iter(score_together(jobs, groups, _floor(len(studies[0].train))))
    tests = [(each[-1].applied_to, study.test, None) for study, each in fits if study.test is not None]
    test_scores = iter(score_together(tests, None, _floor(len(tests[0][1]))) if tests else ())
    assessed: list[Assessed] = []
    folded = [as_rows(groups == group) for group in range(GROUPS if folds else 0)]
    for study, each in fits:
        *parts_scored, training = (next(scores) for _ in each)
        if study.test is not None:
            held = HeldOut("held out", [each[-1].applied_to(study.test)], next(test_scores))
        else:
            pieces = [
                fitted.applied_to(study.train.take(rows)) for fitted, rows in zip(each, folded, strict=False)
            ]
            held = HeldOut(
                f"{GROUPS}-fold cross-validation",
                pieces,
                functools.reduce(operator.add, parts_scored),
                groups,
            )
        own_part = bool(assessed) and assessed[-1].study is study
        assessed.append(Assessed(study, each[-1], training, held, own_part))
    return [[each for each in assessed if each.study is study] for study in studies]
