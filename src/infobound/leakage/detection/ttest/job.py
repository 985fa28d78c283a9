"""The t-test: its passes over the traces, its threshold, and which differences count."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from infobound.checks import at_least, whole
from infobound.data.alignment.shifted import Shifted
from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.quality.runs import Trend
from infobound.data.ranges import Samples, format_indices, named_samples
from infobound.data.transforms import Computed
from infobound.errors import DataError
from infobound.leakage import findings
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import Align
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.capture.drift import differs_within, stretch_means
from infobound.leakage.capture.prepared import Capture, as_given, prepare_alone
from infobound.leakage.detection.ttest import power
from infobound.leakage.detection.ttest.groups import group_codes, with_groups
from infobound.leakage.detection.ttest.pairs import MAX_PAIR_SAMPLES, all_pairs
from infobound.leakage.detection.ttest.result import CUSTOMARY, OrderTest, TTest
from infobound.leakage.detection.ttest.welch import Univariate, stage_sizes, stages_of, univariate, welch
from infobound.leakage.wording import clause
from infobound.runtime.parallel import single_threaded_blas
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.class_sums.tasks import Wanted

MAX_ORDER = 4
LEAST_EFFECT = 1e-5
MOST_CHECKED = (
    1000  # Of the tests over the threshold, so many of the largest are listed for pairs, or checked.
)


def _products(x: Matrix, tests: np.ndarray, order: int, cells: np.ndarray, means: np.ndarray) -> Matrix:
    """What 2 x `tests` of samples average at this order. Each row is taken about its cell's 2 x tests of `means`."""

    def compute(values: np.ndarray, own: np.ndarray) -> np.ndarray:
        centred = values.reshape(len(values), 2, -1) - means[own]
        return centred[:, 0] * centred[:, 1] ** (order - 1)

    return Computed(x.take_columns(tests.ravel()), cells, compute, tests.shape[1])


@dataclass(frozen=True, eq=False)
class _Comparison:
    """The screened traces, and what is known of them after the first pass. `budget` is that of a single test."""

    x: Matrix
    groups: np.ndarray
    found: Univariate
    dependence: Dependence
    trend: Trend
    budget: Budget

    @property
    def threshold(self) -> float:
        return power.threshold(stage_sizes(self.groups)[:, -1], self.budget)

    @property
    def is_plain(self) -> bool:
        """Whether the traces are independent, and the groups' shares have no clear trend."""
        return self.dependence.units is None and self.trend.clear_bits <= 0

    def growth_of_pair(self, pair: np.ndarray) -> np.ndarray:
        sizes = stage_sizes(self.groups)
        cells = stages_of(self.groups) + self.groups * np.uint16(sizes.shape[1])
        products = _products(self.x, pair[:, None], 2, self.groups, self.found.means[:, pair[:, None]])
        passes = ClassSums(products, [cells], [sizes.size], None, Wanted("diagonal"))
        moments = passes.run(lambda moments: moments, None)[0][0][0]
        counts, sums, squares = (
            each.reshape(sizes.shape).cumsum(axis=1)
            for each in (moments.counts, moments.sums, moments.squares)
        )
        return np.abs(welch(counts, sums / counts, np.maximum(squares / counts - (sums / counts) ** 2, 0))[0])

    def _needs_check(self, largest: float) -> bool:
        """In a random order of independent traces, drift can add too little to explain a large t."""
        share, least = (t / math.sqrt(len(self.x) + t * t) for t in (largest, self.threshold))
        return not self.is_plain or share - least < self.trend.correlation

    def _hold_within_stretches(self, tests: np.ndarray, order: int) -> np.ndarray:
        x = self.x.take_columns(tests[0])
        if order > 1:
            samples, places = np.unique(tests, return_inverse=True)
            cells, means = stretch_means(self.x.take_columns(samples), self.groups, self.dependence)
            x = _products(self.x, tests, order, cells, means[:, places.reshape(tests.shape)])
        return differs_within(x, self.groups, self.dependence, self.budget)

    def judge(self, order: int, t: np.ndarray, cautious: np.ndarray, samples: np.ndarray) -> OrderTest:
        """The verdict on one order's samples, or on samples x samples of pairs."""
        pairs, threshold = t.ndim == 2, self.threshold
        sizes = np.triu(np.abs(t), 1) if pairs else np.abs(t)
        over = np.flatnonzero((sizes > threshold) & (np.abs(cautious) > threshold))
        count = passed = len(over)
        checked = passed > 0 and self._needs_check(sizes.flat[over].max())
        if pairs or checked:
            over = over[np.argsort(-sizes.flat[over], kind="stable")[:MOST_CHECKED]]
        if checked:
            tests = np.array(np.unravel_index(over, t.shape) * (1 if pairs else 2))
            over = over[self._hold_within_stretches(tests, order)]
            count = len(over)
        peak = np.array(np.unravel_index(sizes.argmax(), t.shape))
        places = samples[np.column_stack(np.unravel_index(over, t.shape))]
        return OrderTest(
            order=order,
            pairs=pairs,
            max_t=float(sizes.max()),
            peak=tuple(samples[peak].tolist()),
            threshold=threshold,
            samples=places if pairs else np.sort(places[:, 0]),
            over_threshold=count,
            drifting=passed - count,
            over_customary=int(np.count_nonzero(sizes > CUSTOMARY)),
            tvla_samples=None if pairs else samples[_in_both(self.found.halves[:, order - 1])],
            leaks=count > 0 and self.dependence.doubts[0] is None,
            growth=self.growth_of_pair(peak) if pairs else self.found.growth[order - 1],
        )


def _in_both(halves: np.ndarray) -> np.ndarray:
    """The places at which both halves' t pass the customary threshold, with one sign."""
    return np.flatnonzero((halves.min(axis=0) > CUSTOMARY) | (halves.max(axis=0) < -CUSTOMARY))


def _one_sided(given: np.ndarray, kept: np.ndarray, level: float) -> tuple[int, ...] | None:
    """Each group's traces that screening left out, if chance would have spread them more evenly."""
    lost = given - kept
    chance = 2 * bdtrc(lost - 1, int(lost.sum()), given / given.sum()).min()
    return tuple(lost.tolist()) if chance < level else None


@single_threaded_blas
def ttest(
    data: Dataset | Capture,
    order: int = 2,
    pairs: bool = False,
    *,
    samples: Samples = None,
    confidence: float = 0.99,
    effect_sizes: float | Sequence[float] = (),
    align: Align = "auto",
    independent: bool = False,
) -> TTest:
    """Welch's t-test between two groups of traces, such as those of a fixed and of random plaintexts.

    data: traces x samples, with labels of two values, or with a field such as `plaintext` in which one value repeats;
        or a capture from `prepare`.
    order: 1 to 4; all orders up to it are tested. Order 1 compares the means, 2 the variances, and 3 and 4 the
        standardised powers, each group about its own mean.
    pairs: also test the centred product of every two samples, of at most 5,000.
    samples: which to test; by default all.
    confidence: the least share of runs on noise in which no test at all passes the corrected threshold.
    effect_sizes: differences of the means, in standard deviations, for which to give `traces_needed`.
    align: "auto", "none", "shift", "warp" or a window of samples. See `align`.
    independent: the rows are not in the order of their capture, so groups in blocks are no sign of drift.

    Returns a `TTest`, whose `values` is orders x samples of t, for the first group less the second.

    >>> rng = np.random.default_rng(0)
    >>> fixed, traces = rng.integers(2, size=5000), rng.normal(size=(5000, 30))
    >>> traces[:, 7] *= 1 + fixed / 2
    >>> result = ib.ttest(ib.Dataset(traces, fixed), order=2)
    >>> result[1].leaks, result[2].samples.tolist()
    (False, [7])
    """
    order = whole("order", order, 1, MAX_ORDER)
    budget, effects = Budget.at(confidence), np.ravel(effect_sizes).tolist()
    for effect in effects:
        at_least(LEAST_EFFECT, effect_sizes=effect)
    columns = named_samples(samples, as_given(data).x.shape[1])
    if pairs and not 2 <= len(columns) <= MAX_PAIR_SAMPLES:
        raise DataError(
            f"A test of all pairs takes 2 to {MAX_PAIR_SAMPLES:,} samples, not {len(columns):,}. "
            "Choose them with --samples."
        )
    if isinstance(data, Capture):
        given, data = with_groups(data.given), data.without_test().with_data(with_groups)
    else:
        given = data = with_groups(as_given(data))
    job = functools.partial(_ttest, given.targets[0], columns, order, pairs, confidence, effects)
    return prepare_alone(data, align, independent).best_view(budget, job, _merit)


def _merit(result: TTest) -> tuple[bool, bool, float]:
    return result.leaks, result.doubt is not None, max(test.max_t * test.leaks for test in result.results)


def _ttest(
    given: Target,
    columns: Index,
    order: int,
    pairs: bool,
    confidence: float,
    effects: list[float],
    capture: Capture,
    budget: Budget,
) -> TTest:
    (target,), numbers, depends = capture.targets, as_positions(columns), capture.dependence
    x, groups = capture.data.x.take_columns(columns), group_codes(target)
    found, tests = univariate(x, groups, order), order * len(columns) + pairs * math.comb(len(columns), 2)
    comparison = _Comparison(
        x, groups, found, depends, depends.trend(target), budget.split(tests + 2 * isinstance(x, Shifted))
    )
    results = [
        comparison.judge(each + 1, found.t[0, each], found.t[1, each], numbers) for each in range(order)
    ]
    pair_values = None
    if pairs:
        pair_values, cautious = all_pairs(x, groups, found.means, found.deviations)
        results.append(comparison.judge(2, pair_values, cautious, numbers))
    timing = None
    if isinstance(x, Shifted):  # Aligning takes the shifts out of the traces, but they may differ too.
        shifts = Matrix(x.total_shifts[:, None])
        own = replace(comparison, x=shifts, found=univariate(shifts, groups, 2))
        each_order = [
            own.judge(each + 1, own.found.t[0, each], own.found.t[1, each], numbers) for each in range(2)
        ]
        timing = max((test.max_t for test in each_order if test.leaks), default=None)
    doubt = depends.doubts[0]
    if doubt and findings.Claim.LIMIT not in doubt.voids and not any(test.over_threshold for test in results):
        doubt = None  # With no difference, it does not matter what else could cause one.
    leaks, sizes = timing or any(test.leaks for test in results), target.observed[1]
    if not (doubt or leaks) and any(test.drifting for test in results):
        doubt = findings.found(findings.Kind.DRIFT, target.name)
    is_silent = comparison.is_plain and not (doubt or leaks)
    return TTest(
        sensitivity=power.least_difference(sizes, comparison.budget) if is_silent else None,
        traces_needed={effect: power.traces_needed(effect, sizes, comparison.budget) for effect in effects},
        timing=timing,
        aligned=capture.view != "as captured" and not capture.out_of_line,
        left_out=_one_sided(given.observed[1], sizes, budget.miss),
        target=target.name,
        group_sizes=tuple(sizes.tolist()),
        samples=numbers,
        values=found.t[0],
        pair_values=pair_values,
        counts=stage_sizes(groups).sum(axis=0),
        tests=tests,
        doubt=clause(doubt),
        diagnostics=() if doubt is None else (doubt,),
        results=tuple(results),
        settings=capture.settings()
        | {"samples": format_indices(columns), "order": order, "pairs": pairs, "confidence": confidence},
        notes=capture.notes,
    )
