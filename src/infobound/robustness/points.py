"""The labelled points that a floor, a training run or an audit works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.robustness.threats.threat import Threat, exact_fraction
from infobound.runtime.parallel import spans

MAX_POINTS = 1 << 24
GRIDS = (1, 255, 10, 100, 1000, 10_000, 100_000, 1_000_000)


@dataclass(frozen=True, eq=False)
class Points:
    """Points in memory, sorted by class and then by row. Solvers and certificates count them from 0.

    x: points x values, read-only, as uint8, float32 or float64. Budgets are in units of x / scale.
    labels: each point's position in `classes`.
    weights: positive masses, in any unit.
    positions: each point's place in the dataset that was given; `rows`: its row number in the source.
    whole: whether every value of x is a whole number.
    source, grid: `stored_values(source.read(), grid, x.dtype)` gives x again, on any machine.
    """

    x: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    positions: np.ndarray
    rows: np.ndarray
    scale: Fraction
    whole: bool
    item_shape: tuple[int, ...]
    source: Matrix
    grid: int | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def probabilities(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @property
    def counts(self) -> np.ndarray:
        """The number of points of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def rival_pairs(self) -> int:
        """The number of differently labelled pairs."""
        return (len(self) ** 2 - int(self.counts @ self.counts)) // 2

    def inputs(self, chosen: Any = slice(None), dtype: Any = np.float64) -> np.ndarray:
        """x / scale, flat: what a model sees, and what the budget is measured on."""
        return np.divide(self.x[chosen], float(self.scale), dtype=np.float64).astype(dtype, copy=False)

    def take(self, chosen: np.ndarray) -> "Points":
        """The points at these increasing positions. Classes that they lack are dropped."""
        present, labels = np.unique(self.labels[chosen], return_inverse=True)
        kept = {name: getattr(self, name)[chosen] for name in ("weights", "positions", "rows")}
        x, source = _read_only(self.x[chosen]), self.source.take(chosen)
        return replace(self, x=x, source=source, labels=labels, classes=self.classes[present], **kept)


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
    if not isinstance(data, Dataset):
        raise DataError("Give the data as a Dataset: infobound.Dataset(x, y), or infobound.load(path).")
    if data.scale is None and data.x.dtype == np.uint8:
        raise DataError(
            "The data is 8-bit, so the unit of the budget is ambiguous. Give --scale 255 (scale=255) to "
            "measure it on values from 0 to 1, as papers on images do, or --scale 1 for the raw values."
        )
    if isinstance(weights, str):
        if weights not in data.fields:
            raise DataError(f"No field '{weights}' holds the weights. Supply it: --field {weights}=FILE.")
        weights = data.fields[weights]
    masses = checked_weights(weights, len(data))
    names, positions, labels = pick_rows(data.only_target(), masses, classes, per_class)
    source = data.x.take(positions)
    values = source.read()
    source.check_finite(values)
    threat, scale = threat.for_scale(data.scale), exact_fraction(data.scale or 1, "The scale")
    low, high = values.min().item(), values.max().item()
    _check_range(threat, values.dtype, low, high, float(scale))
    grid = _grid(values, max(-low, high)) if values.dtype.kind == "f" else None
    whole, factor = values.dtype.kind != "f" or grid is not None, grid or 1
    dtype = _whole_dtype(round(low * factor), round(high * factor)) if whole else values.dtype
    x = stored_values(values, grid, dtype)
    notes = (f"The values are multiples of 1/{factor:,} and were read as such, which keeps ties exact.",)
    points = Points(
        x=x,
        labels=labels,
        classes=names,
        weights=masses[positions],
        positions=positions,
        rows=np.asarray(source.row_numbers, np.int64),
        scale=scale * factor,
        whole=whole,
        item_shape=source.item_shape if np.prod(source.item_shape) == x.shape[1] else x.shape[1:],
        source=source,
        grid=grid,
        notes=notes if factor > 1 else (),
    )
    return points, threat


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


def pick_rows(
    target: Target, masses: np.ndarray, classes: Sequence[Any] | None, per_class: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted classes, the chosen rows in class order, and each chosen row's position in the classes."""
    if per_class is not None and (per_class < 1 or per_class != int(per_class)):
        raise DataError(f"--per-class must be a whole number of at least 1, not {per_class}.")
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
    return known[wanted], positions, labels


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
    if isinstance(threat.box, tuple):
        rounding = largest / scale * np.finfo(dtype if dtype.kind == "f" else np.float64).eps
        if low / scale < threat.box[0] - rounding or high / scale > threat.box[1] + rounding:
            raise DataError(
                f"The data runs from {low / scale:.6g} to {high / scale:.6g} in units of x / scale, outside "
                f"the box [{threat.box[0]:g}, {threat.box[1]:g}]. Check --scale, or give --box LOW,HIGH "
                "or --box none."
            )


def _grid(values: np.ndarray, largest: float) -> int | None:
    """The g for which these floats are whole numbers over g, rounded: pixels / 255, or typed decimals.

    Rounding breaks ties between distances at random, so such data is read as the fractions it stands for.
    """
    parts = [slice(0, 1), *spans(len(values), max(1, (1 << 16) // values.shape[1]))]

    # Float32 pixels often reach us widened to float64.
    narrow = largest < 1e38 and all((values[part] == values[part].astype(np.float32)).all() for part in parts)

    def fits(part: np.ndarray, grid: int, rounding: float) -> bool:
        scaled = np.multiply(part, grid, dtype=np.float64)
        return bool((np.abs(scaled - np.rint(scaled)) <= (grid > 1) * 1.5 * rounding * np.abs(scaled)).all())

    for grid in GRIDS:
        rounding = float(np.finfo(np.float32 if narrow and grid == 255 else values.dtype).eps)
        # On a grid nearly as fine as the floats themselves, every value would fit by chance.
        coarse = largest * grid * rounding <= 2**-10 if grid > 1 else largest <= 2**53
        if coarse and all(fits(values[part], grid, rounding) for part in parts):
            return grid
    return None


def _whole_dtype(low: int, high: int) -> np.dtype:
    if low >= 0 and high <= 255:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if max(-low, high) <= 2**24 else np.float64)


def stored_values(values: np.ndarray, grid: int | None, dtype: np.dtype) -> np.ndarray:
    """Values from the source as `Points.x` holds them."""
    if grid is None or grid == 1:
        return _read_only(values.astype(dtype, copy=False))
    stored = np.empty(values.shape, dtype)
    for part in spans(len(values), max(1, (1 << 16) // values.shape[1])):
        stored[part] = np.rint(np.multiply(values[part], grid, dtype=np.float64))
    return _read_only(stored)


def _read_only(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values
