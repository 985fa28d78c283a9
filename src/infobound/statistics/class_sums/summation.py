"""The SNR of every sample for many targets, and for many subsets of the rows, in one pass."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import CHUNK_BYTES, Index, Matrix
from infobound.data.spool import Spool, has_room
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans
from infobound.statistics.class_sums.kernels import LANES, STEP
from infobound.statistics.class_sums.tasks import Labels, SumTask
from infobound.statistics.moments import Moments, typical_row
from infobound.statistics.subsets import Subsets

RANGE_BITS = 10
MAX_TASK_LABELS = 1 << 20
MAX_TERMS = (1 << 16) - 1  # So many 16-bit values cannot overflow a 32-bit sum.
TASK_BYTES = 256 << 20
SUM_BYTES = 32 << 20
PASS_BYTES = 256 << 20


def _origin(x: Matrix) -> np.ndarray:
    """Integers of up to 16 bits are summed exactly, once moved into the range of int16."""
    if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
        return np.full(x.shape[1], 1 << 15 if x.dtype == np.uint16 else 0, np.int32)
    return typical_row(x)


class _Summation:
    """Cuts the work into strips of samples and spans of rows, and merges the sums in a fixed order."""

    def __init__(
        self,
        x: Matrix,
        origin: np.ndarray,
        codes: Sequence[np.ndarray],
        subsets: Subsets,
        finish: Callable[[Moments], np.ndarray] = Moments.snr,
    ) -> None:
        self.subsets, self.origin, self.finish = subsets, origin, finish
        classes, group_count = [int(target.max()) + 1 for target in codes], subsets.members.shape[1]
        self.labels = Labels(codes, subsets.groups, classes, group_count)
        self.starts = self.labels.starts
        pieces = [
            self.labels.take(span) for span in spans(len(x), max(1 << 20, 16 * self.starts[-1]) // len(codes))
        ]
        counts = functools.reduce(operator.add, ordered_map(Labels.counts, pieces, local=True))
        self.counts = [
            counts[start:stop].reshape(group_count, -1) for start, stop in itertools.pairwise(self.starts)
        ]
        most = max(count.sum(axis=0).max() for count in self.counts)
        self.sum_dtype = np.dtype(
            np.int32 if self.origin.dtype.kind == "i" and most <= MAX_TERMS else np.float64
        )

        # Narrow strips keep the sums in cache.
        columns = SUM_BYTES // (8 * self.starts[-1])
        self.strips = spans(x.shape[1], columns // LANES * LANES if columns > LANES else STEP)
        reread = len(self.strips) > 1 and not x.addressable
        self.x = x.gathered() if reread else x
        row_bytes = (self.strips[0].stop if x.resident else x.shape[1]) * x.dtype.itemsize
        uncopied = reread or x.copy_free or (len(codes) == 1 and x.shape[1] > 2 and x.in_place() is not None)
        task_rows = (TASK_BYTES if uncopied else CHUNK_BYTES) // row_bytes
        may_overflow = self.origin.dtype != self.sum_dtype
        most_rows = MAX_TERMS if may_overflow else max(MAX_TERMS, MAX_TASK_LABELS // len(codes))
        self.rows = even_spans(len(x), min(max(task_rows, 256), most_rows))
        if len(self.rows) == len(self.strips) == 1 and x.nbytes > 1 << 23:
            self.rows = even_spans(len(x), len(x) // 2 + 1)
        self.glances = Spool()

    def table(self, label: str | None, glancing: bool = False) -> np.ndarray:
        strips, where = self.strips, resources()
        if self.x.resident and len(strips) >= where.threads > 1 and where.executor is None and not glancing:
            tables = ordered_map(lambda strip: self._pass([strip], None, False), strips, label, local=True)
        else:
            # A file beyond memory is read as few times as its sums allow.
            strip_bytes = self.starts[-1] * strips[0].stop * self.sum_dtype.itemsize
            passes = spans(len(strips), 1 if self.x.resident else max(1, PASS_BYTES // strip_bytes))
            tables = (self._pass(strips[some], label, glancing) for some in passes)
        return np.concatenate(list(tables), axis=-1)

    def _pass(self, strips: Sequence[slice], label: str | None, glancing: bool) -> np.ndarray:
        tasks = [
            SumTask(
                self.x.take(span),
                strip,
                self.origin[strip],
                self.labels.take(span),
                glancing and strip.start == 0,
            )
            for span in self.rows
            for strip in strips
        ]
        totals: dict[int, list[np.ndarray]] = {}
        parts = ordered_map(SumTask.run, tasks, label, local=not self.x.stored)
        for task, (sums, squares, glanced) in zip(tasks, parts, strict=True):
            if total := totals.get(task.strip.start):
                total[0] += sums
                total[1] += squares
            else:
                totals[task.strip.start] = [
                    sums.astype(self.sum_dtype, copy=False),
                    squares.astype(np.float64),
                ]
            if glanced is not None:
                self.glances.write(glanced)
        return np.concatenate([self._finish(strip, *totals.pop(strip.start)) for strip in strips], axis=-1)

    def _finish(self, strip: slice, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        table = []
        for target, count in enumerate(self.counts):
            own = np.ascontiguousarray(sums[self.starts[target] : self.starts[target + 1]])
            moments = [
                Moments("diagonal", self.origin[strip], *group)
                for group in zip(count, own.reshape(*count.shape, -1), squares, strict=True)
            ]
            chosen = (itertools.compress(moments, members) for members in self.subsets.members)
            table.append([self.finish(functools.reduce(operator.add, groups)) for groups in chosen])
        return np.swapaxes(table, 0, 1)


def _as_one_class(moments: Moments) -> np.ndarray:
    """The count, the sums and the squares of all classes together, and the scatter between them."""
    between = moments.between_classes() if moments.count else np.zeros(len(moments.origin))
    return np.stack([np.full(len(between), moments.count), moments.total, moments.squares, between])


def _by_class_ranges(x: Matrix, origin: np.ndarray, codes: np.ndarray, subsets: Subsets) -> np.ndarray:
    """Subsets x samples of SNR where the sums of all classes would overflow the cache.

    Each task fetches the rows of a few classes. The scatter between all classes is that within these ranges
    of classes, plus that between the ranges.
    """
    ranges = (codes >> RANGE_BITS).astype(np.uint8)
    order, ends = np.argsort(ranges, kind="stable"), np.cumsum(count_codes(ranges, 256))

    def collapse(rows: np.ndarray) -> np.ndarray:
        own = (
            Subsets.whole(len(rows))
            if subsets.members.size == 1
            else Subsets(subsets.groups.take(rows), subsets.members)
        )
        within = codes.take(rows) & (1 << RANGE_BITS) - 1
        return _Summation(x.take(rows), origin, [within], own, _as_one_class).table(None)[:, 0]

    pieces = [rows for rows in np.split(order, ends) if len(rows)]
    parts = np.array(list(ordered_map(collapse, pieces, "SNR", local=True)))
    return np.array(
        [
            Moments("diagonal", origin, counts[:, 0].astype(np.int64), sums, squares).snr(between.sum(axis=0))
            for counts, sums, squares, between in np.ascontiguousarray(parts.transpose(1, 2, 0, 3))
        ]
    )


def snr_table(x: Matrix, codes: Sequence[np.ndarray], subsets: Subsets | None = None) -> np.ndarray:
    """Subsets x targets x samples of SNR, given each target's class codes."""
    subsets, origin = subsets or Subsets.whole(len(x)), _origin(x)
    if x.resident and x.shape[1] > STEP and min(target.max() for target in codes) >= 8 << RANGE_BITS:
        return np.stack([_by_class_ranges(x, origin, target, subsets) for target in codes], axis=1)
    return _Summation(x, origin, codes, subsets).table("SNR")


def worth_one_reading(x: Matrix, columns: Index) -> bool:
    """Whether to take the SNR in the pass that screens the rows, though it is lost if any are left out."""
    whole = isinstance(columns, range) and columns == range(x.shape[1])
    return whole and not x.resident and has_room(8 * len(x))


def snr_table_and_glance(
    x: Matrix, codes: Sequence[np.ndarray], subsets: Subsets | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`snr_table` and `glance(x)` from one reading of a file."""
    summation = _Summation(x, _origin(x), codes, subsets or Subsets.whole(len(x)))
    return summation.table("SNR", glancing=True), summation.glances.array(np.dtype(np.uint64))
