"""The empirical model: class counts in each cell of a grid, stored only for the cells that occur."""

import functools
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from infobound.checks import positive, whole
from infobound.data.counting import count_codes
from infobound.models.base import Binning, Model
from infobound.models.histogram.cell_counts import CellCounts, Posterior, count_cells, run_starts
from infobound.models.histogram.grid import Grid
from infobound.models.storage import entries
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits, Scores, score

MAX_BINS = 1 << 16
MAX_LEVELS = 256
CONTINUOUS_BINS = 16
QUANTILE_ROWS = 1 << 14
WILD = 1  # A value is wild if it lies outside the middle 98% by so many times their range.


class Histogram(Model, stored_as="Histogram"):
    """The empirical distribution, in any dimension. Its TI is the eHI, which limits the MI of the binned traces.

    bins: equal bins a sample, over its training range without the wild values. By default a sample with at most 256
        values, as from an 8-bit converter, keeps each value as a bin, and any other gets 16 that are equally full.
    smoothing: for predictions, every cell gets so many more traces, spread over the prior. TI uses none.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> model = ib.Histogram(bins=8).fit(traces.x, traces.y)
    >>> model.information(traces.x, traces.y).value > 0.5
    True
    """

    stored = Model.stored | entries("reweighted_", "edges_", keeps_every_value_="lossless_")

    def __init__(self, bins: int | None = None, smoothing: float = 1.0) -> None:
        self.bins = bins
        self.smoothing = smoothing

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        match = re.fullmatch(r"histogram(?::([0-9]{1,6}))?", name)
        return cls(int(match[1]) if match[1] else None) if match else None

    @property
    def name(self) -> str:
        return "histogram" if self.bins is None else f"histogram:{self.bins}"

    def _learn(self, traces: Labelled) -> None:
        positive(smoothing=self.smoothing)
        if self.bins is not None:
            whole("A histogram's bins", self.bins, 2, MAX_BINS)
        self.reweighted_ = traces.reweighted
        row_cost = 256 * traces.x.shape[1]
        levels = functools.reduce(_merge_levels, traces.map(_levels, row_cost, "Binning"))
        some = traces.x.take(slice(None, None, len(traces) // QUANTILE_ROWS + 1)).read().astype(np.float64)
        self.edges_ = [self._edges(*pair) for pair in zip(levels, some.T, strict=True)]
        coarse = sum(len(values) > MAX_LEVELS for values in levels)
        self.lossless_ = self.bins is None and not coarse
        if self.bins is None and coarse:
            self.notes_.append(
                f"The histogram cuts {coarse} samples with over {MAX_LEVELS} values into {CONTINUOUS_BINS} bins each, "
                "which loses some information. Choose the number with histogram:BINS."
            )
        grid = Grid(self.edges_, len(self.prior_))
        keys, counts = count_cells(grid, traces, row_cost)
        weights = counts.data * traces.class_weights()[counts.indices]
        self._cells = CellCounts(
            grid, keys, (weights, counts.indices, np.append(counts.indptr, counts.nnz)), len(self.prior_)
        )

    def _edges(self, levels: np.ndarray, some: np.ndarray) -> np.ndarray:
        if self.bins is None and len(levels) <= MAX_LEVELS:
            return (levels[1:] + levels[:-1]) / 2
        # The nudge keeps a value that lies on an edge in the same bin whatever its units and rounding.
        steps = np.linspace(0, 1, (self.bins or CONTINUOUS_BINS) + 1)[1:-1] - 1e-7
        low, high = np.quantile(some, [0.01, 0.99])
        if self.bins is None:
            return np.unique(np.quantile(some, steps, method="lower")) + 1e-7 * (high - low)
        reach = WILD * (high - low) or np.inf
        tame = np.append(levels, some)
        tame = tame[(low - reach <= tame) & (tame <= high + reach)]
        return tame.min() + np.ptp(tame) * steps

    def binning(self) -> Binning:
        return Binning(min(self._cells.grid.cells, 10**300), self.lossless_)

    def state(self) -> dict[str, Any]:
        """A cell is stored as its bins, at least four, in the order of those bytes or of the number that four make."""
        if not hasattr(self, "_cells"):
            return super().state()
        grid, keys = self._cells.grid, self._cells.keys
        bins = np.zeros((len(keys), max(4, len(self.edges_))), np.uint16)
        bins[:, : len(self.edges_)] = grid.bins_of(keys)
        order = np.argsort(bins.view("<u8" if bins.shape[1] == 4 else f"V{2 * bins.shape[1]}")[:, 0])
        counts = self._cells.counts[np.append(order, len(order))]
        return super().state() | {
            "cells_": bins[order].view(np.uint8),
            "counts_": [counts.data, counts.indices, counts.indptr],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        model = super().from_state(state)
        if "cells_" in state:
            grid = Grid(model.edges_, len(model.prior_))
            keys = grid.keys_of(state["cells_"].view(np.uint16)[:, : len(model.edges_)])
            model._cells = CellCounts(grid, keys, tuple(state["counts_"]), len(model.prior_))
        return model

    def plain_logits(self) -> Posterior:
        return Posterior(self._cells, self.smoothing * self.prior_)

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.plain_logits()(x)

    def training_scores(self, traces: Labelled) -> Scores:
        # An empty class is as good as impossible, and never a training trace's own.
        return score(Posterior(self._cells, np.full(len(self.prior_), 1e-100)), traces)

    def left_out_logits(self) -> Logits:
        return (
            super().left_out_logits()
            if self.reweighted_
            else Posterior(self._cells, self.smoothing * self.prior_, 1)
        )


def _thinned(values: np.ndarray) -> np.ndarray:
    """The sorted distinct values while they are few; else enough to show that they are many, and both ends."""
    if values.itemsize == 1:
        seen = np.flatnonzero(count_codes(values.view(np.uint8), 256))
        return np.sort(seen.astype(np.uint8).view(values.dtype)).astype(np.float64)
    if len(levels := _distinct(values[: 16 * MAX_LEVELS])) > MAX_LEVELS:
        values = np.append(levels, [values.min(), values.max()])
    levels = _distinct(values).astype(np.float64)
    return levels if len(levels) <= MAX_LEVELS else np.append(levels[:MAX_LEVELS], levels[-1])


def _distinct(values: np.ndarray) -> np.ndarray:
    """Sorting is several times quicker than the hashing of `np.unique`."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)[:-1]]


def _levels(part: Labelled) -> list[np.ndarray]:
    return [_thinned(np.ascontiguousarray(column)) for column in part.x.read_finite().T]


def _merge_levels(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return [_thinned(np.concatenate(pair)) for pair in zip(first, second, strict=True)]
