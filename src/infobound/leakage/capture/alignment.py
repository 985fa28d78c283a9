"""The views of a capture: as captured, shifted, warped or steadied. No label takes part, so none invents a leak."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from infobound.data.alignment.detection import out_of_line, spread_rows
from infobound.data.alignment.reference import Reference
from infobound.data.alignment.shifted import Shifted, Steadied
from infobound.data.alignment.warp import Warp
from infobound.data.alignment.warped import Warped
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.matrix import Matrix
from infobound.data.ranges import parse_rows
from infobound.errors import DataError
from infobound.results.views import LineChart, Series

Align = str | slice | range
ViewName = Literal["as captured", "shifted", "warped", "steadied"]

MIN_WINDOW, MAX_WINDOW = 4, 1 << 16
MAX_SHIFT = 2048
FILL_ROWS = 32
WARP_ROWS = 160
PLOTTED_ROWS, PLOTTED_SAMPLES = 5, 200


class View(NamedTuple):
    """`data` has its test part in line with it, and a note on what was done."""

    name: ViewName
    data: Dataset


def align(data: Dataset, window: Align = "auto") -> Dataset:
    """Bring the traces into line with each other. Nothing is rewritten: they are moved as they are read.

    The jobs do this themselves, by `align=`, and then also try the traces as they were captured.

    data: traces x samples. Its test part is aligned to the same reference.
    window: "shift" moves each trace as a whole, and "warp" also undoes jitter and delays. "auto" does as much of
        that as the traces call for, and "none" nothing. Samples, as "A:B" or a slice, shift the traces so that this
        window is in line, by up to its length either way.

    Returns the dataset with a note on what was done. Where traces were shifted, `x.shifts` has each one's shift.

    >>> rng = np.random.default_rng(0)
    >>> shape, delays = rng.normal(size=300), rng.integers(-9, 10, 100)
    >>> traces = np.array([np.roll(shape, delay) for delay in delays]) + 0.1 * rng.normal(size=(100, 300))
    >>> int(np.ptp(ib.align(ib.Dataset(traces)).x.shifts - delays))
    0
    """
    views = views_of(require_dataset(data), window)[:3]
    return next((view.data for view in views[1:] if not out_of_line(_matrices(view.data))), views[-1].data)


def views_of(data: Dataset, how: Align) -> list[View]:
    """The one that was asked for; or for "auto", where the traces are out of line, all from the plainest on."""
    how = how.strip().lower() if isinstance(how, str) else how
    given = View(
        "warped"
        if isinstance(data.x, Warped)
        else "shifted"
        if isinstance(data.x, Shifted)
        else "as captured",
        data,
    )
    if how == "warp":
        return [_warped(data)]
    if how not in ("auto", "none"):
        return [_shifted(data, None if how == "shift" else _window(how, data))]
    if how == "none" or given.name != "as captured" or not out_of_line(_matrices(data)):
        return [given]
    shifted = _shifted(data, None)
    return [given, shifted, _warped(data), _steadied(data, shifted.data)]


def _matrices(data: Dataset) -> list[Matrix]:
    return [part.x for part in (data, data.test) if part is not None]


def _with(data: Dataset, moved: Sequence[Matrix], note: str) -> Dataset:
    test = None if data.test is None else data.test._with(x=moved[1])
    return data._with(x=moved[0], test=test, notes=(*data.notes, note))


def _warped(data: Dataset) -> View:
    warp = Warp.fitted(spread_rows(data.x, WARP_ROWS))
    note = (
        "The traces were warped to undo jitter and delays (--align none keeps them as they are). "
        "Sample numbers are those of a trace with neither."
    )
    return View("warped", _with(data, [Warped(x, warp) for x in _matrices(data)], note))


def _shifted(data: Dataset, window: tuple[int, int] | None) -> View:
    sets = _matrices(data)
    width = min(x.shape[1] for x in sets)
    if window is None:
        reach = min(width // 4, MAX_SHIFT)
        length = min(width - 2 * reach, 2 * MAX_SHIFT)
        start = (width - length) // 2
    else:
        start, length = window
        reach = min(length, width // 2, MAX_SHIFT)
    reference = Reference.fitted(spread_rows(data.x), start, length, reach)
    shifts = [reference.all_shifts(x) for x in sets]
    centre = np.int16(np.median(shifts[0]))  # So that the sample numbers are those of a typical trace.
    every = np.concatenate(shifts) - centre
    note = (
        f"The traces were aligned on the samples {start}:{start + length} (--align none keeps them as they are): "
        f"{np.count_nonzero(every):,} of {len(every):,} moved, by {every.min()} to {every.max()} samples. "
        "Sample numbers are those of a trace with the median shift."
    )
    moved = [Shifted(x, own - centre, _fill(x, own - centre)) for x, own in zip(sets, shifts, strict=True)]
    return View("shifted", _with(data, moved, note))


def _steadied(data: Dataset, shifted: Dataset) -> View:
    shape = spread_rows(shifted.x).mean(axis=0)
    moved = [Steadied(x.own_inputs(), x.shifts, shape) for x in _matrices(shifted) if isinstance(x, Shifted)]
    note = (
        "The traces are shifted against each other. They were left in place, and the shape that moves was "
        "subtracted (--align none keeps them as they are)."
    )
    return View("steadied", _with(data, moved, note))


def _window(window: Align, data: Dataset) -> tuple[int, int]:
    width = min(x.shape[1] for x in _matrices(data))
    try:
        samples = parse_rows(window, width)
    except DataError:
        raise DataError(
            f"Align with auto, none, shift, warp, or a window A:B within the samples 0:{width}, not {window!r}."
        ) from None
    length = samples.stop - samples.start
    if not MIN_WINDOW <= length <= MAX_WINDOW:
        raise DataError(f"A window to align on has {MIN_WINDOW} to {MAX_WINDOW:,} samples, not {length:,}.")
    return samples.start, length


def _fill(x: Matrix, shifts: np.ndarray) -> np.ndarray:
    """A typical value of each sample, for the traces that have none there. It comes from those shifted least."""
    rows = np.sort(np.argsort(np.abs(shifts), kind="stable")[:FILL_ROWS])
    first = x.take(rows[:1]).read()[0]
    values = Shifted(x.take(rows), shifts[rows], first.copy()).read()
    return np.sort(values, axis=0)[len(values) // 2].copy()


def before_and_after(x: Matrix) -> list[LineChart]:
    """A few traces as they were captured and as they are now, if they were moved."""
    if not isinstance(x, Shifted | Warped):
        return []
    start = max(0, 3 * x.shape[1] // 4 - PLOTTED_SAMPLES // 2)
    some, samples = x.take(slice(PLOTTED_ROWS)), np.arange(start, min(start + PLOTTED_SAMPLES, x.shape[1]))
    assert isinstance(some, Shifted | Warped)
    return [
        LineChart(
            title,
            "Sample",
            "Value",
            [
                Series(f"row {number}", samples, row.astype(np.float32))
                for number, row in zip(some.row_numbers, rows.take_columns(samples).read(), strict=True)
            ],
        )
        for title, rows in (("As captured", some.own_inputs()), ("As used", some))
    ]
