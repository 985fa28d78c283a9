"""Choosing the points of a job from a dataset, by class and by weight."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target
from infobound.errors import DataError
from infobound.robustness.points import Points, Sample, find_grid, stored_values, whole_dtype
from infobound.robustness.threats.budgets import exact_fraction
from infobound.robustness.threats.threat import Threat, require_threat

MAX_POINTS = 1 << 24


def pick_points(
    data: Dataset,
    threat: Threat,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    weights: Any = None,
) -> tuple[Points, Threat]:
    """The first `per_class` rows of each of `classes` (all by default), and the threat with its box settled.

    `weights` has one entry for each row of `data`, or names a field. Rows of weight 0 are left out.
    """
    data, threat = require_dataset(data), require_threat(threat)
    if data.scale is None and data.x.dtype == np.uint8:
        raise DataError(
            "The data is 8-bit, so the unit of the budget is ambiguous. Give --scale 255 (scale=255) to "
            "measure it on values from 0 to 1, as papers on images do, or --scale 1 for the raw values."
        )
    if isinstance(weights, str):
        if weights not in data.fields:
            raise DataError(f"No field '{weights}' holds the weights. Supply it: --field {weights}=FILE.")
        weights = data.fields[weights]
    sample = pick_rows(data.only_target(), weights, classes, per_class)
    source = data.x.take(sample.rows)
    values = source.read_finite()
    threat, scale = threat.for_scale(data.scale), exact_fraction(data.scale or 1, "The scale")
    low, high = values.min().item(), values.max().item()
    _check_range(threat, values.dtype, low, high, float(scale))
    grid = find_grid(values, max(-low, high)) if values.dtype.kind == "f" else 1
    dtype = whole_dtype(round(low * grid), round(high * grid)) if grid else values.dtype
    return Points(
        rows=np.asarray(source.row_numbers, np.int64),
        labels=sample.labels,
        classes=sample.classes,
        weights=sample.weights,
        data_scale=float(scale),
        x=stored_values(values, grid or 1, dtype),
        scale=scale * (grid or 1),
        positions=sample.rows,
        whole=grid is not None,
        source=source,
        grid=grid or 1,
    ), threat


def checked_weights(weights: Any, rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(rows)
    try:
        masses = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError("The weights must be numbers, one for each row.") from error
    if masses.shape not in ((rows,), (rows, 1)):
        raise DataError(f"The data has {rows:,} rows, but the weights have the shape {masses.shape}.")
    masses = masses.reshape(rows)
    broken = np.flatnonzero(~((masses >= 0) & (masses < 1e300 / rows)))
    if len(broken):
        raise DataError(
            f"The weight of row {broken[0]} (counted from 0) is {masses[broken[0]]}. "
            "Weights must be finite and not negative."
        )
    return masses


def pick_rows(target: Target, weights: Any, classes: Any = None, per_class: int | None = None) -> Sample:
    """The same choice among bare labels. The sample's rows are positions in them."""
    masses = checked_weights(weights, len(target.values))
    per_class = None if per_class is None else whole("--per-class", per_class, 1)
    known, codes = target.observed[0], target.codes(target.observed[0])
    counts = np.bincount(codes[masses > 0], minlength=len(known))
    wanted = np.flatnonzero(counts) if classes is None else _find_classes(known, classes)
    if len(wanted) < 2:
        found = f"only the class {known[wanted[0]]}" if len(wanted) else "no class"
        raise DataError(f"At least two classes are needed, but the chosen rows have {found}.")
    scarcest = wanted[counts[wanted].argmin()]
    if counts[scarcest] < (per_class or 1):
        fix = "Lower --per-class, or leave it out." if counts[scarcest] else "Leave that class out."
        raise DataError(
            f"The class {known[scarcest]} has {counts[scarcest]:,} points, fewer than the "
            f"{per_class or 1:,} asked for. {fix}"
        )
    positions = np.flatnonzero((masses > 0) & np.isin(codes, wanted))
    positions = positions[np.argsort(codes[positions], kind="stable")]
    labels = np.repeat(np.arange(len(wanted)), counts[wanted])
    if per_class is not None:
        first = np.arange(len(labels)) - np.searchsorted(labels, labels) < per_class
        positions, labels = positions[first], labels[first]
    if len(positions) > MAX_POINTS:
        raise DataError(f"{len(positions):,} points are over the limit of {MAX_POINTS:,}. Use --per-class.")
    return Sample(positions, labels, known[wanted], masses[positions], data_scale=1.0)


def _find_classes(known: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """Classes match by their text, so that "3" from a command line finds the label 3."""
    places = {str(name): place for place, name in enumerate(known.tolist())}
    found = []
    for name in classes.split(",") if isinstance(classes, str) else np.atleast_1d(classes).tolist():
        spellings = (str(name), str(name).strip(), str(name).strip().removesuffix(".0"))
        match = next((places[text] for text in spellings if text in places), None)
        if match is None:
            listed = ", ".join(list(places)[:20]) + (", ..." if len(places) > 20 else "")
            raise DataError(f"The data has no class {name} (--classes). Its classes are {listed}.")
        if match in found:
            raise DataError(f"The class {name} is listed twice in --classes.")
        found.append(match)
    return np.sort(np.array(found, np.intp))


def _check_range(threat: Threat, dtype: np.dtype, low: float, high: float, scale: float) -> None:
    largest = max(-low, high)
    if largest > (1e300 if dtype.kind == "f" else 2**53):
        raise DataError(f"The data holds values of size {largest:.3g}, too large to compare. Rescale it.")
    least, most = threat.bounds
    rounding = largest / scale * np.finfo(dtype if dtype.kind == "f" else np.float64).eps
    if low / scale < least - rounding or high / scale > most + rounding:
        raise DataError(
            f"The data runs from {low / scale:.6g} to {high / scale:.6g} in units of x / scale, outside "
            f"the box [{least:g}, {most:g}]. Check --scale, or give --box LOW,HIGH or --box none."
        )
