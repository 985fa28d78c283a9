"""Mergeable per-class moments. They serve the SNR, every template, folds and learning-curve prefixes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from infobound.errors import DataError
from infobound.runtime.jit import jit

# The second moments to keep: each sample's square, in "total" or for each class ("diagonal"); or the Gram matrix
# of all products of two samples, "pooled" or for each class ("full").
Spread = Literal["total", "diagonal", "pooled", "full"]


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over the rows, taken about `origin` so that an offset in the data costs no precision.

    counts: classes. sums: classes x samples.
    squares: samples ("total") or samples x samples ("pooled"), and so much for each class ("diagonal", "full").
    higher: classes x samples of sums of the third power, of the fourth, and so on, as far as they were wanted.
    """

    spread: Spread
    origin: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    higher: tuple[np.ndarray, ...] = ()

    def __add__(self, other: "Moments") -> "Moments":
        return replace(
            self,
            counts=self.counts + other.counts,
            sums=self.sums + other.sums,
            squares=self.squares + other.squares,
            higher=tuple(map(np.add, self.higher, other.higher)),
        )

    @classmethod
    def joined(cls, strips: Sequence["Moments"]) -> "Moments":
        """Plain sums of neighbouring samples, side by side."""
        parts = ([getattr(each, name) for each in strips] for name in ("origin", "sums", "squares"))
        origin, sums, squares = (np.concatenate(each, axis=-1) for each in parts)
        return cls("total", origin, strips[0].counts, sums, squares)

    @property
    def has_products(self) -> bool:
        return self.spread in ("pooled", "full")

    def take_columns(self, columns: np.ndarray) -> "Moments":
        squares = self.squares[..., columns]
        return replace(
            self,
            origin=self.origin[columns],
            sums=self.sums[:, columns],
            squares=squares[..., columns, :] if self.has_products else squares,
            higher=tuple(powers[:, columns] for powers in self.higher),
        )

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
        diagonal = np.diagonal(self.squares, axis1=-2, axis2=-1) if self.has_products else self.squares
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
