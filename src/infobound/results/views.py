"""What a result shows, as plain data. The terminal, the plots and the page all draw from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from infobound.results.numbers import Limit

Numbers = Sequence[float] | np.ndarray
Cell = str | int | float | None
Side = Literal["lower", "upper"]  # Which end a limit is, so that it shows rounded outwards.


@dataclass(frozen=True)
class Column:
    """Floats show with `decimals` places, or with six significant digits. The heading names the unit."""

    heading: str
    decimals: int | None = None
    side: Side | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Series:
    """One curve, with a band from `low` to `high`. Series of one `group` share a colour."""

    label: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    style: Literal["line", "dashed", "points"] = "line"
    group: str | None = None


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
    """`conclusion` is the answer in plain words. `facts` are the few settings needed to read the tables."""

    title: str
    conclusion: str
    facts: Sequence[tuple[str, str]] = ()
    limits: Sequence[NamedLimit] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
