"""Training a max-affine model on its own certificate, so that no attack has to be run."""

import functools
import math
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans2

from infobound.robustness.certified.max_affine.kernels import certified_gradient
from infobound.robustness.certified.max_affine.region import (
    Parameters,
    Standardised,
    piece_distances,
    piece_scores,
)
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.adam import Adam

BATCH_ROWS = 256
CHUNK_ROWS = 128
EPOCHS = 30
STEPS = (150, 1500)  # The least and the most, whatever the number of points.
RATE = 1.0  # Over the root of the number of steps.
WARM_UP = 0.9  # The share of the rate that is still held back shrinks by this at each step.
LINF_RATE = 3.0  # Its best weights are few and large.
SHARPNESS = 10.0  # The logits that a typical distance from a centre is worth at the start.
EFFORT = (4, 2)  # For each row and class: the rival pieces that are searched, and the mixing steps for each.
MOST_PIECES = 64
ALL_PIECES = 320
POINTS_A_PIECE = 40
CENTRE_ROUNDS = 8


def piece_count(counts: np.ndarray) -> int:
    """As many pieces a class as its points can support, and as stay quick."""
    return int(np.clip(min(counts.max() // POINTS_A_PIECE, ALL_PIECES // len(counts)), 2, MOST_PIECES))


def _centres(x: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """A few rounds of k-means. A centre that loses all its points stays where it was, which does no harm."""
    first = x[random.permutation(max(len(x), count))[:count] % len(x)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return kmeans2(x, first, CENTRE_ROUNDS, minit="matrix", check_finite=False)[0]


class PieceFit:
    """Adam on the certified loss, from a classifier that picks the nearest k-means centre.

    x: points x features, in units of x / scale. labels: from 0, with every class present.
    epochs: by default as many as fit a few seconds.
    """

    def __init__(
        self, x: np.ndarray, labels: np.ndarray, threat: Threat, pieces: int, epochs: int | None, seed: int
    ) -> None:
        self.data = data = Standardised.of(x, labels, threat, np.float32)
        self.random = np.random.default_rng([seed, pieces])
        self.batches = spans(len(x), math.ceil(len(x) / math.ceil(len(x) / BATCH_ROWS)))
        steps = np.clip(EPOCHS * len(self.batches), *STEPS)
        self.epochs = epochs or math.ceil(steps / len(self.batches))
        even = data.x / data.spreads
        centres = np.stack([_centres(even[labels == c], pieces, self.random) for c in range(len(data.prior))])
        self.weights = SHARPNESS * centres / data.spreads
        self.biases = (
            np.log(data.prior, dtype=np.float32)[:, None] - SHARPNESS * np.square(centres).sum(2) / 2
        )

    def parameters(self) -> Parameters:
        """Those of the model as it is now."""
        weights, biases = self.weights.astype(np.float64), self.biases.astype(np.float64)
        return weights / self.data.unit, biases, self.data.centre

    def _gradient(self, reach: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        x, labels = self.data.x[rows], self.data.labels[rows]
        scores = piece_scores(x, self.weights, self.biases)
        return certified_gradient(x, labels, self.weights, scores, reach, self.data.region, EFFORT)

    def run(self) -> Iterator[float]:
        """Train, and yield the mean objective after each epoch."""
        data, (_, _, budget, order) = self.data, self.data.region
        steps, unit = self.epochs * len(self.batches), SHARPNESS * (LINF_RATE if order == math.inf else 1)
        units = unit / math.sqrt(len(data.spreads)) / data.spreads  # Adam moves all its values equally fast.
        weights, biases = Adam(self.weights / units), Adam(self.biases)
        for _ in range(self.epochs):
            shuffled, total = self.random.permutation(len(data.x)), 0.0
            for batch in self.batches:
                if weights.steps % (2 if order == 2 else 16) == 0:  # They only rank the pieces.
                    gradient = functools.partial(
                        self._gradient, budget * piece_distances(self.weights, order)
                    )
                rows = shuffled[batch]
                parts = ordered_map(
                    gradient, [rows[part] for part in spans(len(rows), CHUNK_ROWS)], local=True
                )
                loss, by_weight, by_bias = (
                    functools.reduce(np.add, each) for each in zip(*parts, strict=True)
                )
                rate = RATE / math.sqrt(steps) * (1 + math.cos(math.pi * weights.steps / steps)) / 2
                rate *= 1 - WARM_UP ** (weights.steps + 1)
                weights.step(by_weight, rate)
                biases.step(by_bias, rate)
                np.multiply(weights.values, units, out=self.weights)
                total += loss
            yield total / len(data.x)
