"""Results as one self-contained HTML page."""

import base64
import functools
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from infobound.report import text
from infobound.report.sources import as_list, drawable, input_files, with_parts
from infobound.results import Result
from infobound.results.result import plain
from infobound.results.views import Chart, Gallery, HeatMap, IntervalChart, LineChart, Picture, View
from infobound.runtime.output import PathLike, atomic_output, check_output

GUARANTEES = {
    "exact": "Proved for what it covers. No sampling error is involved.",
    "proven": "A true bound for what it covers, which may not be attained.",
    "confidence": "Holds at the stated level. At 95%, up to about one fresh measurement in twenty may miss.",
    "expectation": "Holds on average over fresh measurements. A single one can fall on the wrong side.",
    "estimate": "An approximation. It is no bound, unless the words beside it say so.",
}
SHOWN_APART = ("command", "withheld", "seed", "sha256")
LONGEST_LIST = 64
LONGEST_NUMBER = 20  # Characters.
NAMES_IN_ALT_TEXT = 8


def write_report(results: Result | Iterable[Result], path: PathLike, title: str | None = None) -> None:
    """Writes one page that needs no other file and no network.

    results: one or several.
    path: the HTML file.
    title: by default that of the one result.

    >>> floor = ib.loss_floor(ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5))
    >>> ib.write_report([floor], "report.html", title="Four points")
    """
    led = len(given := as_list(results)) == 1 and bool(given[0].parts)
    results = with_parts(given)
    check_output(path, input_files(results))
    leader = results[0].view() if led else None
    sections = [_section(result, leader if place else None) for place, result in enumerate(results)]
    page = _templates().get_template("page.html").render(sections=sections, title=title, led=led)
    with atomic_output(path) as draft:
        draft.write_text(page, encoding="utf-8")


def as_fragment(result: Result) -> str:
    """The result as HTML for a notebook. Its styles apply to nothing outside it."""
    return _templates().get_template("fragment.html").render(section=_section(result))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("infobound.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(text=text, guarantees=GUARANTEES, picture_uri=_picture_uri, breakable=_breakable)
    return templates


def _section(result: Result, leader: View | None = None) -> dict[str, Any]:
    """A part leaves out what its `leader` has shown already."""
    view, settings = result.view(), plain(result.settings)
    if leader is not None:
        shown = [plain(each) for each in (*leader.tables, *leader.charts)]
        tables, charts = (
            [each for each in group if plain(each) not in shown] for group in (view.tables, view.charts)
        )
        view = replace(view, tables=tables, charts=charts)  # type: ignore[arg-type]
    sources = {
        name: entry
        for name, entry in settings.items()
        if isinstance(entry, Mapping) and "fingerprint" in entry
    }
    opening, others = (
        drawable(replace(view, charts=each))
        for each in (view.charts[: view.opening], view.charts[view.opening :])
    )
    return {
        "view": view,
        "tables": [text.with_short_names(table) for table in view.tables],
        "intervals": any(isinstance(chart, IntervalChart) for chart in others[:1]),
        "notes": result.notes,
        "version": result.version,
        "figures": [_figure(chart) for chart in others],
        "opening": [_figure(chart, small=True) for chart in opening],
        "sources": sources,
        "settings": {
            name: _setting(value)
            for name, value in settings.items()
            if name not in (*SHOWN_APART, *sources) and value is not None
        },
        **{name: settings.get(name) for name in SHOWN_APART},
    }


def _breakable(content: str) -> Markup:
    """Let a long list of samples break after its commas, so that it never breaks inside a number."""
    words = text.visible(content).split(" ")
    return Markup(" ").join(
        Markup(",<wbr>").join(word.split(",")) if len(word) > LONGEST_NUMBER else word for word in words
    )


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_setting(entry)}" for name, entry in value.items()) + "}"
    if isinstance(value, list):
        rest = [f"and {len(value) - LONGEST_LIST:,} more"] if len(value) > LONGEST_LIST else []
        return "[" + ", ".join([*map(_setting, value[:LONGEST_LIST]), *rest]) + "]"
    return value if isinstance(value, str) else json.dumps(value)


def _figure(chart: Chart, small: bool = False) -> dict[str, Any]:
    if isinstance(chart, Gallery):
        return {"title": chart.title, "rows": chart.rows}
    from infobound.report.plots import chart_svg

    return {
        "title": chart.title,
        "uri": _data_uri("svg+xml", chart_svg(chart, small)),
        "alt": _alt_text(chart),
    }


def _alt_text(chart: LineChart | IntervalChart | HeatMap) -> str:
    if isinstance(chart, LineChart):
        subject, names = f"{chart.y_label} against {chart.x_label}", [series.label for series in chart.series]
    elif isinstance(chart, IntervalChart):
        subject, names = f"intervals of {chart.x_label}", list(chart.labels)
    else:
        subject, names = f"{chart.value_label} of each pair", list(chart.labels)
    names = [name for name in dict.fromkeys(names) if name]
    rest = f" and {len(names) - NAMES_IN_ALT_TEXT} more" if len(names) > NAMES_IN_ALT_TEXT else ""
    listed = f", for {'; '.join(names[:NAMES_IN_ALT_TEXT])}{rest}" if names else ""
    return f"{chart.title}: {subject}{listed}."


def _picture_uri(picture: Picture) -> str:
    from matplotlib.image import imsave

    file = io.BytesIO()
    pixels = np.atleast_3d(np.asarray(picture.pixels, np.uint8))
    imsave(file, np.broadcast_to(pixels, (*pixels.shape[:2], 3)), format="png", origin="upper")
    return _data_uri("png", file.getvalue())


def _data_uri(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
