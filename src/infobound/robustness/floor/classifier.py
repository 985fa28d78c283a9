"""The optimal classifier: a model that predicts anywhere, and attains the floor on the floor's own points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.loading.load import load
from infobound.data.matrix import as_matrix
from infobound.data.sources import is_source
from infobound.errors import DataError
from infobound.robustness.points import Points, group_numbers
from infobound.robustness.threats.norm import Distances
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import ordered_map, spans

PAIRS_PER_TASK = 1 << 21


class OptimalClassifier:
    """Gives each class at least the largest q among its points whose balls hold the input.

    Any such classifier attains an exact floor. Most new inputs lie in no ball, so what is left free follows
    the inverse squared distance to each class's nearest point, which is never 0 or 1. It is optimal on the
    sample, and claims nothing about fresh data.

    Inputs are rows in the data's own units, before any scale. One that rounding has put just outside a ball
    counts as inside, unless the balls would then demand more than probability 1.
    """

    def __init__(self, points: Points, threat: Threat, q: np.ndarray) -> None:
        self.classes_, self.n_features_in_ = points.classes, points.x.shape[1]
        self._given, self._coordinates = points, threat.coordinates(points)
        self._norm, self._q = threat.norm.in_coordinates, np.minimum(q, 1)
        self._starts = np.cumsum(points.counts) - points.counts
        places, radius = (
            self._coordinates.points.x.astype(np.float64),
            self._coordinates.reach_of_one(threat.epsilon),
        )
        self._centre, self._unit = np.zeros(places.shape[1]), 1.0
        if self._norm.is_length:
            self._centre = places.mean(axis=0)
            self._unit = max(np.abs(places - self._centre).max(), radius) or 1.0
        self._radius, self._points = radius / self._unit, (places - self._centre) / self._unit

    def predict_proba(self, x: Any) -> np.ndarray:
        """Rows x classes, for an array or, where columns of text are fixed, a `Dataset` or a DataFrame."""
        named = self._given.columns and (*self._given.columns, *self._given.text)
        data = load(x, x=named or None, axis="rows") if is_source(x) else x
        matrix, text = (data.x, data.text) if isinstance(data, Dataset) else (as_matrix(x), {})
        if missing := [name for name in self._given.text if name not in text]:
            raise DataError(
                f"The inputs lack the column '{missing[0]}'. Give a Dataset or a DataFrame with it."
            )
        if matrix.shape[1] != self.n_features_in_:
            raise DataError(f"Each input must have {self.n_features_in_:,} values, not {matrix.shape[1]:,}.")

        distances_to = self._norm.distances_to(self._points, self._radius)

        def block(rows: slice) -> np.ndarray:
            values = matrix.take(rows).read_finite()
            return self._probabilities(values, self._agreeing(values, text, rows), distances_to)

        blocks = spans(len(matrix), max(1, PAIRS_PER_TASK // len(self._q)))
        return np.concatenate([np.empty((0, len(self.classes_))), *ordered_map(block, blocks, local=True)])

    def predict(self, x: Any) -> np.ndarray:
        """The most probable class. A tie goes to the first, which attains the error floor of two classes."""
        return self.classes_[np.round(self.predict_proba(x), 12).argmax(axis=1)]

    def _agreeing(self, values: np.ndarray, text: Mapping[str, np.ndarray], rows: slice) -> np.ndarray | bool:
        """Inputs x points: whether they agree in the fixed features."""
        given = self._given
        if given.groups is None:
            return True
        fixed = np.concatenate([given.x[:, given.fixed], given.stored(values[:, given.fixed])])
        words = (np.concatenate([cells, text[name][rows].astype(str)]) for name, cells in given.text.items())
        groups = group_numbers(fixed, words)
        return groups[len(given) :, None] == groups[: len(given)]

    def _probabilities(
        self, values: np.ndarray, agreeing: np.ndarray | bool, distances_to: Distances
    ) -> np.ndarray:
        inputs = self._coordinates.of(self._given.stored(values))
        rounding = np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps
        centred = (inputs - self._centre) / self._unit
        sizes = self._norm.size(inputs / self._unit)[:, None]
        strict = self._radius + 1e-15 * (sizes + self._norm.size(centred)[:, None] + 4 * self._radius)
        strict += self._coordinates.error / self._unit
        loose = strict + 2 * rounding * sizes + 1e-12 * self._radius
        distances = distances_to(centred, loose)
        least = self._by_class(np.maximum, np.where(agreeing & (distances <= loose), self._q, 0))
        crowded = least.sum(axis=1) > 1 + 1e-9
        least[crowded] = self._by_class(
            np.maximum, np.where(agreeing & (distances <= strict), self._q, 0)[crowded]
        )
        nearest = self._by_class(np.minimum, distances)
        preferred = (nearest / nearest.max(axis=1, keepdims=True).clip(1e-300) + 1e-3) ** -2.0
        return _raise_to(preferred, least)

    def _by_class(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values, self._starts, axis=1)


def _raise_to(preferred: np.ndarray, least: np.ndarray) -> np.ndarray:
    """max(least, t * preferred), with the t that makes each row sum to 1. For two classes this is a clamp."""
    order = np.argsort(-least / preferred, axis=1)
    fixed, free = (np.take_along_axis(values, order, axis=1) for values in (least, preferred))
    factors = (1 - (fixed.cumsum(axis=1) - fixed)) / free[:, ::-1].cumsum(axis=1)[:, ::-1]
    raised = np.maximum(least, factors.min(axis=1, keepdims=True) * preferred)
    return raised / raised.sum(axis=1, keepdims=True)
