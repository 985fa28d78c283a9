"""Whether traces are clearly shifted, each as a whole. Aligning any others would blur their leakage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.alignment.reference import Reference, mutual_shifts, sliding_distances, window_of
from infobound.data.matrix import Matrix

MIN_SAMPLES, MIN_ROWS = 64, 32
MAX_REACH = 2048
GLANCE_ROWS, GLANCE_SAMPLES = 16, 2048
PROBE_ROWS, PROBE_BYTES = 256, 64 << 20
WINDOWS, WINDOW_SAMPLES = 16, 256
CLEAR_T = 6
CLEAR_GAIN = 0.1  # Of the squared distance to the reference.
CLEAR_SHARE = 0.05  # Of the rows, where each halves its distance.


class Finding(NamedTuple):
    """`rigid` is false where some part of the traces is in line already, and a shift would blur it."""

    reference: Reference
    rigid: bool


def spread_positions(x: Matrix, most: int = PROBE_ROWS) -> np.ndarray:
    """Rows from all over the capture, at no regular step, since inputs often alternate."""
    count = min(len(x), most, max(MIN_ROWS, PROBE_BYTES * len(x) // x.nbytes))
    return np.sort(np.random.default_rng(0).choice(len(x), count, replace=False))


def spread_rows(x: Matrix, most: int = PROBE_ROWS) -> np.ndarray:
    return x.take(spread_positions(x, most)).read()


def _may_be_shifted(sets: Sequence[Matrix], width: int) -> bool:
    """A glance that spares most captures the search: do two rows match better at a shift than as they are?"""
    length = min(width, GLANCE_SAMPLES)
    middle = slice((width - length) // 2, (width + length) // 2)
    rows = np.vstack([window_of(spread_rows(x.take_columns(middle), GLANCE_ROWS), 0, length) for x in sets])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
    spectra = np.fft.rfft(rows.astype(np.float32), 1 << (length - 1).bit_length())
    correlations = np.fft.irfft(spectra[1:] * spectra[:-1].conj())
    best, unshifted = correlations.max(axis=1), correlations[:, 0]
    return bool(((best > 5 / np.sqrt(length)) & (best - unshifted > CLEAR_GAIN / 2 * (1 - unshifted))).any())


def _is_periodic(rows: np.ndarray, shifts: np.ndarray, start: int, length: int) -> bool:
    """Whether all that the rows share is a tone or a clock. Its phase says nothing of when the work began."""
    windows = window_of(rows, start + shifts, length)
    mean = windows.mean(axis=0)
    half = window_of(mean[None], 0, length // 2)[0]
    distances, noise = sliding_distances(mean[None], half)[0], windows.var(axis=0).mean() / len(rows)
    beyond = distances[np.maximum.accumulate(distances) > half @ half]
    return len(beyond) == 0 or bool(beyond.min() < 4 * noise * len(half) + 0.005 * (half @ half))


def _has_fixed_part(rows: np.ndarray, shifts: np.ndarray, start: int, length: int) -> bool:
    """Whether a shape that stays in place lies under the one that moves, as the device's does under a hum."""
    margin = int(np.abs(shifts).max())
    moving = window_of(rows, start - margin + shifts, length + 2 * margin).mean(axis=0)
    moved = window_of(np.broadcast_to(moving, (len(rows), len(moving))), margin - shifts, length)
    rest = window_of(rows, start, length) - moved
    fixed = rest.mean(axis=0).var()
    return bool(fixed > 0.01 * moving.var() and fixed > (0.1 + 3 / len(rows)) * rest.var())


def _gains(reference: Reference, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Windows x rows of the distances as they are, and of what a shift chosen on the other half takes off them.

    No window is judged by a shift that it, or a neighbour, helped to choose. So noise gains nothing.
    """
    distances = reference.distances(rows)
    first, second = np.array_split(distances, 2)
    shifted = [
        judged[:, np.arange(len(rows)), reference.best(other.sum(axis=0)) + reference.reach]
        for judged, other in ((first, second), (second, first))
    ]
    before = distances[..., reference.reach]
    return before, before - np.vstack(shifted)


def _stand_out(gains: np.ndarray, before: np.ndarray) -> bool:
    mean = gains.mean()
    together = mean > CLEAR_GAIN * before.mean() and mean * np.sqrt(len(gains)) > CLEAR_T * gains.std()
    return bool(together or np.count_nonzero(gains > before / 2) >= max(3, CLEAR_SHARE * len(gains)))


def find_shifts(sets: Sequence[Matrix]) -> Finding | None:
    """A reference from the first set of traces, if any set is clearly shifted against it."""
    width = min(x.shape[1] for x in sets)
    if width < MIN_SAMPLES or len(sets[0]) < MIN_ROWS or not _may_be_shifted(sets, width):
        return None
    probe, *others = (spread_rows(x.take_columns(slice(width))) for x in sets)
    rows, judged = probe[::2], [probe[1::2], *(other[::2] for other in others)]
    reach = min(width // 4, MAX_REACH)
    length = min(width - 2 * reach, 2 * MAX_REACH)
    start = (width - length) // 2
    shifts = mutual_shifts(rows, start, length, reach)
    wide = Reference.of(rows, shifts, [start], length, reach)
    spread = max(np.quantile(np.abs(wide.shifts(some)), 0.98) for some in judged)
    if _is_periodic(rows, shifts, start - reach // 2, length + reach):
        return None
    mixed = _has_fixed_part(rows, shifts, start, length)
    # With a shorter reach, the windows come nearer to the ends of the traces.
    reach = min(reach, int(1.5 * spread) + 8)
    count = int(np.clip((width - 2 * reach) // 32, 4, WINDOWS))
    length = min((width - 2 * reach) // count, WINDOW_SAMPLES)
    starts = np.linspace(reach, width - reach - length, count).astype(int).tolist()
    reference = Reference.of(rows, shifts, starts, length, reach)
    outcomes = [_gains(reference, some) for some in judged if len(some) > 2]
    if not any(_stand_out(gains.sum(axis=0), before.sum(axis=0)) for before, gains in outcomes):
        return None
    blurred = any(
        _stand_out(-gain, distance - gain)
        for before, gains in outcomes
        for distance, gain in zip(before, gains, strict=True)
        if gain.sum() < 0
    )
    return Finding(reference, not (blurred or mixed))
