"""The result of `ttest`."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from infobound.leakage.detection.charts import five_digits, over_samples
from infobound.leakage.detection.ttest.power import POWER
from infobound.results import Result
from infobound.results.rounding import rounded_up
from infobound.results.views import Chart, Column, HeatMap, LineChart, Series, Table, View

CUSTOMARY = 4.5
HEAT_MAP_SIDE = 100


@dataclass(frozen=True, eq=False)
class OrderTest:
    """The tests of one order, or of all `pairs`.

    max_t, peak: the largest |t|, and its sample or pair.
    threshold: corrected for all the tests of the run.
    samples: those over it; for pairs, n x 2 of at most the 1,000 largest.
    over_threshold, over_customary: how many are over it, and over 4.5.
    tvla_samples: those that the customary TVLA rule flags: past 4.5 in both halves, with one sign. None for pairs.
    drifting: how many more passed it, but not within stretches of the capture.
    leaks: whether any is over it, and the way of capturing leaves no doubt.
    growth: the largest |t| after each of the result's `counts` traces; for pairs, that of the peak.
    """

    order: int
    pairs: bool
    max_t: float
    peak: tuple[int, ...]
    threshold: float
    samples: np.ndarray
    over_threshold: int
    drifting: int
    over_customary: int
    tvla_samples: np.ndarray | None
    leaks: bool
    growth: np.ndarray

    @property
    def name(self) -> str:
        return "pairs" if self.pairs else f"order {self.order}"

    @property
    def place(self) -> str:
        return f"sample{'s' * self.pairs} {' and '.join(map(str, self.peak))}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TTest(Result):
    """`values` is orders x samples of t, and `pair_values` samples x samples. `result[2]` is the verdict on order 2.

    doubt: why a difference cannot be told from an artefact of the capture, if so.
    aligned, left_out: whether the traces were aligned, and what screening took from one group alone.
    timing: |t| of the shifts that alignment took out, if they differ between the groups.
    sensitivity: where nothing was found, the least difference of the means at one sample, in standard deviations,
        that would have been in 95% of runs. None also if the traces depend on each other or the groups have a trend.
    traces_needed: by effect size, the independent traces of both groups together that reach such a sensitivity.
    """

    kind = "ttest"
    unit = "t"

    target: str
    group_sizes: tuple[int, ...]
    samples: np.ndarray
    values: np.ndarray
    pair_values: np.ndarray | None
    counts: np.ndarray
    tests: int
    doubt: str | None
    timing: float | None
    results: tuple[OrderTest, ...]
    sensitivity: float | None
    traces_needed: dict[float, int]
    aligned: bool = False
    left_out: tuple[int, ...] | None = None  # Of each group, if screening took them mostly from one.

    def __getitem__(self, order: int | str) -> OrderTest:
        """By order, or "pairs"."""
        return {"pairs" if test.pairs else test.order: test for test in self.results}[order]

    @property
    def leaks(self) -> bool:
        return self.timing is not None or any(test.leaks for test in self.results)

    @property
    def tvla_leaks(self) -> bool:
        """The verdict of the customary rule, which allows for neither the number of tests nor drift."""
        return self._flagged > 0

    @property
    def _flagged(self) -> int:
        return len(
            {sample for test in self.results if test.tvla_samples is not None for sample in test.tvla_samples}
        )

    def records(self) -> list[dict[str, Any]]:
        return [
            {field.name: getattr(test, field.name) for field in fields(test)}
            | {"customary_threshold": CUSTOMARY, "counts": self.counts}
            | {"values": None if test.pairs else self.values[test.order - 1]}
            for test in self.results
        ]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "leaks": self.leaks,
            "tvla_leaks": self.tvla_leaks,
            "timing": self.timing,
            "doubt": self.doubt,
            "sensitivity": self.sensitivity,
            "power": POWER,
            "traces_needed": [
                {"effect_size": size, "traces": count} for size, count in self.traces_needed.items()
            ],
        }

    def view(self) -> View:
        threshold = self.results[0].threshold
        counted = f"Over {CUSTOMARY}", "In both halves (TVLA)", f"Confirmed over {threshold:.2f}"
        columns = [Column("Test"), Column("Largest |t|", 2), Column("At"), *map(Column, counted)]
        rows = [
            (
                test.name,
                test.max_t,
                test.place,
                test.over_customary,
                None if test.tvla_samples is None else len(test.tvla_samples),
                test.over_threshold,
            )
            for test in self.results
        ]
        level = f"{100 * (1 - self.settings['confidence']):.3g}%"
        facts = [
            ("Groups", "{:,} and {:,} traces, by ".format(*self.group_sizes) + self.target),
            ("Samples", f"{len(self.samples):,}"),
            (
                "Threshold",
                f"{threshold:.2f}, which noise passes in any of the {self.tests:,} tests in at most {level} of runs",
            ),
        ]
        tables = [Table("Tests", columns, rows)]
        if self.traces_needed:
            title = f"Independent traces with which this test finds a difference in {POWER:.0%} of runs"
            columns = [Column("Difference (standard deviations)"), Column("Traces of both groups")]
            tables.append(Table(title, columns, list(self.traces_needed.items())))
        return View(
            "t-test", self._conclusion(threshold), facts, tables=tables, charts=self._charts(threshold)
        )

    def _conclusion(self, threshold: float) -> str:
        largest = max(self.results, key=lambda test: test.max_t)
        reaches = f"|t| reaches {largest.max_t:.1f} ({largest.name}, {largest.place})"
        flagged = f"{self._flagged or 'no'} sample{'s' * (self._flagged > 1)}"
        tvla = f"The customary TVLA rule, past {CUSTOMARY} in both halves, flags {flagged}."
        if self.doubt is not None:
            return f"Inconclusive: {self.doubt}. {reaches}. {tvla}"
        if self.leaks:
            places = [
                f"{test.max_t:.1f} at {test.place} ({test.name})" for test in self.results if test.leaks
            ]
            where = "; ".join(
                places + ([] if self.timing is None else [f"{self.timing:.1f} in the traces' shifts"])
            )
            return (
                f"The traces leak: the two groups differ. Against a threshold of {threshold:.2f}, |t| reaches {where}. "
                f"That does not say how much they leak, nor that a key can be found. {tvla}"
            )
        if largest.max_t > threshold:
            why = f"{reaches}, but the groups' unequal sizes or the values' distribution can explain that."
        elif largest.max_t > CUSTOMARY:
            why = f"{reaches}, which is over the customary {CUSTOMARY} but under {threshold:.2f}, as noise can be."
        else:
            why = f"{reaches}, under the threshold of {threshold:.2f}."
        if self.left_out is not None:
            why += (
                " But screening left out {:,} and {:,} traces of the two groups, which is too uneven for chance and "
                "may be a leak: look at those traces."
            ).format(*self.left_out)
        why += f" {tvla}"
        if self.sensitivity is not None:
            why += (
                f" Means that differ by {rounded_up(self.sensitivity, 3, 0)} standard deviations at one sample would "
                f"have shown in about {POWER:.0%} of runs."
            )
        untested = f"orders above {len(self.values)}" + ", pairs of samples" * (self.pair_values is None)
        untested += ", the traces as captured (--align none)" * self.aligned
        return (
            f"Inconclusive: {sum(self.group_sizes):,} traces show no difference between the groups. {why} "
            f"That does not show that the device is secure: more traces, {untested} and other inputs were not tested."
        )

    def _charts(self, threshold: float) -> list[Chart]:
        def thresholds(x: np.ndarray) -> list[Series]:
            return [
                Series(f"{name} threshold", [x.min(), x.max()], [value, value], style="dashed")
                for name, value in (("corrected", threshold), ("customary", CUSTOMARY))
            ]

        curves = over_samples([test.name for test in self.results], self.samples, np.abs(self.values))
        # The best of many pairs grows with the traces that chose it, even in noise.
        shown = [test for test in self.results if test.leaks or not test.pairs]
        growth = [Series(test.place if test.pairs else test.name, self.counts, test.growth) for test in shown]
        charts: list[Chart] = [
            LineChart("Welch's t", "Sample", "|t|", [*curves, *thresholds(self.samples)]),
            LineChart(
                "Against the number of traces",
                "Traces",
                "Largest |t|",
                [*growth, *thresholds(self.counts)],
                True,
            ),
        ]
        if self.pair_values is not None:
            starts = np.arange(0, len(self.samples), -(-len(self.samples) // HEAT_MAP_SIDE))
            peaks = np.maximum.reduceat(np.maximum.reduceat(np.abs(self.pair_values), starts), starts, axis=1)
            labels = list(map(str, self.samples[starts]))
            charts.append(HeatMap("Pairs of samples", "Largest |t|", labels, five_digits(peaks)))
        return charts
