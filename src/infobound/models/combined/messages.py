"""Arithmetic on messages. Each is values x traces of probabilities, so that kernels vectorise along the traces.

A map is values x traces of positions, or values x 1 where no public input makes it differ between traces.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from scipy.fft import irfft, next_fast_len, rfft

from infobound.runtime.jit import aligned_zeros, intrinsic, jit_fused, vector_pointer
from infobound.runtime.parallel import spans

FLOOR = 1e-14  # The transforms are exact to about 1e-16, so a message below this is rounding noise.
TINY = 1e-250
LANES = 32


@jit_fused
def normalise(message: np.ndarray, floor: float) -> np.ndarray:
    """In place, to sums of 1 with nothing under the floor."""
    scale = np.full(message.shape[1], TINY)
    for value in range(len(message)):
        for trace in range(len(scale)):
            scale[trace] += message[value, trace]
    for trace in range(len(scale)):
        scale[trace] = 1 / scale[trace]
    for value in range(len(message)):
        for trace in range(len(scale)):
            message[value, trace] = max(message[value, trace] * scale[trace], floor)
    return message


def from_logs(logs: np.ndarray) -> np.ndarray:
    shifted = np.subtract(logs, logs.max(axis=0), order="C", dtype=np.float64)
    return normalise(np.exp(shifted, out=shifted), TINY)


def pull(message: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The message on f(v) as one on v, where `positions` is the map of f."""
    if positions.shape[1] == 1:
        return message.take(positions[:, 0], axis=0)
    return _pull(np.ascontiguousarray(message), np.ascontiguousarray(positions, np.uint16))


@jit_fused
def _pull(message: np.ndarray, positions: np.ndarray) -> np.ndarray:
    pulled = np.empty(positions.shape)
    for value in range(len(positions)):
        for trace in range(positions.shape[1]):
            pulled[value, trace] = message[positions[value, trace], trace]
    return pulled


@jit_fused
def push(message: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
    """The message on v as one on the `size` values of f(v)."""
    pushed = np.zeros((size, message.shape[1]))
    for value in range(len(message)):
        if positions.shape[1] == 1:
            line = pushed[positions[value, 0]]
            for trace in range(len(line)):
                line[trace] += message[value, trace]
        else:
            for trace in range(message.shape[1]):
                pushed[positions[value, trace], trace] += message[value, trace]
    return pushed


@intrinsic
def _add_product(_context: Any, lines: Any, into: Any, first: Any, second: Any, third: Any) -> Any:
    """Add the product of three rows of LANES to a fourth. A loop would spend its time on checks for overlap."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, *factors = (
            vector_pointer(context, builder, lines, arguments[0], builder.mul(row, row.type(LANES)), LANES)
            for row in arguments[1:]
        )
        product = functools.reduce(builder.fmul, (builder.load(each, align=8) for each in factors))
        builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)

    return types.none(lines, *[types.int64] * 4), emit


@jit_fused
def _sum_products(lines: np.ndarray, maps: np.ndarray, starts: np.ndarray) -> None:
    """The sums are the first of the `lines`. The last is all ones, and the two before it are spare."""
    spare, ones, last = len(lines) - 2, len(lines) - 1, len(maps) - 1
    for state in range(maps.shape[1]):
        first = starts[1] + maps[1, state]
        for more in range(4, len(maps)):
            lines[spare - more % 2] = 0
            _add_product(lines, spare - more % 2, first, starts[more] + maps[more, state], ones)
            first = spare - more % 2
        second = starts[2] + maps[2, state] if last > 1 else ones
        _add_product(lines, maps[0, state], first, second, starts[3] + maps[3, state] if last > 2 else ones)


def sum_products(messages: Sequence[np.ndarray], maps: np.ndarray, size: int) -> np.ndarray:
    """For each state, add the product of the messages at its position. `maps` is first the sums', then theirs."""
    starts, sums = np.cumsum([0, size, *map(len, messages)]), np.empty((size, messages[0].shape[1]))
    for span in spans(sums.shape[1], LANES):
        lines, width = aligned_zeros((starts[-1] + 3, LANES), np.float64), span.stop - span.start
        lines[-1] = 1
        np.concatenate([each[:, span] for each in messages], out=lines[size:-3, :width])
        _sum_products(lines, maps, starts)
        sums[:, span] = lines[:size, :width]
    return sums


@jit_fused
def _walsh(message: np.ndarray) -> np.ndarray:
    """The Walsh-Hadamard transform, two bits a pass."""
    size, traces = message.shape
    result, step = message.copy(), 1
    while 4 * step <= size:
        for start in range(0, size, 4 * step):
            for value in range(start, start + step):
                a, b = result[value], result[value + step]
                c, d = result[value + 2 * step], result[value + 3 * step]
                for trace in range(traces):
                    plus, minus = a[trace] + b[trace], a[trace] - b[trace]
                    more, less = c[trace] + d[trace], c[trace] - d[trace]
                    a[trace], b[trace], c[trace], d[trace] = (
                        plus + more,
                        minus + less,
                        plus - more,
                        minus - less,
                    )
        step *= 4
    for value in range(size - step):
        a, b = result[value], result[value + step]
        for trace in range(traces):
            a[trace], b[trace] = a[trace] + b[trace], a[trace] - b[trace]
    return result


def xor_convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The message on a XOR b, up to a factor, from those on 2^n values of a and of b."""
    spectrum = _walsh(first)
    spectrum *= _walsh(second)
    return _walsh(spectrum)


def cyclic_convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The message on (a + b) % q, from those on q values of a and of b."""
    modulus = len(first)
    size = modulus if modulus.bit_count() == 1 else next_fast_len(2 * modulus, real=True)  # A prime is slow.
    unwrapped = irfft(rfft(first, size, axis=0) * rfft(second, size, axis=0), size, axis=0)
    wrapped = unwrapped if size == modulus else unwrapped[:modulus] + unwrapped[modulus : 2 * modulus]
    return np.ascontiguousarray(wrapped)
