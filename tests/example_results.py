"""Made-up results that use every part of a view, for the tests of the terminal, the plots and the page."""

from dataclasses import dataclass

import numpy as np

from infobound.results import Limit, Result
from infobound.results.views import (
    Column,
    Gallery,
    HeatMap,
    IntervalChart,
    LineChart,
    NamedLimit,
    Picture,
    Series,
    Table,
    View,
)

COMMAND = "infobound curve 'my traces.h5' --target 'hw(sbox(plaintext[2] ^ key[2]))' --model lr1 --model lr2"
HOSTILE = "<script>alert(1)</script> [red]$x^{$[/red] {{ 7*7 }} :smile: \x1b[2J\u202e\"'"
HOSTILE_SHOWN = "<script>alert(1)</script> [red]$x^{$[/red] {{ 7*7 }} :smile: \\x1b[2J\\u202e\"'"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Example(Result):
    kind = "example"
    unit = "bit"
    shown: View

    def records(self):
        return [{"pi": {"value": 1.17342, "se": np.float32(0.5)}, "upper": None}]

    def view(self):
        return self.shown


def showing(**parts):
    return Example(shown=View("A title", "A conclusion.", **parts))


def ordinary(**changes):
    sizes = np.array([100, 200, 500, 1000, 2000])
    gap = 60 / sizes
    columns = [Column("target"), Column("model"), Column("traces"), Column("PI (bit)", 5), Column("SE", 5)]
    columns += [
        Column("TI (bit)", 5),
        Column("SE", 5),
        Column("upper limit on learnable information (bit)", 5),
    ]
    rows = [
        ["hw(sbox(plaintext[2] ^ key[2]))", "pooled", 2500, 1.173421, 0.0213, 1.23456, 0.0207, None],
        ["hw(sbox(plaintext[2] ^ key[2]))", "lr1", np.int64(1234567), -0.00312, 3.2e-7, 0.0, 0.02, 1.30871],
    ]
    curves = [
        Series("PI", sizes, 1.2 - gap, 1.17 - gap, 1.23 - gap, group="lr1"),
        Series("TI", sizes, 1.2 + gap, style="dashed", group="lr1"),
        Series("chosen", [500], [np.nan], style="points"),
    ]
    ramp = (4 * np.arange(64, dtype=np.uint8)).reshape(8, 8)
    view = View(
        "Information bounds",
        f"These traces leak at least 1.13838 bit of the target's 2.54420. "
        f"To see if more would help: {COMMAND}",
        facts=[("Data", "my traces.h5, 2,500 traces"), ("Prior", "binomial")],
        limits=[
            NamedLimit("MI at least (bit)", Limit(1.138381, "confidence", "any model on 10 samples", 0.95)),
            NamedLimit(
                "Learnable at most (bit)", Limit(1.30871, "expectation", "linear models on 10 samples")
            ),
        ],
        tables=[
            Table("Models", columns, rows),
            Table("Folds", [Column("model"), Column("folds")], [["lr1", 5]]),
        ],
        charts=[
            LineChart("Learning curve", "traces", "information (bit)", curves, log_x=True),
            IntervalChart(
                "Intervals", "bit", ["pooled", "lr1"], [1.13, 0.0], [None, 1.3], [1.17, -0.1], "PI"
            ),
            HeatMap("Pairs", "floor (nat)", ["3", "7"], np.array([[np.nan, 0.25], [0.25, np.nan]])),
            Gallery(
                "Hardest images",
                [[Picture("row 7", ramp), Picture("row 9", np.dstack([ramp, ramp.T, ~ramp]))]],
            ),
        ],
    )
    data = {"files": ["my traces.h5"], "rows": 2500, "columns": 5000, "fingerprint": "00c0ffee12345678"}
    defaults = {"settings": {"data": data, "seed": 4242, "poi": 10}, "notes": ("Class 8 has only 3 traces.",)}
    return Example(shown=view, **defaults | changes)


def hostile(text=HOSTILE):
    """`text` in every place that a label, a file name or a column name can reach."""
    view = View(
        text,
        text,
        facts=[(text, text)],
        limits=[NamedLimit(text, Limit(0.5, "exact", text))],
        tables=[Table(text, [Column("<script>"), Column(text)], [[text, 0.125]])],
        charts=[
            LineChart(text, text, text, [Series(text, [1, 2], [3, 4])]),
            IntervalChart(text, text, [text], [0.0], [1.0], [0.5], text),
            HeatMap(text, text, [text], np.ones((1, 1))),
            Gallery(text, [[Picture(text, np.zeros((2, 2), np.uint8))]]),
        ],
    )
    settings = {text: text, "command": text, "data": {"files": [text], "fingerprint": text}}
    return Example(shown=view, settings=settings, notes=(text,), version=text)


def many_targets(samples=5000):
    """The size of a whole AES key: 16 noisy SNR curves, and limits for two models each."""
    noise = np.random.default_rng(0).gamma(4, 0.001, (16, samples))
    peaks = np.linspace(0.3 * samples, 0.8 * samples, 16).astype(int)
    noise[np.arange(16), peaks] = np.linspace(1, 3, 16)
    curves = [
        Series(f"hw(sbox(plaintext[{byte}] ^ key[{byte}]))", np.arange(samples), values)
        for byte, values in enumerate(noise)
    ]
    limits = [
        NamedLimit(
            f"{curves[byte].label}, {model}: at least (bit)",
            Limit(1 + byte / 37, "confidence", f"the {model} model", 0.95),
        )
        for byte in range(16)
        for model in ("pooled", "lr1")
    ]
    return showing(limits=limits, charts=[LineChart("SNR", "sample", "SNR", curves)])
