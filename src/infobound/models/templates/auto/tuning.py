"""Nested validation: a model is tuned on groups of rows that it may learn from, never on those that score it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.data.matrix import as_positions
from infobound.errors import DataError
from infobound.models.templates.auto.pool import Pool, Pooling, Seen
from infobound.models.templates.auto.search import (
    MAX_SAMPLES,
    Family,
    Setting,
    best_setting,
    dense_trials,
    forward_trials,
    refit,
    stages,
)
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.bases import FREE, Bases, best_with_neighbours, mean_bases
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.grams import MAX_WIDTH
from infobound.statistics.group_sums import GroupSums, group_sums
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.subsets import GROUPS, Subsets

SHORTLIST = 512  # For each of 11 sets of groups, so that their union is within `MAX_WIDTH`.
MAX_SUMS = 1 << 25
LEAST_ROWS = 2 * GROUPS


class Tuned(NamedTuple):
    """One fit: `(x[:, samples] - mean) @ weights.T` has unit noise about its class's column of `centres`.

    public: where the fit knows a public input, what each of its bits adds to that, and last a constant.
    """

    family: Family
    samples: np.ndarray
    mean: np.ndarray
    weights: np.ndarray
    centres: np.ndarray
    public: np.ndarray
    rows: int


@dataclass(frozen=True, eq=False)
class _Plan:
    """The groups that each trial leaves out, and then those that each model leaves out.

    With folds, a trial leaves out two, and serves both: each is tuned by how the trial fared on the other.
    """

    trials: list[tuple[int, ...]]
    models: list[tuple[int, ...]]

    @classmethod
    def of(cls, folds: bool) -> "_Plan":
        singles: list[tuple[int, ...]] = [(group,) for group in range(GROUPS)]
        pairs: list[tuple[int, ...]] = [(group, (group + 1) % GROUPS) for group in range(GROUPS)]
        return cls(pairs, [*singles, ()]) if folds else cls(singles, [()])

    @property
    def members(self) -> np.ndarray:
        return np.array([~np.isin(range(GROUPS), left_out) for left_out in self.trials + self.models])


def _pool_size(rows: int, samples: int) -> int:
    return max(1, min(MAX_SAMPLES, samples, rows // 2))


def _settings(pools: Sequence[Pool], bases: Bases, plan: _Plan) -> list[Setting]:
    """Each model's, from the trials' pools. Only its own judges say whether it goes on to more samples."""
    attempts = list(ordered_map(lambda pool: forward_trials(pool, bases), pools, local=True))

    def judged(left_out: set[int]) -> Setting:
        judges = [
            (attempt, place)
            for attempt, groups in zip(attempts, plan.trials, strict=True)
            for place, group in enumerate(groups)
            if left_out <= set(groups) - {group}
        ]
        fits = {
            family: np.sum([attempt[family][place] for attempt, place in judges], axis=0)
            for family in attempts[0]
        }
        return best_setting(fits, bases)

    settings: dict[tuple[int, ...], Setting] = {}
    for sizes in stages(pools[0].size):
        if not (going_on := [each for each in plan.models if each not in settings or settings[each].rising]):
            break
        larger = ordered_map(functools.partial(dense_trials, bases=bases, sizes=sizes), pools, local=True)
        attempts = [attempt | more for attempt, more in zip(attempts, larger, strict=True)]
        settings |= {each: judged(set(each)) for each in going_on}
    return list(settings.values())


def _tune(
    pooling: Pooling, plan: _Plan, size: int, allowed: np.ndarray | None, numbers: np.ndarray
) -> list[Tuned]:
    """`allowed` is the plan's sets x samples, if they were shortlisted. `numbers` are the samples' positions."""
    members, grams, count = plan.members, pooling.sums.grams, len(plan.trials)
    pools = [
        pooling.pool(
            own, size, None if allowed is None else allowed[at], plan.trials[at] if at < count else ()
        )
        for at, own in enumerate(members)
    ]
    settings = _settings(pools[:count], pooling.bases, plan)

    def finish(index: int) -> Tuned:
        pool, setting = pools[index], settings[index - count]
        order, weights, centres, public = refit(
            pool, pooling.bases, setting, members[0].sum() / members[index].sum()
        )
        samples = pool.columns[order]
        mean = grams.origin[samples] + pool.mean[order] / grams.scale[samples]
        weights *= pool.scale[order] * grams.scale[samples]
        public = np.column_stack([public, -public @ pool.mean[pool.size :]])
        rows = int((members[index] @ pooling.sums.counts).sum())
        return Tuned(setting.family, numbers[samples], mean, weights, centres, public, rows)

    return list(ordered_map(finish, range(count, len(members)), local=True))


def _scores(bases: Bases, moments: Moments) -> np.ndarray:
    """Every sample's promise."""
    variances, rows, none = moments.variances(), max(moments.count, 1), np.empty((0, 0))
    scale = np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=variances > 0)
    means = (moments.sums - np.outer(moments.counts, moments.mean)) * (scale / rows)
    return Seen(rows, moments.counts / rows, means, none, none, none, none).scores(bases).astype(np.float32)


def _shortlists(targets: Sequence[Labelled], groups: np.ndarray, plan: _Plan, size: int) -> list[np.ndarray]:
    """For each target, the plan's sets x their own best `size` samples."""
    x, lists = targets[0].x, {}
    numbers, subsets = as_positions(x.column_numbers), Subsets(groups, plan.members)
    for classes in dict.fromkeys(tuple(traces.classes.tolist()) for traces in targets):
        every = [traces for traces in targets if tuple(traces.classes.tolist()) == classes]
        finish = functools.partial(_scores, mean_bases(every[0].classes))
        for some in spans(len(every), max(1, MAX_SUMS // (len(plan.members) * len(numbers)))):
            codes = [traces.codes for traces in every[some]]
            strips = ClassSums(x, codes, [len(classes)] * len(codes), subsets).run(finish, "SNR")
            for place, traces in enumerate(every[some]):
                scores = (np.concatenate([each[place] for each in own]) for own in zip(*strips, strict=True))
                lists[traces] = np.array([best_with_neighbours(each, numbers, size) for each in scores])
    return [lists[traces] for traces in targets]


def _within_width(lists: Sequence[np.ndarray], width: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Consecutive targets, and the union of their shortlists."""
    start, union = 0, np.unique(lists[0])
    for index, own in enumerate(lists):
        if len(wider := np.union1d(union, own)) > width and index > start:
            yield slice(start, index), union
            start, wider = index, np.unique(own)
        union = wider
    yield slice(start, len(lists)), union


def tune_all(targets: Sequence[Labelled], folds: bool) -> list[list[list[Tuned]]]:
    """For each target, its fits: with `folds` one without each group, and last the one to all rows.

    A target with a public input has a second list, of fits to its own part of the leak.
    """
    (rows, samples), plan = targets[0].x.shape, _Plan.of(folds)
    if rows < LEAST_ROWS:
        raise DataError(
            f"The auto model tunes itself on {LEAST_ROWS} traces or more, not on {rows} sample(s)."
        )
    width = min(MAX_WIDTH, MAX_SUMS // (GROUPS * max(len(traces.prior) for traces in targets)))
    size = _pool_size(rows, samples)
    parts: list[tuple[slice, np.ndarray | None]] = [(slice(None), None)]
    lists: list[np.ndarray] = []
    if samples > min(width, 8 * size):
        size = max(1, min(size, SHORTLIST, width // len(plan.members)))
        lists = _shortlists(targets, targets[0].groups(), plan, size)
        # Targets share a pass only where reading costs more than the products of each other's samples.
        parts = list(_within_width(lists, 0 if targets[0].x.resident else width))

    def tune(job: tuple[GroupSums, np.ndarray, np.ndarray | None, np.ndarray]) -> list[Tuned]:
        sums, terms, allowed, numbers = job
        bases = mean_bases(sums.traces.classes)
        if (
            len(terms) and "bits" in bases
        ):  # A free mean for each word would follow any leak of the public input.
            bases.pop(FREE, None)
        pooling = Pooling(sums, bases, as_positions(sums.traces.x.column_numbers), terms)
        return _tune(pooling, plan, size, allowed, numbers)

    tuned: list[list[Tuned]] = []
    for some, union in parts:
        numbers = np.arange(samples) if union is None else union
        narrowed = [traces if union is None else traces.take_columns(union) for traces in targets[some]]
        masks = (np.array([np.isin(numbers, each) for each in own]) for own in lists[some])
        for batch in group_sums(narrowed):
            jobs = []
            for sums in batch:
                allowed, public = next(masks, None), sums.traces.public
                jobs.append((sums, np.empty((0, 0)), allowed, numbers))
                jobs += [] if public is None else [(sums, public.terms, allowed, numbers)]
            tuned += ordered_map(tune, jobs, "Tuning", local=True)
    each = iter(tuned)
    return [[next(each) for _ in range(1 + (traces.public is not None))] for traces in targets]
