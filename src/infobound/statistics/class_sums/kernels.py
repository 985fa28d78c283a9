"""The kernels that add each row to the sums of its cell, and its squares to those of its group.

For the `sum_` kernels, rows of `sums`, `squares` and `origin` are padded to whole vectors. What lands in the
padding means nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from infobound.runtime.jit import inner, intrinsic, jit, prefetch, vector_of, vector_pointer

STEP = 16  # The columns that `sum_rows` adds at once.
LANES = 64  # The same for `sum_by_tiles`.
TILE_COLUMNS = 512
AHEAD = 8
SHORTEST_RUN = 8  # Of rows that are added in 16 bits. Widening more often than that gains nothing.
COPIES = 4  # Neighbouring rows add to separate copies of a group's squares, so that none waits for the last.


@jit
def centre_and_add(
    values: np.ndarray, origin: np.ndarray, cells: np.ndarray, sums: np.ndarray, centred: np.ndarray
) -> None:
    for row in range(len(values)):
        source, target, line = values[row], centred[row], sums[cells[row]]
        for column in range(len(origin)):
            value = source[column] - origin[column]
            target[column] = value
            line[column] += value


@jit
def add_power(centred: np.ndarray, power: int, cells: np.ndarray, sums: np.ndarray) -> None:
    terms = np.empty(centred.shape[1])
    for row in range(len(centred)):
        source, line = centred[row], sums[cells[row]]
        for column in range(len(terms)):
            terms[column] = source[column]
        for _ in range(power - 2):
            for column in range(len(terms)):
                terms[column] *= source[column]
        for column in range(len(terms)):
            line[column] += terms[column] * source[column]


def _load_to_end(builder: Any, pointer: Any, left: Any) -> Any:
    """A vector of which only the first `left` lanes may be read."""
    kind, numbers = pointer.type.pointee, ir.VectorType(left.type, STEP)
    mask = builder.icmp_signed("<", numbers(list(range(STEP))), vector_of(builder, left, STEP))
    load = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [pointer.type, cgutils.int32_t, mask.type, kind]),
        f"llvm.masked.load.v{STEP}{kind.element.intrinsic_name}.p0",
    )
    return builder.call(load, [pointer, cgutils.int32_t(1), mask, kind(None)])


def _with_rows(
    context: Any, builder: Any, kind: Any, values: Any, starts: Any, column: Any, use: Callable[[list[Any]], None]
) -> None:  # fmt: skip
    """Emit `use` of STEP values from the `column` on, of each row at the flat offsets `starts`."""
    rows = cgutils.unpack_tuple(builder, starts)
    pointers = [
        vector_pointer(context, builder, kind, values, builder.add(row, column), STEP) for row in rows
    ]
    left = builder.sub(context.make_array(kind)(context, builder, values).nitems, column)
    room = builder.sub(left, left.type(STEP))
    inside = functools.reduce(builder.and_, [builder.icmp_signed("<=", row, room) for row in rows])
    with builder.if_else(inside, likely=True) as (plainly, at_the_end):
        with plainly:
            use([builder.load(pointer, align=1) for pointer in pointers])
        with at_the_end:
            use(
                [
                    _load_to_end(builder, at, builder.sub(left, row))
                    for at, row in zip(pointers, rows, strict=True)
                ]
            )


def _centred(builder: Any, dtype: Any, lines: list[Any], centre: Any) -> list[Any]:
    """Vectors of any type as float64, less the centre."""
    integer = isinstance(dtype, types.Integer)
    widen = (builder.sitofp if dtype.signed else builder.uitofp) if integer else builder.fpext
    return [builder.fsub(widen(line, centre.type), centre) for line in lines]


@intrinsic
def _add_step(
    _context: Any, values: Any, starts: Any, column: Any, origin: Any, sums: Any, at: Any, squares: Any, to: Any
) -> Any:  # fmt: skip
    """Add STEP columns of the rows at the flat offsets `starts`, and their squares.

    Numba itself would widen the integers to 64 bits, and finish each row one value at a time.
    """
    whole = isinstance(origin.dtype, types.Integer)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pointer(position: int, start: Any) -> Any:
            offset = builder.add(start, arguments[2])
            return vector_pointer(
                context, builder, signature.args[position], arguments[position], offset, STEP
            )

        def add(lines: list[Any]) -> None:
            centre = builder.load(pointer(3, arguments[2].type(0)), align=1)
            total, square = pointer(4, arguments[5]), pointer(6, arguments[7])
            if whole:
                widen = builder.sext if values.dtype.signed else builder.zext
                lines = [builder.sub(widen(line, centre.type), centre) for line in lines]
                powers = [builder.mul(line, line) for line in lines]
                # Two squares of 16 bits fit in 32 without a sign.
                powers = [functools.reduce(builder.add, powers[k : k + 2]) for k in range(0, len(powers), 2)]
                powers = [builder.zext(power, square.type.pointee) for power in powers]
            else:
                lines = _centred(builder, values.dtype, lines, centre)
                powers = [builder.fmul(line, line) for line in lines]
            for into, terms in (total, lines), (square, powers):
                added = functools.reduce(
                    builder.add if whole else builder.fadd, [*terms, builder.load(into, align=1)]
                )
                builder.store(added, into, align=1)

        _with_rows(context, builder, values, arguments[0], arguments[1], arguments[2], add)

    return types.none(values, starts, types.int64, origin, sums, types.int64, squares, types.int64), emit


@jit
def sum_values(
    values: np.ndarray, first: int, cells: np.ndarray, groups: np.ndarray, origin: np.ndarray,
    sums: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """One target, value by value, for rows that would leave a vector nearly empty."""
    for column in range(len(origin)):
        line, centre = values[:, first + column], origin[column]
        for row in range(len(line)):
            value = _less(line[row], centre)
            sums[cells[row], column] += value
            squares[groups[row], np.uint64(row & COPIES - 1), column] += value * value


@jit
def sum_rows(
    values: np.ndarray, starts: np.ndarray, cells: np.ndarray, groups: np.ndarray, origin: np.ndarray,
    sums: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """One target, for the rows at the flat offsets `starts`, one by one.

    For narrow rows, and for cells that get too few rows to be worth sorting.
    """
    width, far = sums.shape[1], sums.nbytes > 1 << 20
    for row in range(len(starts)):
        start, at = starts[row], cells[row] * width
        to = (groups[row] * COPIES + (row & COPIES - 1)) * squares.shape[2]
        later = np.uint64(min(row + 2 * AHEAD, len(starts) - 1))
        next_start, next_at = starts[later], cells[later] * width
        for column in range(0, len(origin), STEP):
            prefetch(values, next_start + column)
            if far:
                prefetch(sums, next_at + column)
            _add_step(values, (start,), column, origin, sums, at, squares, to)


@inner
def _four(starts: np.ndarray, row: int) -> tuple[int, int, int, int]:
    last = len(starts) - 1
    return (
        starts[min(row, last)],
        starts[min(row + 1, last)],
        starts[min(row + 2, last)],
        starts[min(row + 3, last)],
    )


@jit
def sum_in_order(
    values: np.ndarray, starts: np.ndarray, cells: np.ndarray, groups: np.ndarray, origin: np.ndarray,
    sums: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """The same for rows that are sorted by cell, four at a time, so that a cell's sums are fetched only once."""
    row, last = 0, len(starts) - 1
    while row <= last:
        at, to = cells[row] * sums.shape[1], groups[row] * COPIES * squares.shape[2]
        if row + 3 <= last and cells[row + 3] == cells[row]:
            four, later = _four(starts, row), _four(starts, row + 4)
            for column in range(0, len(origin), STEP):
                for start in later:
                    prefetch(values, start + column)
                _add_step(values, four, column, origin, sums, at, squares, to)
            row += 4
        else:
            for column in range(0, len(origin), STEP):
                _add_step(values, (starts[row],), column, origin, sums, at, squares, to)
            row += 1


@intrinsic
def _add_powers(
    _context: Any, values: Any, starts: Any, column: Any, origin: Any, sums: Any, at: Any, lines: Any
) -> Any:
    """Add the powers 1, 2, ... of STEP columns of some rows to `sums`, at the flat offsets `at + lines`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def add(rows: list[Any]) -> None:
            centre = builder.load(
                vector_pointer(context, builder, origin, arguments[3], arguments[2], STEP), align=1
            )
            first = builder.add(arguments[5], arguments[2])
            places = [
                vector_pointer(context, builder, sums, arguments[4], builder.add(first, line), STEP)
                for line in cgutils.unpack_tuple(builder, arguments[6])
            ]
            totals, fused = [builder.load(place, align=1) for place in places], ("contract",)
            for row in _centred(builder, values.dtype, rows, centre):
                powers = [row]
                for power in range(2, len(places) + 1):
                    powers.append(builder.fmul(powers[power // 2 - 1], powers[(power - 1) // 2], flags=fused))
                totals = [builder.fadd(*pair, flags=fused) for pair in zip(totals, powers, strict=True)]
            for total, place in zip(totals, places, strict=True):
                builder.store(total, place, align=1)

        _with_rows(context, builder, values, arguments[0], arguments[1], arguments[2], add)

    return types.none(values, starts, types.int64, origin, sums, types.int64, lines), emit


@jit
def sum_powers(
    values: np.ndarray, starts: np.ndarray, cells: np.ndarray, origin: np.ndarray, sums: np.ndarray,
    lines: tuple[int, ...],
) -> None:  # fmt: skip
    """Each cell's sums of as many powers as it has `lines` in `sums`, for rows that are sorted by cell."""
    row, last = 0, len(starts) - 1
    while row <= last:
        at = cells[row] * len(lines) * sums.shape[1]
        if row + 3 <= last and cells[row + 3] == cells[row]:
            four, later = _four(starts, row), _four(starts, row + 4)
            for column in range(0, len(origin), STEP):
                for start in later:
                    prefetch(values, start + column)
                _add_powers(values, four, column, origin, sums, at, lines)
            row += 4
        else:
            for column in range(0, len(origin), STEP):
                _add_powers(values, (starts[row],), column, origin, sums, at, lines)
            row += 1


@intrinsic
def _less(_context: Any, value: Any, origin: Any) -> Any:
    """value - origin, in the origin's type. Numba itself would widen integers to 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        subtract = builder.fsub if isinstance(origin, types.Float) else builder.sub
        return subtract(context.cast(builder, arguments[0], value, origin), arguments[1])

    return origin(value, origin), emit


@intrinsic
def _add_rows(
    _context: Any, sums: Any, at: Any, tile: Any, lane: Any, starts: Any, begin: Any, end: Any, least: Any
) -> Any:
    """Add LANES values from each flat offset `lane + starts[begin:end]` of `tile` to `sums`, in registers.

    Given their `least`, integers are added in 16 bits, which must hold the sum of what they exceed that by.
    """
    narrow = least != types.none and isinstance(sums.dtype, types.Integer)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(start: Any) -> Any:
            return vector_pointer(
                context, builder, tile, arguments[2], builder.add(start, arguments[3]), LANES
            )

        into = vector_pointer(context, builder, sums, arguments[0], arguments[1], LANES)
        wide, add = into.type.pointee, builder.fadd if isinstance(sums.dtype, types.Float) else builder.add
        if narrow:
            base = builder.mul(builder.sub(arguments[6], arguments[5]), arguments[7])
            first = vector_of(builder, builder.trunc(builder.neg(base), ir.IntType(16)), LANES)
        total = cgutils.alloca_once_value(builder, first if narrow else builder.load(into, align=1))
        offsets = context.make_array(starts)(context, builder, arguments[4]).data
        with cgutils.for_range(builder, arguments[6], start=arguments[5]) as loop:
            start = builder.sext(builder.load(builder.gep(offsets, [loop.index])), arguments[3].type)
            before, added = builder.load(total), builder.load(line(start), align=1)
            builder.store(
                add(before, added if added.type == before.type else builder.sext(added, wide)), total
            )
        result = builder.load(total)
        if narrow:
            before = add(
                builder.load(into, align=1), vector_of(builder, builder.trunc(base, wide.element), LANES)
            )
            result = add(before, builder.zext(result, wide))
        builder.store(result, into, align=1)

    whole = types.int64
    return types.none(sums, whole, tile, whole, starts, whole, whole, whole if narrow else least), emit


@inner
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
def sum_by_tiles(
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
            low = high = np.int16(_less(values[top, first + left], centre[0]) if tile.itemsize == 2 else 0)
            for row in range(height):
                source, square = values[top + row, first + left :], squares[groups[top + row], 0, left:]
                for column in range(0, len(centre) if row + AHEAD < height else 0, 64 // values.itemsize):
                    prefetch(values, (top + row + AHEAD) * values.shape[1] + first + left + column)
                for column in range(len(centre)):
                    value = _less(source[column], centre[column])
                    tile[row, column] = value
                    square[column] += value * value
                for column in range(len(centre) if tile.itemsize == 2 else 0):
                    low, high = min(low, np.int16(tile[row, column])), max(high, np.int16(tile[row, column]))
            # Most converters have 12 bits or fewer, so that many rows add up in 16.
            run = 0xFFFF // max(int(high) - int(low), 1) if tile.itemsize == 2 else 0
            for lane in range(0, len(centre), LANES):
                for cell in range(len(sums)):
                    at = cell * sums.shape[1] + left + lane
                    for column in range(0, LANES, 64 // sums.itemsize):
                        prefetch(sums, at + AHEAD * sums.shape[1] + column)
                    begin, end = ends[cell], ends[cell + 1]
                    if run < SHORTEST_RUN:
                        _add_rows(sums, at, tile, lane, starts, begin, end, None)
                        continue
                    while begin < end:
                        _add_rows(sums, at, tile, lane, starts, begin, min(begin + run, end), low)
                        begin += run
