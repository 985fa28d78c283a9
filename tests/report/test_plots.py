import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from example_results import hostile, many_targets, ordinary, showing
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.report.plots import chart_svg
from infobound.results.views import STRETCHES, Gallery, HeatMap, IntervalChart, LineChart, Series, extremes

LINE = LineChart("Line", "x", "y", [Series("a", [1, 2, 3], [3, 1, 2])])


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_a_plot_saves_in_the_format_of_its_name_and_always_the_same(tmp_path, suffix, start):
    first, second = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    for path in (first, second):
        showing(charts=[LINE]).plot(path)
    assert first.read_bytes().startswith(start)
    assert first.read_bytes() == second.read_bytes()


def test_the_figure_holds_the_results_numbers():
    figure = ordinary().plot()
    curve, intervals, pairs, _ = (panel.axes[0] for panel in figure.subfigs)
    assert curve.get_xscale() == "log"
    np.testing.assert_allclose(curve.lines[0].get_ydata(), [0.6, 0.9, 1.08, 1.14, 1.17])
    assert curve.lines[0].get_color() == curve.lines[1].get_color() != curve.lines[2].get_color()
    np.testing.assert_array_equal(intervals.collections[0].get_segments(), [[[0, 1], [1.3, 1]]])
    assert "no upper limit" in [text.get_text() for text in figure.subfigs[1].legends[0].get_texts()]
    assert pairs.images[0].get_array()[0, 1] == 0.25
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_plot_that_cannot_be_made_gets_a_message(tmp_path):
    with pytest.raises(ib.DataError, match=r"\.png, \.svg or \.pdf"):
        ordinary().plot(tmp_path / "plot.bmp")
    with pytest.raises(ib.DataError, match="no plot"):
        showing(charts=[Gallery("Empty", [[]]), LineChart("Empty", "", "", [])]).plot(tmp_path / "plot.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["$x^{$", r"\$5 $a$", "_hidden", "<b>&鍵"])
def test_users_text_stays_text(text):
    svg = ElementTree.fromstring(chart_svg(hostile(text).view().charts[0]))
    assert [element.text for element in svg.iterfind(".//{*}text")].count(text) == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "chart",
    [
        LineChart("Zeros on log axes", "", "", [Series("", [0], [0.0])], log_x=True, log_y=True),
        LineChart("Gaps", "", "", [Series("a", [1, 2, 3], [np.nan, np.inf, 1], [np.nan] * 3, [1, 2, 3])]),
        IntervalChart("Zeros", "", ["a", "b"], [0, 0], [0, np.inf], [0, np.nan], "PI"),
        HeatMap("Empty", "", ["a"], np.full((1, 1), np.nan)),
    ],
    ids=lambda chart: chart.title,
)
def test_degenerate_charts_draw_without_a_warning(chart):
    assert b"</svg>" in chart_svg(chart)


@given(st.integers(1, 50_000), st.integers(0, 2**32))
def test_thinning_a_curve_loses_no_peak(count, seed):
    values = np.random.default_rng(seed).normal(size=count)
    values[1::7] = np.nan
    kept = extremes(values)
    assert len(kept) <= 2 * STRETCHES + 2
    assert {0, count - 1, np.nanargmax(values), np.nanargmin(values)} <= set(kept)


def test_sixteen_long_curves_stay_light():
    assert len(chart_svg(many_targets().view().charts[0])) < 200_000


def test_threads_and_forks_draw_the_same_and_leave_the_settings_alone():
    before = matplotlib.rcParams.copy()
    with ThreadPoolExecutor(3) as threads:
        drawn = threads.map(chart_svg, [LINE] * 3)
        with multiprocessing.get_context("fork").Pool(1) as workers:
            forked = workers.apply_async(chart_svg, [LINE]).get(timeout=120)
    assert set(drawn) == {forked}
    assert [
        name for name in ("svg.fonttype", "text.color") if matplotlib.rcParams[name] != before[name]
    ] == []
