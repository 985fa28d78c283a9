"""The kernels that turn a tile of pairs into bits, 64 columns at a time.

A pair's measure is a `reduction` of its gaps: the sum of their squares, the largest, their sum, or how many
are not 0. Kernels first bound it in float32, and measure in float64 only the pairs that those bounds leave open.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from infobound.robustness.geometry.tiles.frame import LANES
from infobound.runtime.jit import intrinsic, jit, jit_sums, larger, lowest_bit, vector_of, vector_pointer

SQUARES, LARGEST, SUM, COUNT = range(4)
STRIDE = 64  # Values summed between tests for an early exit. Below 256, so that 8-bit counts cannot wrap.
ONE = np.uint64(1)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_lanes = functools.partial(vector_pointer, lanes=LANES)
_repeated = functools.partial(vector_of, lanes=LANES)


def _greater(builder: Any, first: Any, second: Any) -> Any:
    compare = builder.fcmp_ordered if first.type == _FLOATS else builder.icmp_unsigned
    return builder.select(compare(">", first, second), first, second)


def _gaps(builder: Any, first: Any, second: Any) -> Any:
    if first.type == _FLOATS:
        absolute = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, absolute, f"llvm.fabs.v{LANES}f32")
        return builder.call(function, [builder.fsub(first, second)])
    smaller = builder.select(builder.icmp_unsigned("<", first, second), first, second)
    return builder.sub(_greater(builder, first, second), smaller)


@intrinsic
def _at_most(_context: Any, values: Any, offset: Any, limit: Any) -> Any:
    """The word whose bit b says that the float32 `values.flat[offset + b]` is at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_lanes(context, builder, values, *arguments[:2]), align=1)
        within = builder.fcmp_ordered("<=", lanes, _repeated(builder, arguments[2]))
        return builder.bitcast(within, ir.IntType(64))

    return types.uint64(values, types.int64, types.float32), emit


def _accumulator(reduction: int) -> Any:
    """The sum, maximum or count of gaps from one point to 64 others, held in registers.

    numba widens bytes to 64 bits, which its vectoriser does not undo, so the vectors are spelled out.
    """
    add = reduction != LARGEST

    @intrinsic
    def accumulate(
        _context: Any, rows: Any, row: Any, panels: Any, panel: Any, count: Any, out: Any, at: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            point = builder.gep(context.make_array(rows)(context, builder, arguments[0]).data, [arguments[1]])
            others = _lanes(context, builder, panels, *arguments[2:4])
            whole = rows.dtype == types.uint8
            kind = ir.VectorType(ir.IntType(16 if reduction == SUM else 8), LANES) if whole else _FLOATS
            total = cgutils.alloca_once_value(builder, ir.Constant(kind, None))
            with cgutils.for_range(builder, arguments[4]) as loop:
                own = _repeated(builder, builder.load(builder.gep(point, [loop.index])))
                theirs = builder.load(builder.gep(others, [loop.index]), align=1)
                gaps = _gaps(builder, own, theirs)
                if reduction == COUNT:
                    differ = (builder.icmp_unsigned if whole else builder.fcmp_ordered)("!=", own, theirs)
                    count = builder.load(total)
                    more = (builder.add if whole else builder.fadd)(count, ir.Constant(kind, [1] * LANES))
                    builder.store(builder.select(differ, more, count), total)
                elif not add:
                    builder.store(_greater(builder, builder.load(total), gaps), total)
                elif whole:
                    builder.store(builder.add(builder.load(total), builder.zext(gaps, kind)), total)
                else:
                    builder.store(builder.fadd(builder.load(total), gaps), total)
            part = builder.uitofp(builder.load(total), _FLOATS) if whole else builder.load(total)
            target = _lanes(context, builder, out, *arguments[5:7])
            before = builder.load(target, align=1)
            after = builder.fadd(before, part) if add else _greater(builder, before, part)
            builder.store(after, target, align=1)

        return types.void(rows, types.int64, panels, types.int64, types.int64, out, types.int64), emit

    return accumulate


_add_gaps, _largest_gaps, _count_gaps = map(_accumulator, (SUM, LARGEST, COUNT))


@jit
def fill_distances(
    rows: np.ndarray, panels: np.ndarray, reduction: int, cutoff: float, slack: np.ndarray, out: np.ndarray
) -> None:
    """Add the reduced gaps from `rows` to the points of `panels` (count x values x 64) to `out`.

    A panel is left unfinished once all its distances are over `cutoff` by more than the row's `slack`.
    """
    width = rows.shape[1]
    for panel in range(len(panels)):
        for row in range(len(rows)):
            at = row * out.shape[1] + panel * LANES
            for start in range(0, width, STRIDE):
                own, others = row * width + start, (panel * width + start) * LANES
                count = min(STRIDE, width - start)
                if reduction == SUM:
                    _add_gaps(rows, own, panels, others, count, out, at)
                elif reduction == COUNT:
                    _count_gaps(rows, own, panels, others, count, out, at)
                else:
                    _largest_gaps(rows, own, panels, others, count, out, at)
                if _at_most(out, at, np.float32(cutoff + slack[row])) == 0:
                    break


@jit
def _gap(first: Any, second: Any, unit: float) -> float:
    """Kept out of the reordered sums, where moving `unit` outside a square could overflow."""
    return (np.float64(first) - np.float64(second)) * unit


@jit_sums
def centre_rows(x: np.ndarray, centre: np.ndarray, unit: float, out: np.ndarray) -> np.ndarray:
    """Set `out` to (x - centre) * unit, and return each row's sum of squares."""
    squares = np.empty(len(x))
    for row in range(len(x)):
        total = 0.0
        for column in range(x.shape[1]):
            value = _gap(x[row, column], centre[column], unit)
            out[row, column] = value
            total += value * value
        squares[row] = total
    return squares


@jit_sums
def measure_pair(
    left: np.ndarray, row: int, right: np.ndarray, column: int, reduction: int, unit: float
) -> float:
    """The measure in float64; or -1 for equal points, since underflow could make others look equal."""
    squares = gaps = largest = 0.0
    for at in range(0 if reduction == COUNT else left.shape[1]):
        gap = abs(_gap(left[row, at], right[column, at], unit))
        squares += gap * gap
        gaps += gap
        largest = larger(largest, gap)
    if largest == 0:
        differences = 0
        for at in range(left.shape[1]):
            differences += left[row, at] != right[column, at]
        return -1.0 if differences == 0 else float(differences) if reduction == COUNT else 0.0
    return squares if reduction == SQUARES else gaps if reduction == SUM else largest


@jit
def decide_tile(
    tile: np.ndarray, sides: tuple, groups: tuple, rule: tuple, nearest: float, bits: np.ndarray
) -> tuple[float, int, int]:
    """Set `bits[budget, row]` to the columns whose measure is within that budget's entry of `limits`.

    The measure lies between the tile's entry (times -2 for squares) plus the low bounds of both points, and the
    same plus their high bounds. A row counts only columns from its first on that are of its group, if there
    are groups, and whose rank is at most its own. A pair within its budget's margin of the limit even in
    float64 is marked in `bits[-1]`, for exact arithmetic. Returns the least measure below `nearest` with its
    row and column.
    """
    left, left_bounds, left_ranks, first_columns, right, right_bounds, right_ranks = sides
    left_groups, right_groups = groups
    reduction, unit, limits, margins = rule
    columns, words = len(right), bits.shape[2]
    low, high = np.empty(words * LANES, np.float32), np.empty(words * LANES, np.float32)
    for column in range(columns, words * LANES):
        low[column] = high[column] = np.nan
    factor = np.float32(-2 if reduction == SQUARES else 1)
    nearest_row = nearest_column = -1
    for row in range(len(left)):
        for column in range(columns):
            low[column] = factor * tile[row, column] + right_bounds[0, column]
            high[column] = factor * tile[row, column] + right_bounds[1, column]
        for column in range(len(right_groups)):
            apart = np.float32(np.nan if right_groups[column] != left_groups[row] else 0)
            low[column] += apart
            high[column] += apart
        for column in range(min(columns, first_columns[row])):
            low[column] = high[column] = np.nan
        row_low, row_high = left_bounds[0, row], left_bounds[1, row]
        for word in range(words):
            at = word * LANES
            nearer = _at_most(low, at, np.float32(nearest - row_low))
            while nearer:
                column = at + lowest_bit(nearer)
                nearer &= nearer - ONE
                if np.float64(low[column]) + row_low < nearest:
                    measure = max(0.0, measure_pair(left, row, right, column, reduction, unit))
                    if measure < nearest:
                        nearest, nearest_row, nearest_column = measure, row, column
        for budget in range(len(limits)):
            limit = limits[budget]
            possibly, surely = np.float32(limit - row_low), np.float32(limit - row_high)
            for word in range(words):
                at = word * LANES
                allowed = _at_most(right_ranks, at, left_ranks[row])
                found = _at_most(high, at, surely) & allowed
                undecided = _at_most(low, at, possibly) & allowed & ~found
                while undecided:
                    bit = lowest_bit(undecided)
                    undecided &= undecided - ONE
                    measure = measure_pair(left, row, right, at + bit, reduction, unit)
                    if measure <= limit - margins[budget]:
                        found |= ONE << np.uint64(bit)
                    elif measure <= limit + margins[budget]:
                        bits[-1, row, word] |= ONE << np.uint64(bit)
                bits[budget, row, word] = found
    return nearest, nearest_row, nearest_column
