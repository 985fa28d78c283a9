"""The most promising samples on some groups of rows, and the moments of those and of other groups on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.runtime.jit import jit
from infobound.statistics.bases import (
    Bases,
    best_with_neighbours,
    inverse_root,
    orthonormal,
    surprise,
)
from infobound.statistics.group_sums import GroupSums

COLLINEAR = (
    1e-3  # A function of the label that the public input explains but for this share is the public input's.
)


class Effects(NamedTuple):
    """Classes x uncorrelated `functions` of the label, and functions x samples of the `slopes` on each."""

    functions: np.ndarray
    slopes: np.ndarray

    def take(self, samples: np.ndarray) -> "Effects":
        return Effects(self.functions, self.slopes[:, samples])


class Seen(NamedTuple):
    """Second moments of some rows about the training means, with samples in their training deviations.

    shares: of the classes. means: classes x samples, each times its share.
    covariance: net of what the public terms explain, since an attacker knows those.
    public_shares, public_samples: the covariances of uncorrelated public terms with each class and each sample.
    public_terms: those terms x the public bits.
    """

    rows: int
    shares: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    public_shares: np.ndarray
    public_samples: np.ndarray
    public_terms: np.ndarray

    def effects(self, basis: np.ndarray | None) -> Effects:
        """The regression of the samples on the basis, jointly with the public terms."""
        if basis is None:
            scale = np.divide(1, np.sqrt(self.shares), out=np.zeros_like(self.shares), where=self.shares > 0)
            functions, slopes = np.diag(scale), scale[:, None] * self.means
        else:
            functions = orthonormal(basis, self.shares)
            slopes = functions.T @ self.means
        if len(self.public_shares) == 0:
            return Effects(functions, slopes)
        overlap = self.public_shares @ functions
        _, cosines, axes = np.linalg.svd(overlap, full_matrices=False)
        left = 1 - cosines**2
        stretch = np.where(left > COLLINEAR, 1 / np.sqrt(np.maximum(left, COLLINEAR)), 0) - 1
        slopes -= overlap.T @ self.public_samples
        return Effects(
            functions + (functions @ axes.T * stretch) @ axes, slopes + (axes.T * stretch) @ (axes @ slopes)
        )

    def scores(self, bases: Bases) -> np.ndarray:
        """How far beyond chance the best basis explains each sample."""
        each = []
        for basis in bases.values():
            slopes = self.effects(basis).slopes
            freedom = np.count_nonzero(self.shares) - 1 if basis is None else len(slopes)
            each.append(surprise(np.einsum("ij,ij->j", slopes, slopes), int(freedom), self.rows))
        return np.max(each, axis=0)


@jit
def _centre(products: np.ndarray, rows: int, own: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    """From sums of products, whose columns have the mean `own`, to scaled mean products about `mean`."""
    inverse = 1 / rows
    for row in range(len(products)):
        line = products[row]
        for column in range(len(line)):
            moved = line[column] * inverse - mean[row] * own[column] - (own[row] - mean[row]) * mean[column]
            line[column] = moved * (scale[row] * scale[column])


@dataclass(frozen=True, eq=False)
class Pool:
    """The best samples by falling promise, and then the public bits, with their means and inverse deviations.

    sets: which groups it is trained on, and then each of the other groups that may judge it.
    """

    pooling: "Pooling"
    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    sets: np.ndarray

    @property
    def size(self) -> int:
        return len(self.columns) - len(self.pooling.terms)

    def seen(self, places: np.ndarray, judges: bool = True) -> list[Seen]:
        """Some of its samples, as the training groups and each judge see them."""
        sums, size, sets = self.pooling.sums, len(places), self.sets[: None if judges else 1]
        places = np.append(places, np.arange(self.size, len(self.columns)))
        columns, mean, scale, seen = self.columns[places], self.mean[places], self.scale[places], []
        by_group = sums.sums.take(columns, axis=2)
        for groups, products in zip(sets, sums.grams.products(sums.places[columns], sets), strict=True):
            counts, totals = groups @ sums.counts, by_group[groups].sum(axis=0)
            rows = max(int(counts.sum()), 1)
            _centre(products, rows, totals.sum(axis=0) / rows, mean, scale)
            means = (totals - np.outer(counts, mean)) * (scale / rows)
            covariance = np.ascontiguousarray(products[:size, :size])
            seen.append(self.pooling.seen(counts, means, covariance, products[size:], size))
        return seen


@dataclass(frozen=True, eq=False)
class Pooling:
    """How one target's pools are made.

    numbers: each sample's place in the trace.
    terms: public bits x the terms in them whose own leak is no part of the class means; often empty.
    """

    sums: GroupSums
    bases: Bases
    numbers: np.ndarray
    terms: np.ndarray

    @property
    def _bits(self) -> np.ndarray:
        return self.sums.samples + np.arange(len(self.terms))

    def pool(
        self, members: np.ndarray, size: int, allowed: np.ndarray | None, others: Sequence[int] = ()
    ) -> Pool:
        """The best `size` of the `allowed` samples on the groups in `members`, also as the `others` see them."""
        sums, bits = self.sums, self._bits
        counts, totals = members @ sums.counts, np.tensordot(members.astype(float), sums.sums, 1)
        rows = max(int(counts.sum()), 1)
        mean, squares = totals.sum(axis=0) / rows, members @ sums.grams.squares(sums.places) / rows
        usable = squares - mean**2 > (1e-12 if sums.grams.exact else 1e-5) * squares
        if allowed is not None:
            usable[: sums.samples] &= allowed
        scale = np.where(usable, 1 / np.sqrt(np.where(usable, squares - mean**2, 1)), 0)
        scale[sums.samples :] = 1

        public = sums.grams.lines(sums.places[bits], sums.places, members) / rows - np.outer(mean[bits], mean)
        means = (totals - np.outer(counts, mean)) * (scale / rows)
        scores = self.seen(counts, means, np.empty((0, 0)), public * scale, sums.samples).scores(self.bases)
        samples = best_with_neighbours(np.where(usable[: sums.samples], scores, -np.inf), self.numbers, size)

        columns = np.append(samples, bits)
        sets = np.vstack([members, np.eye(len(members), dtype=bool)[list(others)]])
        return Pool(self, columns, mean[columns], scale[columns], sets)

    def seen(
        self, counts: np.ndarray, means: np.ndarray, covariance: np.ndarray, public: np.ndarray, size: int
    ) -> Seen:
        """The columns of `means` and of `public`, the bits' covariances, are `size` samples and then the bits."""
        bits, rows = slice(size, size + len(self.terms)), int(counts.sum())
        white = (self.terms @ inverse_root(self.terms.T @ public[:, bits] @ self.terms)).T
        shares = counts / max(rows, 1)
        explained = white @ public[:, :size]
        if len(white) and len(covariance):
            covariance -= explained.T @ explained
        return Seen(rows, shares, means[:, :size], covariance, white @ means[:, bits].T, explained, white)
