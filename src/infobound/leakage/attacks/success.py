"""From the outcomes of many attacks to the traces that a success rate takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

Z = 1.96
# Attacks that each take more than 1 / SEPARATE of one set share its luck: at a half, a measured 90% was truly 70%.
SEPARATE = 8
ROUND = (1, 1.5, 2, 3, 5, 7)


class Needed(NamedTuple):
    """From how many `traces` on a success rate holds, with a 95% range. None is beyond the longest attack."""

    traces: int | None
    low: int | None
    high: int | None
    repeatable: bool


def round_counts(least: int, largest: int, steps: Sequence[float] = ROUND) -> np.ndarray:
    """Counts of traces that a reader would ask about, and the largest."""
    counts = np.outer(10 ** np.arange(len(str(largest))), steps).astype(np.int64)
    return np.union1d(counts[(counts >= least) & (counts < largest)], [largest])


def traces_needed(
    counts: np.ndarray, rates: np.ndarray, success: float, attacks: np.ndarray | int, rows: float
) -> Needed:
    """`rates` are those of so many `attacks` after each of the `counts`, all drawn from the same `rows`.

    In probits, the luck of those rows moves a rate by about sqrt(count / rows). Few attacks add their own error.
    """
    attacks, probit = np.broadcast_to(attacks, counts.shape), ndtri(success)
    density = math.exp(-(probit**2) / 2) / math.sqrt(2 * math.pi)

    def holds_from(least: np.ndarray, measured: np.ndarray = rates) -> int | None:
        reached = np.flatnonzero(np.logical_and.accumulate((measured >= least)[::-1])[::-1])
        return int(counts[reached[0]]) if len(reached) else None

    # Attacks on one set differ less than on fresh traces, so its curve is too steep. This level is truly `success`.
    shared = np.minimum(counts / rows, 1 / SEPARATE)
    level = ndtr(probit + abs(probit) * (np.sqrt((1 + shared) / (1 - shared)) - 1))
    if (traces := holds_from(level)) is None:
        return Needed(None, None, None, False)
    error = Z * np.sqrt(
        np.minimum(counts, 2 * traces) / rows + success * (1 - success) / density**2 / attacks
    )
    too_few = counts[(counts < traces) & (rates < ndtr(probit - error))]
    low = int(too_few.max(initial=0)) + 1
    repeatable = SEPARATE * traces <= rows and attacks[counts == traces][0] >= SEPARATE
    # A few attacks that all succeed do not show a rate near 1.
    high = holds_from(np.maximum(level, ndtr(probit + error)), rates * attacks / (attacks + 1))
    return Needed(traces, low, high, bool(repeatable))


def in_words(traces: int | None, extent: tuple[int | None, int | None]) -> str:
    low, high = extent
    return f"{traces:,} traces (95% range: {low:,} " + ("or more)" if high is None else f"to {high:,})")


def success_band(rate: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Wilson's interval. While the rate holds up, more traces keep the lower end that fewer have reached."""
    centre = (rate * trials + Z * Z / 2) / (trials + Z * Z)
    half = Z * np.sqrt(rate * (1 - rate) * trials + Z * Z / 4) / (trials + Z * Z)
    return np.clip([np.minimum(np.maximum.accumulate(centre - half), rate), centre + half], 0, 1)
