"""The centred products of all pairs of samples, as a matrix that is never held. Gram matrices give its class sums."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from infobound.data.matrix import Matrix, as_positions, select
from infobound.leakage.detection.ttest.pairs import standardise_rows
from infobound.runtime.jit import read_only
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans
from infobound.statistics.class_sums.summation import class_moments
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments

BAND = 181  # So that the columns of one panel are a square tile of the pairs.
TASK_VALUES = 1 << 25
TASK_CELLS = 16
BLOCK_ROWS = 8192


class Products(Matrix):
    """Column j is the product of the columns `pairs[j]` of `(x - mean) * scale`."""

    addressable = False

    def __init__(self, x: Matrix, mean: np.ndarray, scale: np.ndarray, pairs: np.ndarray) -> None:
        self._x, self._mean, self._scale, self.pairs = x, mean, scale, pairs
        self.source, self.item_shape, self.dtype = x.source, (len(pairs),), np.dtype(np.float32)
        self.row_numbers, self.column_numbers = range(len(x)), range(len(pairs))

    @classmethod
    def of(cls, x: Matrix) -> "Products":
        """With the squares, since two shares may leak at once."""
        moments = class_moments(Labelled(x, np.zeros(len(x), np.uint16), np.ones(1), np.zeros(1)), Wanted())
        deviations = np.sqrt(np.maximum(moments.variances(), 0))
        scale = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        first, second = np.triu_indices(x.shape[1])
        order = np.argsort(second // BAND, kind="stable")
        return cls(x, moments.origin + moments.mean, scale, np.column_stack([first, second])[order])

    def take(self, rows: Any) -> "Products":
        return Products(self._x.take(rows), self._mean, self._scale, self.pairs)

    def take_columns(self, columns: Any) -> "Products":
        pairs = self.pairs[as_positions(select(self.column_numbers, columns))]
        used = np.flatnonzero(present := np.bincount(pairs.ravel(), minlength=self._x.shape[1]) > 0)
        x = self._x if present.all() else self._x.take_columns(used)
        return Products(x, self._mean[used], self._scale[used], (np.cumsum(present) - 1)[pairs])

    def __reduce__(self) -> tuple[Any, ...]:
        return Products, (self._x, self._mean, self._scale, self.pairs)

    def _fetch(self) -> np.ndarray:
        values = ((self._x.read_finite() - self._mean) * self._scale).astype(np.float32)
        return values.take(self.pairs[:, 0], axis=1) * values.take(self.pairs[:, 1], axis=1)

    def class_sums(self, codes: np.ndarray, classes: int, label: str | None) -> Iterator[Moments]:
        """Those of one stretch of rows after another."""
        pieces = even_spans(len(self), TASK_VALUES // self._x.shape[1])
        tasks, task = [(self.take(span), codes[span]) for span in pieces], functools.partial(_sums, classes)
        # Threads share one stretch, since each having its own would fill the memory.
        return ordered_map(task, tasks, label) if self.stored and resources().executor else map(task, tasks)


def _sums(classes: int, task: tuple[Products, np.ndarray]) -> Moments:
    x, codes = task
    values, order = x._x.read_finite(), np.argsort(codes, kind="stable")
    edges, sums = (
        codes[order].searchsorted(np.arange(classes + 1)),
        np.zeros((classes, x.shape[1]), np.float32),
    )
    low, high = x.pairs.min(axis=0), x.pairs.max(axis=0) + 1
    left, right = map(slice, low, high)
    places = np.ravel_multi_index(tuple((x.pairs - low).T), high - low)

    def gram(block: np.ndarray) -> np.ndarray:
        return np.matmul(block[:, left].T, block[:, right]).take(places)

    def of_classes(some: slice) -> np.ndarray:
        rows, squares = order[edges[some.start] : edges[some.stop]], np.zeros(x.shape[1])
        for span in spans(len(rows), BLOCK_ROWS):
            plain, squared = np.empty((2, span.stop - span.start, values.shape[1]), np.float32)
            standardise_rows(values, rows[span], read_only(x._mean), read_only(x._scale), plain, squared)
            ends = (edges[some.start + 1 : some.stop] - edges[some.start] - span.start).clip(0)
            for total, block in zip(sums[some], np.split(plain, ends), strict=True):
                if len(block):
                    total += gram(block)
            squares += gram(squared)
        return squares

    squares = np.sum(list(ordered_map(of_classes, spans(classes, TASK_CELLS), local=True)), axis=0)
    return Moments("total", np.zeros(x.shape[1]), np.diff(edges), sums, squares)
