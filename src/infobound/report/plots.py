"""Results as matplotlib figures, and those as PNG, SVG or PDF."""

import io
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from infobound.errors import DataError
from infobound.report import charts
from infobound.report.sources import as_list, drawable, input_files
from infobound.results import Result
from infobound.results.views import Chart
from infobound.runtime.output import PathLike, atomic_output

DOTS_PER_INCH = 200
TITLE_HEIGHT = 0.35
# Without a date, the same result always gives the same file.
METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
SETTINGS: dict[Any, Any] = {
    "font.size": 10,
    "text.color": charts.INK,
    "text.usetex": False,
    "text.parse_math": True,
    "axes.labelcolor": charts.INK,
    "axes.facecolor": "white",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-4, 7),
    "savefig.facecolor": "white",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "infobound",
    "svg.image_inline": True,
}

_drawing = threading.Lock()  # Matplotlib's settings and fonts are shared by all threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
    )


class ResultFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        with _settings():
            return _encode(self, "png", dots_per_inch=110)


def plot_result(result: Result, path: PathLike | None = None) -> Figure:
    """Draw a result's charts one below another, and save them if `path` names a PNG, SVG or PDF file."""
    return plot_results([result], path)


def plot_results(results: Result | Iterable[Result], path: PathLike | None = None) -> Figure:
    """Draw the charts of several results in one figure.

    results: one or several.
    path: a PNG, SVG or PDF file to write, if any.

    Returns the matplotlib `Figure`.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> figure = ib.plot_results([ib.snr(traces)], "snr.png")
    """
    results = as_list(results)
    suffix = "png" if path is None else Path(path).suffix.lower().removeprefix(".")
    if suffix not in METADATA:
        raise DataError(f"Cannot save a plot as {path}. End the name with .png, .svg or .pdf.")
    shown = [chart for result in results for chart in drawable(result.view())]
    if not shown:
        raise DataError("This result has no plot. Save it as a page or as CSV instead.")
    with _settings():
        figure = _figure(shown, titled=True)
        if path is not None:
            with atomic_output(path, input_files(results)) as draft:
                draft.write_bytes(_encode(figure, suffix))
    return figure


def chart_svg(chart: Chart, small: bool = False) -> bytes:
    """One chart without its title. Its text stays text, which the browser sets in any script."""
    with _settings({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        return _encode(_figure([chart], titled=False, small=small), "svg")


@contextmanager
def _settings(extra: dict[Any, Any] | None = None) -> Iterator[None]:
    with _drawing, matplotlib.rc_context(SETTINGS | (extra or {})):
        yield


def _figure(shown: Sequence[Chart], titled: bool, small: bool = False) -> Figure:
    heights = [charts.height(chart) + TITLE_HEIGHT * titled for chart in shown]
    figure = ResultFigure(
        figsize=charts.SMALL if small else (charts.WIDTH, sum(heights)),
        layout="constrained",
        facecolor="white",
    )
    grid = figure.add_gridspec(len(shown), height_ratios=heights)
    for index, chart in enumerate(shown):
        panel = figure.add_subfigure(grid[index])
        if titled:
            panel.suptitle(charts.literal(chart.title, 72), x=0.01, ha="left", size=10.5, weight="bold")
        charts.draw(chart, panel)
    return figure


def _encode(figure: Figure, suffix: str, dots_per_inch: int = DOTS_PER_INCH) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=dots_per_inch, metadata=METADATA[suffix])
    return file.getvalue()
