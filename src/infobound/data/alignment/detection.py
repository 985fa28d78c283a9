"""Whether traces are out of line with each other, by shifts, jitter or delays. No label takes part.

A wrong yes only costs time and a little confidence, since the jobs try the traces as captured too.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.special import stdtrit

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Matrix

MIN_SAMPLES, MIN_ROWS = 64, 32
WINDOWS = 16, 64, 256, 1024  # Short ones follow jitter, and long ones see through noise.
PARTS = 4  # A stretch that is in line would outweigh one that is not.
PROBE_ROWS, PROBE_BYTES = 256, 64 << 20
GLANCE_SAMPLES, GLANCE_VALUES = 4096, 1 << 15


def spread_rows(x: Matrix, most: int = PROBE_ROWS) -> np.ndarray:
    """Rows from all over the capture, at no regular step, since inputs often alternate. They are finite floats."""
    count = min(len(x), most, max(MIN_ROWS, PROBE_BYTES * len(x) // x.nbytes))
    rows = x.take(np.sort(np.random.default_rng(0).choice(len(x), count, replace=False))).read()
    # It is for the job to refuse other values, if it reads them.
    return np.where(np.abs(rows, dtype=np.float64) < 1e100, rows, 0.0)


def _likeness(first: np.ndarray, second: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows x windows of products: as they lie, and at the lags that the neighbouring windows choose.

    No window is judged by a lag that it helped to choose, so white noise gains nothing.
    """
    count, reach = first.shape[1] // length, length // 2
    own = first[:, : count * length].reshape(len(first), count, length)
    own = own - own.mean(axis=2, keepdims=True)
    padded = np.pad(second, ((0, 0), (reach, reach)), "edge")
    around = sliding_window_view(padded, 2 * length, axis=1)[:, ::length][:, :count]
    spectra = fft.rfft(around) * fft.rfft(own, 2 * length).conj()
    products = fft.irfft(spectra)[..., : length + 1]
    chosen = products.argmax(axis=2)[..., None]
    later = np.take_along_axis(products[:, 1:], chosen[:, :-1], 2)[..., 0]
    earlier = np.take_along_axis(products[:, :-1], chosen[:, 1:], 2)[..., 0]
    return products[:, 1:, reach] + products[:, :-1, reach], later + earlier


def _stands_out(gains: np.ndarray) -> bool:
    level = DIAGNOSTIC_LEVEL / (1 + PARTS)
    return bool(gains.sum() > -stdtrit(gains.size - 1, level) * np.linalg.norm(gains - gains.mean()))


def _parts(gains: np.ndarray) -> list[np.ndarray]:
    return [gains, *np.array_split(gains, min(PARTS, gains.shape[1]), axis=1)]


def _gain(first: np.ndarray, second: np.ndarray, length: int) -> np.ndarray:
    lying, lagged = _likeness(first, second, length)
    return lagged - lying


def _both_stand_out(gains: np.ndarray, beyond_control: np.ndarray) -> bool:
    return any(
        all(map(_stands_out, each)) for each in zip(_parts(gains), _parts(beyond_control), strict=True)
    )


def _are_out_of_line(rows: np.ndarray, others: Sequence[np.ndarray], length: int) -> bool:
    """Smooth noise gains a little by a lag, and so does a tone. So each gain must also pass that of a control."""
    within = _gain(rows[1:], rows[:-1], length)
    for other in others:
        across = _gain(rows[1 : len(other) + 1], other[: len(within)], length)
        if _both_stand_out(across, across - within[: len(across)]):
            return True
    if not any(map(_stands_out, _parts(within))):
        return False
    # Noise and tones fit a row that runs backwards just as well. What stands still does not, so it is taken off.
    moving = rows - rows.mean(axis=0)
    forwards, backwards = (_likeness(moving[1:], moving[:-1, ::step], length)[1] for step in (1, -1))
    return _both_stand_out(within, forwards - backwards)


def out_of_line(sets: Sequence[Matrix]) -> bool:
    """Whether rows of the first set are so with each other, or with those of another set."""
    width = min(x.shape[1] for x in sets)
    if width < MIN_SAMPLES or len(sets[0]) < MIN_ROWS:
        return False
    length = min(width, GLANCE_SAMPLES)
    # Larger captures can afford a longer look.
    values = GLANCE_VALUES * int(np.clip(sets[0].nbytes >> 28, 1, 8))
    for start in np.linspace(0, width - length, min(16, -(-width // length))).astype(int):
        probes = [
            spread_rows(x.take_columns(slice(start, start + length)), values // length + 1) for x in sets
        ]
        origin, scale = probes[0].mean(), np.ptp(probes[0]) or 1
        own, *others = (((rows - origin) / scale).astype(np.float32) for rows in probes)
        if any(_are_out_of_line(own, others, each) for each in WINDOWS if 2 * each <= length):
            return True
    return False
