"""The SNR of every sample for many targets, and for many subsets of the rows, in one pass."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from infobound.data.matrix import Matrix
from infobound.models.moments import Moments, typical_row
from infobound.runtime.jit import intrinsic, jit
from infobound.runtime.parallel import ordered_map, resources, spans

LANES = 32
TILE_ROWS = 8192
MAX_TASK_ROWS = 1 << 15  # So many 16-bit values cannot overflow a 32-bit sum.
TASK_BYTES = 64 << 20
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
def _add_lanes(_context: Any, sums: Any, cell: Any, tile: Any, row: Any) -> Any:
    """sums[cell] += tile[row] for rows of LANES values, as one vector operation with no loop around it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(kind: Any, array: Any, index: Any, index_kind: Any) -> Any:
            vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
            start = builder.bitcast(
                context.make_array(kind)(context, builder, array).data, vector.as_pointer()
            )
            return builder.gep(start, [context.cast(builder, index, index_kind, types.intp)])

        target, source = line(sums, arguments[0], arguments[1], cell), line(tile, arguments[2], arguments[3], row)
        total, added = builder.load(target, align=1), builder.load(source, align=1)
        if isinstance(sums.dtype, types.Float):
            builder.store(builder.fadd(total, added), target, align=1)
        else:
            builder.store(builder.add(total, builder.sext(added, total.type)), target, align=1)

    return types.none(sums, cell, tile, row), emit


@jit
def _sum_by_tiles(
    values: np.ndarray, first: int, cells: np.ndarray, groups: np.ndarray, origin: np.ndarray,
    sums: np.ndarray, squares: np.ndarray, tile: np.ndarray, partial: np.ndarray,
) -> None:  # fmt: skip
    """Many targets: copy a narrow tile once, then add its rows to each target's sums, all from the cache."""
    for left in range(0, len(origin), LANES):
        width = min(LANES, len(origin) - left)
        centre = origin[left : left + width]
        partial[:] = 0
        for top in range(0, len(values), len(tile)):
            height = min(len(tile), len(values) - top)
            for row in range(height):
                source, line = values[top + row, first + left : first + left + width], tile[row]
                square = squares[groups[top + row], left : left + width]
                for column in range(width):
                    value = _less(source[column], centre[column])
                    line[column] = value
                    square[column] += value * value
            for target_cells in cells:
                for row in range(height):
                    _add_lanes(partial, target_cells[top + row], tile, row)
        for cell in range(len(sums)):
            for column in range(width):
                sums[cell, left + column] = partial[cell, column]


def _lines(rows: int, dtype: type) -> np.ndarray:
    """Rows x LANES of zeros, starting on a cache line."""
    spare: np.ndarray = np.zeros((rows + 1) * LANES, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + rows * LANES].reshape(rows, LANES)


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
        sums = np.zeros((self.cell_count, len(self.origin)), self.origin.dtype)
        squares = np.zeros((self.group_count, len(self.origin)), np.int64 if whole else np.float64)
        if len(self.cells) > 2 and self.cell_count <= 1024 * len(self.cells):
            tile = _lines(TILE_ROWS if whole else TILE_ROWS // 4, np.int16 if whole else np.float64)
            partial = _lines(self.cell_count, sums.dtype.type)
            _sum_by_tiles(values, first, self.cells, self.groups, self.origin, sums, squares, tile, partial)
        else:
            for cells in self.cells:
                squares[:] = 0
                keys = cells - cells.min()
                order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
                _sum_in_order(values, first, order, cells, self.groups, self.origin, sums, squares)
        if not np.isfinite(squares).all():
            window.read_finite()
        return sums, squares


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
    width = max(1, ((8 << 20) if resident else (64 << 20)) // (8 * int(starts[-1])) // LANES) * LANES
    strips = spans(x.shape[1], width)
    rows = spans(len(x), int(np.clip(TASK_BYTES // (strips[0].stop * x.dtype.itemsize), 256, MAX_TASK_ROWS)))
    by_strip = resident and len(strips) > len(rows) and resources().executor is None

    def strip_snr(strip: slice) -> np.ndarray:
        tasks = [
            _Task(
                x.take(span),
                strip,
                origin[strip],
                cells[:, span].copy(),
                groups[span],
                starts[-1],
                group_count,
            )
            for span in rows
        ]
        parts = ordered_map(_Task.run, tasks, None if by_strip else "SNR", local=not x.stored)
        sums, squares = (total.astype(np.float64, copy=False) for total in next(parts))
        for more_sums, more_squares in parts:
            sums += more_sums
            squares += more_squares
        table = np.empty((len(subsets.members), len(codes), strip.stop - strip.start))
        for target, count in enumerate(counts):
            by_group = sums[starts[target] : starts[target + 1]].reshape(*count.shape, -1)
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
