"""Whether waves whose type is not stored have samples of 8 or of 16 bits."""

import numpy as np

MIN_ROWS = 16
MAX_BYTES = 1 << 13  # Of a wave, so many are judged.
MIN_NOISE = 0.25  # In codes. Below it too few bytes vary to tell.
WRAPPED = 55  # A byte that takes all of its values alike has a deviation of 74.
MOST, FEW = 0.8, 0.2


def _deviations(codes: np.ndarray) -> np.ndarray:
    """Each column's, read as unsigned and as signed. The wrong one jumps where the values cross its end."""
    return np.array([codes.view(f"<{kind}{codes.itemsize}").std(axis=0) for kind in "ui"])


def _share_of_words(low: np.ndarray, high: np.ndarray) -> float:
    """Noise reaches a word's high byte only once the low one wraps. An ADC of 8 bits may leave that one blank."""
    fits = (high < low / 2) & (high <= 1) | (low >= WRAPPED) & (high < WRAPPED)
    return float(fits[low + high > 0].mean()) if low.any() else 1.0


def evident_type(waves: np.ndarray) -> np.dtype | None:
    """From the noise in each byte of some waves. None unless one size is plain."""
    codes = np.ascontiguousarray(waves[:, : min(MAX_BYTES, waves.shape[1] // 2 * 2)])
    unsigned, signed = _deviations(codes)
    noise = np.minimum(unsigned, signed)
    if len(codes) < MIN_ROWS or not noise.size or noise.mean() < MIN_NOISE:
        return None
    even, odd = noise.reshape(-1, 2).T
    if not all((even + odd)[start::2].any() for start in (0, 1)):  # As small numbers of 32 bits are.
        return None
    if waves.shape[1] % 2 == 0 and _share_of_words(even, odd) >= MOST:
        unsigned, signed = _deviations(codes.view("<u2"))
        size = 2
    elif np.isin(codes[:, 1::2], (0, 255)).all():  # Small signed words, whose two bytes vary alike.
        return None
    elif max(_share_of_words(even, odd), _share_of_words(odd, even), np.mean(noise >= WRAPPED)) <= FEW:
        size = 1
    else:
        return None
    return np.dtype(f"<{'i' if signed.sum() < 0.99 * unsigned.sum() else 'u'}{size}")
