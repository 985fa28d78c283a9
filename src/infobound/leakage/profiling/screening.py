"""Leaving out the rows that would distort an evaluation: blank traces, and copies of other traces."""

import functools

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.quality.copies import GLANCE_COLUMNS, blank_rows, copies_among, glance
from infobound.data.ranges import format_indices
from infobound.data.spool import take_rows


def _all_but(rows: np.ndarray, count: int) -> np.ndarray:
    kept = np.ones(count, bool)
    kept[rows] = False
    return kept


def _without(data: Dataset, rows: np.ndarray, what: str) -> Dataset:
    if len(rows) == 0:
        return data
    numbers = format_indices([data.x.row_numbers[row] for row in rows[:1000]])
    shown = numbers if len(numbers) <= 40 else numbers[:40].rpartition(",")[0] + " and more"
    note = f"Left out {len(rows):,} {what} (rows {shown})."
    kept = _all_but(rows, len(data))
    start, stop = int(kept.argmax()), len(kept) - int(kept[::-1].argmax())
    return data.take(slice(start, stop) if kept[start:stop].all() else kept).replace(
        notes=(*data.notes, note)
    )


def without_blanks(data: Dataset, glanced: np.ndarray | None = None) -> Dataset:
    return _without(data, blank_rows(data.x, glanced), "all-zero traces")


def screen(
    data: Dataset, test: Dataset | None, glanced: np.ndarray | None = None
) -> tuple[Dataset, Dataset | None]:
    """Both sets without blanks and copies, with notes on them. A test set that is all copies becomes None.

    A copy adds no information, but it would shrink the standard errors, and leak across a split.
    `glanced` is the glance at `data`, if that is known already.
    """
    sets = [data] if test is None else [data, test]
    width = min(part.x.shape[1] for part in sets)
    glances = [glanced if width == data.x.shape[1] else None, None][: len(sets)]
    for index, (part, which) in enumerate(zip(sets, ("", "test "), strict=False)):
        if part.x.shape[1] < GLANCE_COLUMNS:
            continue  # Too narrow for blanks, and perhaps for copies.
        seen = glances[index]
        seen = glance(part.x.take_columns(slice(width))) if seen is None else seen
        blank = blank_rows(part.x, seen)
        sets[index] = _without(part, blank, f"all-zero {which}traces")
        glances[index] = take_rows(seen, _all_but(blank, len(seen))) if len(blank) else seen
    targets = [part.targets[0] for part in sets]
    classes = functools.reduce(np.union1d, (target.observed[0] for target in targets))
    codes = np.concatenate([target.codes(classes) for target in targets])
    repeats, _ = copies_among([part.x.take_columns(slice(width)) for part in sets], codes, glances)
    if len(repeats) == 0:
        return sets[0], None if test is None else sets[1]
    rows = len(sets[0])
    data = _without(sets[0], repeats[repeats < rows], "duplicate traces, which are copies of earlier ones")
    if test is None:
        return data, None
    if np.count_nonzero(repeats >= rows) >= len(sets[1]) - 1:
        note = "The test traces are copies of the training traces, so they were not used."
        return data.replace(notes=(*data.notes, note)), None
    return data, _without(
        sets[1],
        repeats[repeats >= rows] - rows,
        "duplicate test traces, which are copies of training or earlier test traces",
    )
