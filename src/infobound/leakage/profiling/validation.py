"""Scoring a model on traces that it was not fitted to: a test set, leave-one-out, or folds."""

import bisect
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.templates.left_out import NoClosedFormError
from infobound.results import LN2, Estimate
from infobound.runtime.parallel import ordered_map
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_likelihoods
from infobound.statistics.scoring import Logits, Scores, score
from infobound.statistics.subsets import Subsets

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_FOLDS = 5
POWERS = np.concatenate([[0], 2 ** (np.arange(-28, 9) / 4)])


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
        return cls(method, pieces, _total(pieces))


def _total(pieces: Iterable[tuple[Logits, Labelled]]) -> Scores:
    return functools.reduce(operator.add, (score(logits, traces) for logits, traces in pieces if len(traces)))


def on_test(fitted: Model, test: Labelled) -> HeldOut:
    return HeldOut.of("held out", [(fitted.plain_logits(), test)])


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


def effective_information(held_out: HeldOut) -> Estimate:
    """PI with the likelihood raised to its best power (Ito, Ueno and Homma), which changes no key rank.

    Each half of the traces is scored with the power that is best on the other half.
    """
    halves = [
        [(logits, traces.take(slice(half, None, 2))) for logits, traces in held_out.pieces] for half in (0, 1)
    ]
    powers = [_best_power(half) for half in halves]
    tempered = [
        (functools.partial(_tempered, logits, np.log(traces.prior), power), traces)
        for half, power in zip(halves, reversed(powers), strict=True)
        for logits, traces in half
    ]
    return _total(tempered).estimate()


def _raise(logits: np.ndarray, log_prior: np.ndarray, power: float) -> np.ndarray:
    return float(power) * logits + ((1 - power) * log_prior).astype(logits.dtype)


def _tempered(
    logits: Logits, log_prior: np.ndarray, power: float, x: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    return _raise(logits(x, codes), log_prior, power)


def _best_power(pieces: Sequence[tuple[Logits, Labelled]]) -> float:
    log_prior = np.log(pieces[0][1].prior)
    rows = max(8, min(4096, (1 << 21) // len(log_prior)) // len(pieces))
    some = [
        (logits, traces.take(slice(None, None, len(traces) // rows + 1)))
        for logits, traces in pieces
        if len(traces)
    ]
    blocks = [(logits(traces.x.read(), traces.codes), traces) for logits, traces in some]

    def information(power: float) -> float:
        parts = (
            Scores.of(
                (log_likelihoods(_raise(logits, log_prior, power), traces.codes) - log_prior[traces.codes])
                / LN2,
                traces,
            )
            for logits, traces in blocks
        )
        return functools.reduce(operator.add, parts).cumulants()[0]

    # The score is concave in the power, so bisection finds where it stops rising.
    peak = bisect.bisect(
        range(len(POWERS) - 1), False, key=lambda k: information(POWERS[k + 1]) <= information(POWERS[k])
    )
    return float(POWERS[peak])
