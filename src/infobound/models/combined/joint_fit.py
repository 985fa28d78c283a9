"""One Gaussian model of several intermediates that are functions of one variable, or of a word too wide for classes.

`auto` reduces a trace to a few scores for each intermediate, or for a word's weight and bytes. These scores are
regressed on all the intermediates at once, so what they have in common counts once.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Matrix
from infobound.models.combined.leaks import Block, Classes, Leak
from infobound.models.storage import entries
from infobound.models.templates.auto.model import AutoTemplates
from infobound.runtime.jit import jit_fused
from infobound.statistics.bases import inverse_root

BYTE = 256
LEAST_NOISE = 1e-3  # The pieces' scores may be near-copies, whose differences would only be rounding.


class Member(NamedTuple):
    """An intermediate's `pieces`, and pieces x rows of their `labels`.

    values: first its own in each row, and then those that other unknowns would give with the row's public inputs.
    """

    pieces: Sequence[AutoTemplates]
    labels: Sequence[np.ndarray]
    values: np.ndarray

    def features(self) -> np.ndarray:
        """Bytes x their values x features: a narrow value's class centres, or a wide word's bits."""
        if len(self.pieces) == 1:
            centres = self.pieces[0].centres_.T
            return np.pad(centres, [(0, BYTE - len(centres)), (0, 0)])[None]
        size = len(self.pieces) - 1
        bits = np.arange(BYTE)[:, None] >> np.arange(8) & 1
        return np.kron(np.eye(size)[:, None], bits)


class _Solved(NamedTuple):
    """weights: take the scores to directions of unit noise. spread: the variance of the signal in each.

    centres: for each member, directions x bytes x what each value of the byte adds. offset: their mean sum.
    """

    weights: np.ndarray
    spread: np.ndarray
    centres: list[np.ndarray]
    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class JointFit(Leak, stored_as="JointFit"):
    """mean, covariance: of all the scores and then all the `features`. owners: each one's member, or -1 for none."""

    stored = entries("pieces", "features", "mean", "covariance", "owners", "rows")

    pieces: Sequence[AutoTemplates]
    features: Sequence[np.ndarray]
    mean: np.ndarray
    covariance: np.ndarray
    owners: np.ndarray
    rows: int

    @classmethod
    def of(cls, members: Sequence[Member], x: Matrix) -> "JointFit":
        pieces = [piece for each in members for piece in each.pieces]
        features = [each.features() for each in members]
        scores = np.concatenate([_scores(pieces, x.take(span).read_finite()) for span in x.chunks()])
        labels = (column for each in members for column in each.labels)
        expected = np.hstack([piece.centres_.T[own] for piece, own in zip(pieces, labels, strict=True)])
        # These traces flatter the scores. On fresh ones `auto` found a slope of 1 on its centres, and unit noise.
        expected -= expected.mean(axis=0)
        fitted, squares = (expected * scores).sum(axis=0), np.square(expected).sum(axis=0)
        shrunk = (scores - scores.mean(axis=0)) * np.divide(
            squares, fitted, np.zeros_like(fitted), where=fitted > 0
        )
        missing = np.maximum(1 - (shrunk - expected).var(axis=0), 0)
        values = varying = _looked_up(features, [each.values[0] for each in members])
        if draws := len(members[0].values) - 1:
            # Other samples may follow the public inputs too, so only what the unknown adds may set the slopes.
            others = zip(*(each.values[1:] for each in members), strict=True)
            varying = values - sum(_looked_up(features, each) for each in others) / draws
            slopes = np.linalg.lstsq(varying.T @ (values - values.mean(axis=0)), varying.T @ shrunk, 1e-9)[0]
            shrunk += (varying - values) @ slopes
        covariance, own = np.cov(np.hstack([shrunk, varying]).T), np.arange(scores.shape[1])
        covariance[own, own] += missing
        widths = [sum(len(piece.centres_) for piece in each.pieces) for each in members]
        owners = np.repeat(np.tile(np.arange(len(members)), 2), widths + [own.shape[2] for own in features])
        return cls(pieces, features, np.hstack([scores, values]).mean(axis=0), covariance, owners, len(x))

    @property
    def parts(self) -> Sequence[Classes]:
        return list(map(Classes, self.pieces))

    def without(self, place: int) -> "JointFit":
        return replace(self, owners=np.where(self.owners == place, -1, self.owners))

    @functools.cached_property
    def _solved(self) -> _Solved:
        used, count = self.owners >= 0, sum(len(piece.centres_) for piece in self.pieces)
        covariance = self.covariance * np.outer(used, used)
        basis = inverse_root(covariance[count:, count:])
        effects = basis.T @ covariance[count:, :count]
        white = inverse_root(covariance[:count, :count] - effects.T @ effects + LEAST_NOISE * np.eye(count))
        spread, axes = np.linalg.eigh((effects @ white).T @ effects @ white)
        kept = self.rows * spread > chdtri(len(used), DIAGNOSTIC_LEVEL)
        weights = (white @ axes[:, kept]).T
        slopes = weights @ effects.T @ basis.T
        ends = np.cumsum([own.shape[2] for own in self.features])
        centres = [
            np.einsum("df,bvf->dbv", own, features, order="C")
            for own, features in zip(np.split(slopes, ends[:-1], axis=1), self.features, strict=True)
        ]
        return _Solved(weights, spread[kept], centres, slopes @ self.mean[count:])

    def log_ratios(self, block: Block, values: Sequence[np.ndarray]) -> np.ndarray:
        weights, spread, centres, offset = self._solved
        scores = weights @ (_scores(self.pieces, block.x) - self.mean[: weights.shape[1]]).T
        marginal = (scores**2 / (1 + spread[:, None]) + np.log1p(spread[:, None])).sum(axis=0) / 2
        words = np.empty((len(values), max(map(len, values)), len(block.x)), np.int64)
        for word, own in zip(words, values, strict=True):
            word[:] = own
        places = np.array(
            [(member, 8 * byte) for member, own in enumerate(centres) for byte in range(own.shape[1])]
        )
        distances = _distances(words, places, np.concatenate(centres, axis=1), scores + offset[:, None])
        return np.maximum(marginal - distances, -np.log(self.rows), out=distances)


def _looked_up(features: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> np.ndarray:
    return np.hstack(
        [
            sum(table.take(words >> 8 * byte & 255, axis=0) for byte, table in enumerate(own))
            for own, words in zip(features, values, strict=True)
        ]
    )


def _scores(pieces: Sequence[AutoTemplates], x: np.ndarray) -> np.ndarray:
    return np.hstack([piece.project(x) for piece in pieces])


@jit_fused
def _distances(words: np.ndarray, places: np.ndarray, centres: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Half the squared distance of the scores from each candidate's mean. `places` has each byte's word and shift."""
    _, candidates, traces = words.shape
    distances, residuals = np.zeros((candidates, traces)), np.empty(traces)
    codes = np.empty((len(places), traces), np.uint8)
    for candidate in range(candidates):
        for byte in range(len(places)):
            word, shift = words[places[byte, 0], candidate], places[byte, 1]
            for trace in range(traces):
                codes[byte, trace] = word[trace] >> shift
        for direction in range(len(centres)):
            for trace in range(traces):
                residuals[trace] = scores[direction, trace]
            for byte in range(len(places)):
                table, own = centres[direction, byte], codes[byte]
                for trace in range(traces):
                    residuals[trace] -= table[own[trace]]
            for trace in range(traces):
                distances[candidate, trace] += residuals[trace] ** 2 / 2
    return distances
