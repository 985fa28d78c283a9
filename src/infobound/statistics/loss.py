"""The one log-softmax and log-loss. PI, TI, HI and robust loss are this routine on different rows.

The kernels work on classes x rows, so that they vectorise along the rows for any number of classes.
Logits given as the transpose of such an array are not copied.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from infobound.results import LN2
from infobound.runtime.jit import inner, jit_fused

BLOCK_LOGITS = 1 << 17  # So many logits stay in a core's cache between the product and the softmax.


def block_rows(classes: int, features: int) -> int:
    """How many rows to score at once."""
    width = max(classes, features // 4, min(classes + features, 128))
    # With many classes, halving the calls from Python gains more than the cache loses.
    values = BLOCK_LOGITS * (2 if classes >= 128 else 1)
    return min(16384, max(256 if width <= 4096 else 32, values // width // 16 * 16))


def _exp(exponent: float) -> float:
    """e to a power that is at most 0."""
    return math.exp(exponent)


@overload(_exp, jit_options={"fastmath": {"contract"}})
def _vectorising_exp(exponent: Any) -> Any:
    """The library's exp is scalar. This is 2^k, put straight into the exponent bits, times a short series."""
    single = exponent == types.float32
    real: Any = np.float32 if single else np.float64
    whole: Any = np.int32 if single else np.int64
    mantissa_bits, degree = (23, 6) if single else (52, 12)
    # Flushing to 0 well above the subnormal range keeps later products quick.
    lowest = real(-60 if single else -300)
    # Adding this rounds to a whole number, which lands in the low bits with the exponent's bias.
    rounder = real(1.5 * 2.0**mantissa_bits + (127 if single else 1023))
    ln2_high = real(0.693359375)
    ln2_low = real(LN2 - 0.693359375)
    series = tuple(real(1 / math.factorial(power)) for power in range(degree, -1, -1))

    def exp(exponent: Any) -> Any:
        shifted = real(exponent * real(1 / LN2) + rounder)
        halvings = shifted - rounder
        rest = exponent - halvings * ln2_high - halvings * ln2_low
        total = real(0)
        for coefficient in series:
            total = total * rest + coefficient
        power = whole(real(shifted).view(whole) << mantissa_bits).view(real)
        return real(0) if exponent < lowest else total * power

    return exp


_ATANH_SERIES = tuple(2 / odd for odd in range(21, 0, -2))


@inner
def _log(value: float) -> float:
    """The logarithm of a positive number or NaN, in a form that vectorises: k ln 2 plus a series near 1."""
    bits = np.float64(value).view(np.int64)
    doublings = bits - 0x3FE6A09E667F3BCD >> 52  # The constant is the square root of a half.
    rest = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio, total = (rest - 1) / (rest + 1), 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return np.int32(doublings) * LN2 + total * ratio + (value - value)


@inner
def _four(logits: np.ndarray, code: int) -> tuple[np.ndarray, ...]:
    """The lines from one on. The last stands in for any beyond it."""
    last = len(logits) - 1
    return logits[code], logits[min(code + 1, last)], logits[min(code + 2, last)], logits[min(code + 3, last)]


@jit_fused
def _exponentiate(logits: np.ndarray, keep: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest logit and its sum of exp(logit - largest). `keep` stores those terms in place."""
    classes, rows = logits.shape
    top = np.empty(rows, logits.dtype)
    partial = np.empty(rows, logits.dtype)
    total = np.empty(rows)
    for row in range(rows):
        top[row], partial[row], total[row] = logits[0, row], 0, 0
    for code in range(1, classes, 4):  # One at a time would compile to masked stores, which AVX2 does slowly.
        a, b, c, d = _four(logits, code)
        for row in range(rows):
            top[row] = max(max(max(a[row], b[row]), max(c[row], d[row])), top[row])
    for code in range(0, classes, 4):
        if keep or code + 4 > classes:
            for single in range(code, min(code + 4, classes)):
                line = logits[single]
                for row in range(rows):
                    term = _exp(line[row] - top[row])
                    partial[row] += term
                    if keep:
                        line[row] = term
        else:
            a, b, c, d = _four(logits, code)
            for row in range(rows):
                first = _exp(a[row] - top[row]) + _exp(b[row] - top[row])
                partial[row] += first + (_exp(c[row] - top[row]) + _exp(d[row] - top[row]))
        if code % 32 == 28 or code + 4 >= classes:  # A long float32 sum would lose its small terms.
            for row in range(rows):
                total[row] += partial[row]
                partial[row] = 0
    return top, total


@jit_fused
def _log_likelihoods(logits: np.ndarray, codes: np.ndarray, keep: bool) -> np.ndarray:
    classes, rows = logits.shape
    own = np.empty(rows)
    for row in range(rows):
        own[row] = logits[codes[row], row]
    top, total = _exponentiate(logits, keep)
    for row in range(rows):
        own[row] = own[row] - top[row] - _log(total[row])
    if keep:
        for row in range(rows):
            top[row] = 1 / total[row]
        for code in range(classes):
            line = logits[code]
            for row in range(rows):
                line[row] *= top[row]
    return own


def _by_class(logits: np.ndarray) -> np.ndarray:
    by_class = np.ascontiguousarray(logits.T, np.float32 if logits.dtype == np.float32 else np.float64)
    return by_class if by_class.flags.writeable else by_class.copy()


def log_likelihoods(logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's log-probability of its class, in nats, from rows x classes logits. Nothing is clipped."""
    by_class, codes = _by_class(np.asarray(logits)), np.asarray(codes)
    if codes.dtype != np.uint16 and ((codes >= 0) & (codes < 1 << 16)).all():
        codes = codes.astype(np.uint16)
    if codes.shape != by_class.shape[1:] or codes.dtype != np.uint16 or codes.max(initial=0) >= len(by_class):
        raise ValueError(f"Logits of shape {by_class.T.shape} need one code a row, below {len(by_class)}.")
    return _log_likelihoods(by_class, np.ascontiguousarray(codes), False)


def softmax_in_place(by_class: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Turn C-ordered classes x rows logits into probabilities. Returns the log-likelihoods of valid `codes`."""
    return _log_likelihoods(by_class, codes, True)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities of every class, in float64, from rows x classes logits."""
    by_class = _by_class(np.asarray(logits, np.float64))
    top, total = _exponentiate(by_class, False)
    return (by_class - top - np.log(total)).T
