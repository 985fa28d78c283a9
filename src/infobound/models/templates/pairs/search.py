"""The products of two or three columns that depend on the label, for each subset of the groups of rows."""

import functools
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from infobound.data.matrix import Matrix
from infobound.models.templates.pairs.kernels import passing, weighted_products
from infobound.models.templates.pairs.residuals import Residuals, dependence
from infobound.models.templates.pairs.scope import LEAST_ROWS, Level, levels
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.bases import MAX_FREE_CLASSES, class_weights
from infobound.statistics.blocks import by_loudness, spread_out, standardised
from infobound.statistics.contrasts import contrasts
from infobound.statistics.labelled import Labelled
from infobound.statistics.subsets import GROUPS

MAX_TERMS = 256
BAND = 256
SCAN_MARGIN = 2.5  # Standard errors. The scan misses under 1% of the pairs that would just have passed.
ABSENT = -1  # The third factor of a pair.
FALSE_TERMS = 0.05  # How many terms chance alone lets through, on average.
RIVAL = 2 / 3  # Labels that explain this much of what others do may be the cause of both.


class Found(NamedTuple):
    """Terms x factors of columns or blocks, and each term's normal score."""

    terms: np.ndarray
    scores: np.ndarray

    @classmethod
    def best(cls, found: Sequence["Found"]) -> "Found":
        """Each term once, best first."""
        terms, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(-scores, kind="stable")
        kept = order[np.sort(np.unique(terms[order], axis=0, return_index=True)[1])][:MAX_TERMS]
        return cls(terms[kept], scores[kept])

    def above(self, threshold: float) -> "Found":
        return Found(self.terms[self.scores > threshold], self.scores[self.scores > threshold])

    def comparable(self, rows: int) -> "Found":
        terms = np.full((len(self.terms), 3), ABSENT)
        terms[:, : self.terms.shape[1]] = self.terms
        return Found(terms, self.scores / math.sqrt(rows))


def threshold(level: Level, searches: int) -> float:
    """The score that a term of this level needs, in one of so many `searches`."""
    tests = (
        math.comb(level.kept + 1, 2) + math.comb(level.shortlist + 1, 2) + math.comb(level.shortlist + 2, 3)
    )
    return -NormalDist().inv_cdf(FALSE_TERMS / searches / (2 * tests))


class _Weighted:
    """Each group's rows, and the centred weights of their residuals. With few traces, one weight is one class."""

    def __init__(self, values: np.ndarray, traces: Labelled, groups: np.ndarray, members: np.ndarray) -> None:
        codes, weights = traces.codes, class_weights(traces.classes)
        if len(codes) < 2 * GROUPS * len(weights):
            weights, merged = np.unique(weights, return_inverse=True)
            codes = merged[codes]
        self.values, self.codes, self.classes, self.members = values, codes, len(weights), members
        self.rows = [np.flatnonzero(groups == group) for group in range(GROUPS)]
        self.ordered = [contrasts(values, codes, rows, np.arange(0))[1] for rows in self.rows]
        own = [weights[each] for each in self.ordered]
        self.weights = [(each - each.sum() / max(1, len(each))).astype(np.float32) for each in own]
        spreads = np.sqrt(np.maximum(members @ [each @ each for each in self.weights], 1e-30))
        self.scaled = (members / spreads[:, None]).astype(np.float32)

    @functools.cached_property
    def parts(self) -> list[Residuals]:
        return [Residuals.of(self.values, self.codes, rows) for rows in self.rows]

    def _telling(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of extreme weight, if they hold most of the evidence. Of a byte's, 29% of the rows hold 78%."""
        weights, rows = self.weights[group], self.rows[group]
        extreme = weights**2 > 0.6 * (weights @ weights) / max(1, len(weights))
        kept = weights[extreme] - weights[extreme].sum() / np.float32(max(1, extreme.sum()))
        if kept @ kept > 0.7 * (weights @ weights):
            weights, rows = kept, rows[np.isin(self.codes[rows], self.ordered[group][extreme])]
        return Residuals.of(self.values, self.codes, rows).values, weights

    def pairs(self, least: float) -> list[Found]:
        """Those whose product follows the weight. The scan only proposes them, so it takes the rows that tell most."""
        parts, kept = zip(*map(self._telling, range(GROUPS)), strict=True)
        energies = np.array([[each @ each for each in own] for own in (kept, self.weights)]) + 1e-30
        scaled = (self.members / np.sqrt(self.members @ energies[0])[:, None]).astype(np.float32)
        share = min(1, energies[0].sum() / energies[1].sum())
        proposed = least * math.sqrt(share) - SCAN_MARGIN * math.sqrt(1 - share)

        def scan(band: slice) -> list[Found]:
            sums = np.empty((GROUPS, band.stop - band.start, band.stop), np.float32)
            for into, values, weights in zip(sums, parts, kept, strict=True):
                np.matmul((values[:, band] * weights[:, None]).T, values[:, : band.stop], out=into)
            places = np.flatnonzero(passing(flat := sums.reshape(GROUPS, -1), scaled, proposed))
            first, second = np.divmod(places, band.stop)
            terms, lower = np.column_stack([first + band.start, second]), second <= first + band.start
            found = (
                Found(terms[lower], each).above(proposed) for each in np.abs(scaled @ flat[:, places[lower]])
            )
            return list(map(_leading, found))

        bands = spans(self.values.shape[1], BAND)[::-1]
        scanned = zip(*ordered_map(scan, bands, "Searching pairs", local=True), strict=True)
        return self._confirmed(
            [Found(*map(np.concatenate, zip(*each, strict=True))) for each in scanned], least
        )

    def triples(self, least: float) -> list[Found]:
        """Those whose product follows the weight."""
        first, second = np.tril_indices(width := self.values.shape[1])
        pair, third = np.nonzero(second[:, None] >= np.arange(width))
        sums = [
            (part.products() @ (part.values * weights[:, None]))[pair, third]
            for part, weights in zip(self.parts, self.weights, strict=True)
        ]
        terms = np.column_stack([first[pair], second[pair], third])
        return self._confirmed(
            [Found(terms, each).above(least) for each in np.abs(self.scaled @ sums)], least
        )

    def _confirmed(self, scanned: Sequence[Found], least: float) -> list[Found]:
        """A scan takes a product to have unit variance. Those of correlated or heavy-tailed samples have more."""
        leading = [_leading(each).terms for each in scanned]
        terms, places = np.unique(np.concatenate(leading), axis=0, return_inverse=True)
        used, factors = np.unique(terms, return_inverse=True)
        parts = (contrasts(self.values, self.codes, rows, used)[0] for rows in self.rows)
        sums, squares = np.stack(
            [weighted_products(*each, factors) for each in zip(parts, self.weights, strict=True)], 1
        )
        scores = np.abs(self.members @ sums) / np.sqrt(self.members @ squares + 1e-30)
        owners = np.split(places.ravel(), np.cumsum(list(map(len, leading)))[:-1])
        return [Found(terms[own], each[own]).above(least) for own, each in zip(owners, scores, strict=True)]


def _leading(found: Found) -> Found:
    order = np.argsort(-found.scores, kind="stable")[: 4 * MAX_TERMS]
    return Found(found.terms[order], found.scores[order])


def _dependent(
    parts: Sequence[Residuals], members: np.ndarray, rivals: Iterable[Sequence[Residuals]], least: float
) -> list[Found]:
    """The pairs whose product differs between the classes in any way, and far more than between any rival's."""
    own, pairs = dependence(parts, members), np.column_stack(np.tril_indices(parts[0].values.shape[1]))
    scores = own.scores
    for rival in rivals if scores.max() > least else ():
        scores[dependence(rival, members).excess > RIVAL * own.excess] = 0
    return [Found(pairs, each).above(least) for each in scores]


def search(
    values: np.ndarray, level: Level, traces: Labelled, groups: np.ndarray, members: np.ndarray, least: float
) -> list[Found]:
    """For each subset, the pairs and the triples that score at `least` so much on its own rows.

    values: rows x columns, loudest first. The scores come back for one row, so that those of any searches compare.
    """
    pairs = _Weighted(values, traces, groups, members).pairs(least)
    some = spread_out(len(values), level.shortlist_rows)
    values, traces, groups = values[some, : level.shortlist], traces.take(some), groups[some]
    short = _Weighted(values, traces, groups, members)
    searches = [(pairs, level.rows), (short.triples(least), len(some))]
    if 2 < short.classes <= MAX_FREE_CLASSES:
        # Under few keys, whatever the public input leaks differs between the classes too.
        rivals = (
            [Residuals.of(values, word, np.flatnonzero(groups == group)) for group in range(GROUPS)]
            for word in (() if traces.public is None else traces.public.words.T)
        )
        searches.append((_dependent(short.parts, members, rivals, least), len(some)))
    alike = ([each.comparable(rows) for each in found] for found, rows in searches)
    return list(map(Found.best, zip(*alike, strict=True)))


def hidden_beyond_weight(x: Matrix, words: Sequence[np.ndarray], inputs: Sequence[np.ndarray]) -> list[bool]:
    """For each byte, whether some loud pair depends on it far more than on its weight or on its public `inputs`.

    That is so where the shares are added. `inputs` are rows x bytes, with no bytes where the keys vary.
    """
    if len(x) < LEAST_ROWS:
        return [False] * len(words)
    level = levels(*x.shape)[0]
    some, everything = spread_out(len(x), level.shortlist_rows), np.ones((1, 1), bool)
    values = standardised(x.take(some), by_loudness(x, 1)[: level.shortlist])
    least = -NormalDist().inv_cdf(FALSE_TERMS / (len(words) * math.comb(level.shortlist + 1, 2)))

    def is_hidden(place: int) -> bool:
        word, rows = words[place][some], np.arange(len(some))
        others = np.bitwise_count(word), *inputs[place][some].T
        rivals = ([Residuals.of(values, codes, rows)] for codes in others)
        return len(_dependent([Residuals.of(values, word, rows)], everything, rivals, least)[0].terms) > 0

    return list(ordered_map(is_hidden, range(len(words)), local=True))
