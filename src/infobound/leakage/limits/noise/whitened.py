"""A campaign's traces in coordinates without correlation, with the rows on which the noise is tested."""

import functools
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack

from infobound.data.quality.inputs import public_bytes
from infobound.leakage.limits.noise.covariance import compact, rows_for
from infobound.leakage.limits.noise.lattice import Neighbours
from infobound.leakage.limits.noise.shape import KnownInputs
from infobound.leakage.profiling.gathering import Campaign
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.cholesky import factorise, solve
from infobound.statistics.grams import Grams, group_grams
from infobound.statistics.group_sums import SUM_VALUES, in_units_of
from infobound.statistics.kept_sums import KeptSums, Labels

REDUNDANT = 1e-11
FLOAT32_PIVOT = 1e-3  # Where the other samples leave less of one's variance, float32 products are too coarse.
NOISE_ROWS, NOISE_VALUES = 50_000, 1 << 23
KNOWN_ROWS = 8192
LATTICE_VALUES = 1 << 19


def most_held(samples: int) -> int:
    return min(NOISE_ROWS, max(1400, NOISE_VALUES // samples))


def class_sums(kept: KeptSums, labels: Labels) -> Iterator[list[np.ndarray]]:
    """Classes x samples in the units of the Gram matrix, for as many of the labels at a time as fit."""
    width, most = kept.x.shape[1], max((classes for _, classes in labels), default=1)
    for some in spans(len(labels), max(1, SUM_VALUES // (width * most))):
        strips = kept.visit(labels[some], None, lambda _, sums: sums, "Summing")
        each = [np.empty((classes, width)) for _, classes in labels[some]]
        for index, sums in enumerate(each):
            in_units_of(kept.grams(), [strip[0][index] for strip in strips], sums)
        yield each


class Total:
    """The factor of the covariance of all rows, on the samples `kept` that the others do not explain."""

    def __init__(self, rows: int, mean: np.ndarray, grams: Grams) -> None:
        self.grams, self.rows = grams, rows
        squares = grams.squares(np.arange(len(mean))).sum(axis=0) / self.rows
        self.kept = np.flatnonzero(squares - mean**2 > 1e-14 * squares)
        self.mean, self.scale = mean[self.kept], (squares - mean**2)[self.kept] ** -0.5
        self.factor = self._correlation()
        pivot = self.factor.diagonal().min(initial=1) ** 2 if len(self.kept) and factorise(self.factor) else 0
        self.sound = grams.exact or pivot > FLOAT32_PIVOT
        if grams.exact and pivot < REDUNDANT and len(self.kept):
            del self.factor
            factor, pivots, rank, _ = lapack.dpstrf(
                self._correlation().T, REDUNDANT, lower=True, overwrite_a=True
            )
            order, self.factor = pivots[:rank] - 1, np.ascontiguousarray(factor.T[:rank, :rank])
            self.kept, self.mean, self.scale = self.kept[order], self.mean[order], self.scale[order]

    def _correlation(self) -> np.ndarray:
        weights = np.full((1, self.grams.packed.shape[1]), 1 / self.rows)
        (matrix,) = self.grams.products(self.kept, weights)
        for span in spans(len(matrix), 128):
            matrix[span] -= np.outer(self.mean[span], self.mean)
            matrix[span] *= np.outer(self.scale[span], self.scale)
        return matrix

    def standard(self, values: np.ndarray) -> np.ndarray:
        """From rows in the units of the sums."""
        return (values.take(self.kept, axis=1) - self.mean) * self.scale

    def white(self, standard: np.ndarray) -> np.ndarray:
        pieces = np.array_split(standard, 1 + standard.size // (1 << 19))
        return np.concatenate(list(ordered_map(functools.partial(solve, self.factor), pieces, local=True)))


def _known_bytes(campaign: Campaign, rows: np.ndarray) -> np.ndarray:
    """One target's leak is noise to the others, but not to an attack that guesses their key parts together."""
    targets = campaign.data.targets if len(campaign.data.targets) > 1 else ()
    values = [target.values[rows].astype(np.uint8) for target in targets]
    return np.column_stack([public_bytes(campaign.data, rows), *values])


class Whitened:
    """`some` of the rows, `standard` and `white` by the `total` covariance.

    `few` of those have their `neighbours`. Those whose covariances are `compared` are also `compact`, in both ways.
    """

    def __init__(self, campaign: Campaign, mean: np.ndarray) -> None:
        x = campaign.sums.x
        total = Total(len(x), mean, campaign.sums.grams())
        if not total.sound:
            del total
            total = Total(len(x), mean, group_grams(x, np.zeros(len(x), np.uint8), 1, exact=True))
        count = min(len(x), most_held(x.shape[1]))
        self.total, self.some = total, np.arange(count) * len(x) // count
        self.standard = total.standard((x.take(self.some).read() - total.grams.origin) * total.grams.scale)
        self.known = KnownInputs(_known_bytes(campaign, self.some[:KNOWN_ROWS]))
        self.few = slice(None, None, max(1, count // max(1000, LATTICE_VALUES // x.shape[1])))
        self.neighbours = Neighbours(self.standard[self.few], 2)
        self.white = total.white(self.standard) if len(total.kept) else self.standard
        self.compared = slice(None, None, count // rows_for(max(1, len(total.kept))) + 1)
        spaces = [each[self.compared] for each in (self.standard, self.white)]
        self.compact = list(ordered_map(compact, spaces, local=True))

    def fine_information(self, leaks: np.ndarray, labels: Sequence[np.ndarray]) -> float:
        """Every sample is tried on a few rows, and the columns of `leaks` on all that are held.

        No fitted direction may be among them, since it would tell these labels apart by overfitting.
        """
        tried = (self.neighbours, self.few), (Neighbours(leaks, 16), slice(None))
        return max(neighbours.information(codes[rows]) for neighbours, rows in tried for codes in labels)


_made: weakref.WeakKeyDictionary[Campaign, Whitened] = weakref.WeakKeyDictionary()


def whitened(campaign: Campaign, sums: np.ndarray) -> Whitened:
    """The one that all limits of the campaign share. `sums` are any labels' `class_sums`."""
    if campaign not in _made:
        _made[campaign] = Whitened(campaign, sums.sum(axis=0) / len(campaign.sums.x))
    return _made[campaign]
