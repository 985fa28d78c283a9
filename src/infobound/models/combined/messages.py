"""Arithmetic on messages. Each is values x traces of probabilities, so that kernels vectorise along the traces.

A map is values x traces of positions, or values x 1 where no public input makes it differ between traces.
"""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from infobound.runtime.jit import jit_fused

FLOOR = 1e-14  # The transforms are exact to about 1e-16, so a message below this is rounding noise.
TINY = 1e-250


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


@jit_fused
def sum_products(stack: np.ndarray, lines: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
    """For each state, add the product of three or more `lines` of the stack at its position."""
    sums, product = np.zeros((size, stack.shape[1])), np.empty(stack.shape[1])
    for state in range(len(lines)):
        first = stack[lines[state, 0]]
        for more in range(3, lines.shape[1]):
            other = stack[lines[state, more]]
            for trace in range(len(product)):
                product[trace] = first[trace] * other[trace]
            first = product
        second, third, into = stack[lines[state, 1]], stack[lines[state, 2]], sums[positions[state, 0]]
        for trace in range(len(into)):
            into[trace] += first[trace] * second[trace] * third[trace]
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
