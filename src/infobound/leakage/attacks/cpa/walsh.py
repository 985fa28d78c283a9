"""The peaks after growing numbers of traces, for targets that are a function of one input byte XOR the guess.

Their products with the class sums are an XOR convolution. Two Walsh-Hadamard transforms give it with a sixteenth
of a matrix product's operations, on so few samples at a time that the sums stay in the nearest cache.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from scipy.linalg import hadamard

from infobound.data.matrix import GATHER_BYTES, Matrix
from infobound.leakage.attacks.cpa.standardising import standardising
from infobound.leakage.keys.hypotheses import Hypotheses
from infobound.runtime.jit import aligned_zeros, intrinsic, jit, prefetch, vector_of, vector_pointer
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.class_sums.summation import typical_row

CELLS, RADIX = 256, 16
XORS = np.arange(CELLS)[:, None] ^ np.arange(CELLS)
LANES = 16  # The samples of a tile, and the length of a row in the arrays that the intrinsics take.
STRIP = 4 * LANES
AHEAD = 16
MOST_ROWS = 1 << 17  # The sums are in float32.


def _row(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    return vector_pointer(context, builder, kind, array, builder.mul(row, row.type(LANES)), LANES)


@intrinsic
def _add_row(_context: Any, sums: Any, cell: Any, tile: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (
            _row(context, builder, sums, *arguments[:2]),
            _row(context, builder, tile, *arguments[2:]),
        )
        builder.store(
            builder.fadd(builder.load(target, align=4), builder.load(source, align=4)), target, align=4
        )

    return types.none(sums, types.int64, tile, types.int64), emit


@intrinsic
def _transform(_context: Any, source: Any, target: Any, first: Any, stride: Any, factors: Any) -> Any:
    """Transform RADIX rows, from the `first` on and `stride` apart. Each is first scaled, unless `factors` is None."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, written, start, step, scales = arguments
        rows = [builder.add(start, builder.mul(step, step.type(at))) for at in range(RADIX)]
        values = [builder.load(_row(context, builder, source, read, row), align=4) for row in rows]
        for at, row in enumerate(rows if factors != types.none else ()):
            factor = builder.load(
                builder.gep(context.make_array(factors)(context, builder, scales).data, [row])
            )
            values[at] = builder.fmul(values[at], vector_of(builder, factor, LANES))
        for _ in range(RADIX.bit_length() - 1):
            pairs = list(zip(values[::2], values[1::2], strict=True))
            values = [join(*pair) for join in (builder.fadd, builder.fsub) for pair in pairs]
        for value, row in zip(values, rows, strict=True):
            builder.store(value, _row(context, builder, target, written, row), align=4)

    return types.none(source, target, types.int64, types.int64, factors), emit


@intrinsic
def _largest(_context: Any, products: Any, guess: Any, mean: Any, measured: Any) -> Any:
    """The greatest size in `(products[guess] - mean * measured[0]) * measured[1]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, row, factor, moments = arguments
        line = builder.load(_row(context, builder, products, array, row), align=4)
        means, scales = (
            builder.load(_row(context, builder, measured, moments, row.type(at)), align=4) for at in (0, 1)
        )
        line = builder.fmul(
            builder.fsub(line, builder.fmul(vector_of(builder, factor, LANES), means)), scales
        )
        for name, result in ("fabs", line.type), ("vector.reduce.fmax", factor.type):
            kind = ir.FunctionType(result, [line.type])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
            line = builder.call(function, [line], fastmath=("nnan", "nsz"))
        return line

    return types.float32(products, types.int64, types.float32, measured), emit


@jit
def _centre(
    values: np.ndarray, first: int, origin: np.ndarray, counts: np.ndarray, tiles: np.ndarray
) -> np.ndarray:
    """Fill tiles x rows x LANES with a strip less its origin. Returns its sums and squares after each count."""
    moments, line, start = np.empty((2, len(counts), STRIP)), np.zeros((1, STRIP), np.float32), 0
    sums, squares, pieces = np.zeros(STRIP), np.zeros(STRIP), line.reshape(-1, LANES)
    for stage, stop in enumerate(counts):
        for row in range(start, stop):
            for column in range(first, first + len(origin), 64 // values.itemsize):
                prefetch(values, (row + AHEAD) * values.shape[1] + column)
            source = values[row, first:]
            for column in range(len(origin)):
                value = source[column] - origin[column]
                line[0, column] = value
                sums[column] += value
                squares[column] += value * value
            for tile in range(len(tiles)):
                _add_row(tiles[tile], row, pieces, tile)
        moments[0, stage], moments[1, stage], start = sums, squares, stop
    return moments


@jit
def _raise_peaks(
    tile: np.ndarray, measured: np.ndarray, codes: np.ndarray, spectra: np.ndarray, means: np.ndarray,
    counts: np.ndarray, sums: np.ndarray, work: np.ndarray, peaks: np.ndarray,
) -> None:  # fmt: skip
    """`means` and `peaks` are targets x counts x guesses. The peaks are not yet divided by the guesses' scatters."""
    for target in range(len(codes)):
        own, spectrum, start = codes[target], spectra[target], 0
        sums[:] = 0
        for stage, stop in enumerate(counts):
            for row in range(start, stop):
                _add_row(sums, own[row], tile, row)
            for group in range(RADIX):
                _transform(sums, work, group * RADIX, 1, None)
            for group in range(RADIX):
                _transform(work, work, group, RADIX, None)
                _transform(work, work, group, RADIX, spectrum)
            for group in range(RADIX):
                _transform(work, work, group * RADIX, 1, None)
            tops, mean, moments, start = peaks[target, stage], means[target, stage], measured[stage], stop
            for guess in range(CELLS):
                tops[guess] = max(tops[guess], _largest(work, guess, mean[guess], moments))


def _function_of_xor(target: Hypotheses) -> np.ndarray | None:
    """The f for which the prediction is f[input ^ guess], if there is one."""
    (inputs, *others) = target.points
    if others or target.aim.part.guesses != CELLS or inputs.min() < 0 or inputs.max() >= CELLS:
        return None
    seen = np.flatnonzero(np.bincount(inputs.astype(np.uint8)))
    table = replace(target, points=[seen.astype(inputs.dtype)]).table()
    function = table[0, XORS[seen[0]]]
    return function.astype(np.float64) if np.array_equal(table, function[XORS[seen]]) else None


def _predicted(function: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    table = function[XORS]
    rows = np.cumsum([np.bincount(part, minlength=CELLS) for part in np.split(codes, counts[:-1])], axis=0)
    return standardising(np.array([rows @ table, rows @ np.square(table)]), counts[:, None])


def early_peaks(x: Matrix, targets: Sequence[Hypotheses], counts: np.ndarray) -> list[np.ndarray]:
    """For each target, counts x guesses of the greatest size of correlation. It may serve only the first counts."""
    in_place = x.copy_free and x.resident
    counts = counts[counts <= min(MOST_ROWS, len(x) if in_place else GATHER_BYTES * len(x) // x.nbytes)]
    targets = [each.take(slice(counts.max(initial=0))) for each in targets]
    functions = [each for each in map(_function_of_xor, targets if len(counts) else ()) if each is not None]
    if len(functions) < len(targets):
        return [np.empty((0, each.aim.part.guesses), np.float32) for each in targets]

    x = x.take(slice(counts[-1]))
    codes = np.array([each.points[0] for each in targets], np.uint8)
    spectra = (np.array(functions) @ hadamard(CELLS) / CELLS).astype(np.float32)
    means, scales = np.stack(
        [_predicted(function, own, counts) for function, own in zip(functions, codes, strict=True)],
        1,
    )
    values, origin = x.read(), typical_row(x)

    def of_strip(strip: slice) -> np.ndarray:
        tiles, peaks = (
            aligned_zeros((-((strip.start - strip.stop) // LANES), len(x), LANES), np.float32),
            np.zeros_like(means),
        )
        moments = _centre(values, strip.start, origin[strip], counts, tiles)
        if not np.isfinite(moments).all():
            x.take_columns(strip).read_finite()  # It names the value.
        measured = standardising(moments, counts[:, None]).reshape(2, len(counts), -1, LANES)
        sums, work = aligned_zeros((2, CELLS, LANES), np.float32)
        for tile, own in zip(tiles, np.ascontiguousarray(measured.transpose(2, 1, 0, 3)), strict=False):
            _raise_peaks(tile, own, codes, spectra, means, counts, sums, work, peaks)
        return peaks

    return list(
        functools.reduce(np.maximum, ordered_map(of_strip, spans(x.shape[1], STRIP), local=True)) * scales
    )
