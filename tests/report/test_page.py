import os
import shutil
import urllib.request

import pytest
from example_results import COMMAND, HOSTILE_SHOWN, hostile, many_targets, ordinary, showing
from playwright.sync_api import sync_playwright

import infobound as ib
from infobound.report.tables import write_csv
from infobound.results.views import Column, Table


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("INFOBOUND_CHROMIUM") or shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium on PATH, or its path in INFOBOUND_CHROMIUM")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Open a page. Any request for another file, failed request, console message or dialog fails the test."""
    context = browser.new_context(offline=True)
    faults = []

    def open_page(results=None, width=1000):
        path = tmp_path / "report.html"
        if results is not None:
            ib.write_report(results, path)
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or faults.append(sent))
        for event in ("requestfailed", "console", "pageerror"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert faults == []


def loaded_images(page):
    return page.evaluate("[...document.images].filter(image => image.naturalWidth > 0 && image.alt).length")


def test_the_page_shows_everything_in_the_order_it_is_read(opened):
    page = opened(ordinary())
    text = page.inner_text("main")
    position = 0
    for expected in (
        *("These traces leak at least 1.13838 bit", COMMAND),
        *("MI at least (bit)", "1.13838", "95% confidence", "Covers any model on 10 samples"),
        *("exact", "confidence", "expectation", "estimate"),
        *("Learning curve", "Intervals", "Pairs", "Hardest images"),
        *("1.17342", "1,234,567", "3.2e-07", "Class 8 has only 3 traces."),
        *(f"infobound {ib.__version__}", "4242", "my traces.h5", "00c0ffee12345678", "poi = 10"),
    ):
        position = text.index(expected, position)
    assert loaded_images(page) == page.locator("img").count() == 5
    with urllib.request.urlopen(page.locator("img.plot").first.get_attribute("src")) as embedded:
        assert b">information (bit)</text>" in embedded.read()


def test_users_text_stays_text(opened):
    page = opened(hostile())
    assert page.locator("th").all_inner_texts() == ["<script>", HOSTILE_SHOWN]
    assert page.locator("script").count() == 0
    assert page.title() == page.inner_text("h1") == page.inner_text(".conclusion p") == HOSTILE_SHOWN
    assert page.get_attribute(".pictures img", "alt") == HOSTILE_SHOWN
    assert loaded_images(page) == 4


def test_a_commands_report_shows_its_numbers_and_a_column_named_script(opened, cli, tmp_path):
    table = tmp_path / "points.csv"
    table.write_text("<script>,label\n0,<b>\n1,<i>\n10,<b>\n20,<i>\n")
    saved = {"floor.json": ("floor", "--epsilon", "0.1,1"), "inspect.json": ("inspect",)}
    for name, arguments in saved.items():
        (tmp_path / name).write_text(cli(*arguments, table, "--y", "label", "--json").stdout)
    assert cli("report", *(tmp_path / name for name in saved), "-o", tmp_path / "report.html").exit_code == 0
    page = opened()
    text = page.inner_text("main")
    assert "0.34657" in text  # Two of the four points collide, and each loses ln 2.
    assert all(name in text for name in ("<script>", "<b>", "<i>"))
    assert page.locator("script, b, i").count() == 0
    assert loaded_images(page) == page.locator("img").count() > 0


def test_several_results_open_with_all_conclusions_and_fit_a_phone(opened, tmp_path):
    page = opened([ordinary(), many_targets()], width=360)
    text = page.inner_text("main")
    assert text.index("These traces leak") < text.index("A conclusion.") < text.index("MI at least")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_a_long_list_of_samples_never_breaks_inside_a_number(opened):
    samples = ",".join(map(str, range(1000, 1040)))
    table = Table("", [Column("samples")], [[samples]])
    page = opened(showing(facts=[("Samples", samples)], tables=[table]), width=360)
    lines_of_each_piece = """nodes => nodes.flatMap(node => [...node.childNodes]).filter(node => node.data)
        .map(node => { const range = new Range(); range.selectNode(node); return range })
        .map(range => range.getClientRects().length)"""
    assert page.eval_on_selector_all("td, dd p", lines_of_each_piece) == [1] * 80
    assert page.inner_text("td") == samples


def test_on_paper_no_table_is_cut_off_and_there_is_room_to_sign(opened):
    page = opened(ordinary(), width=672)  # A4 less its margins.
    assert not page.is_visible(".signature")
    page.emulate_media(media="print")
    assert page.is_visible(".signature")
    assert page.evaluate("[...document.querySelectorAll('table')].every(table => table.offsetWidth <= 672)")
    assert 1 <= page.pdf(format="A4").count(b"/Type /Page\n") <= 3


def test_a_notebook_fragment_styles_nothing_outside_it(opened, tmp_path):
    outside = "<p id=outside>Text</p><table><tr><td id=cell>1</table>"
    styles = "[outside, cell].map(node => [...node.computedStyleMap()].join())"
    (tmp_path / "report.html").write_text(outside, encoding="utf-8")
    before = opened().evaluate(styles)
    (tmp_path / "report.html").write_text(outside + ordinary()._repr_html_(), encoding="utf-8")
    page = opened()
    assert page.evaluate(styles) == before
    assert "1.17342" in page.inner_text(".infobound")
    assert loaded_images(page) == 5


def test_a_report_takes_only_results_and_spares_their_inputs(tmp_path):
    source = tmp_path / "traces.csv"
    source.write_text("1,2")
    result = ordinary(settings={"data": {"files": [str(source)]}})
    for write in (ib.write_report, write_csv):
        with pytest.raises(ib.DataError, match="also an input"):
            write(result, source)
        with pytest.raises(ib.DataError, match="no results"):
            write([], tmp_path / "out")
        with pytest.raises(ib.DataError, match="load_result"):
            write(["saved.json"], tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1,2"]
