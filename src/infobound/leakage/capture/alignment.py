"""From a dataset to the same one, aligned."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, ndtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.alignment.detection import MAX_REACH, find_shifts, spread_rows
from infobound.data.alignment.pinned import Pinned
from infobound.data.alignment.reference import Reference, mutual_shifts
from infobound.data.alignment.shifted import Shifted
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target, with_weights
from infobound.data.matrix import Matrix
from infobound.data.quality.inputs import public_bytes
from infobound.data.ranges import describe_samples, parse_rows
from infobound.data.targets.usual import usual_words
from infobound.errors import DataError
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.moments import Moments
from infobound.statistics.snr import noise_level

Align = str | slice | range

MIN_WINDOW, MAX_WINDOW = 4, 1 << 16
FILL_ROWS = 32
PLAIN_TIMING = (
    0.05  # Of the shifts' variance. A strong leak in the samples can sway the shifts by a little too.
)


def align(data: Dataset, window: Align = "auto") -> Dataset:
    """Move each trace by the whole number of samples that brings it into line with the others.

    Nothing is rewritten: the traces are shifted as they are read. The jobs do this themselves, by `align=`.

    data: traces x samples. Its test part is aligned to the same reference.
    window: "auto" aligns only traces that are clearly shifted, each as a whole. Samples, as "A:B" or a slice,
        always align on that window, by up to its length either way. "none" does nothing.

    Returns the dataset with a note on what was done. If anything moved, `x.shifts` has each trace's shift.

    >>> rng = np.random.default_rng(0)
    >>> shape, delays = rng.normal(size=300), rng.integers(-9, 10, 100)
    >>> traces = np.array([np.roll(shape, delay) for delay in delays]) + 0.1 * rng.normal(size=(100, 300))
    >>> int(np.ptp(ib.align(ib.Dataset(traces)).x.shifts - delays))
    0
    """
    moved, test = aligned(data, require_dataset(data).test, window)
    return data if moved is data else moved.replace(test=test)


def aligned(data: Dataset, test: Dataset | None, window: Align) -> tuple[Dataset, Dataset | None]:
    """Both sets in line with the first. They are the same objects if there is nothing to do or to say."""
    sets = [data] if test is None else [data, test]
    if window == "none" or (window == "auto" and all(isinstance(part.x, Shifted) for part in sets)):
        return data, test
    if window != "auto":
        reference = _on_window(data.x, window, min(part.x.shape[1] for part in sets))
    elif (finding := find_shifts([part.x for part in sets])) is None:
        return data, test
    elif finding.rigid:
        reference = finding.reference
    else:
        note = (
            "Some parts of the traces are shifted and others are not, so they were left as they are. "
            "To see the leakage of a shifted part, align on it with --align A:B."
        )
        return _noted(data, note), test
    shifts = [reference.all_shifts(part.x) for part in sets]
    unnamed = not any(target.expression for target in data.targets)  # Then the usual ones may be tried.
    targets = [*data.targets, *(_usual_targets(data) if unnamed else ())]
    share, timed = _timing(targets, shifts[0])
    if share > PLAIN_TIMING and window == "auto":
        note = (
            f"The traces are shifted, but the shifts depend on '{timed}'. That is leakage too, so they "
            "were left as they are. To see what leaks apart from it, align them with --align A:B."
        )
        return _noted(data, note), test
    centre = np.int16(np.median(shifts[0]))  # So that the sample numbers are those of a typical trace.
    shifts = [each - centre for each in shifts]
    views = [Shifted(part.x, own, _fill(part.x, own)) for part, own in zip(sets, shifts, strict=True)]
    note = _describe(shifts, reference, window == "auto")
    # It is for the job to refuse values that are not finite, if it reads them.
    with contextlib.suppress(DataError):
        if window == "auto" and (labels := _labels(targets) + (_public(data) if unnamed else [])):
            fixed = Pinned.everywhere(views[0])
            if (still := _still_samples(fixed, views[0], labels)).any():
                views = [fixed.for_traces(view, still) for view in views]
                note += (
                    " A leak stays at its time while the rest moves, so these samples stay in place, less the "
                    f"shape that moves through them: {describe_samples(np.flatnonzero(still))}."
                )
    moved = [part._with(x=view) for part, view in zip(sets, views, strict=True)]
    if timed is not None:
        note += f" The shifts depend on '{timed}', and that leakage is now left out."
    return _noted(moved[0], note), None if test is None else moved[1]


def _noted(data: Dataset, note: str) -> Dataset:
    return data if note in data.notes else data.replace(notes=(*data.notes, note))


def _on_window(x: Matrix, window: Align, width: int) -> Reference:
    try:
        samples = parse_rows(window, width)
    except DataError:
        raise DataError(
            f"Align with auto, none, or a window A:B within the samples 0:{width}, not {window!r}."
        ) from None
    length = samples.stop - samples.start
    if not MIN_WINDOW <= length <= MAX_WINDOW:
        raise DataError(f"A window to align on has {MIN_WINDOW} to {MAX_WINDOW:,} samples, not {length:,}.")
    rows, reach = spread_rows(x), min(length, width // 2, MAX_REACH)
    shifts = mutual_shifts(rows, samples.start, length, reach)
    return Reference.of(rows, shifts, [samples.start], length, reach)


def _timing(targets: Sequence[Target], shifts: np.ndarray) -> tuple[float, str | None]:
    """The target that explains most of the shifts or of their sizes, if any does beyond chance, and that share."""
    # A few wild shifts would pass for a difference in a rare class.
    steps = np.clip(shifts, *np.quantile(shifts, [0.001, 0.999])).astype(np.float64)
    found: list[tuple[float, str | None]] = [(0, None)]
    for target, values in itertools.product(targets, [steps, np.abs(steps - np.median(steps))]):
        (classes, counts), centred = target.observed, values - values.mean()
        between = (np.bincount(target.codes(classes), centred) ** 2 / counts).sum()
        total, free, spare = centred @ centred, len(classes) - 1, len(values) - len(classes)
        if min(total, free, spare) > 0:
            noise = max(total - between, 1e-9) / spare
            if fdtrc(free, spare, between / free / noise) < DIAGNOSTIC_LEVEL / (2 * len(targets)):
                found.append(((between - free * noise) / total, target.name))
    return max(found, key=lambda each: each[0])


def _usual_targets(data: Dataset) -> list[Target]:
    targets: list[Target] = []
    for word in usual_words(data.fields):
        with contextlib.suppress(DataError):  # A field is missing, or holds something else.
            targets += data.evaluate(f"{word.name}={word.on(data.fields)}")
    return targets


def _public(data: Dataset) -> list[np.ndarray]:
    """Under one unknown key, a target only relabels such a byte."""
    return list(np.ascontiguousarray(public_bytes(data, np.arange(len(data))).T))


def _labels(targets: Sequence[Target]) -> list[np.ndarray]:
    return [
        codes
        for target in targets
        for codes in with_weights(target.codes(target.observed[0]), target.observed[0])
    ]


def _spreads(moments: Moments) -> np.ndarray:
    """Each sample's root scatter between the classes, its noise's deviation, and its SNR."""
    between, snr = moments.between_classes(), moments.snr()
    return np.sqrt([between, moments.variances() / (1 + snr), snr])


def _beyond_blur(
    own: np.ndarray, other: np.ndarray, shifts: np.ndarray, labels: list[np.ndarray]
) -> np.ndarray:
    """The samples that leak more in one view than the leaks of the other would, if these `shifts` blurred them.

    A blurred class mean is a mean of the sharp ones, so by the triangle inequality its spread is at most their mean.
    """
    (spread, noise, root_snr), (rows, width) = own.swapaxes(0, 1), (len(shifts), own.shape[-1])
    blurred = sum(
        count / rows * other[:, 0].take(np.arange(width) - shift, axis=1, mode="clip")
        for shift, count in zip(*np.unique(shifts, return_counts=True), strict=True)
    )
    levels = [
        noise_level(rows, len(np.bincount(each).nonzero()[0]), spread.size, DIAGNOSTIC_LEVEL)
        for each in labels
    ]
    clear = spread - blurred > -ndtri(DIAGNOSTIC_LEVEL / spread.size) * noise
    return np.flatnonzero((clear & (root_snr**2 > np.array(levels)[:, None])).any(axis=0))


def _still_samples(fixed: Pinned, moved: Shifted, labels: list[np.ndarray]) -> np.ndarray:
    """Whether each sample lies nearer to a leak that stays at its time than to one that moves with the trace."""
    classes, samples = [int(codes.max()) + 1 for codes in labels], np.arange(moved.shape[1])
    in_place, in_line = (
        np.concatenate(ClassSums(x, labels, classes).run(_spreads, "Aligning"), axis=-1)[0]
        for x in (fixed, moved)
    )
    stay = _beyond_blur(in_place, in_line, moved.shifts, labels)
    if len(stay) == 0:
        return np.zeros(len(samples), bool)
    leaks = np.union1d(stay, _beyond_blur(in_line, in_place, -moved.shifts, labels))
    return np.isin(leaks, stay)[np.searchsorted((leaks[1:] + leaks[:-1]) / 2, samples)]


def _fill(x: Matrix, shifts: np.ndarray) -> np.ndarray:
    """A typical value of each sample, for the traces that have none there. It comes from those shifted least."""
    rows = np.sort(np.argsort(np.abs(shifts), kind="stable")[:FILL_ROWS])
    first = x.take(rows[:1]).read()[0]
    values = Shifted(x.take(rows), shifts[rows], first.copy()).read()
    return np.sort(values, axis=0)[len(values) // 2].copy()


def _describe(shifts: Sequence[np.ndarray], reference: Reference, automatic: bool) -> str:
    every, start = np.concatenate(shifts), reference.starts[0]
    opening = (
        "The traces are clearly shifted, so they were aligned (--align none keeps them as they are)"
        if automatic
        else f"The traces were aligned on the samples {start}:{start + reference.shapes.shape[1]}"
    )
    return (
        f"{opening}: {np.count_nonzero(every):,} of {len(every):,} moved, by {every.min()} to {every.max()} "
        "samples. Sample numbers are those of a trace with the median shift."
    )
