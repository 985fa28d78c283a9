"""The result of `learning_curve`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.ranges import describe_samples
from infobound.errors import DataError
from infobound.leakage.curve.gap_law import GapLaw, TraceCount
from infobound.leakage.curve.narrowing import Bracketing, Narrowing
from infobound.results import Result
from infobound.results.result import plain
from infobound.results.views import Cell, Column, LineChart, Series, Table, View


@dataclass(frozen=True, eq=False)
class ModelCurve:
    """One model's mean TI and PI in bits at each size. A single run stays within the bands 95% of the time."""

    model: str
    sizes: np.ndarray
    ti: np.ndarray
    pi: np.ndarray
    ti_band: np.ndarray
    pi_band: np.ndarray
    law: GapLaw

    @property
    def gap_constant(self) -> float:
        """TI - PI in bits is about this over the number of traces."""
        return self.law.constant

    def traces_for(self, gap: float) -> TraceCount:
        """The traces that close the gap to `gap` bit. Refused when the pilot is too small to tell."""
        return self.law.traces_for(gap)


def _rounded(count: int) -> int:
    return int(float(f"{count:.3g}"))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearningCurve(Result):
    """`results` has one `ModelCurve` a model; `curve["pooled"]` picks one. With one model, its fields are here too.

    leak: the best PI in bits that is plainly above 0, or else 0. doubt: why a PI may not be the target's leak.
    narrowing: the traces that would narrow the interval on the whole trace, where `auto` is among the models.
    bracketing: those that would narrow the bracket on the best attack, where a `ratio` was given.
    """

    kind = "curve"
    unit = "bit"

    target: str
    samples: np.ndarray
    results: tuple[ModelCurve, ...]
    leak: float
    doubt: str | None
    narrowing: Narrowing | None
    bracketing: Bracketing | None

    def __getitem__(self, key: int | str) -> ModelCurve:
        if isinstance(key, int):
            return self.results[key]
        if found := [curve for curve in self.results if curve.model == key]:
            return found[0]
        raise DataError(
            f"There is no curve for {key!r}, only for {', '.join(curve.model for curve in self.results)}."
        )

    def __getattr__(self, name: str) -> Any:
        if (
            name not in (*ModelCurve.__dataclass_fields__, "gap_constant", "traces_for")
            or len(self.results) != 1
        ):
            raise AttributeError(f"'LearningCurve' object has no attribute '{name}'")
        return getattr(self.results[0], name)

    def _needed(self, curve: ModelCurve) -> TraceCount | None:
        return None if curve.law.doubt else curve.traces_for(self.settings["gap"])

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "target": self.target,
                **{
                    name: getattr(curve, name)
                    for name in ("model", "sizes", "ti", "pi", "ti_band", "pi_band")
                },
                "gap_constant": curve.gap_constant,
                "gap_constant_range": (curve.law.low, curve.law.high),
                "guarantee": "estimate",
                "traces_needed": self._needed(curve),
                "doubt": curve.law.doubt,
            }
            for curve in self.results
        ]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | plain(
            {
                "leak": self.leak,
                "doubt": self.doubt,
                "narrowing": self.narrowing,
                "bracketing": self.bracketing,
            }
        )

    def view(self) -> View:
        gap, rows = self.settings["gap"], self.settings["data"]["rows"]
        points: list[tuple[Cell, ...]] = [
            (curve.model, int(size), *(round(float(value), 12) for value in (ti, pi, ti - pi)))
            for curve in self.results
            for size, ti, pi in zip(curve.sizes, curve.ti, curve.pi, strict=True)
        ]
        needs: list[tuple[Cell, ...]] = []
        for curve in self.results:
            need = self._needed(curve)
            counts = (None,) * 3 if need is None else tuple(map(_rounded, (need.traces, need.low, need.high)))
            needs.append((curve.model, curve.gap_constant, curve.gap_constant / rows, *counts))
        tables = [
            Table(
                "Information (bit a trace)",
                [Column("Model"), Column("Traces"), Column("TI", 5), Column("PI", 5), Column("Gap", 5)],
                points,
            ),
            Table(
                f"Traces for a gap of {gap:g} bit (estimates)",
                [
                    Column("Model"),
                    Column("Gap x N (bit)", 1),
                    Column("Gap now (bit)", 5),
                    *map(Column, ("Traces", "From", "To")),
                ],
                needs,
            ),
        ]
        facts = [
            ("Target", self.target),
            (
                "Traces",
                f"{rows:,}, in {self.settings['repeats']} random orders"
                if self.settings["repeats"] > 1
                else f"{rows:,}",
            ),
            ("Samples", describe_samples(self.samples)),
            ("Prior", self.settings["prior"]),
        ]
        sentences = [self._opening(), *map(self._sentence, self.results), self._interval(), self._bracket()]
        conclusion = (
            " ".join(filter(None, sentences)) + " These are estimates from the 1/N law, for these models."
        )
        return View("Learning curves", conclusion, facts, (), tables, self._charts())

    def _opening(self) -> str:
        if self.leak:
            return f"The models reach a PI of about {self.leak:.3g} bit."
        if self.doubt:
            return f"No leak can be claimed: {self.doubt}."
        return "No leak shows yet, so no number of traces can be called enough."

    def _interval(self) -> str:
        if (found := self.narrowing) is None or not self.leak:
            return ""
        if found.traces is None:
            return f"More traces would not narrow the whole-trace interval: {found.reason}."
        if found.now <= found.width:
            return f"For first-order leakage, the whole-trace interval is already {found.now:.2g} bit wide."
        return (
            f"For first-order leakage, about {_rounded(found.traces):,} traces would narrow the whole-trace interval "
            f"from {found.now:.2g} to {found.width:g} bit."
        )

    def _bracket(self) -> str:
        if (found := self.bracketing) is None:
            return ""
        if found.traces is None or found.now is None:
            return f"No count of traces is given for a bracket of {found.ratio:g} to 1: {found.reason}."
        now = f"Our attack should now need about {max(found.now, 1):.2g} times the least traces"
        if found.now <= found.ratio:
            return f"{now}, which is within {found.ratio:g}."
        return (
            f"{now}. About {_rounded(found.traces):,} profiling traces would narrow that to {found.ratio:g}."
        )

    def _sentence(self, curve: ModelCurve) -> str:
        need, rows = self._needed(curve), self.settings["data"]["rows"]
        if need is None:
            return f"For {curve.model} no count can be given: {curve.law.doubt}."
        traces, low, high = map(_rounded, (need.traces, need.low, need.high))
        enough = f" The {rows:,} at hand are enough." if rows >= need.high and need.gap < self.leak else ""
        return (
            f"About {traces:,} traces ({low:,} to {high:,}) close the gap between TI and PI of {curve.model} "
            f"to {need.gap:g} bit.{enough}"
        )

    def _charts(self) -> list[LineChart]:
        curves, gaps = [], []
        # A fit to very few traces can have a PI so low that it would flatten every other curve.
        lowest = min(
            -max(curve.ti.max() for curve in self.results), *(curve.pi[-1] for curve in self.results)
        )
        for curve in self.results:
            name, sizes, gap = curve.model, curve.sizes, curve.ti - curve.pi
            pi = np.where(curve.pi < lowest, np.nan, curve.pi)
            curves += [
                Series(
                    f"{name} TI",
                    sizes,
                    curve.ti,
                    curve.ti - curve.ti_band,
                    curve.ti + curve.ti_band,
                    "dashed",
                    name,
                ),
                Series(
                    f"{name} PI",
                    sizes,
                    pi,
                    np.maximum(pi - curve.pi_band, lowest),
                    np.minimum(pi + curve.pi_band, curve.ti + curve.ti_band),
                    "line",
                    name,
                ),
            ]
            gaps.append(Series(name, sizes[gap > 0], gap[gap > 0], style="points", group=name))
            if need := self._needed(curve):
                ends = np.array([sizes[0], max(sizes[-1], need.traces)])
                law = curve.law
                gaps.append(
                    Series(
                        f"{name}, 1/N law",
                        ends,
                        law.constant / ends,
                        law.low / ends,
                        law.high / ends,
                        "dashed",
                        name,
                    )
                )
        return [
            LineChart(
                "TI and PI (bands: 95% of single runs)",
                "Profiling traces",
                "Information (bit a trace)",
                curves,
                log_x=True,
            ),
            LineChart("The gap", "Profiling traces", "TI - PI (bit)", gaps, log_x=True, log_y=True),
        ]
