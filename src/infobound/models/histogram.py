"""The empirical model: class counts in each cell of a grid, stored only for the cells that occur."""

import functools
import math

import numpy as np
from scipy import sparse

from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.labelled import Labelled
from infobound.models.scoring import Logits, Scores, score

MAX_BINS = 1 << 16
MAX_LEVELS = 256
CONTINUOUS_BINS = 16


class Histogram(Model):
    """The empirical distribution, in any dimension. Its TI is the eHI, which limits the MI of the binned traces.

    bins: equal bins a sample over its training range. By default a sample with at most 256 values, as from an
        8-bit converter, keeps each value as a bin, and any other gets 16.
    smoothing: for predictions, every cell gets so many more traces, spread over the prior. TI uses none.
    """

    def __init__(self, bins: int | None = None, smoothing: float = 1.0) -> None:
        self.bins = bins
        self.smoothing = smoothing

    @property
    def name(self) -> str:
        return "histogram" if self.bins is None else f"histogram:{self.bins}"

    def _learn(self, traces: Labelled) -> None:
        if (self.bins is not None and not 2 <= self.bins <= MAX_BINS) or not self.smoothing > 0:
            raise DataError(f"A histogram needs 2 to {MAX_BINS:,} bins and a positive smoothing.")
        self.reweighted_ = traces.reweighted
        row_cost = 1024 * traces.x.shape[1]
        levels = functools.reduce(_merge_levels, traces.map(_levels, row_cost, "Binning"))
        self.edges_ = [self._edges(values) for values in levels]
        coarse = sum(len(values) > MAX_LEVELS for values in levels)
        self.keeps_every_value_ = self.bins is None and not coarse
        if self.bins is None and coarse:
            self.notes_.append(
                f"The histogram cuts {coarse} samples with over {MAX_LEVELS} values into {CONTINUOUS_BINS} bins each, "
                "which loses some information. Choose the number with histogram:BINS."
            )
        keys = np.concatenate(
            list(traces.map(functools.partial(_part_keys, self.edges_), row_cost, "Counting"))
        )
        cells, rows = np.unique(keys, return_inverse=True)
        self.cells_ = cells.view(np.uint8).reshape(len(cells), -1)
        weights = traces.class_weights()[traces.codes]
        counts = sparse.csr_array((weights, (rows, traces.codes)), shape=(len(cells) + 1, len(self.prior_)))
        self.counts_ = [counts.data, counts.indices, counts.indptr]  # The last row is any cell never seen.

    def _edges(self, levels: np.ndarray) -> np.ndarray:
        if self.bins is None and len(levels) <= MAX_LEVELS:
            return (levels[1:] + levels[:-1]) / 2
        # The nudge keeps a value that lies on an edge in the same bin whatever its units and rounding.
        steps = np.linspace(0, 1, (self.bins or CONTINUOUS_BINS) + 1)[1:-1] - 1e-7
        return levels[0] + (levels[-1] - levels[0]) * steps

    def possible_cells(self) -> int:
        return min(math.prod(len(edges) + 1 for edges in self.edges_), 10**300)

    def _cell_counts(self, x: np.ndarray) -> np.ndarray:
        keys = _keys(self.edges_, x)
        cells = self.cells_.view(keys.dtype)[:, 0]
        found = np.minimum(np.searchsorted(cells, keys), len(cells) - 1)
        counts = sparse.csr_array(tuple(self.counts_), shape=(len(cells) + 1, len(self.prior_)))
        return counts[np.where(cells[found] == keys, found, len(cells))].toarray(order="F")

    def logits(self, x: np.ndarray) -> np.ndarray:
        return np.log(self._cell_counts(x) + self.smoothing * self.prior_)

    def training_scores(self, traces: Labelled) -> Scores:
        # An empty class is as good as impossible, and never a training trace's own.
        return score(lambda x, _codes: np.log(np.maximum(self._cell_counts(x), 1e-100)), traces)

    def left_out_logits(self) -> Logits:
        if self.reweighted_:
            return super().left_out_logits()

        def logits(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
            counts = self._cell_counts(x)
            counts[np.arange(len(codes)), codes] -= 1
            return np.log(counts + self.smoothing * self.prior_)

        return logits


def _thinned(values: np.ndarray) -> np.ndarray:
    """The sorted distinct values while they are few; else enough to show that they are many, and both ends."""
    levels = np.unique(values).astype(np.float64)
    return levels if len(levels) <= MAX_LEVELS else np.append(levels[:MAX_LEVELS], levels[-1])


def _levels(part: Labelled) -> list[np.ndarray]:
    return [_thinned(column) for column in part.x.read_finite().T]


def _merge_levels(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return [_thinned(np.concatenate(pair)) for pair in zip(first, second, strict=True)]


def _keys(edges: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    """One sortable key a row: a number where the bins fit in 64 bits, and their bytes otherwise."""
    bins = np.zeros((len(x), max(4, len(edges))), np.uint16)
    for column, column_edges in enumerate(edges):
        bins[:, column] = np.searchsorted(column_edges, x[:, column])
    return bins.view("<u8" if len(edges) <= 4 else f"V{2 * len(edges)}")[:, 0]


def _part_keys(edges: list[np.ndarray], part: Labelled) -> np.ndarray:
    return _keys(edges, part.x.read())
