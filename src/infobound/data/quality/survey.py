"""One pass over the values, for what is wrong with them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.quality.marks import Marked, Marks
from infobound.data.ranges import format_indices
from infobound.runtime.parallel import ordered_map

MIN_LEVELS = 16  # With fewer levels, many values at the last one are natural.
MIN_CLIPPED = 10

Levels = dict[float, int]


@dataclass(frozen=True)
class Survey:
    """`lows` and `highs` are each column's range; `levels` counts the two lowest and two highest values."""

    lows: np.ndarray
    highs: np.ndarray
    levels: Levels
    zero_rows: np.ndarray
    not_finite: int = 0
    first_not_finite: tuple[int, int] | None = None


def _end_levels(values: np.ndarray, low: float, high: float) -> Levels:
    inner = values.min(initial=high, where=values > low), values.max(initial=low, where=values < high)
    return {level: int(np.count_nonzero(values == level)) for level in {low, high, *inner} if level == level}


def _survey_window(window: Matrix, values: np.ndarray) -> Survey:
    rows = np.asarray(window.row_numbers)
    zero_rows = rows[~values.any(axis=1)]
    broken, first = 0, None
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        broken, first = int(np.count_nonzero(~finite)), (int(rows[row]), int(window.column_numbers[column]))
        values = np.where(finite, values, np.nan)
    lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
    levels = _end_levels(values, np.fmin.reduce(lows), np.fmax.reduce(highs))
    return Survey(lows, highs, levels, zero_rows, broken, first)


def _merge(first: Survey, second: Survey) -> Survey:
    levels = sorted({*first.levels, *second.levels})
    return Survey(
        np.fmin(first.lows, second.lows),
        np.fmax(first.highs, second.highs),
        {
            level: first.levels.get(level, 0) + second.levels.get(level, 0)
            for level in levels[:2] + levels[-2:]
        },
        np.concatenate([first.zero_rows, second.zero_rows]),
        first.not_finite + second.not_finite,
        first.first_not_finite or second.first_not_finite,
    )


def _survey_and_mark(measure: Callable[[Matrix], Marked], window: Matrix) -> tuple[Survey, Marked]:
    values = window.read()
    return _survey_window(window, values), measure(Matrix(values))


def survey(x: Matrix) -> tuple[Survey, Marked]:
    """The same reading gives each row's hash, and the far rows."""
    marks, windows = Marks(x), [x.take(rows) for rows in x.chunks(4 << 20)]

    def surveys() -> Iterator[Survey]:
        for found, marked in ordered_map(partial(_survey_and_mark, marks.measure), windows, "Reading"):
            marks.add(marked)
            yield found

    return reduce(_merge, surveys()), marks.collected()


def brief(positions: np.ndarray) -> str:
    runs = format_indices(positions).split(",")
    return ",".join(runs[:8]) + (",..." if len(runs) > 8 else "")


def _clipping(found: Survey, rows: int) -> list[str]:
    """Noise thins out towards its ends, so a heap on the last level is an overdriven converter."""
    levels = sorted(found.levels)
    steps = np.diff(np.array(levels, np.float64))
    if len(levels) < 3 or steps.sum() < MIN_LEVELS * steps.min():
        return []
    findings = []
    for end, beside, reached in ((0, 1, found.lows), (-1, -2, found.highs)):
        level = levels[end]
        varying = (reached == level) & (found.lows < found.highs)
        count = found.levels[level] - rows * int(np.count_nonzero((reached == level) & ~varying))
        count -= len(found.zero_rows) * int(np.count_nonzero(varying)) * (level == 0)
        if count >= max(MIN_CLIPPED, 3 * found.levels[levels[beside]]):
            findings.append(
                f"Clipping: {count:,} values sit at the {'highest' if end else 'lowest'} level, {level:g}, "
                f"in the samples {brief(np.flatnonzero(varying))}. Leakage beyond it is lost: "
                "capture with less gain."
            )
    return findings


def value_findings(found: Survey, rows: int, *, images: bool) -> list[str]:
    findings = []
    if found.first_not_finite:
        row, column = found.first_not_finite
        findings.append(
            f"Not finite: {found.not_finite:,} of the values, the first at row {row}, column {column} "
            "(counted from 0). Mend them, or leave out their rows or columns."
        )
    constant = np.flatnonzero(found.lows == found.highs)
    if images:  # Constant borders and saturated pixels are normal.
        return findings
    if len(constant) and rows > 1:
        findings.append(
            f"Constant samples: {len(constant):,} ({brief(constant)}). They carry no information."
        )
    if len(found.zero_rows) and len(found.lows) >= MIN_LEVELS:
        findings.append(
            f"All-zero rows: {len(found.zero_rows):,} ({brief(found.zero_rows)}). They count as data. "
            "If they are failed captures, remove them."
        )
    return findings + _clipping(found, rows)
