"""The SNR of every sample for many targets, and for many subsets of the rows, in one pass."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.copies import glance
from infobound.data.counting import count_codes
from infobound.data.matrix import CHUNK_BYTES, Index, Matrix
from infobound.data.spool import Spool
from infobound.leakage.sum_kernels import (
    COPIES,
    LANES,
    STEP,
    TILE_COLUMNS,
    sum_by_tiles,
    sum_in_order,
    sum_rows,
    sum_values,
)
from infobound.models.moments import Moments, typical_row
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans

TILE_ROWS = 4096
RANGE_BITS = 10
MAX_TASK_ROWS = 1 << 20
MAX_TERMS = (1 << 16) - 1  # So many 16-bit values cannot overflow a 32-bit sum.
TASK_BYTES = 256 << 20
CACHE_BYTES = 512 << 10
SUM_BYTES = 32 << 20
PASS_BYTES = 384 << 20


@dataclass(frozen=True, eq=False)
class Subsets:
    """Each row belongs to one of a few `groups`. `members` is subsets x groups, and says which are in which."""

    groups: np.ndarray
    members: np.ndarray

    @classmethod
    def whole(cls, rows: int) -> "Subsets":
        return cls(np.zeros(rows, np.uint8), np.ones((1, 1), bool))

    def rows(self, subset: int) -> np.ndarray:
        return self.members[subset][self.groups]


def _padded(rows: int, width: int, dtype: Any, lanes: int = LANES) -> np.ndarray:
    """Zeros whose rows hold whole vectors and an odd number of cache lines, so that a column fills the cache."""
    line = 64 // np.dtype(dtype).itemsize
    stride = (-(-width // lanes) * lanes // line | 1) * line
    spare: np.ndarray = np.zeros(rows * stride + line, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + rows * stride].reshape(rows, stride)


@dataclass(frozen=True, eq=False)
class _Task:
    """Some rows of one strip of samples. A cell is one class of one group of one target."""

    x: Matrix
    strip: slice
    origin: np.ndarray
    cells: np.ndarray
    groups: np.ndarray
    cell_count: int
    group_count: int
    glancing: bool

    def run(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The cells' sums, the groups' squares and, if asked for, a glance at the rows while they are at hand."""
        window = self.x.take_columns(self.strip)
        source, first = (self.x, self.strip.start) if self.x.copy_free else (window, 0)
        values, width = source.read(), len(self.origin)
        sums, squares = self._sum(values, first)
        squares = squares.sum(axis=1)[:, :width]
        if squares.dtype.kind == "f" and not np.isfinite(squares).all():
            window.read_finite()
        whole_rows = Matrix(values) if source.shape == self.x.shape else self.x
        return sums[:, :width], squares, glance(whole_rows) if self.glancing else None

    def _sum(self, values: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        whole, width, targets = self.origin.dtype.kind == "i", len(self.origin), len(self.cells)
        origin = np.zeros(-(-width // STEP) * STEP, self.origin.dtype)
        origin[:width] = self.origin
        squares = _padded(self.group_count * COPIES, width, np.int64 if whole else np.float64, STEP)
        squares = squares.reshape(self.group_count, COPIES, -1)
        # Tiles pay for several targets, unless most cells would get no row of a tile.
        if targets > 1 and width > STEP and self.cell_count <= 2048 * targets:
            sums = _padded(self.cell_count, width, origin.dtype)
            height = min(len(values), TILE_ROWS if whole else TILE_ROWS // 4)
            tile = _padded(height, min(width, TILE_COLUMNS), np.int16 if whole else np.float64)
            sum_by_tiles(values, first, self.cells.copy(), self.groups, self.origin, sums, squares, tile)
            return sums, squares
        sums = _padded(self.cell_count, width, origin.dtype, STEP)
        cached = width <= 4 * STEP or (width * values.itemsize < 1024 and sums.nbytes <= CACHE_BYTES)
        for cells in map(np.ascontiguousarray, self.cells):
            squares[:] = 0
            if width <= 2:
                sum_values(values, first, cells, self.groups, self.origin, sums, squares)
            elif cached or 4 * self.cell_count > targets * len(values):
                sum_rows(values, first, cells, self.groups, origin, sums, squares)
            else:
                keys = cells - cells.min()
                order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
                sum_in_order(values, first, order, cells, self.groups, origin, sums, squares)
        return sums, squares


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
        group_count = subsets.members.shape[1]
        classes = [int(target.max()) + 1 for target in codes]
        self.starts = [0, *itertools.accumulate(count * group_count for count in classes)]
        self.cells = np.empty((len(codes), len(x)), np.uint16 if self.starts[-1] <= 1 << 16 else np.uint32)
        self.counts = []
        for line, target, count, start in zip(self.cells, codes, classes, self.starts, strict=False):
            line[:] = target
            for span in spans(len(x) if group_count > 1 else 0, 1 << 18):
                line[span] += subsets.groups[span] * line.dtype.type(count)
            self.counts.append(count_codes(line, group_count * count).reshape(group_count, count))
            if start:
                line += line.dtype.type(start)
        most = max(count.sum(axis=0).max() for count in self.counts)
        self.sum_dtype = np.dtype(
            np.int32 if self.origin.dtype.kind == "i" and most <= MAX_TERMS else np.float64
        )

        # Narrow strips keep the sums in cache.
        columns = SUM_BYTES // (8 * self.starts[-1])
        self.strips = spans(x.shape[1], columns // LANES * LANES if columns > LANES else STEP)
        self.x = x.gathered() if len(self.strips) > 1 and not x.addressable else x
        row_bytes = (self.strips[0].stop if x.resident else x.shape[1]) * x.dtype.itemsize
        task_rows = (TASK_BYTES if x.copy_free else CHUNK_BYTES) // row_bytes
        may_overflow = self.origin.dtype != self.sum_dtype
        self.rows = even_spans(len(x), min(max(task_rows, 256), MAX_TERMS if may_overflow else MAX_TASK_ROWS))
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

    def _task(self, span: slice, strip: slice, glancing: bool) -> _Task:
        groups, group_count = self.subsets.groups[span], self.subsets.members.shape[1]
        cells, glancing = self.cells[:, span], glancing and strip.start == 0
        return _Task(
            self.x.take(span),
            strip,
            self.origin[strip],
            cells,
            groups,
            self.starts[-1],
            group_count,
            glancing,
        )

    def _pass(self, strips: Sequence[slice], label: str | None, glancing: bool) -> np.ndarray:
        tasks = [self._task(span, strip, glancing) for span in self.rows for strip in strips]
        totals: dict[int, list[np.ndarray]] = {}
        parts = ordered_map(_Task.run, tasks, label, local=not self.x.stored)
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
        own = Subsets(subsets.groups[rows], subsets.members)
        within = codes[rows] & (1 << RANGE_BITS) - 1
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
    return not x.resident and isinstance(columns, range) and columns == range(x.shape[1])


def snr_table_and_glance(
    x: Matrix, codes: Sequence[np.ndarray], subsets: Subsets | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`snr_table` and `glance(x)` from one reading of a file."""
    summation = _Summation(x, _origin(x), codes, subsets or Subsets.whole(len(x)))
    return summation.table("SNR", glancing=True), summation.glances.array(np.dtype(np.uint64))
