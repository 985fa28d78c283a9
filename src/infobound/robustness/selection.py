"""Choosing the points of a job from a dataset, by class and by weight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target
from infobound.data.pictures import is_picture_shape
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.findings import Kind, found
from infobound.robustness.points import Points, Sample, find_grid, group_numbers, stored_values, whole_dtype
from infobound.robustness.threats import features
from infobound.robustness.threats.budgets import exact_fraction
from infobound.robustness.threats.registry import FLOOR_ONLY
from infobound.robustness.threats.threat import Threat, any_threat

MAX_POINTS = 1 << 24
NAMED_ROWS = 32  # Fewer rows than this may all differ in a true feature.


def pick_points(
    data: Dataset,
    threat: Threat,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    weights: Any = None,
) -> tuple[Points, Threat]:
    """The first `per_class` rows of each of `classes` (all by default), and the threat with its box settled.

    `weights` has one entry for each row of `data`, or names a field. Rows of weight 0 are left out.
    This is for a job with a model, which sees no text. A floor calls `pick_under_any_threat`.
    """
    data, threat = require_dataset(data), any_threat(threat)
    if threat.norm in FLOOR_ONLY:
        raise threat.norm.lacks("attack and no proof for a model: only floor and verify take it")
    threat = threat.replace(fixed=tuple(key for key in threat.fixed if key not in data.text))
    points, threat = pick_under_any_threat(data, threat, classes, per_class, weights)
    if not threat.norm.is_length:
        threat.coordinates(points)  # It refuses what has no meaning in this norm.
    left_out = [found(Kind.TEXT_LEFT_OUT, columns=list(data.text))] if data.text else []
    return replace(points, findings=(*points.findings, *left_out)), threat


def pick_under_any_threat(
    data: Dataset, threat: Threat, classes: Sequence[Any] | None, per_class: int | None, weights: Any
) -> tuple[Points, Threat]:
    if data.scale is None and data.x.dtype == np.uint8 and threat.norm.is_length:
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
    if threat.width not in (None, values.shape[1]):
        raise DataError(
            f"The threat's mask or array has {threat.width:,} entries, but a point has {values.shape[1]:,} values."
        )
    scale, low, high = exact_fraction(data.scale or 1, "The scale"), values.min().item(), values.max().item()
    _check_size(values.dtype, max(-low, high))
    grid = find_grid(values, max(-low, high)) if values.dtype.kind == "f" else 1
    threat, boxed = _with_box(threat, data, low, high, grid)
    _check_boxes(threat, data, values, low, high)
    dtype = whole_dtype(round(low * grid), round(high * grid)) if grid else values.dtype
    points = Points(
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
        findings=(found(Kind.ON_A_GRID, grid=grid), *boxed) if grid and grid > 1 else boxed,
        columns=data.columns,
    )
    return (_by_feature(points, data, threat) if threat.fixed or threat.feature_budgets else points), threat


def holding_text(data: Dataset, threat: Threat) -> tuple[Threat, list[Finding]]:
    """The threat with a table's columns of text fixed. A column without a repeat only names the rows."""
    unasked = [name for name in data.text if name not in threat.fixed]
    naming = [name for name in unasked if len(set(data.text[name].tolist())) == len(data) >= NAMED_ROWS]
    held = [name for name in unasked if name not in naming]
    kinds = {Kind.TEXT_FIXED: held, Kind.TEXT_NAMES_ROWS: naming}
    findings = [found(kind, columns=columns) for kind, columns in kinds.items() if columns]
    return threat.replace(fixed=(*threat.fixed, *held)), findings


def _by_feature(points: Points, data: Dataset, threat: Threat) -> Points:
    """The points with their features' budgets, sorted so that those which agree in the fixed ones lie together."""
    budgets = threat.budget_of_each(data.columns, points.x.shape[1], data.text)
    fixed = tuple(place for place, budget in enumerate(budgets) if budget == 0)
    text = {
        name: cells[points.positions].astype(str) for name, cells in data.text.items() if name in threat.fixed
    }
    points = replace(points, fixed=fixed, text=text, budgets=tuple(budgets) if set(budgets) - {0, 1} else ())
    if not (fixed or text):
        return points
    groups = group_numbers(points.x[:, fixed], text.values())
    points, order = replace(points, groups=groups), np.lexsort((groups, points.labels))
    return points if (np.diff(order) == 1).all() else points.take(order)


def _with_box(
    threat: Threat, data: Dataset, low: float, high: float, grid: int | None
) -> tuple[Threat, tuple[Finding, ...]]:
    """An "auto" box is the range of pixels, wherever the data is plainly pixels."""
    if threat.box != "auto" or data.scale == 255:
        return threat.for_scale(data.scale), ()
    pictures, scale = is_picture_shape(data.x.item_shape), data.scale or 1
    if data.x.dtype == np.uint8 and pictures:
        top = 255 / scale
    elif (
        data.x.dtype.kind == "f"
        and scale == 1
        and 0 <= low <= high <= 1
        and (pictures or _is_pixel_grid(data, grid))
    ):
        top = 1.0
    else:
        return threat.for_scale(None), ()
    return threat.replace(box=(0.0, top)), (found(Kind.PIXEL_BOX, top=top),)


def _is_pixel_grid(data: Dataset, grid: int | None) -> bool:
    """A few typed decimals such as 0.2 are multiples of 1/255 too."""
    return grid == 255 and data.x.shape[1] >= 16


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
    wanted = np.flatnonzero(counts) if classes is None else _find_classes(known, classes, target.class_names)
    if len(wanted) < 2:
        chosen = f"only the class {known[wanted[0]]}" if len(wanted) else "no class"
        raise DataError(f"At least two classes are needed, but the chosen rows have {chosen}.")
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


def _find_classes(known: np.ndarray, classes: Sequence[Any], titles: Sequence[str]) -> np.ndarray:
    """Classes match by their text, so that "3" from a command line finds the label 3, or else by their titles."""
    places = {str(name): place for place, name in enumerate(known.tolist())}
    places = {
        title: places[str(label)] for label, title in enumerate(titles) if str(label) in places
    } | places
    matches = []
    for name in classes.split(",") if isinstance(classes, str) else np.atleast_1d(classes).tolist():
        spellings: tuple[str, ...] = (str(name), str(name).strip(), str(name).strip().removesuffix(".0"))
        spellings += (str(int(name)),) if isinstance(name, bool) else ()
        match = next((places[text] for text in spellings if text in places), None)
        if match is None:
            listed = ", ".join(list(places)[:20]) + (", ..." if len(places) > 20 else "")
            raise DataError(f"The data has no class {name} (--classes). Its classes are {listed}.")
        if match in matches:
            raise DataError(f"The class {name} is listed twice in --classes.")
        matches.append(match)
    return np.sort(np.array(matches, np.intp))


def _check_size(dtype: np.dtype, largest: float) -> None:
    if largest > (1e300 if dtype.kind == "f" else 2**53):
        raise DataError(f"The data holds values of size {largest:.3g}, too large to compare. Rescale it.")


def _check_boxes(threat: Threat, data: Dataset, values: np.ndarray, low: float, high: float) -> None:
    """A box that holds the points changes no floor, since a common point can be taken between them."""
    scale, precision = data.scale or 1, np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps

    def check(what: str, low: float, high: float, least: float, most: float, fix: str) -> None:
        rounding = max(-low, high) / scale * float(precision)
        if low / scale < least - rounding or high / scale > most + rounding:
            raise DataError(
                f"{what} runs from {low / scale:.6g} to {high / scale:.6g} in units of x / scale, outside "
                f"the box [{least:g}, {most:g}]. Check --scale, or {fix}."
            )

    check("The data", low, high, *threat.bounds, "give --box LOW,HIGH or --box none")
    lows, highs = (values.min(axis=0), values.max(axis=0)) if threat.feature_boxes else ((), ())
    for key, ends in threat.feature_boxes:
        for place in features.positions(key, data.columns, values.shape[1], "--box", data.text):
            name = data.columns[place] if data.columns else place
            check(f"The feature {name}", float(lows[place]), float(highs[place]), *ends, "widen that box")
