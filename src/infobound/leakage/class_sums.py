"""The SNR of every sample for many targets, and for many subsets of the rows, in one pass."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from infobound.data.matrix import CHUNK_BYTES, Matrix
from infobound.models.moments import Moments, typical_row
from infobound.runtime.jit import intrinsic, jit, vector_pointer
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans

LANES = 64
TILE_ROWS = 4096
TILE_COLUMNS = 1024
AHEAD = 8
MAX_TASK_ROWS = 1 << 18
MAX_TERMS = (1 << 16) - 1  # So many 16-bit values cannot overflow a 32-bit sum.
TASK_BYTES = 256 << 20
SUM_BYTES = 32 << 20
RESIDENT_BYTES = 2 << 30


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


@jit
def _sum_in_order(
    values: np.ndarray, first: int, order: np.ndarray, cells: np.ndarray, groups: np.ndarray,
    origin: np.ndarray, sums: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """One target: visit the rows in class order, four at a time, so that each is read once and in sequence."""
    width, position = len(origin), 0
    while position < len(order):
        row = order[position]
        total, square = sums[cells[row]], squares[groups[row]]
        one = values[row, first : first + width]
        if position + 3 < len(order) and cells[order[position + 3]] == cells[row]:
            two = values[order[position + 1], first : first + width]
            three = values[order[position + 2], first : first + width]
            four = values[order[position + 3], first : first + width]
            for later in order[position + 4 : position + 8]:
                for column in range(0, min(width, 512 // values.itemsize), 64 // values.itemsize):
                    _prefetch(values, later * values.shape[1] + first + column)
            for column in range(width):
                a, b = _less(one[column], origin[column]), _less(two[column], origin[column])
                c, d = _less(three[column], origin[column]), _less(four[column], origin[column])
                total[column] += a + b + c + d
                square[column] += a * a + b * b + c * c + d * d
            position += 4
        else:
            for column in range(width):
                a = _less(one[column], origin[column])
                total[column] += a
                square[column] += a * a
            position += 1


@intrinsic
def _less(_context: Any, value: Any, origin: Any) -> Any:
    """value - origin, in the origin's type. Numba itself would widen integers to 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        subtract = builder.fsub if isinstance(origin, types.Float) else builder.sub
        return subtract(context.cast(builder, arguments[0], value, origin), arguments[1])

    return origin(value, origin), emit


@intrinsic
def _add_rows(
    _context: Any, sums: Any, at: Any, tile: Any, lane: Any, starts: Any, begin: Any, end: Any
) -> Any:
    """Add LANES values from each flat offset `lane + starts[begin:end]` of `tile` to `sums`, in registers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into = vector_pointer(context, builder, sums, arguments[0], arguments[1], LANES)
        total = cgutils.alloca_once_value(builder, builder.load(into, align=1))
        offsets = context.make_array(starts)(context, builder, arguments[4]).data
        with cgutils.for_range(builder, arguments[6], start=arguments[5]) as loop:
            start = builder.sext(builder.load(builder.gep(offsets, [loop.index])), arguments[3].type)
            line = vector_pointer(
                context, builder, tile, arguments[2], builder.add(start, arguments[3]), LANES
            )
            before, added = builder.load(total), builder.load(line, align=1)
            if isinstance(sums.dtype, types.Float):
                builder.store(builder.fadd(before, added), total)
            else:
                builder.store(builder.add(before, builder.sext(added, before.type)), total)
        builder.store(builder.load(total), into, align=1)

    return types.none(sums, types.int64, tile, types.int64, starts, types.int64, types.int64), emit


@jit
def _sort_by_cell(
    cells: np.ndarray, top: int, height: int, stride: int, starts: np.ndarray, ends: np.ndarray
) -> None:
    """A counting sort of a tile's rows for all targets. Cell c gets `starts[ends[c]:ends[c + 1]]`."""
    for cell in range(len(ends)):
        ends[cell] = 0
    for target in range(len(cells)):
        for row in range(top, top + height):
            ends[cells[target, row] + 2] += 1
    for cell in range(2, len(ends)):
        ends[cell] += ends[cell - 1]
    for target in range(len(cells)):
        for row in range(height):
            cell = cells[target, top + row] + 1
            starts[np.uint32(ends[cell])] = row * stride
            ends[cell] += 1


@jit
def _sum_by_tiles(
    values: np.ndarray, first: int, cells: np.ndarray, groups: np.ndarray, origin: np.ndarray,
    sums: np.ndarray, squares: np.ndarray, tile: np.ndarray,
) -> None:  # fmt: skip
    """Many targets: copy a tile once, then add up each cell's rows from the cache, a few columns at a time."""
    starts, ends = np.empty(len(cells) * len(tile), np.int32), np.empty(len(sums) + 2, np.int32)
    for top in range(0, len(values), len(tile)):
        height = min(len(tile), len(values) - top)
        _sort_by_cell(cells, top, height, tile.shape[1], starts, ends)
        for left in range(0, len(origin), TILE_COLUMNS):
            centre = origin[left : left + TILE_COLUMNS]
            for row in range(height):
                source, square = values[top + row, first + left :], squares[groups[top + row], left:]
                for column in range(0, len(centre) if row + AHEAD < height else 0, 64 // values.itemsize):
                    _prefetch(values, (top + row + AHEAD) * values.shape[1] + first + left + column)
                for column in range(len(centre)):
                    value = _less(source[column], centre[column])
                    tile[row, column] = value
                    square[column] += value * value
            for lane in range(0, len(centre), LANES):
                for cell in range(len(sums)):
                    _add_rows(
                        sums,
                        cell * sums.shape[1] + left + lane,
                        tile,
                        lane,
                        starts,
                        ends[cell],
                        ends[cell + 1],
                    )


@intrinsic
def _prefetch(_context: Any, values: Any, at: Any) -> Any:
    """Start to fetch the value at a flat offset. The processor does not foresee a jump to the next row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            vector_pointer(context, builder, values, arguments[0], arguments[1], 1), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])  # To read data, and keep it near.

    return types.none(values, types.int64), emit


def _padded(rows: int, width: int, dtype: Any) -> np.ndarray:
    """Zeros whose rows hold whole vectors and an odd number of cache lines, so that a column fills the cache."""
    line = 64 // np.dtype(dtype).itemsize
    stride = (-(-width // LANES) * LANES // line | 1) * line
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

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        window = self.x.take_columns(self.strip)
        values, first = (self.x.read(), self.strip.start) if self.x.copy_free else (window.read(), 0)
        whole = self.origin.dtype.kind == "i"
        width = len(self.origin)
        squares = np.zeros((self.group_count, width), np.int64 if whole else np.float64)
        if _tiled(len(self.cells), self.cell_count, width):
            sums = _padded(self.cell_count, width, self.origin.dtype)
            height = min(len(values), TILE_ROWS if whole else TILE_ROWS // 4)
            tile = _padded(height, min(width, TILE_COLUMNS), np.int16 if whole else np.float64)
            _sum_by_tiles(values, first, self.cells.copy(), self.groups, self.origin, sums, squares, tile)
        else:
            sums = np.zeros((self.cell_count, width), self.origin.dtype)
            for cells in self.cells.copy():
                squares[:] = 0
                keys = cells - cells.min()
                order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
                _sum_in_order(values, first, order, cells, self.groups, self.origin, sums, squares)
        if not np.isfinite(squares).all():
            window.read_finite()
        return sums[:, :width], squares


def _tiled(targets: int, cells: int, width: int) -> bool:
    """Tiles pay for several targets or narrow rows, unless most cells would get no row of a tile."""
    return cells <= 2048 * targets and (targets > 1 or width <= LANES)


def _origin(x: Matrix) -> np.ndarray:
    """Integers of up to 16 bits are summed exactly, once moved into the range of int16."""
    if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
        return np.full(x.shape[1], 1 << 15 if x.dtype == np.uint16 else 0, np.int32)
    return typical_row(x)


def snr_table(x: Matrix, codes: Sequence[np.ndarray], subsets: Subsets | None = None) -> np.ndarray:
    """Subsets x targets x samples of SNR, given each target's class codes."""
    subsets = subsets or Subsets.whole(len(x))
    groups, group_count = subsets.groups, subsets.members.shape[1]
    classes = [int(target.max()) + 1 for target in codes]
    starts = np.cumsum([0, *classes]) * group_count
    cells = np.empty((len(codes), len(x)), np.uint16 if starts[-1] < 1 << 16 else np.uint32)
    counts = []
    for target, (line, count) in enumerate(zip(cells, classes, strict=True)):
        line[:] = codes[target] if group_count == 1 else groups * np.uint32(count) + codes[target]
        counts.append(np.bincount(line, minlength=group_count * count).reshape(group_count, count))
        line += cells.dtype.type(starts[target])
    origin = _origin(x)

    # Narrow strips keep the sums in cache. A file beyond memory is read as few times as its sums allow.
    resident = x.addressable and x.nbytes <= RESIDENT_BYTES
    width = max(1, (SUM_BYTES if resident else 2 * SUM_BYTES) // (8 * int(starts[-1])) // LANES) * LANES
    strips = spans(x.shape[1], width)
    task_rows = (TASK_BYTES if x.copy_free else CHUNK_BYTES) // (strips[0].stop * x.dtype.itemsize)
    narrow_sums = origin.dtype.kind == "i" and max(count.sum(axis=0).max() for count in counts) <= MAX_TERMS
    rows = even_spans(len(x), int(np.clip(task_rows, 256, MAX_TASK_ROWS if narrow_sums else MAX_TERMS)))
    if len(rows) == len(strips) == 1 and x.nbytes > 1 << 22:
        rows = even_spans(len(x), len(x) // 2 + 1)
    by_strip = resident and len(strips) >= resources().threads > 1 and resources().executor is None

    def strip_snr(strip: slice) -> np.ndarray:
        tasks = [
            _Task(
                x.take(span),
                strip,
                origin[strip],
                cells[:, span],
                groups[span],
                starts[-1],
                group_count,
            )
            for span in rows
        ]
        parts = ordered_map(_Task.run, tasks, None if by_strip else "SNR", local=not x.stored)
        sums, squares = next(parts)
        sums, squares = (
            sums if narrow_sums else sums.astype(np.float64, copy=False),
            squares.astype(np.float64),
        )
        for more_sums, more_squares in parts:
            sums += more_sums
            squares += more_squares
        table = np.empty((len(subsets.members), len(codes), strip.stop - strip.start))
        for target, count in enumerate(counts):
            by_group = np.ascontiguousarray(sums[starts[target] : starts[target + 1]]).reshape(
                *count.shape, -1
            )
            moments = [
                Moments("diagonal", origin[strip], count[group], by_group[group], squares[group])
                for group in range(group_count)
            ]
            for subset, members in enumerate(subsets.members):
                table[subset, target] = functools.reduce(
                    operator.add, (moments[g] for g in np.flatnonzero(members))
                ).snr()
        return table

    tables = ordered_map(strip_snr, strips, "SNR", local=True) if by_strip else map(strip_snr, strips)
    return np.concatenate(list(tables), axis=2)
