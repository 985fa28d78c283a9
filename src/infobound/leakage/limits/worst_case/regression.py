"""The traces as a sum of one free mean for each of some values, fitted together from their class sums."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, hadamard, solve_triangular

from infobound.data.counting import count_codes
from infobound.runtime.parallel import spans
from infobound.statistics.bases import inverse_root

FEW_CLASSES = 17  # Up to so many, as for a weight or a nibble, no function of a value is likelier to leak.
DEPENDENT, NEGLIGIBLE = 1e-6, 1e-12


@functools.cache
def characters(size: int) -> np.ndarray:
    """Classes x an orthonormal basis of their centred functions: the Walsh characters, the bits first."""
    order = np.argsort(np.bitwise_count(np.arange(size)), kind="stable")
    walsh = hadamard(1 << (size - 1).bit_length(), float)[:size, order]
    return np.linalg.qr(walsh)[0][:, 1:] * size**0.5


def linear(size: int) -> int:
    """How many of the `characters` carry the usual leak."""
    return size - 1 if size <= FEW_CLASSES else (size - 1).bit_length()


@dataclass(frozen=True, eq=False)
class Value:
    """Each row's position among the `classes` of an intermediate."""

    name: str
    classes: np.ndarray
    codes: np.ndarray

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return count_codes(self.codes, len(self.classes))

    def table(self, other: "Value") -> np.ndarray:
        """The counts of its classes x the other's."""
        shape = len(self.classes), len(other.classes)
        cells = self.codes.astype(np.uint32) * np.uint32(shape[1]) + other.codes
        return count_codes(cells, shape[0] * shape[1]).reshape(shape)

    def determines(self, other: "Value") -> bool:
        return np.count_nonzero(self.table(other)) == len(self.classes)

    @functools.cached_property
    def _centred(self) -> np.ndarray:
        basis = characters(len(self.classes))
        return basis - self.counts @ basis / len(self.codes)

    def basis(self, whole: bool) -> np.ndarray:
        """Its characters, or only the linear ones, with no mean over the rows."""
        return self._centred if whole else np.ascontiguousarray(self._centred[:, : linear(len(self.classes))])

    def project(self, sums: np.ndarray, whole: bool) -> np.ndarray:
        """Basis functions x samples of the sums of their products, from its class sums."""
        return self.basis(whole).T @ sums


class Coefficients(NamedTuple):
    """One value's characters x dimensions, each of them its truth plus unit noise.

    unit: classes x characters, the means that a coefficient of 1 stands for.
    """

    values: np.ndarray
    unit: np.ndarray


class Fit(NamedTuple):
    """The coefficients are whitened by noise that was estimated with so much `freedom` in so many `samples`.

    axes: dimensions x samples, what each dimension reads of a trace.
    """

    coefficients: Sequence[Coefficients]
    axes: np.ndarray
    samples: int
    freedom: int


def products(first: Sequence[Value], second: Sequence[Value], whole: tuple[bool, bool]) -> np.ndarray:
    """The sums over the rows of each basis function of the `first` values times each of the `second`."""
    left, right = (
        [each.basis(full) for each in side] for side, full in zip((first, second), whole, strict=True)
    )
    rows = [
        [
            mine.T @ (one.table(other).astype(float) @ theirs)
            for other, theirs in zip(second, right, strict=True)
        ]
        for one, mine in zip(first, left, strict=True)
    ]
    return (
        np.block(rows) if first and second else np.empty([sum(b.shape[1] for b in s) for s in (left, right)])
    )


def _principal_axes(matrix: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span the matrix's, and its energy along each."""
    wide = len(matrix) < matrix.shape[1]
    energies, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    kept = energies >= min(least, energies[-1])
    energies, vectors = energies[kept].clip(least), vectors[:, kept]
    return (vectors / np.sqrt(energies)).T @ matrix if wide else vectors.T, energies


class Design:
    """The `own` values have free means. The `revealed` ones, whose `among` are their `products`, have linear ones.

    Raises LinAlgError where the rows cannot tell the own values' leaks apart.
    """

    def __init__(self, own: Sequence[Value], revealed: Sequence[Value], among: np.ndarray) -> None:
        self.own, self.revealed, rows = own, revealed, len(own[0].codes)
        gram, self._across = products(own, own, (True, True)), products(own, revealed, (True, False))
        explained = np.square(solve_triangular(cholesky(gram, True), self._across, lower=True)).sum(axis=0)
        # What the own values determine is part of their leak.
        apart = explained < (1 - DEPENDENT) * among.diagonal()
        self._root = apart[:, None] * inverse_root(among * np.outer(apart, apart), DEPENDENT * rows)
        self._across = self._across @ self._root
        self._factor = cholesky(gram - self._across @ self._across.T, True)
        if self._factor.diagonal().min() ** 2 < DEPENDENT * rows:
            raise np.linalg.LinAlgError
        self.freedom = rows - 1 - len(gram) - int(self._root.any(axis=0).sum())
        self._ends = np.cumsum([len(value.classes) - 1 for value in own])[:-1]

    def project(self, sums: Callable[[Value, bool], np.ndarray]) -> np.ndarray:
        """From what `Value.project` gives, for the whole basis of a value or for its linear one."""
        own = [sums(value, True) for value in self.own]
        return np.vstack(own + [sums(value, False) for value in self.revealed])

    def _solved(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Uncorrelated coefficients of the revealed values, and of the own ones beside those."""
        own, others = np.split(sums, [len(self._factor)])
        revealed = self._root.T @ others
        return revealed, solve_triangular(self._factor, own - self._across @ revealed, lower=True)

    def _slopes(self, own: np.ndarray) -> np.ndarray:
        return solve_triangular(self._factor.T, own)

    def fit(self, sums: np.ndarray, least: float) -> Fit:
        """From what `project` gives for white traces.

        Raises LinAlgError where the noise has less than the `least` share of some direction's variance.
        """
        explained, rows = np.vstack(self._solved(sums)), len(self.own[0].codes)
        samples = explained.shape[1]
        axes, energies = _principal_axes(explained, NEGLIGIBLE * rows)
        if rows - energies.max(initial=0) < least * rows:
            raise np.linalg.LinAlgError
        axes *= np.sqrt((self.freedom - samples - 1) / (rows - energies))[:, None]
        slopes = self._slopes(explained[-len(self._factor) :] @ axes.T)
        return Fit(self.standardised(slopes), axes, samples, self.freedom)

    def standardised(self, slopes: np.ndarray) -> list[Coefficients]:
        """From the characters of all own values x dimensions of white noise."""
        parts = zip(self._scales, np.split(slopes, self._ends), strict=True)
        return [Coefficients(scale @ own, unit) for (scale, unit), own in parts]

    @functools.cached_property
    def _scales(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """They are upper triangular, so that no linear leak shows among the higher characters."""
        covariance = cho_solve((self._factor, True), np.eye(len(self._factor)))
        blocks = (covariance[np.ix_(own, own)] for own in np.split(np.arange(len(covariance)), self._ends))
        scales = [cholesky(np.linalg.inv(block)) for block in blocks]
        return [(scale, characters(len(scale) + 1) @ np.linalg.inv(scale)) for scale in scales]

    def subtract(self, traces: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
        """Leaves the residuals of these `rows` of centred `traces`. `sums` is what `project` gives for all rows."""
        revealed, own = self._solved(sums)
        slopes = self._slopes(own)
        parts = zip(self.own, np.split(slopes, self._ends), strict=True)
        means = [(value.basis(True) @ mine).astype(np.float32) for value, mine in parts]
        bases = [value.basis(False).astype(np.float32) for value in self.revealed]
        others = (self._root @ (revealed - self._across.T @ slopes)).astype(np.float32)
        for span in spans(len(rows), 1024):
            some, block = rows[span], traces[span]
            for value, table in zip(self.own, means, strict=True):
                block -= table.take(value.codes[some], axis=0)
            if bases:
                bits = [
                    basis.take(value.codes[some], axis=0)
                    for value, basis in zip(self.revealed, bases, strict=True)
                ]
                block -= np.hstack(bits) @ others
