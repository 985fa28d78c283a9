"""The leakage tutorial's pictures: python examples/tutorial_figures.py docs/images

Two of them show the report as it is printed, and need chromium on PATH.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import infobound as ib

WIDTH = 720


def save(png: bytes, name: str) -> None:
    picture = Image.open(io.BytesIO(png)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(Path(sys.argv[1], f"tutorial-{name}.png"), optimize=True)


def draw_delays(data: ib.Dataset) -> None:
    figure, png = Figure(figsize=(8, 3), layout="constrained"), io.BytesIO()
    views = {"As captured": data, "Warped": ib.align(data, "warp")}
    for axes, (title, view) in zip(figure.subplots(2, sharex=True), views.items(), strict=True):
        axes.plot(view.x[:4].T, linewidth=0.9)
        axes.set(ylabel=title, yticks=[], xlim=(20, 100))
    axes.set(xlabel="Sample")
    figure.savefig(png, dpi=100)
    save(png.getvalue(), "delays")


def photograph(report: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 3000}, device_scale_factor=1.25)
        page.goto(report.as_uri())
        page.emulate_media(media="print")
        page.add_style_tag(content="body { padding: 12px !important; }")
        signature = page.locator(".leading .signature").bounding_box()
        fold, notes = (
            signature["y"] + signature["height"] + 12,
            page.locator("#result-1-notes").bounding_box(),
        )
        for name, top, bottom in ("first-page", 0, fold), ("second-page", fold, notes["y"] - 12):
            save(page.screenshot(clip={"x": 0, "y": top, "width": WIDTH, "height": bottom - top}), name)


with tempfile.TemporaryDirectory() as folder:
    traces, report = Path(folder, "device.h5"), Path(folder, "evaluation.html")
    ib.Simulation(aes=True, shares=2, snr=8, noise_samples=118, delays=6).write(traces, 30_000)
    draw_delays(ib.load(traces))
    about = {"Device": "Simulated masked AES", "Evaluator": "Your name"}
    ib.write_report(ib.evaluate(ib.load(traces), align="warp", about=about), report)
    photograph(report)
