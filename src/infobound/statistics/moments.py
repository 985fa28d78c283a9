"""Mergeable per-class moments. They serve the SNR, every template, folds and learning-curve prefixes."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.runtime.jit import jit
from infobound.statistics.labelled import Labelled

# The second moments to keep: one matrix for all classes, one a class, or one diagonal a class.
Spread = Literal["pooled", "full", "diagonal"]

MAX_MATRIX_SIDE = 10_000
MAX_VALUES = 1 << 27


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over the rows, taken about `origin` so that an offset in the data costs no precision.

    counts: classes. sums: classes x samples.
    squares: samples x samples ("pooled"), classes x samples x samples ("full"), or any number of
    rows x samples whose total is each sample's sum of squares ("diagonal"; templates keep one a class).
    """

    spread: Spread
    origin: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    def __add__(self, other: "Moments") -> "Moments":
        return replace(
            self,
            counts=self.counts + other.counts,
            sums=self.sums + other.sums,
            squares=self.squares + other.squares,
        )

    def take_columns(self, columns: np.ndarray) -> "Moments":
        squares = self.squares[..., columns]
        squares = squares if self.spread == "diagonal" else squares[..., columns, :]
        return replace(self, origin=self.origin[columns], sums=self.sums[:, columns], squares=squares)

    @functools.cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def classes_seen(self) -> int:
        return int(np.count_nonzero(self.counts))

    @functools.cached_property
    def total(self) -> np.ndarray:
        """The sum of all rows."""
        return self.sums.sum(axis=0)

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """The mean of all rows, less the origin."""
        return self.total / self.count

    def class_offsets(self) -> np.ndarray:
        """Each class's mean less the mean of all rows; 0 for a class without rows."""
        return (self.sums - np.outer(self.counts, self.mean)) / np.maximum(self.counts, 1)[:, None]

    def variances(self) -> np.ndarray:
        """Each sample's variance over all rows; exactly 0 where it is constant."""
        diagonal = (
            self.squares if self.spread == "diagonal" else np.diagonal(self.squares, axis1=-2, axis2=-1)
        )
        squares, sums = np.atleast_2d(diagonal).sum(axis=0), self.total
        if not np.isfinite(squares).all():
            raise DataError("The data holds values too large to square. Scale it down.")
        whole = np.round(self.mean)  # Sums of integers move to a whole number without any rounding.
        moved = sums - self.count * whole
        scatter = squares - whole * (sums + moved) - moved**2 / self.count
        return np.where(scatter > 1e-14 * squares, scatter / self.count, 0)

    def covariance(self) -> np.ndarray:
        """The covariance of all rows, with divisor N."""
        squares = self.squares.sum(axis=0) if self.spread == "full" else self.squares
        return squares / self.count - np.outer(self.mean, self.mean)

    def class_scatters(self) -> np.ndarray:
        """Each class's sum of squared deviations from its own mean."""
        means = self.sums / np.maximum(self.counts, 1)[:, None]
        if self.spread == "diagonal":
            return self.squares - self.sums * means
        return self.squares - self.sums[:, :, None] * means[:, None, :]

    def between_classes(self) -> np.ndarray:
        """The sum over the rows of their class mean's squared distance from the mean of all."""
        return _between_classes(self.counts, self.sums, self.mean)

    def snr(self, merged: np.ndarray | float = 0) -> np.ndarray:
        """The variance of the class means over the variance within classes, both weighted by class counts.

        merged: where each class here stands for several, the sum of `between_classes` among those.
        """
        variances = self.variances()
        between = np.minimum((self.between_classes() + merged) / self.count, variances)
        within = np.maximum(variances - between, 1e-14 * variances)  # Keeps a noiseless leak finite.
        return np.divide(between, within, out=np.zeros_like(between), where=variances > 0)


@jit
def _between_classes(counts: np.ndarray, sums: np.ndarray, mean: np.ndarray) -> np.ndarray:
    total = np.zeros(len(mean))
    for code in range(len(counts)):
        if counts[code]:
            line, count, inverse = sums[code], float(counts[code]), 1 / counts[code]
            for column in range(len(mean)):
                total[column] += (line[column] - count * mean[column]) ** 2 * inverse
    return total


@jit
def _centre_and_sum(
    values: np.ndarray, origin: np.ndarray, codes: np.ndarray, sums: np.ndarray, centred: np.ndarray
) -> None:
    for row in range(len(values)):
        source, target, line = values[row], centred[row], sums[codes[row]]
        for column in range(len(origin)):
            value = source[column] - origin[column]
            target[column] = value
            line[column] += value


def typical_row(x: Matrix) -> np.ndarray:
    """An origin near the data that outliers do not move, and that equals a constant sample exactly."""
    first = x.take(slice(0, 15)).read_finite()
    return np.sort(first, axis=0)[len(first) // 2].astype(np.float64)


def worth_float32(x: Matrix) -> bool:
    """Whether a covariance is large enough to try in float32, and has enough rows to be well conditioned."""
    rows, width = x.shape
    return x.dtype.itemsize <= 4 and width >= 128 and rows >= max(10 * width, 10_000)


def _shape_of_squares(spread: Spread, classes: int, width: int) -> tuple[int, ...]:
    return {"pooled": (width, width), "full": (classes, width, width), "diagonal": (classes, width)}[spread]


def accumulate(
    traces: Labelled,
    spread: Spread,
    origin: np.ndarray | None = None,
    features: Callable[[np.ndarray], np.ndarray] | None = None,
    dtype: type = np.float64,
) -> Moments:
    """The moments of the traces, or of `features(block)`, in one pass. Moments merge if they share an origin.

    The products within a block of rows are taken in `dtype`.
    """
    origin = typical_row(traces.x) if origin is None else origin
    classes, width = len(traces.prior), len(origin)
    size = max(np.prod(_shape_of_squares(spread, classes, width), dtype=float), classes * width)
    if size > MAX_VALUES or (spread != "diagonal" and width > MAX_MATRIX_SIDE):
        raise DataError(
            f"A model of {classes:,} classes on {width:,} samples is too large: the limits are "
            f"{MAX_MATRIX_SIDE:,} samples and {MAX_VALUES:,} moments. Choose fewer with --poi or --samples."
        )
    task = functools.partial(_accumulate_part, spread, origin, features, dtype)
    row_cost = width * (64 if spread == "diagonal" else 64 + width)
    # A part must be long enough to outweigh the merging of its result.
    least_rows = min(1 << 16, max(4096, 4 * int(size) // width))
    return functools.reduce(operator.add, traces.map(task, row_cost, "Fitting", least_rows))


def _accumulate_part(
    spread: Spread,
    origin: np.ndarray,
    features: Callable[[np.ndarray], np.ndarray] | None,
    dtype: type,
    part: Labelled,
) -> Moments:
    classes, width = len(part.prior), len(origin)
    sums, squares = np.zeros((classes, width)), np.zeros(_shape_of_squares(spread, classes, width))
    rows = min(len(part), max(min(4 * width, 4096), (1 << 16 if spread == "pooled" else 1 << 20) // width))
    buffer: np.ndarray = np.empty((rows, width), dtype)
    for values, codes in part.blocks(rows):
        centred = buffer[: len(codes)]
        _centre_and_sum(
            values if features is None else Matrix(features(values)).read(), origin, codes, sums, centred
        )
        if spread == "pooled":
            squares += np.dot(centred.T, centred)  # Unlike @, this frees the GIL for a small result too.
            continue
        order = np.argsort(codes, kind="stable")
        present, starts = np.unique(codes[order], return_index=True)
        centred = centred.take(order, axis=0)
        if spread == "diagonal":
            squares[present] += np.add.reduceat(np.square(centred, out=centred), starts)
        else:
            for code, members in zip(present, np.split(centred, starts[1:]), strict=True):
                squares[code] += np.dot(members.T, members)
    return Moments(spread, origin, part.counts(), sums, squares)
