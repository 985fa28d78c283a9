"""Scoring a model on traces that it was not fitted to: a test set, leave-one-out, or folds."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from infobound.errors import DataError
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.models.base import Model, NoClosedFormError
from infobound.runtime.parallel import ordered_map
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits, Scores, score
from infobound.statistics.subsets import Subsets

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_FOLDS = 5


def fold_subsets(rows: int, folds: int, seed: int) -> Subsets:
    """Random folds. Subset k is all rows but fold k, and the last subset is all rows."""
    if not 2 <= folds <= min(rows // 2, 100):
        raise DataError(
            f"{rows:,} traces cannot be cut into {folds} folds: use 2 to 100, of two traces or more."
        )

    def draw() -> np.ndarray:
        cycle = np.tile(np.arange(folds, dtype=np.uint8), -(-rows // folds))[:rows]
        return np.random.default_rng(seed).permutation(cycle)

    return Subsets(draw, ~np.eye(folds + 1, folds, dtype=bool))


def folds_without_test(folds: int | None, seed: int, rows: int, has_test: bool) -> Subsets:
    """A `Split`, once its first two arguments are bound."""
    return (
        Subsets.whole(rows)
        if has_test
        else fold_subsets(rows, DEFAULT_FOLDS if folds is None else folds, seed)
    )


def map_fits(fit: Callable[[T], R], jobs: Sequence[T], models: Iterable[Model], size: int) -> Iterator[R]:
    """Fits of `size` rows x classes that are too small to fill the cores run side by side.

    Other models run one by one: they may use threads, or random state, of their own.
    """
    if size <= 1 << 21 and all(model.logit_degree for model in models):
        return ordered_map(fit, jobs, "Fitting", local=True)
    return map(fit, jobs)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sets of traces, each with logits that owe nothing to it, and their scores."""

    method: str
    pieces: Sequence[tuple[Logits, Labelled]]
    scores: Scores

    @classmethod
    def of(cls, method: str, pieces: Sequence[tuple[Logits, Labelled]]) -> "HeldOut":
        scores = (score(logits, traces) for logits, traces in pieces if len(traces))
        return cls(method, pieces, functools.reduce(operator.add, scores))


def leave_one_out(fitted: Model, train: Labelled) -> HeldOut | None:
    try:
        return HeldOut.of("leave-one-out", [(fitted.left_out_logits(), train)])
    except NoClosedFormError:
        return None


def cross_validate(model: Model, folds: Subsets, traces_for: Callable[[int], Labelled]) -> HeldOut:
    """`traces_for(k)` is all traces, narrowed to the samples that were chosen without fold k."""

    def fit(fold: int) -> tuple[Logits, Labelled]:
        traces, inside = traces_for(fold), folds.groups == fold
        return model.for_prediction().learn(traces.take(~inside)).plain_logits(), traces.take(inside)

    count, traces = folds.members.shape[1], traces_for(0)
    pieces = list(map_fits(fit, range(count), [model], len(traces) * len(traces.prior)))
    return HeldOut.of(f"{count}-fold cross-validation", pieces)


def held_out(campaign: Campaign, study: Study, model: Model, fitted: Model, folds: int | None) -> HeldOut:
    """The scores behind PI. `fitted` is `model` on all training traces, and `folds` is what the user asked for."""
    if study.test is not None:
        return HeldOut.of("held out", [(fitted.plain_logits(), study.narrowed(study.test))])
    # Samples chosen on all traces have seen the one left out, so selection needs real folds.
    closed = leave_one_out(fitted, study.train) if study.picks is None and folds is None else None
    return closed or cross_validate(model, campaign.subsets, lambda fold: study.narrowed(study.train, fold))
