"""Leaving out the traces that would distort an evaluation."""

import functools

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.matrix import as_positions
from infobound.data.quality.copies import (
    QUICK_COLUMNS,
    blank_rows,
    copies_among,
    explained_by_class,
    quick_hashes,
)
from infobound.data.quality.inputs import overused_inputs, shared_inputs
from infobound.data.quality.marks import Marked, marked_rows
from infobound.data.quality.outliers import far_rows, outliers
from infobound.data.ranges import format_indices
from infobound.data.spool import has_room, take_rows
from infobound.statistics.subsets import as_rows

OVERUSED = "that repeat one input, which would stand for its class"


def _all_but(rows: np.ndarray, count: int) -> np.ndarray:
    kept = np.ones(count, bool)
    kept[rows] = False
    return kept


def _without(data: Dataset, rows: np.ndarray, what: str) -> Dataset:
    if len(rows) == 0:
        return data
    numbers = format_indices([data.x.row_numbers[row] for row in rows[:1000]])
    shown = numbers if len(numbers) <= 40 else numbers[:40].rpartition(",")[0]
    shown += " and more" * (len(numbers) > 40 or len(rows) > 1000)
    note = f"Left out {len(rows):,} {what} (rows {shown})."
    return data.take(as_rows(_all_but(rows, len(data)))).replace(notes=(*data.notes, note))


def screen_traces(
    data: Dataset, test: Dataset | None, marked: Marked | None = None
) -> tuple[Dataset, Dataset | None]:
    """Both sets without blanks, copies and outliers, with notes on them.

    `marked` holds the quick hashes and the far rows of `data`, if they are known already.
    """
    if marked is None and not data.x.resident and has_room(8 * len(data)):
        marked = marked_rows(data.x)
    hashed, far = marked or (None, far_rows(data.x))
    far_numbers = [data.x.row_numbers[row] for row in far] if len(far) < len(data) // 2 else []
    data, test = _without_copies(data, test, hashed)
    if far_numbers:
        data = _without_outliers(
            data, np.flatnonzero(np.isin(as_positions(data.x.row_numbers), far_numbers)), ""
        )
    return data, None if test is None else _without_outliers(test, far_rows(test.x), "test ")


def screen_inputs(data: Dataset, test: Dataset | None) -> tuple[Dataset, Dataset | None]:
    """Both sets without the inputs that would pass for a leak of their targets. This reads only the fields."""
    data = _without(data, overused_inputs(data), f"traces {OVERUSED}")
    if test is None:
        return data, None
    test = _without(test, overused_inputs(test), f"test traces {OVERUSED}")
    mine, theirs = shared_inputs(data, test)
    return (
        _without(data, mine, "traces whose input the test traces have too"),
        _without(test, theirs, "test traces whose input the training traces have too"),
    )


def _without_outliers(data: Dataset, far: np.ndarray, which: str) -> Dataset:
    faults = outliers(far, data.targets, len(data))
    kept = _without(data, faults, f"{which}traces that lie far from all others, as after a missed trigger")
    return kept if kept is data else kept._with(outlying=data.outlying + len(faults) / len(data))


def _without_copies(
    data: Dataset, test: Dataset | None, hashed: np.ndarray | None
) -> tuple[Dataset, Dataset | None]:
    """Blanks go too. A test set that is all copies becomes None.

    A copy adds no information, but it would shrink the standard errors, and leak across a split.
    """
    sets = [data] if test is None else [data, test]
    width = min(part.x.shape[1] for part in sets)
    hashes = [hashed if width == data.x.shape[1] else None, None][: len(sets)]
    for index, (part, which) in enumerate(zip(sets, ("", "test "), strict=False)):
        if part.x.shape[1] < QUICK_COLUMNS:
            continue  # Too narrow for blanks, and perhaps for copies.
        seen = hashes[index]
        seen = quick_hashes(part.x.take_columns(slice(width))) if seen is None else seen
        blank = blank_rows(part.x, seen)
        sets[index] = _without(part, blank, f"all-zero {which}traces")
        hashes[index] = take_rows(seen, _all_but(blank, len(seen))) if len(blank) else seen
    if all(len(part.targets) == len(data.targets) > 0 for part in sets):
        finest = int(np.argmax([len(target.observed[0]) for target in data.targets]))
        targets = [part.targets[finest] for part in sets]
    else:
        targets = [Target("", np.zeros(len(part), np.uint8)) for part in sets]
    classes = functools.reduce(np.union1d, (target.observed[0] for target in targets))
    are_codes = targets[0].values.dtype.kind == "u" and classes[0] == 0 and classes[-1] == len(classes) - 1
    codes = (
        targets[0].values
        if are_codes and test is None
        else np.concatenate([t.codes(classes) for t in targets])
    )
    repeats, firsts = copies_among([part.x.take_columns(slice(width)) for part in sets], codes, hashes)
    if len(repeats):
        repeats = repeats[~explained_by_class(sets[0].x, codes, firsts)]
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
