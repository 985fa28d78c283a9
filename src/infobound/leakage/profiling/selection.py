"""The second stage: each target's prior, and the samples that each subset of the rows chooses for itself."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.checks import whole
from infobound.data.counting import count_codes
from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.matrix import Index, Matrix
from infobound.data.priors import Prior, choose_prior
from infobound.data.quality.dependence import Dependence, dependence
from infobound.data.quality.marks import Marks
from infobound.leakage.profiling.options import Poi, Profiling
from infobound.leakage.profiling.shares import named_shares
from infobound.statistics.snr import best_samples, significant_samples, snr_table
from infobound.statistics.subsets import Subsets

DEFAULT_POI = 10

# From the training rows' dependence, and whether there are test rows, to the subsets that each choose their own
# samples. It may be asked twice, and must give the same answer to the same question.
Split = Callable[[Dependence, bool], Subsets]


def unsplit(rows: Dependence, _has_test: bool) -> Subsets:
    return Subsets.whole(rows.rows)


@dataclass(frozen=True, eq=False)
class Choice:
    """One target, with its labels in the test traces and its shares.

    picks: for each subset, its samples as positions among the candidates; None when all of those are used.
    snr: of every candidate, on the last subset.
    """

    target: Target
    test_target: Target | None
    prior: Prior
    codes: np.ndarray
    shares: Sequence[Target]
    picks: Sequence[np.ndarray] | None = None
    snr: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Selection:
    """The screened traces, and a `Choice` for each target of `poi` among the `candidates`, or of all."""

    data: Dataset
    test: Dataset | None
    candidates: Index
    poi: int | None
    subsets: Subsets
    choices: Sequence[Choice]
    dependence: Dependence
    test_dependence: Dependence | None
    options: Profiling


def select(
    options: Profiling,
    candidates: Index,
    split: Split,
    data: Dataset,
    test: Dataset | None,
    hashes: Marks | None,
) -> Selection:
    pairs = list(itertools.zip_longest(data.targets, () if test is None else test.targets))
    rows = dependence(data, test, options.independent)
    test_rows = None if test is None else dependence(test, None, options.independent)
    priors = [
        choose_prior(rows.draws(target), options.prior, None if test_rows is None else test_rows.draws(other))
        for target, other in pairs
    ]
    choices = [
        Choice(target, other, prior, target.codes(prior.classes), shares)
        for (target, other), prior, shares in zip(
            pairs, priors, named_shares(data, options.shares), strict=True
        )
    ]
    spare_rows = len(data) - max(len(target.observed[0]) for target in data.targets)
    poi, subsets = _poi_count(options.poi, len(candidates), spare_rows), split(rows, test is not None)
    if poi is not None:
        pick = _pick_for_shares if options.shares else _pick_best
        choices = pick(data.x.take_columns(candidates), choices, subsets, poi, hashes)
    return Selection(data, test, candidates, poi, subsets, choices, rows, test_rows, options)


def _poi_count(poi: Poi, candidates: int, spare_rows: int) -> int | None:
    """How many samples to select, or None for all. `spare_rows` is the rows less the classes."""
    if poi == "auto":
        poi = min(DEFAULT_POI, max(1, spare_rows // 10))
    count = None if poi is None else whole("poi", poi, 1)
    return None if count is None or count >= candidates else count


def _pick_best(
    x: Matrix, choices: list[Choice], subsets: Subsets, poi: int, hashes: Marks | None
) -> list[Choice]:
    table = snr_table(x, [choice.codes for choice in choices], subsets, hashes)
    return [
        replace(choice, picks=[best_samples(snr, poi) for snr in snrs], snr=snrs[-1])
        for choice, snrs in zip(choices, table.swapaxes(0, 1), strict=True)
    ]


def _pick_for_shares(
    x: Matrix, choices: list[Choice], subsets: Subsets, poi: int, hashes: Marks | None
) -> list[Choice]:
    shares = {share.name: share for choice in choices for share in choice.shares}
    table = snr_table(x, [share.codes(share.observed[0]) for share in shares.values()], subsets, hashes)
    snrs = dict(zip(shares, table.swapaxes(0, 1), strict=True))
    sizes = subsets.members @ count_codes(subsets.groups, subsets.members.shape[1])

    def pick(group: Sequence[Target], subset: int) -> np.ndarray:
        each = (
            significant_samples(
                snrs[share.name][subset], poi, sizes[subset], len(share.observed[0]), x.shape[1]
            )
            for share in group
        )
        return np.unique(np.concatenate(list(each)))

    return [
        replace(
            choice,
            picks=[pick(choice.shares, subset) for subset in range(len(sizes))],
            snr=np.max([snrs[share.name][-1] for share in choice.shares], axis=0),
        )
        for choice in choices
    ]
