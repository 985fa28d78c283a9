"""Traces less their class means, so that no first-order leak shows in their products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.statistics.contrasts import contrasts


@dataclass(frozen=True, eq=False)
class Residuals:
    """The `contrasts` of some rows, sorted by their `codes`."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> "Residuals":
        return cls(*contrasts(values, codes, rows))

    def products(self) -> np.ndarray:
        """Pairs x rows, in the order of a lower triangle's rows."""
        columns = np.ascontiguousarray(self.values.T)
        products = np.empty((len(columns) * (len(columns) + 1) // 2, len(self.codes)), np.float32)
        for first, column in enumerate(columns):
            np.multiply(columns[: first + 1], column, out=products[first * (first + 1) // 2 :][: first + 1])
        return products

    def class_sums(self, classes: int) -> np.ndarray:
        """Classes x pairs of the sums of the `products`, and of those of their squares."""
        width, edges = self.values.shape[1], self.codes.searchsorted(np.arange(classes + 1))
        grams = np.empty((2, classes, width, width), np.float32)
        for into, power in zip(grams, (self.values, np.square(self.values)), strict=True):
            for gram, rows in zip(into, np.split(power, edges[1:-1]), strict=True):
                np.dot(rows.T, rows, out=gram)
        return grams.reshape(2, classes, -1).take(np.flatnonzero(np.tri(width)), axis=2)


class Dependence(NamedTuple):
    """Subsets x pairs of a statistic that is at most chi-squared, with subsets x 1 degrees of `freedom`."""

    statistic: np.ndarray
    freedom: np.ndarray

    @property
    def excess(self) -> np.ndarray:
        return self.statistic - self.freedom

    @property
    def scores(self) -> np.ndarray:
        """As normal scores (Wilson and Hilferty)."""
        spread = 2 / (9 * self.freedom)
        return (np.cbrt(self.statistic / self.freedom) - 1 + spread) / np.sqrt(spread)


def dependence(parts: Sequence[Residuals], members: np.ndarray) -> Dependence:
    """The analysis of variance of each pair's product over the classes, for subsets x parts of `members`."""
    classes = 1 + max(int(part.codes.max(initial=0)) for part in parts)
    sizes = members @ [np.bincount(part.codes, minlength=classes) for part in parts]
    each = np.tensordot(members.astype(np.float32), [part.class_sums(classes) for part in parts], 1)
    statistics = []
    for counts, (sums, squares) in zip(sizes.astype(np.float32)[..., None], each, strict=True):
        shares = counts / max(1, counts.sum())
        deviations = sums - shares * sums.sum(axis=0)
        scatters = squares - sums.sum(axis=0) / max(1, counts.sum()) * (sums + deviations)
        # A product has heavy tails, so a class is held to its own scatter where that is above the pooled one.
        scatters = np.maximum(scatters, shares * np.abs(scatters.sum(axis=0)) + 1e-12)
        statistics.append((np.square(deviations) / scatters).sum(axis=0))
    return Dependence(np.array(statistics), np.maximum(np.count_nonzero(sizes, axis=1, keepdims=True) - 1, 1))
