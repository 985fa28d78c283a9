"""The first stage of every job: leaving out blank traces and copies, which would distort an evaluation."""

import contextlib
import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.matrix import Index
from infobound.data.quality.copies import (
    QUICK_COLUMNS,
    blank_rows,
    copies_among,
    explained_by_class,
    quick_hashes,
)
from infobound.data.ranges import format_indices
from infobound.data.spool import Spool, has_room, take_rows
from infobound.errors import DataError

T = TypeVar("T")


def on_screened(
    data: Dataset,
    test: Dataset | None,
    summed: Index | None,
    job: Callable[[Dataset, Dataset | None, Spool | None], T],
) -> T:
    """`job(data, test, hashes)` on the screened traces. The job sums the samples `summed`, if any.

    A file beyond memory is read once for both: the job runs first and collects the `hashes` that screening needs.
    It runs again only if rows have to go.
    """
    everything = isinstance(summed, range) and summed == range(data.x.shape[1])
    early, hashes = None, Spool()
    if everything and not data.x.resident and has_room(8 * len(data)):
        with contextlib.suppress(DataError):  # Screening may yet mend it. If not, it is raised again.
            early = job(data, test, hashes)
    kept, kept_test = screen(
        data, test, hashes.array(np.dtype(np.uint64)) if hashes.size == 8 * len(data) else None
    )
    del hashes  # Frees 8 bytes a row before the job runs.
    return early if early is not None and kept is data and kept_test is test else job(kept, kept_test, None)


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
    kept = _all_but(rows, len(data))
    start, stop = int(kept.argmax()), len(kept) - int(kept[::-1].argmax())
    return data.take(slice(start, stop) if kept[start:stop].all() else kept).replace(
        notes=(*data.notes, note)
    )


def screen(
    data: Dataset, test: Dataset | None, hashed: np.ndarray | None = None
) -> tuple[Dataset, Dataset | None]:
    """Both sets without blanks and copies, with notes on them. A test set that is all copies becomes None.

    A copy adds no information, but it would shrink the standard errors, and leak across a split.
    `hashed` holds the quick hashes of `data`, if they are known already.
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
    finest = int(np.argmax([len(target.observed[0]) for target in data.targets]))
    targets = [part.targets[finest] for part in sets]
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
