"""Drawing each kind of chart on a matplotlib panel."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from infobound.report.text import format_cell, shorten, visible
from infobound.results.views import Chart, Gallery, HeatMap, IntervalChart, LineChart, Series, extremes

WIDTH, SMALL = 6.6, (4.2, 2.8)  # Inches.
INK, MUTED, FAINT, GRID = "#1c2430", "#5b6675", "#a0a8b3", "#e3e7ec"
# The first six are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#444444"),
    *("#a50f15", "#8c9a1b", "#1b2a78", "#8c564b", "#e7298a", "#00666b", "#a78bfa", "#999999"),
)
MARKED_POINTS = 20  # Lines through so few points show where they are.
DENSE_POINTS = 4000  # Past this, a chart's lines are lighter as pixels than as paths.
LEGEND_CHARACTERS = 92
LEGEND_ENTRIES = 40
NUMBERED_CELLS = 12


def literal(text: str, width: int = 80) -> str:
    """Text that matplotlib shows as typed, on at most three lines."""
    return textwrap.fill(visible(text), width, max_lines=3, placeholder="...").replace("$", r"\$")


def height(chart: Chart) -> float:
    """The inches that a chart needs, without its title."""
    match chart:
        case LineChart():
            title, names = _legend_names(chart)
            return 3.1 + 0.2 * (bool(title) + math.ceil(len(names) / _legend_columns(list(names.values()))))
        case IntervalChart():
            lines = max((literal(label, 44).count("\n") + 1 for label in chart.labels), default=1)
            return min(1.2 + (0.1 + 0.15 * lines) * len(chart.labels), 40)
        case HeatMap():
            return min(2.4 + 0.25 * len(chart.labels), 5.4)
        case Gallery():
            columns = max(map(len, chart.rows), default=1)
            return max(len(chart.rows), 1) * (min(WIDTH / max(columns, 1), 1.2) + 0.45)


def draw(chart: Chart, panel: SubFigure) -> None:
    match chart:
        case LineChart():
            _draw_lines(chart, panel)
        case IntervalChart():
            _draw_intervals(chart, panel)
        case HeatMap():
            _draw_heat_map(chart, panel)
        case Gallery():
            _draw_gallery(chart, panel)


def _axes(panel: SubFigure, grid: Any) -> Axes:
    axes = panel.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(MUTED)
    axes.tick_params(which="both", color=MUTED, labelcolor=INK, labelsize=9)
    axes.set_axisbelow(True)
    if grid:
        axes.grid(axis=grid, color=GRID, linewidth=0.7)
    return axes


def _legend_names(chart: LineChart) -> tuple[str, dict[str, str]]:
    """The legend's title, and what it calls each label. One family, such as a key's bytes, is named once."""
    labels = list(dict.fromkeys(series.label for series in chart.series if series.label))
    if len(labels) > LEGEND_ENTRIES:
        return "", {}
    short = shorten(labels)
    families = {family for family, _ in short if family}
    if len(families) != 1:
        return "", {label: label for label in labels}
    return families.pop(), {label: name for label, (_, name) in zip(labels, short, strict=True)}


def _legend_columns(labels: Sequence[str], width: float = WIDTH) -> int:
    most = max(1, int(LEGEND_CHARACTERS * width / WIDTH) // (max(map(len, labels), default=0) + 7))
    rows = max(1, math.ceil(len(labels) / most))
    return max(1, math.ceil(len(labels) / rows))


def _legend(panel: SubFigure, handles: dict[str, Any], title: str = "") -> None:
    columns = _legend_columns(list(handles), panel.bbox.width / panel.dpi)
    style: dict[str, Any] = {"frameon": False, "fontsize": 9, "columnspacing": 1.2, "handletextpad": 0.5}
    legend = panel.legend(
        handles.values(), ["label"] * len(handles), loc="outside lower center", ncols=columns, **style
    )
    legend.set_title(literal(title))
    legend.get_title().set_fontsize(9)
    # Set afterwards, since matplotlib drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(literal(label))


def _draw_series(axes: Axes, series: Series, colour: str, dense: bool, sparse: bool) -> Any:
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    kept = np.arange(len(y)) if series.style == "points" else extremes(y)
    style: dict[str, Any] = {"color": colour, "rasterized": dense, "markersize": 3.5}
    if series.low is not None and series.high is not None:
        low, high = np.asarray(series.low, float)[kept], np.asarray(series.high, float)[kept]
        if series.style == "points" or len(kept) == 1:
            axes.vlines(x[kept], low, high, colour, linewidth=1.2, rasterized=dense)
        else:
            axes.fill_between(x[kept], low, high, color=colour, alpha=0.16, linewidth=0, rasterized=dense)
    if series.style == "points":
        style |= {"linestyle": "", "marker": "o", "markersize": 5.5, "zorder": 3}
        style |= {"markerfacecolor": "white", "markeredgewidth": 1.3}
    else:
        dashed = series.style == "dashed"
        marked = len(x) == 1 or (sparse and not (dashed and len(x) == 2))
        style |= {"linestyle": "--" if dashed else "-", "linewidth": 0.9 if len(x) > 300 else 1.5}
        style |= {"marker": "o" if marked else "", "markerfacecolor": "white" if dashed else colour}
    for place, (name, *point) in enumerate(zip(series.names, x, y, strict=False)):
        above = place % 2 == 0  # Neighbours take turns, so that their names stay apart.
        offset: dict[str, Any] = {"xytext": (0, 6 if above else -12), "textcoords": "offset points"}
        axes.annotate(
            literal(name, 24), tuple(point), ha="center", size=8, weight="bold", color=colour, **offset
        )
    return axes.plot(x[kept], y[kept], **style)[0]


def _scale(axis: Any, values: list[Any], log: bool) -> None:
    """A log axis only where there is something to show on it, and ticks that read as the tables do."""
    numbers = np.concatenate([np.zeros(0), *(np.asarray(part, float) for part in values)])
    numbers = numbers[np.isfinite(numbers)]
    positive = numbers[numbers > 0]
    plain = ticker.FuncFormatter(lambda value, _: f"{value:,.10g}")
    if log and positive.size:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        decades = math.log10(positive.max()) - math.log10(positive.min())
        if decades < 3:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(ticker.NullFormatter())
    elif numbers.size and np.ptp(numbers) >= 2 and (numbers == numbers.round()).all():
        axis.set_major_locator(ticker.MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(plain)


def _draw_lines(chart: LineChart, panel: SubFigure) -> None:
    axes = _axes(panel, "both")
    dense = sum(len(series.x) for series in chart.series) > DENSE_POINTS
    sparse = all(len(series.x) <= MARKED_POINTS for series in chart.series if series.style != "points")
    colours: dict[str, str] = {}
    handles: dict[str, Any] = {}
    for series in chart.series:
        marks_many = series.style == "points" and len(colours) >= len(COLOURS)
        fresh = INK if marks_many else COLOURS[len(colours) % len(COLOURS)]
        if series.label.endswith("threshold"):  # A guide, which should not pass for one more curve.
            fresh = FAINT if INK in colours.values() else INK
        colour = FAINT if series.style == "faint" else colours.setdefault(series.group or series.label, fresh)
        handles.setdefault(series.label, _draw_series(axes, series, colour, dense, sparse))
    _scale(axes.xaxis, [series.x for series in chart.series], chart.log_x)
    _scale(axes.yaxis, [series.y for series in chart.series], chart.log_y)
    axes.margins(x=0.02)
    axes.set(xlabel=literal(chart.x_label), ylabel=literal(chart.y_label, 36))
    title, names = _legend_names(chart)
    if names:
        _legend(panel, {name: handles[label] for label, name in names.items()}, title)


def _draw_intervals(chart: IntervalChart, panel: SubFigure) -> None:
    axes = _axes(panel, "x")
    low, high, point = (np.array(values, float) for values in (chart.low, chart.high, chart.point))
    rows, closed = np.arange(len(low)), np.isfinite(high)
    known = np.concatenate([[0.0], low, high, point])
    left, right = known[np.isfinite(known)].min(), known[np.isfinite(known)].max()
    span = (right - left) or 1.0
    edge = right + 0.15 * span

    handles: dict[str, Any] = {}
    if closed.any():
        bars = axes.hlines(rows[closed], low[closed], high[closed], COLOURS[0], linewidth=5)
        axes.plot(high[closed], rows[closed], "|", color=COLOURS[0], markersize=11, markeredgewidth=1.6)
        handles["between the limits"] = bars
    if not closed.all():
        axes.hlines(rows[~closed], low[~closed], edge, COLOURS[5], linewidth=5, alpha=0.6)
        arrows = axes.plot(np.full((~closed).sum(), edge), rows[~closed], ">", color=COLOURS[5], markersize=9)
        handles["no upper limit"] = arrows[0]
    axes.plot(low, rows, "|", color=COLOURS[0], markersize=11, markeredgewidth=1.6)
    marks = axes.plot(point, rows, "o", color=INK, markerfacecolor="white", markeredgewidth=1.3, markersize=6)
    handles[chart.point_label] = marks[0]

    axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.set_yticks(rows, [literal(label, 44) for label in chart.labels])
    axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    axes.set_xlim(left - 0.03 * span, (right if closed.all() else edge) + 0.04 * span)
    axes.set_xlabel(literal(chart.x_label, 56))
    _legend(panel, handles)


def _draw_heat_map(chart: HeatMap, panel: SubFigure) -> None:
    axes = _axes(panel, None)
    count = len(chart.labels)
    values = np.ma.masked_invalid(np.asarray(chart.values, float))
    image = axes.imshow(values, cmap=colormaps["Blues"].with_extremes(bad="#eeeeee"), interpolation="nearest")
    bar = panel.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.04, 1)), label=literal(chart.value_label, 40))
    bar.ax.tick_params(labelsize=9)
    bar.ax.spines[:].set_visible(False)
    ticks = range(0, count, math.ceil(count / 25))
    labels = [literal(chart.labels[tick], 20) for tick in ticks]
    slanted = max(map(len, labels)) > (3 if len(labels) <= NUMBERED_CELLS else 2)
    axes.set_xticks(ticks, labels, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_yticks(ticks, labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if count <= NUMBERED_CELLS:
        for row, column in np.argwhere(~np.ma.getmaskarray(values)):
            value = values[row, column]
            colour = "white" if np.greater(image.norm(value), 0.6) else INK
            axes.text(
                column,
                row,
                format_cell(value, 3),
                ha="center",
                va="center",
                size=min(10, 75 / count),
                color=colour,
            )


def _draw_gallery(chart: Gallery, panel: SubFigure) -> None:
    columns = max(map(len, chart.rows))
    grid = panel.add_gridspec(len(chart.rows), columns)
    for row, pictures in enumerate(chart.rows):
        for column, picture in enumerate(pictures):
            axes = panel.add_subplot(grid[row, column])
            axes.imshow(picture.pixels, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(literal(picture.caption, max(100 // columns, 8)), size=7.5)
