"""How shares make up a secret, and the posterior of that secret from theirs."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import hadamard

from infobound.errors import DataError
from infobound.runtime.jit import jit

# The transforms are exact to about 1e-16, so probabilities above this keep six digits.
TRUSTED_PROBABILITY = 1e-10
MOST_TERMS = 1 << 18  # Of the direct sums for one trace of modular shares.
MOST_SIGNED = 4
SAMPLE_ROWS = 32


class Sharing(NamedTuple):
    """The secret is the XOR of the shares or, with a `modulus`, their sum with these `signs`.

    by_weight: the label is the secret's Hamming weight.
    """

    by_weight: bool
    modulus: int = 0
    signs: tuple[int, ...] = ()

    def labels(self, shares: np.ndarray) -> np.ndarray:
        secret = (
            shares @ np.array(self.signs) % self.modulus
            if self.modulus
            else np.bitwise_xor.reduce(shares, axis=1)
        )
        return np.bitwise_count(secret) if self.by_weight else secret

    def combine(self, posteriors: Iterable[np.ndarray]) -> np.ndarray:
        """Rows x values of the secret's log-probabilities, from each share's."""
        if not self.modulus:
            return functools.reduce(xor_convolve, posteriors)
        negated = -np.arange(self.modulus) % self.modulus
        signed = (
            each if sign > 0 else each[:, negated] for each, sign in zip(posteriors, self.signs, strict=True)
        )
        return functools.reduce(cyclic_convolve, signed)


def _modular_sharings(shares: np.ndarray, labels: np.ndarray) -> Iterator[Sharing]:
    """Those that fit a few rows. The modulus lies between the largest share and the next power of two."""
    top, count = int(shares.max()), shares.shape[1]
    moduli = np.arange(top + 1, (1 << top.bit_length()) + 1)[:, None]
    every_sign = itertools.product((1, -1), repeat=count) if count <= MOST_SIGNED else [(1,) * count]
    for signs in every_sign if labels.dtype.kind in "iu" else ():
        secrets = shares[:SAMPLE_ROWS] @ np.array(signs) % moduli
        for by_weight, guessed in (False, secrets), (True, np.bitwise_count(secrets)):
            for modulus in moduli[(guessed == labels[:SAMPLE_ROWS]).all(axis=1), 0]:
                yield Sharing(by_weight, int(modulus), signs)


def sharing_of(shares: np.ndarray, labels: np.ndarray, name: str = "The target") -> Sharing:
    """The one way in which rows x shares give the labels in every row."""
    for sharing in itertools.chain([Sharing(False), Sharing(True)], _modular_sharings(shares, labels)):
        if np.array_equal(sharing.labels(shares), labels):
            return sharing
    raise DataError(
        f"{name} is neither the XOR of its shares, nor their sum or difference modulo some number, nor the Hamming "
        'weight of these. Name every share: for one mask, --share "VALUE ^ MASK" --share "MASK".'
    )


def _transformed(by_value: np.ndarray) -> np.ndarray:
    """The Walsh-Hadamard transform of values x rows, as one small product for each half of the bits."""
    size, rows = by_value.shape
    high = 1 << size.bit_length() // 2
    halfway = hadamard(high, float) @ by_value.reshape(high, -1)
    return (hadamard(size // high, float) @ halfway.reshape(high, -1, rows)).reshape(size, rows)


@jit
def _recompute(
    first: np.ndarray, second: np.ndarray, rows: np.ndarray, values: np.ndarray, cyclic: bool
) -> np.ndarray:
    """Single entries of the convolution, summed directly in the log domain."""
    results, terms = np.empty(len(rows)), np.empty(first.shape[1])
    for entry in range(len(rows)):
        left, right, value = first[rows[entry]], second[rows[entry]], values[entry]
        top, total = -np.inf, 0.0
        for share in range(len(left)):
            terms[share] = (
                left[share] + right[value - share if cyclic else value ^ share]
            )  # Below 0 wraps around.
            top = max(top, terms[share])
        for share in range(len(left)):
            term = terms[share] - top
            if term > -40:
                total += np.exp(term)
        results[entry] = top + np.log(total)
    return results


def _mended(
    combined: np.ndarray,
    doubtful: tuple[np.ndarray, ...],
    first: np.ndarray,
    second: np.ndarray,
    cyclic: bool,
) -> np.ndarray:
    """The logarithms of a transform's rows x values, with the `doubtful` entries summed directly."""
    result = np.log(np.maximum(combined, TRUSTED_PROBABILITY, out=combined), out=combined)
    rows, places = np.unique(doubtful[0], return_inverse=True)
    sides = (np.ascontiguousarray(side[rows]) for side in (first, second))
    result[doubtful] = _recompute(*sides, places, np.ascontiguousarray(doubtful[1]), cyclic)
    return result


def xor_convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log-probabilities of a XOR b, from rows x 2^n log-probabilities of independent a and b."""
    left, right = (_transformed(np.exp(np.ascontiguousarray(side.T))) for side in (first, second))
    combined = _transformed(left * right) / len(left)
    values, rows = np.divmod(np.flatnonzero(combined < TRUSTED_PROBABILITY), len(first))
    return _mended(combined.T, (rows, values), first, second, False)


def cyclic_convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log-probabilities of (a + b) % q, from rows x q log-probabilities of independent a and b.

    Above 512 values, a trace can have too many unlikely ones to sum directly. Those then keep a floor of 1e-10.
    """
    modulus = first.shape[1]
    size = modulus if modulus.bit_count() == 1 else next_fast_len(2 * modulus, real=True)  # A prime is slow.
    unwrapped = irfft(rfft(np.exp(first), size) * rfft(np.exp(second), size), size)
    combined = unwrapped if size == modulus else unwrapped[:, :modulus] + unwrapped[:, modulus : 2 * modulus]
    doubtful = combined < TRUSTED_PROBABILITY
    doubtful[doubtful.sum(axis=1) * modulus > MOST_TERMS] = False
    return _mended(combined, np.nonzero(doubtful), first, second, True)
