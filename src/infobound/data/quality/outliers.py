"""Traces that lie far from all others, as after a missed trigger."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import Target
from infobound.data.matrix import Matrix, as_positions
from infobound.runtime.jit import jit_sums, prefetch, read_only
from infobound.runtime.parallel import ordered_map, spans

WINDOWS, WINDOW = 4, 16  # A missed trigger shows all over a trace, so a few stretches of it are enough.
TYPICAL_ROWS = 128
LEAST_ROWS = 50
DEVIATIONS = 20
MOST_OUTLIERS = 0.1  # More than this share of the traces are a part of the device's behaviour.
AHEAD = 16  # Rows to prefetch.


@jit_sums
def _squared_distances(
    values: np.ndarray, rows: np.ndarray, starts: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    distances, width = np.empty(len(rows)), centre.shape[1]
    for place in range(len(rows)):
        total, later = 0.0, rows[min(place + AHEAD, len(rows) - 1)] * values.shape[1]
        for window in range(len(starts)):
            prefetch(values, later + starts[window])
            prefetch(values, later + starts[window] + width - 1)
            line, middle = values[rows[place], starts[window] : starts[window] + width], centre[window]
            for column in range(width):
                total += (line[column] - middle[column]) ** 2
        distances[place] = total
    return distances


@dataclass(frozen=True, eq=False)
class Fence:
    """The median trace in windows that begin at `starts`, and the distance from it beyond which a trace is far."""

    starts: np.ndarray
    centre: np.ndarray
    radius: float

    @classmethod
    def around(cls, x: Matrix) -> "Fence":
        rows, width = x.shape
        starts, size = np.zeros(1, np.intp), width
        if width > WINDOWS * WINDOW:
            starts, size = (2 * np.arange(WINDOWS) + 1) * width // (2 * WINDOWS) - WINDOW // 2, WINDOW
        # At random, since even steps could fall in with a cycle of the labels.
        some = np.sort(np.random.default_rng(0).choice(rows, min(rows, TYPICAL_ROWS), replace=False))
        values = x.take(some).take_columns((starts[:, None] + np.arange(size)).ravel()).read().astype(float)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # NaN has its own message.
            centre = np.median(values, axis=0)
            distances = np.linalg.norm(values - centre, axis=1)
            usual = np.median(distances)
            spread = 1.4826 * np.median(np.abs(distances - usual))
            deviation = max(spread, np.quantile(distances, 0.85) - usual)  # A long tail is no fault.
        # Traces that hardly vary, as those of a noiseless class, give no measure for the others.
        measurable = rows >= LEAST_ROWS and spread > 0.01 * usual
        return cls(
            starts,
            centre.reshape(len(starts), size),
            usual + DEVIATIONS * deviation if measurable else np.inf,
        )

    def beyond(self, x: Matrix) -> np.ndarray:
        """The positions of the far rows among one task's rows."""
        if self.radius == np.inf:
            return np.empty(0, np.intp)
        values, rows = x.in_place(), x.row_numbers
        if values is None:
            values, rows = x.read(), range(len(x))
        distances = _squared_distances(
            read_only(values), read_only(as_positions(rows)), self.starts, self.centre
        )
        return np.flatnonzero((distances > self.radius**2) & (distances < np.inf))


def far_rows(x: Matrix) -> np.ndarray:
    """The rows that lie over 20 robust deviations further from the median trace than is usual."""
    fence = Fence.around(x)
    if fence.radius == np.inf:
        return np.empty(0, np.intp)
    size = 1 << 16 if x.in_place() is not None else min(1 << 16, x.rows_a_read())
    found = ordered_map(fence.beyond, [x.take(span) for span in spans(len(x), size)], local=not x.stored)
    return np.concatenate([rows + index * size for index, rows in enumerate(found)])


def outliers(far: np.ndarray, targets: Sequence[Target], rows: int) -> np.ndarray:
    """The `far` rows that are faults. Where they gather in a class far beyond chance, they are its leak instead.

    The labels can only spare rows, and do so in 1 of 10,000 captures without a leak, so they bias no result.
    """
    kept = np.zeros(len(far), bool)
    for target in targets if len(far) else ():
        classes, counts = target.observed
        codes = classes.searchsorted(target.values[far])
        hits = np.bincount(codes, minlength=len(classes))
        gathered = (hits > 1) & (bdtrc(hits - 1, len(far), counts / rows) < DIAGNOSTIC_LEVEL / len(classes))
        if (2 * hits <= counts)[gathered].any():  # Sparing a part of one class alone would mark that class.
            return far[:0]
        kept |= gathered[codes]
    return far[~kept] if np.count_nonzero(~kept) <= MOST_OUTLIERS * rows else far[:0]
