"""Columns that tell when a row was recorded. Beside labels in blocks they look like a leak, so they are no values."""

import math
from collections.abc import Sequence
from enum import Enum

import numpy as np

from infobound.data.formats import names

MIN_ROWS = 12  # The fewest whose order can be rarer than CHANCE.
CHANCE = 1e-8  # At most so often is a column of independent rows taken to follow their order.
STRAY = 1 / 20  # The share of its steps in which a counter may skip or start again.
MIN_MOVES = 3  # A feature of two or three levels may just follow sorted labels.
FIRST_ROWS = 256
EPOCH = 9e8, 2.2e9  # The years 1998 to 2039, in seconds since 1970.


class Kind(Enum):
    CLOCK = "clock"
    COUNTER = "counter"
    DOUBTFUL = "doubtful"  # It may as well be a feature by which the table was sorted.


def is_timestamp(values: np.ndarray) -> bool:
    """Times since 1970 within a year, in seconds or down to nanoseconds."""
    low, high = float(values.min()), float(values.max())
    return any(
        EPOCH[0] * unit < low < high < min(EPOCH[1] * unit, low + 3e7 * unit) for unit in (1, 1e3, 1e6, 1e9)
    )


def is_axis(values: np.ndarray) -> bool:
    """Whether the values rise in equal steps, but for the rounding of a printed number."""
    if len(values) < MIN_ROWS or not -np.inf < values[0] < values[-1] < np.inf:
        return False
    even, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    return bool((np.abs(values - even) <= max(step / 4, 5e-4 * (even[-1] - even[0]))).all())


def log_chance(counts: np.ndarray, turns: int) -> float:
    """A bound on the chance that values with these `counts`, shuffled, run one way but for so many steps.

    Such an order is fixed by its direction, and by which of the turns + 1 runs each row joins.
    """
    rows = int(counts.sum())
    orders = math.lgamma(rows + 1) - sum(map(math.lgamma, counts[counts > 1] + 1))
    return math.log(2) + rows * math.log(turns + 1) - orders


def _kind(name: str, values: np.ndarray) -> Kind | None:
    if not np.isfinite(values).all():
        return None
    steps, rows, word = np.diff(values), len(values), names.column_identifier(name)
    moves, turns = np.count_nonzero(steps), min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    if moves and not turns and (is_timestamp(values) or "time" in word or word == "t"):
        return Kind.CLOCK
    if not turns and np.mean(np.abs(steps) != 1) <= STRAY:
        return Kind.COUNTER
    levels, counts = np.unique(values, return_counts=True)
    is_sorted = (
        moves >= MIN_MOVES and turns <= STRAY * moves and log_chance(counts, int(turns)) < math.log(CHANCE)
    )
    # Draws from as many levels as there are rows all differ with the chance rows! / rows^rows.
    is_shuffled_count = (
        len(levels) == rows
        and (np.diff(levels) == 1).all()
        and math.lgamma(rows + 1) - rows * math.log(rows) < math.log(CHANCE)
    )
    return Kind.DOUBTFUL if is_sorted or is_shuffled_count or is_timestamp(values) else None


def _suspects(values: np.ndarray) -> np.ndarray:
    """The columns that the first rows do not clear, so that a long table is not read column by column."""
    first = values[:FIRST_ROWS].astype(np.float64)
    with np.errstate(all="ignore"):
        steps = np.diff(first, axis=0)
        one_way = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0)) <= 2 * STRAY * len(steps)
        distinct = (np.diff(np.sort(first, axis=0), axis=0) >= 1).all(axis=0)
    return np.flatnonzero(one_way | distinct | (first[0] > EPOCH[0]))


def counters(values: np.ndarray, columns: Sequence[str]) -> dict[str, Kind]:
    """The columns that are, or may be, counters and clocks."""
    places = _suspects(values) if len(values) >= MIN_ROWS else ()
    kinds = {columns[place]: _kind(columns[place], values[:, place].astype(np.float64)) for place in places}
    found = {name: kind for name, kind in kinds.items() if kind}
    # Ramps, or one large offset, in every column are the data itself.
    return {} if len(found) == len(columns) and Kind.CLOCK not in found.values() else found
