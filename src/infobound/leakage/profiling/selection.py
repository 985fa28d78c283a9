"""Each target's prior, and the samples that each subset of the rows chooses for itself."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.checks import whole
from infobound.data.counting import count_codes
from infobound.data.labels import Target
from infobound.data.matrix import Index
from infobound.data.priors import Prior, choose_prior
from infobound.data.targets.keys import is_fixed_key
from infobound.data.targets.scheme import Scheme
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.profiling.options import Poi, Profiling
from infobound.leakage.profiling.schemes import named_shares, schemes_of
from infobound.runtime.parallel import spans
from infobound.statistics.kept_sums import KeptSums
from infobound.statistics.snr import best_samples, significant_samples
from infobound.statistics.subsets import Subsets

DEFAULT_POI = 10
MOST_RATIOS = 1 << 24

# From the training rows' dependence, and whether there are test rows, to the subsets that each choose their own
# samples.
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
    scheme: Scheme | None
    picks: Sequence[np.ndarray] | None = None
    snr: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Selection:
    """A `Choice` for each target of `poi` among the `candidates`, or of all."""

    capture: Capture
    candidates: Index
    poi: int | None
    subsets: Subsets
    choices: Sequence[Choice]
    options: Profiling


def attacks_fixed_target(capture: Capture) -> bool:
    """Whether the test traces have one key whose value is a target, as in a single-trace attack."""
    test = capture.screened.test
    return test is not None and any(is_fixed_key(target, test.fields) for target in test.targets)


def select(capture: Capture, options: Profiling, candidates: Index, split: Split) -> Selection:
    data, test, rows = capture.data, capture.test, capture.dependence
    pairs = list(itertools.zip_longest(data.targets, () if test is None else test.targets))
    test_rows = None if test is None else capture.scored_dependence
    test_rows = None if attacks_fixed_target(capture) else test_rows  # One key's labels follow no law.
    priors = [
        choose_prior(rows.draws(target), options.prior, None if test_rows is None else test_rows.draws(other))
        for target, other in pairs
    ]
    choices = [
        Choice(target, other, prior, target.codes(prior.classes), shares, scheme)
        for (target, other), prior, shares, scheme in zip(
            pairs, priors, named_shares(data, options.shares), schemes_of(data, options), strict=True
        )
    ]
    spare_rows = len(data) - max(len(target.observed[0]) for target in data.targets)
    poi, subsets = _poi_count(options.poi, len(candidates), spare_rows), split(rows, test is not None)
    if poi is not None:
        pick = _pick_for_shares if options.shares else _pick_best
        choices = pick(capture.sums(candidates, options.seed), choices, subsets, poi)
    return Selection(capture, candidates, poi, subsets, choices, options)


def _poi_count(poi: Poi, candidates: int, spare_rows: int) -> int | None:
    """How many samples to select, or None for all. `spare_rows` is the rows less the classes."""
    if poi == "auto":
        poi = min(DEFAULT_POI, max(1, spare_rows // 10))
    count = None if poi is None else whole("poi", poi, 1)
    return None if count is None or count >= candidates else count


def _pick_best(sums: KeptSums, choices: list[Choice], subsets: Subsets, poi: int) -> list[Choice]:
    picked = []
    for some in spans(len(choices), max(1, MOST_RATIOS // (len(subsets.members) * sums.x.shape[1]))):
        table = sums.snr([(choice.codes, len(choice.prior.classes)) for choice in choices[some]], subsets)
        picked += [
            replace(choice, picks=[best_samples(snr, poi) for snr in snrs], snr=snrs[-1].copy())
            for choice, snrs in zip(choices[some], table.swapaxes(0, 1), strict=True)
        ]
    return picked


def _pick_for_shares(sums: KeptSums, choices: list[Choice], subsets: Subsets, poi: int) -> list[Choice]:
    shares = {share.name: share for choice in choices for share in choice.shares}
    table = sums.snr(
        [(each.codes(each.observed[0]), len(each.observed[0])) for each in shares.values()], subsets
    )
    snrs = dict(zip(shares, table.swapaxes(0, 1), strict=True))
    sizes = subsets.members @ count_codes(subsets.groups, subsets.members.shape[1])

    def pick(group: Sequence[Target], subset: int) -> np.ndarray:
        each = (
            significant_samples(
                snrs[share.name][subset], poi, sizes[subset], len(share.observed[0]), sums.x.shape[1]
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
