"""The pass itself: the `Moments` of many targets, for many subsets of the rows, from one reading."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from infobound.data.matrix import CHUNK_BYTES, Matrix
from infobound.errors import DataError
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans
from infobound.statistics.class_sums.kernels import LANES, STEP
from infobound.statistics.class_sums.tasks import Cells, SumTask, Wanted
from infobound.statistics.labelled import Labelled, task_spans
from infobound.statistics.moments import Moments
from infobound.statistics.subsets import Subsets

T = TypeVar("T")
Finish = Callable[[int, slice, Moments], T]

MAX_MATRIX_SIDE = 10_000
MAX_VALUES = 1 << 27
MAX_TASK_LABELS = 1 << 20
MAX_TERMS = (1 << 16) - 1  # So many 16-bit values cannot overflow a 32-bit sum.
TASK_BYTES = 256 << 20
SUM_BYTES = 32 << 20
PASS_BYTES = 256 << 20


def typical_row(x: Matrix) -> np.ndarray:
    """An origin near the data that outliers do not move, and that equals a constant sample exactly."""
    first = x.take(slice(0, 15)).read_finite()
    return np.sort(first, axis=0)[len(first) // 2].astype(np.float64)


def origin_for(x: Matrix, wanted: Wanted) -> np.ndarray:
    """Plain sums of integers of up to 16 bits are exact, once these are moved into the range of int16."""
    if wanted.plain and x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
        return np.full(x.shape[1], 1 << 15 if x.dtype == np.uint16 else 0, np.int32)
    return typical_row(x)


def worth_float32(x: Matrix) -> bool:
    """Whether a Gram matrix is large enough to try in float32, and has enough rows to be well conditioned."""
    rows, width = x.shape
    return x.dtype.itemsize <= 4 and width >= 128 and rows >= max(10 * width, 10_000)


def strips_of(width: int, sums: int) -> list[slice]:
    """Strips of samples that keep so many `sums` of each in cache."""
    columns = SUM_BYTES // (8 * sums)
    return spans(width, columns // LANES * LANES if columns > LANES else STEP)


def class_moments(traces: Labelled, wanted: Wanted, origin: np.ndarray | None = None) -> Moments:
    """The moments of one target on all rows and samples. Moments merge if they share an origin."""
    sums = ClassSums(
        traces.x, [traces.codes], [len(traces.prior)], wanted=wanted, origin=origin, in_strips=False
    )
    return sums.run(lambda moments: moments, "Fitting")[0][0][0]


class ClassSums:
    """Cuts the work into spans of rows and strips of samples, and merges the sums in a fixed order.

    x: any matrix, also a `Transformed` one.
    codes, classes: for each target, its rows' codes and how many classes it has.
    subsets: the sets of rows that each get their own moments; by default all rows.
    in_strips: sums without a Gram matrix come a strip of samples at a time, which bounds their memory.
    """

    def __init__(
        self,
        x: Matrix,
        codes: Sequence[np.ndarray],
        classes: Sequence[int],
        subsets: Subsets | None = None,
        wanted: Wanted = Wanted(),  # noqa: B008  It is immutable.
        origin: np.ndarray | None = None,
        in_strips: bool = True,
    ) -> None:
        self.x, self.wanted, self.subsets = x, wanted, subsets or Subsets.whole(len(x))
        self.origin = origin_for(x, wanted) if origin is None else origin
        self.cells = Cells(codes, self.subsets.groups, classes, self.subsets.members.shape[1])
        self.starts = self.cells.starts
        pieces = [
            self.cells.take(span) for span in spans(len(x), max(1 << 20, 16 * self.starts[-1]) // len(codes))
        ]
        counts = functools.reduce(operator.add, ordered_map(Cells.counts, pieces, local=True))
        self.counts = [
            counts[start:stop].reshape(self.cells.group_count, -1)
            for start, stop in itertools.pairwise(self.starts)
        ]
        self.sum_dtype, self.strips = np.dtype(np.float64), [slice(0, x.shape[1])]
        if in_strips and not wanted.products:
            self.strips = strips_of(x.shape[1], self.starts[-1] * (wanted.order - 1))
        self.rows = self._plan_plain() if wanted.plain else self._plan_blocks()

    def _plan_blocks(self) -> list[slice]:
        wanted, width, cells = self.wanted, self.strips[0].stop, self.starts[-1]
        squares = (cells if wanted.by_class else self.cells.group_count) * width ** (1 + wanted.products)
        size = max(squares, cells * width * (wanted.order - 1))
        if size > MAX_VALUES or (wanted.products and width > MAX_MATRIX_SIDE):
            raise DataError(
                f"A model of {max(self.cells.classes):,} classes on {width:,} samples is too large: the limits are "
                f"{MAX_MATRIX_SIDE:,} samples and {MAX_VALUES:,} moments. Choose fewer with --poi or --samples."
            )
        # A span must be long enough to outweigh the merging of its sums.
        least_rows = min(1 << 16, max(4096, 4 * size // width))
        if wanted.in_one_kernel(width) and self.x.resident and self.x.in_place() is not None:
            return self._long_spans(
                max(least_rows, TASK_BYTES // (width * self.x.dtype.itemsize)), MAX_TASK_LABELS
            )
        return task_spans(self.x, width * (64 + width * wanted.products), least_rows)

    def _plan_plain(self) -> list[slice]:
        x, targets = self.x, len(self.counts)
        if (
            self.origin.dtype.kind == "i"
            and max(count.sum(axis=0).max() for count in self.counts) <= MAX_TERMS
        ):
            self.sum_dtype = self.origin.dtype
        if reread := len(self.strips) > 1 and not x.addressable:
            self.x = x.gathered()
        row_bytes = (self.strips[0].stop if x.resident else x.shape[1]) * x.dtype.itemsize
        uncopied = reread or x.copy_free or (targets == 1 and x.shape[1] > 2 and x.in_place() is not None)
        task_rows = (TASK_BYTES if uncopied else CHUNK_BYTES) // row_bytes
        may_overflow = self.origin.dtype != self.sum_dtype
        most_rows = MAX_TERMS if may_overflow else max(MAX_TERMS, MAX_TASK_LABELS // targets)
        return self._long_spans(task_rows, most_rows)

    def _long_spans(self, task_rows: int, most_rows: int) -> list[slice]:
        count = len(self.x)
        rows = even_spans(count, min(max(task_rows, 256), most_rows))
        one_long_task = len(rows) == len(self.strips) == 1 and self.x.nbytes > 1 << 23
        return even_spans(count, count // 2 + 1) if one_long_task else rows

    def run(self, finish: Callable[[Moments], T], label: str | None) -> list[list[list[T]]]:
        """Strips x subsets x targets of `finish(moments)`."""
        return self.visit(lambda _target, _strip, moments: finish(moments), label)

    def visit(self, finish: Finish[T], label: str | None) -> list[list[list[T]]]:
        """The same for `finish(target, strip, moments)`. It runs on this machine, for several strips at once."""
        strips, where = self.strips, resources()
        if self.x.resident and len(strips) >= where.threads > 1 and where.executor is None:
            tables = ordered_map(lambda strip: self._pass([strip], finish), strips, label, local=True)
        else:
            # A file beyond memory is read as few times as its sums allow.
            strip_bytes = self.starts[-1] * strips[0].stop * self.sum_dtype.itemsize * (self.wanted.order - 1)
            passes = spans(len(strips), 1 if self.x.resident else max(1, PASS_BYTES // strip_bytes))
            tables = (self._pass(strips[some], finish, label) for some in passes)
        return list(itertools.chain.from_iterable(tables))

    def _pass(
        self, strips: Sequence[slice], finish: Finish[T], label: str | None = None
    ) -> list[list[list[T]]]:
        tasks = [
            SumTask(self.x.take(span), strip, self.origin[strip], self.cells.take(span), self.wanted)
            for span in self.rows
            for strip in strips
        ]
        totals: dict[int, list[np.ndarray]] = {}
        parts = ordered_map(SumTask.run, tasks, label, local=not self.x.stored)
        for task, sums in zip(tasks, parts, strict=True):
            if task.strip.start in totals:
                for total, part in zip(totals[task.strip.start], sums, strict=True):
                    total += part
            else:
                totals[task.strip.start] = [
                    sums[0].astype(self.sum_dtype, copy=False),
                    *(part.astype(np.float64) for part in sums[1:]),
                ]
        return [self._finish(strip, finish, *totals.pop(strip.start)) for strip in strips]

    def _finish(
        self,
        strip: slice,
        finish: Finish[T],
        sums: np.ndarray,
        squares: np.ndarray,
        *higher: np.ndarray,
    ) -> list[list[T]]:
        table: list[list[T]] = [[] for _ in self.subsets.members]
        for target, (counts, first) in enumerate(zip(self.counts, self.starts, strict=False)):
            groups = []
            for group, count in enumerate(counts):
                own = slice(first + group * len(count), first + (group + 1) * len(count))
                second = squares[own if self.wanted.by_class else group]
                powers = tuple(each[own] for each in higher)
                groups.append(
                    Moments(
                        self.wanted.spread,
                        self.origin[strip],
                        count,
                        np.ascontiguousarray(sums[own]),
                        second,
                        powers,
                    )
                )
            for row, members in zip(table, self.subsets.members, strict=True):
                row.append(
                    finish(target, strip, functools.reduce(operator.add, itertools.compress(groups, members)))
                )
        return table
