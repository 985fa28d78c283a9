"""What a result shows, as plain data. The terminal, the plots and the page all draw from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from infobound.results.numbers import Limit

Numbers = Sequence[float] | np.ndarray
Cell = str | int | float | None
Side = Literal["lower", "upper"]  # Which end a limit is, so that it shows rounded outwards.
STRETCHES = 1500  # More than a chart has pixels across.


@dataclass(frozen=True)
class Column:
    """Floats show with `decimals` places, or with so many significant `digits`. The heading names the unit."""

    heading: str
    decimals: int | None = None
    side: Side | None = None
    digits: int = 6


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Series:
    """One curve, with a band from `low` to `high`. Series of one `group` share a colour. Points may have `names`."""

    label: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    style: Literal["line", "dashed", "faint", "points"] = "line"
    group: str | None = None
    names: Sequence[str] = ()


def extremes(values: np.ndarray) -> np.ndarray:
    """The positions to draw: each stretch's lowest and highest value, so that no peak is lost."""
    if len(values) <= 2 * STRETCHES:
        return np.arange(len(values))
    size = math.ceil(len(values) / STRETCHES)
    stretches = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    gaps = ~np.isfinite(stretches)
    picks = (np.where(gaps, np.inf, stretches).argmin(1), np.where(gaps, -np.inf, stretches).argmax(1))
    starts = size * np.arange(len(stretches))
    return np.unique(np.concatenate([[0, len(values) - 1], starts + picks[0], starts + picks[1]]))


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class IntervalChart:
    """One bar a label, from `low` to `high` (None for an open end), with a mark at `point`."""

    title: str
    x_label: str
    labels: Sequence[str]
    low: Sequence[float]
    high: Sequence[float | None]
    point: Sequence[float]
    point_label: str


@dataclass(frozen=True)
class HeatMap:
    """A square matrix, with NaN where it has no value."""

    title: str
    value_label: str
    labels: Sequence[str]
    values: np.ndarray


@dataclass(frozen=True)
class Picture:
    """Uint8 pixels: height x width, or height x width x 3."""

    caption: str
    pixels: np.ndarray


@dataclass(frozen=True)
class Gallery:
    title: str
    rows: Sequence[Sequence[Picture]]


Chart = LineChart | IntervalChart | HeatMap | Gallery


@dataclass(frozen=True)
class NamedLimit:
    name: str
    limit: Limit
    side: Side | None = None


@dataclass(frozen=True)
class View:
    """`conclusion` is the answer in plain words. `facts` are the few settings needed to read the tables.

    opening: how many of the first charts a page shows small, beside the conclusion.
    """

    title: str
    conclusion: str
    facts: Sequence[tuple[str, str]] = ()
    limits: Sequence[NamedLimit] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    opening: int = 0
