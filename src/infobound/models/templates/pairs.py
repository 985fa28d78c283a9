"""The attacker on unknown masks: templates on the centred products of the pairs of samples that leak together."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.transforms import Transformed
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.storage import entries
from infobound.models.templates.auto.model import AutoTemplates
from infobound.models.templates.self_tuning import SelfTuning
from infobound.runtime.parallel import ordered_map, spans
from infobound.runtime.progress import track
from infobound.statistics.bases import class_weights
from infobound.statistics.labelled import Labelled
from infobound.statistics.subsets import GROUPS, as_rows

STRONG = 0.25  # Of the entropy. Below this much first-order leakage, a mask may be hiding more.
MAX_SAMPLES = 6000
MAX_PAIRS = 256
LEAST_ROWS = 200
SEARCH_OPERATIONS, SEARCH_VALUES, SEARCH_ROWS = 1e11, 1 << 25, 200_000
BAND = 256
FALSE_PAIRS = 0.05  # How many pairs chance alone lets through, on average.


def searched_rows(rows: int, samples: int) -> int:
    """How many traces the search for pairs reads. It costs their number times the square of the samples."""
    return int(min(rows, SEARCH_ROWS, SEARCH_OPERATIONS // samples**2, SEARCH_VALUES // samples))


class PairTemplates(SelfTuning, stored_as="PairTemplates"):
    """Second-order leakage, with no knowledge of the masks.

    It tests every pair of up to 6,000 samples for a product that follows the label's weight, keeps up to 256 that
    stand out from chance, and gives their products to `AutoTemplates`. Without any such pair it is the prior.

    >>> traces = ib.Simulation(bits=2, shares=2, snr=10, noise_samples=30).sample(3000)
    >>> ib.PairTemplates().fit(traces.x, traces.y).choices()
    {'pairs': 1}
    """

    order = 2
    stored = Model.stored | entries("pairs_", "mean_", "fitted_")

    pairs_: np.ndarray
    mean_: np.ndarray
    fitted_: Model | None

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        return cls() if name == "pairs" else None

    @property
    def name(self) -> str:
        return "pairs"

    def learn_together(self, targets: Sequence[Labelled], folds: bool) -> list[list[Self]]:
        (rows, samples), groups = targets[0].x.shape, targets[0].groups()
        if samples > MAX_SAMPLES:
            raise DataError(
                f"Pairs are searched among {MAX_SAMPLES:,} samples at most, not {samples:,}. Use --samples."
            )
        members = ~np.eye(GROUPS + 1, GROUPS, dtype=bool)[0 if folds else -1 :]
        some = np.arange(count := searched_rows(rows, samples)) * rows // count
        mean, values = _standardised(targets[0].x.take(some))

        found = [
            _search(values, traces.take(some), groups[some], members)
            for traces in track(targets, "Masked targets", len(targets))
        ]
        del values
        used = np.unique(np.concatenate([pairs for each in found for pairs in each]))
        x = targets[0].x.take_columns(used).gathered() if len(used) else targets[0].x

        return [
            [
                self._on(
                    traces, pairs, mean, x.take_columns(used.searchsorted(np.unique(pairs))), inside[groups]
                )
                for pairs, inside in zip(each, members, strict=True)
            ]
            for traces, each in zip(track(targets, "Fitting pairs", len(targets)), found, strict=True)
        ]

    def _on(self, traces: Labelled, pairs: np.ndarray, mean: np.ndarray, x: Matrix, rows: np.ndarray) -> Self:
        """`x` holds the samples of the `pairs`, in rising order."""
        model = self.clone()
        model._begin(traces)
        model.pairs_, model.mean_, model.fitted_ = pairs, mean[pairs], None
        if len(pairs):
            places = np.unique(pairs, return_inverse=True)[1]
            own = replace(traces, x=x, public=None).take(as_rows(rows))
            products = functools.partial(_products, places.reshape(-1, 2), model.mean_)
            x = Transformed(own.x, products, len(pairs)).gathered()
            model.fitted_ = AutoTemplates().learn(replace(own, x=x))
        return model

    def main_terms(self) -> np.ndarray:
        return self.pairs_

    def choices(self) -> dict[str, Any]:
        return {"pairs": len(self.pairs_)}

    def logits(self, x: np.ndarray) -> np.ndarray:
        if self.fitted_ is None:
            return np.tile(np.log(self.prior_), (len(x), 1))
        return self.fitted_.logits(_products(self.pairs_, self.mean_, x))


def _products(pairs: np.ndarray, mean: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (x.take(pairs[:, 0], axis=1) - mean[:, 0]) * (x.take(pairs[:, 1], axis=1) - mean[:, 1])


def _standardised(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The samples' means, which know no label; and their values about those, in float32 and of unit variance."""
    origin = x.take(slice(64)).read_finite().astype(np.float64).mean(axis=0)
    values, chunks = np.empty(x.shape, np.float32), spans(len(x), min(x.rows_a_read(), 1024))
    for span in chunks:
        np.subtract(x.take(span).read_finite(), origin, out=values[span], casting="same_kind")
    mean = values.mean(axis=0, dtype=np.float64)
    values -= mean.astype(np.float32)
    values /= np.maximum(values.max(axis=0), 1e-30)
    values /= np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values) / len(x)), 1e-30)
    return origin + mean, values


def _residuals(values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One group's traces less their class means, so that no first-order leak shows; and its centred weights.

    With few traces, the classes of one weight share a mean.
    """
    alike = codes if len(codes) >= 2 * len(weights) else weights[codes]
    for value in np.unique(alike):
        rows = np.flatnonzero(alike == value)
        own = values[rows]
        values[rows] = own - own.mean(axis=0)
    return values, (weights[codes] - (weights[codes].mean() if len(codes) else 0)).astype(np.float32)


def _search(
    values: np.ndarray, traces: Labelled, groups: np.ndarray, members: np.ndarray
) -> list[np.ndarray]:
    """For each subset of the groups, the pairs that stand out on its own rows, best first."""
    samples, weights = values.shape[1], class_weights(traces.classes)
    if len(values) < LEAST_ROWS:
        return [np.empty((0, 2), np.intp) for _ in members]
    parts = [
        _residuals(values[groups == group], traces.codes[groups == group], weights) for group in range(GROUPS)
    ]
    threshold = -NormalDist().inv_cdf(FALSE_PAIRS / (samples * (samples + 1)))
    spreads = np.sqrt(np.maximum(members @ [centred @ centred for _, centred in parts], 1e-30))
    scaled = (members / spreads[:, None]).astype(np.float32)

    def scan(band: slice) -> list[np.ndarray]:
        sums = np.empty((GROUPS, band.stop - band.start, band.stop), np.float32)
        for into, (x, centred) in zip(sums, parts, strict=True):
            np.matmul((x[:, band] * centred[:, None]).T, x[:, : band.stop], out=into)
        found = []
        for scores in np.abs(scaled @ sums.reshape(GROUPS, -1)):
            first, second = np.divmod(places := np.flatnonzero(scores > threshold), band.stop)
            found.append(
                np.column_stack([first + band.start, second, scores[places]])[second <= first + band.start]
            )
        return [_best(each, 4 * MAX_PAIRS) for each in found]

    scanned = zip(*ordered_map(scan, spans(samples, BAND)[::-1], "Searching pairs", local=True), strict=True)
    return [
        _confirmed(_best(np.concatenate(found), 4 * MAX_PAIRS), np.flatnonzero(inside), parts, threshold)
        for found, inside in zip(scanned, members, strict=True)
    ]


def _best(scored: np.ndarray, count: int) -> np.ndarray:
    return scored[np.argsort(-scored[:, 2], kind="stable")[:count]]


def _confirmed(
    scored: np.ndarray, groups: np.ndarray, parts: Sequence[tuple[np.ndarray, np.ndarray]], threshold: float
) -> np.ndarray:
    """The scan takes a product to have unit variance. Those of correlated or heavy-tailed samples have more."""
    pairs, sums, squares = scored[:, :2].astype(np.intp), np.zeros(len(scored)), np.full(len(scored), 1e-30)
    for x, centred in (parts[group] for group in groups if len(pairs)):
        for span in spans(len(x), 1024):
            products = x[span].take(pairs[:, 0], axis=1) * x[span].take(pairs[:, 1], axis=1)
            products -= products.mean(axis=0)
            sums += centred[span] @ products
            squares += centred[span] ** 2 @ np.square(products, out=products)
    scores = np.abs(sums) / np.sqrt(squares)
    return _best(np.column_stack([pairs, scores])[scores > threshold], MAX_PAIRS)[:, :2].astype(np.intp)
