"""The results behind a page, a figure or a sheet."""

from collections.abc import Iterable

from infobound.errors import DataError
from infobound.results import Result
from infobound.results.views import Chart, Gallery, LineChart, View


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed:
        raise DataError("There are no results to show. Give at least one.")
    for result in listed:
        if not isinstance(result, Result):
            raise DataError(f"A {type(result).__name__} is not a result. Read a saved one with load_result.")
    return listed


def with_parts(results: Result | Iterable[Result]) -> list[Result]:
    return [each for result in as_list(results) for each in (result, *result.parts)]


def input_files(results: list[Result]) -> list[str]:
    return [file for result in results for file in result.input_files()]


def drawable(view: View) -> list[Chart]:
    """The view's charts, less those with nothing in them."""
    return [chart for chart in view.charts if _has_content(chart)]


def _has_content(chart: Chart) -> bool:
    if isinstance(chart, LineChart):
        return any(len(series.x) for series in chart.series)
    return any(map(len, chart.rows)) if isinstance(chart, Gallery) else len(chart.labels) > 0
