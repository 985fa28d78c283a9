"""The t-test: its passes over the traces, its threshold, and which differences count."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc, stdtrit

from infobound.checks import check_confidence, whole
from infobound.data.alignment.shifted import Shifted
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.matrix import Matrix, as_positions
from infobound.data.quality.dependence import Dependence, dependence
from infobound.data.quality.marks import Marks
from infobound.data.ranges import Samples, format_indices, named_samples
from infobound.data.transforms import Transformed
from infobound.errors import DataError
from infobound.leakage.detection.ttest.groups import group_codes, with_groups
from infobound.leakage.detection.ttest.pairs import MAX_PAIR_SAMPLES, all_pairs
from infobound.leakage.detection.ttest.result import CUSTOMARY, OrderTest, TTest
from infobound.leakage.detection.ttest.welch import Univariate, stage_sizes, stages_of, univariate, welch
from infobound.leakage.profiling.alignment import Align
from infobound.leakage.profiling.screening import on_screened
from infobound.runtime.parallel import single_threaded_blas
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.moments import Moments

MAX_ORDER = 4
BATCHES = 200
MOST_CHECKED = (
    1000  # Of the tests over the threshold, so many of the largest are listed for pairs, or checked.
)


def _products(means: np.ndarray, order: int, values: np.ndarray) -> np.ndarray:
    first, second = np.hsplit(values - means, 2)
    return first * second ** (order - 1)


@dataclass(frozen=True, eq=False)
class _Comparison:
    """The screened traces, and what is known of them after the first pass. `level` is that of a single test."""

    x: Matrix
    groups: np.ndarray
    found: Univariate
    dependence: Dependence
    level: float

    def threshold(self, units: int) -> float:
        """Student's, for the smaller group alone, which is safe whatever the variances."""
        return -float(stdtrit(units - 1, self.level / 2)) if units > 1 else math.inf

    def moments(self, tests: np.ndarray, order: int, cells: np.ndarray) -> list[Moments]:
        """Each group's sums, by these cells, of what some tests average. `tests` is 2 x tests of samples."""
        each = []
        for group, means in enumerate(self.found.means[:, tests.ravel()]):
            rows = np.flatnonzero(self.groups == group)
            x = self.x.take(rows).take_columns(tests.ravel())
            averaged = Transformed(x, functools.partial(_products, means, order), tests.shape[1])
            sums = ClassSums(
                averaged, [cells[rows]], [int(cells.max()) + 1], None, Wanted("diagonal"), in_strips=False
            )
            each.append(sums.run(lambda moments: moments, None)[0][0][0])
        return each

    def survive_dependence(self, tests: np.ndarray, order: int, t: np.ndarray) -> np.ndarray:
        """Which tests still pass with errors from batches that keep dependent traces together."""
        groups = self.moments(tests, order, self.dependence.batches(BATCHES, 0).astype(np.uint16))
        batches = min(each.classes_seen for each in groups)
        deviations = self.found.deviations[:, tests[0]]
        units = deviations**order if order > 2 else np.ones_like(deviations)
        first, second = (
            (each.sums - np.outer(each.counts, each.mean)) / (each.count * unit)
            for each, unit in zip(groups, units, strict=True)
        )
        by_batches = np.square(first - second).sum(axis=0) * batches / max(batches - 1, 1)
        by_rows = sum(
            each.variances() / (each.count * unit**2) for each, unit in zip(groups, units, strict=True)
        )
        return t**2 * by_rows >= self.threshold(batches) ** 2 * by_batches

    def growth_of_pair(self, pair: np.ndarray) -> np.ndarray:
        groups = self.moments(pair[:, None], 2, stages_of(self.groups))
        counts, sums, squares = (
            np.array([getattr(each, name).ravel().cumsum() for each in groups])
            for name in ("counts", "sums", "squares")
        )
        means = sums / counts
        origins = np.array([each.origin for each in groups])
        return np.abs(welch(counts, origins + means, np.maximum(squares / counts - means**2, 0))[0])

    def judge(self, order: int, t: np.ndarray, cautious: np.ndarray, samples: np.ndarray) -> OrderTest:
        """The verdict on one order's samples, or on samples x samples of pairs."""
        pairs, threshold = t.ndim == 2, self.threshold(int(stage_sizes(self.groups)[:, -1].min()))
        sizes = np.triu(np.abs(t), 1) if pairs else np.abs(t)
        over = np.flatnonzero((sizes > threshold) & (np.abs(cautious) > threshold))
        count = len(over)
        if pairs or self.dependence.units is not None:
            over = over[np.argsort(-sizes.flat[over], kind="stable")[:MOST_CHECKED]]
        if self.dependence.units is not None and len(over):
            tests = np.array(np.unravel_index(over, t.shape) * (1 if pairs else 2))
            over = over[self.survive_dependence(tests, order, t.flat[over])]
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
            over_customary=int(np.count_nonzero(sizes > CUSTOMARY)),
            leaks=count > 0 and self.dependence.doubts[0] is None,
            growth=self.growth_of_pair(peak) if pairs else self.found.growth[order - 1],
        )


def _one_sided(given: np.ndarray, kept: np.ndarray, level: float) -> tuple[int, ...] | None:
    """Each group's traces that screening left out, if chance would have spread them more evenly."""
    lost = given - kept
    chance = 2 * bdtrc(lost - 1, int(lost.sum()), given / given.sum()).min()
    return tuple(lost.tolist()) if chance < level else None


@single_threaded_blas
def ttest(
    data: Dataset,
    order: int = 2,
    pairs: bool = False,
    *,
    samples: Samples = None,
    confidence: float = 0.99,
    align: Align = "auto",
    independent: bool = False,
) -> TTest:
    """Welch's t-test between two groups of traces, such as those of a fixed and of random plaintexts.

    data: traces x samples, with labels of two values, or with a field such as `plaintext` in which one value repeats.
    order: 1 to 4; all orders up to it are tested. Order 1 compares the means, 2 the variances, and 3 and 4 the
        standardised powers, each group about its own mean.
    pairs: also test the centred product of every two samples, of at most 5,000.
    samples: which to test; by default all.
    confidence: the least share of runs on noise in which no test at all passes the corrected threshold.
    align: "auto", "none", or a window of samples to align on.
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
    check_confidence(confidence, 0.5)
    columns = named_samples(samples, require_dataset(data).x.shape[1])
    if pairs and not 2 <= len(columns) <= MAX_PAIR_SAMPLES:
        raise DataError(
            f"A test of all pairs takes 2 to {MAX_PAIR_SAMPLES:,} samples, not {len(columns):,}. "
            "Choose them with --samples."
        )

    def measure(kept: Dataset, _test: Dataset | None, marks: Marks | None) -> tuple[Dataset, Univariate]:
        return kept, univariate(kept.x.take_columns(columns), group_codes(kept.targets[0]), order, marks)

    given = with_groups(data)
    data, found = on_screened(given, None, columns, measure, align)
    (target,), numbers = data.targets, as_positions(columns)
    x, groups, depends = (
        data.x.take_columns(columns),
        group_codes(target),
        dependence(data, None, independent),
    )
    tests = order * len(columns) + pairs * math.comb(len(columns), 2)
    comparison = _Comparison(x, groups, found, depends, (1 - confidence) / tests)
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
        own = replace(comparison, x=shifts, found=univariate(shifts, groups, 2, None))
        each_order = [
            own.judge(each + 1, own.found.t[0, each], own.found.t[1, each], numbers) for each in range(2)
        ]
        timing = max((test.max_t for test in each_order if test.leaks), default=None)
    return TTest(
        timing=timing,
        aligned=isinstance(x, Shifted),
        left_out=_one_sided(given.targets[0].observed[1], target.observed[1], 1 - confidence),
        target=target.name,
        group_sizes=tuple(target.observed[1].tolist()),
        samples=numbers,
        values=found.t[0],
        pair_values=pair_values,
        counts=stage_sizes(groups).sum(axis=0),
        tests=tests,
        doubt=depends.doubts[0],
        results=tuple(results),
        settings={
            "data": data.describe(),
            "samples": format_indices(columns),
            "order": order,
            "pairs": pairs,
            "confidence": confidence,
            "align": str(align),
            "independent": independent,
        },
        notes=(*data.notes, *depends.notes),
    )
