"""The narrow parts that stand in for a word of more than 16 bits, and whether its bytes are independent."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, pdtrc

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import Target, WideWord

MAX_ROWS = 200_000


def parts_of(word: Target) -> tuple[list[str], list[str]]:
    """Expressions for its weight, and for its bytes, where they vary. A narrow target stands for itself."""
    if not isinstance(word, WideWord):
        return [f"{word.expression}"], []
    values, text = word.values, f"({word.expression})"
    low, high = int(values.min()), int(values.max())
    width = max(high, ~low).bit_length() + (low < 0)  # In two's complement.
    mask = (1 << width) - 1
    weight, varying = f"hw({text} & {mask})" if low < 0 else f"hw{text}", []
    for shift in range(0, width, 8):
        bits = min(mask >> shift, 255)
        if np.ptp((values >> shift) & bits):
            varying.append(f"({text} >> {shift}) & {bits}" if shift else f"{text} & {bits}")
    return [weight] if np.ptp(np.bitwise_count(values & mask)) else [], varying


def look_independent(columns: Sequence[np.ndarray]) -> bool:
    """Whether the bits that vary in these bytes pass for independent and uniform. No test can prove that."""
    each = [np.unpackbits(column[:MAX_ROWS, None].astype(np.uint8), axis=1) for column in columns]
    each = [bits[:, bits.min(axis=0) < bits.max(axis=0)] for bits in each]
    bits = np.hstack(each)
    if _has_parity(bits):
        return False
    subsets = [some for size in range(len(each)) for some in itertools.combinations(each, size + 1)]
    chances = [_correlation_chance(bits), *(_collision_chance(np.hstack(some)) for some in subsets)]
    return min(chances) * len(chances) >= DIAGNOSTIC_LEVEL


def _packed(bits: np.ndarray) -> np.ndarray:
    return bits @ (1 << np.arange(bits.shape[1]))


def _has_parity(bits: np.ndarray) -> bool:
    """Whether the XOR of some bits is constant, as under a checksum. Gaussian elimination over GF(2)."""
    words = _packed(bits ^ bits[0])
    for _ in range(bits.shape[1]):
        if not words.any():
            return True
        words = np.minimum(words, words ^ words.max())
    return False


def _correlation_chance(bits: np.ndarray) -> float:
    signs = 2.0 * bits - 1
    sums = (signs.T @ signs)[np.triu_indices(bits.shape[1], 1)]
    return float(chdtrc(len(sums), sums @ sums / len(bits))) if len(sums) else 1.0


def _collision_chance(bits: np.ndarray) -> float:
    """Of so many pairs of equal rows. Any other law than the uniform one has more of them."""
    rows, cells = len(bits), 2.0 ** bits.shape[1]
    counts = np.unique(_packed(bits), return_counts=True)[1]
    if rows > cells > 1:  # Pearson's statistic is the same count, and has the better law here.
        return float(chdtrc(cells - 1, cells * (counts @ counts) / rows - rows))
    pairs = counts @ (counts - 1) // 2
    return float(pdtrc(pairs - 1, rows * (rows - 1) / 2 / cells)) if pairs else 1.0
