"""Columns that tell when a row was recorded. Beside labels in blocks they look like a leak, so they are no values."""

from collections.abc import Sequence

import numpy as np

from infobound.data.formats import names
from infobound.data.loading.request import AmbiguousError

MIN_ROWS = 12  # So many values fall in order by chance once in 240 million.
MIN_BATCHES = 4
FIRST_ROWS = 256
EPOCH = 9e8, 2.2e9  # The years 1998 to 2039, in seconds since 1970.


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


def _verdict(name: str, values: np.ndarray) -> tuple[bool, str] | None:
    """Whether the column is plainly a counter or a clock, and what it does. None for any other column."""
    if not np.isfinite(values).all():
        return None
    steps = np.diff(values)
    moves, is_whole = np.count_nonzero(steps), bool((values == np.round(values)).all())
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    if is_timestamp(values):
        return in_order, "holds what may be times since 1970"
    word = names.column_identifier(name)
    if in_order and moves and ("time" in word or word == "t"):
        return True, "tells the time"
    if in_order and moves >= MIN_ROWS - 1:
        counts = is_whole and np.count_nonzero(np.abs(steps) == 1) >= 0.9 * len(steps)
        return bool(counts), "is sorted"
    if (
        in_order
        and MIN_BATCHES - 1 <= moves == np.ptp(values)
        and is_whole
        and len(values) >= MIN_ROWS * moves
    ):
        return False, "numbers blocks of rows"
    if is_whole and len(values) >= 2 * MIN_ROWS:
        if np.count_nonzero(steps == 1) >= 0.95 * len(steps):
            return False, "counts up, and starts again"
        if np.ptp(values) == len(values) - 1 == len(np.unique(values)) - 1:
            return False, "numbers the rows in another order"
    rises = np.count_nonzero(steps > 0)
    if len(values) >= 8 * MIN_ROWS and max(rises, moves - rises) >= 0.97 * len(steps):
        return False, "runs one way in nearly every row"
    return None


def _suspects(values: np.ndarray) -> np.ndarray:
    """The columns that the first rows do not clear, so that a long table is not read column by column."""
    first = values[:FIRST_ROWS].astype(np.float64)
    with np.errstate(all="ignore"):
        steps = np.diff(first, axis=0)
        one_way = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0)) <= 0.1 * len(steps)
        distinct = (np.diff(np.sort(first, axis=0), axis=0) >= 1).all(axis=0)
    return np.flatnonzero(one_way | distinct | (first[0] > EPOCH[0]))


def counters(values: np.ndarray, columns: Sequence[str], source: str) -> list[str]:
    """The counters and clocks among the columns. One that may as well be a sorted feature is asked about."""
    if len(values) < MIN_ROWS:
        return []
    verdicts = {}
    for position in _suspects(values):
        if verdict := _verdict(columns[position], values[:, position].astype(np.float64)):
            verdicts[columns[position]] = verdict
    if len(verdicts) == len(
        columns
    ):  # Ramps in every column, or one large offset in many, are the data itself.
        clocks = sum(map(is_timestamp, values.T))
        if clocks == 0 or clocks == len(columns) > 2:
            return []
    for name, (is_plain, behaviour) in verdicts.items():
        if not is_plain:
            raise AmbiguousError(
                f"The column '{name}' of {source} {behaviour}, so it may be a counter or a clock, and no value. "
                "Name the columns of values with --x, with or without it, as A,B or FIRST:LAST."
            )
    return list(verdicts)
