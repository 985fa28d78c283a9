"""The labelled points that a floor, a training run or an audit works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from infobound.data.matrix import Matrix
from infobound.results.findings import Finding
from infobound.runtime.parallel import spans

GRIDS = (1, 255, 10, 100, 1000, 10_000, 100_000, 1_000_000)


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows, sorted by class and then by row. Solvers and certificates count them from 0.

    rows: each one's number in the source. labels: its position in `classes`. weights: its mass, in any unit.
    data_scale: budgets are in units of the source's values over this.
    """

    rows: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    data_scale: float

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def probabilities(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @property
    def weighted(self) -> bool:
        return bool((self.weights != self.weights[0]).any())

    @property
    def counts(self) -> np.ndarray:
        """The number of points of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def cross_pairs(self) -> int:
        """The number of differently labelled pairs."""
        return (len(self) ** 2 - int(self.counts @ self.counts)) // 2

    @property
    def entropy(self) -> float:
        """H(Y) of the class proportions, in nats."""
        shares = np.bincount(self.labels, self.probabilities)
        return float(-shares @ np.log(shares.clip(1e-300)))

    def by_class(self) -> list[np.ndarray]:
        """The positions of each class's points."""
        return np.split(np.arange(len(self)), np.cumsum(self.counts)[:-1])

    def take(self, chosen: np.ndarray) -> Self:
        """The points at these increasing positions. Classes that they lack are dropped."""
        present, labels = np.unique(self.labels[chosen], return_inverse=True)
        rows, weights = self.rows[chosen], self.weights[chosen]
        return replace(self, rows=rows, labels=labels, classes=self.classes[present], weights=weights)


@dataclass(frozen=True, eq=False)
class Points(Sample):
    """A sample with its inputs in memory.

    x: points x values, read-only, as uint8, float32 or float64. Budgets are in units of x / scale.
    positions: each point's place in the dataset that was given.
    whole: whether every value of x is a whole number.
    source, grid: `stored_values(source.read(), grid, x.dtype)` gives x again, on any machine.
    fixed, text: the positions of the features that cannot change, and such columns of text, by name.
    groups: a number that points share when they agree in all of those, or None if nothing is fixed.
        Within a class, points are then sorted by it first.
    budgets: one for each feature, or none if all that can change have the same.
    columns: the features' names, where the data is a table.
    """

    x: np.ndarray
    scale: Fraction
    positions: np.ndarray
    whole: bool
    source: Matrix
    grid: int
    fixed: tuple[int, ...] = ()
    text: Mapping[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    budgets: tuple[Fraction, ...] = ()
    findings: tuple[Finding, ...] = ()
    columns: tuple[str, ...] = ()

    @property
    def item_shape(self) -> tuple[int, ...]:
        shape = self.source.item_shape
        return shape if np.prod(shape) == self.x.shape[1] else self.x.shape[1:]

    def inputs(self, chosen: Any = slice(None)) -> np.ndarray:
        """x / scale, flat: what a model sees, and what the budget is measured on."""
        return np.divide(self.x[chosen], float(self.scale), dtype=np.float64)

    def take(self, chosen: np.ndarray) -> Self:
        x, source = _read_only(self.x[chosen]), self.source.take(chosen)
        text = {name: cells[chosen] for name, cells in self.text.items()}
        groups = None if self.groups is None else self.groups[chosen]
        positions = self.positions[chosen]
        return replace(
            super().take(chosen), x=x, source=source, positions=positions, text=text, groups=groups
        )

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Other rows of the source's kind in the units of x, read as the same fractions where they are such."""
        scaled = np.multiply(values, self.grid, dtype=np.float64)
        if self.grid == 1:
            return scaled
        narrow = values == values.astype(np.float32)  # Float32 pixels often reach us widened to float64.
        rounding = np.where(narrow, 2.0**-22, 2.0**-51) * np.abs(scaled)
        return np.where(
            np.abs(scaled - np.rint(scaled)) <= np.minimum(rounding, 2**-9), np.rint(scaled), scaled
        )


def find_grid(values: np.ndarray, largest: float) -> int | None:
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


def group_numbers(values: np.ndarray, text: Iterable[np.ndarray]) -> np.ndarray:
    """A number for each row, which is the same where the values (rows x any) and the columns of text are."""
    rows = np.ascontiguousarray(values + 0)  # Minus zero becomes zero, so that bytes can be compared.
    keys = [rows.view(f"V{rows[0].nbytes}").ravel()] if rows.size else []
    numbers = np.zeros(len(rows), np.int64)
    for key in (*keys, *text):
        distinct, codes = np.unique(key, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + codes, return_inverse=True)[1]
    return numbers.astype(np.int32)


def whole_dtype(low: int, high: int) -> np.dtype:
    if low >= 0 and high <= 255:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if max(-low, high) <= 2**24 else np.float64)


def stored_values(values: np.ndarray, grid: int, dtype: np.dtype) -> np.ndarray:
    """Values from the source as `Points.x` holds them."""
    if grid == 1:
        return _read_only(values.astype(dtype, copy=False))
    stored = np.empty(values.shape, dtype)
    for part in spans(len(values), max(1, (1 << 16) // values.shape[1])):
        stored[part] = np.rint(np.multiply(values[part], grid, dtype=np.float64))
    return _read_only(stored)


def _read_only(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values
