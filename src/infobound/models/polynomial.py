"""Logits that are polynomials in the samples: every template and every logistic regression."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from infobound.errors import DataError
from infobound.models.storage import Storable, entries
from infobound.runtime.jit import inner, jit, read_only
from infobound.runtime.products import product

MAX_FEATURES = 10_000
NARROW = 64


@dataclass(frozen=True, eq=False)
class Features(Storable, stored_as="Features"):
    """The constant 1, the coordinates `rotation @ ((x - mean) * scale)`, and products of these.

    Each row of `terms` adds the product of two earlier features.
    """

    mean: np.ndarray
    scale: np.ndarray
    rotation: np.ndarray | None = None
    terms: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.intp))

    stored = entries("mean", "scale", "rotation", "terms")

    def __len__(self) -> int:
        return 1 + len(self.mean if self.rotation is None else self.rotation) + len(self.terms)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The kernels trust these shapes and positions, and a file may be damaged."""
        features = super().from_state(state)
        terms = features.terms
        outside = (terms < 0) | (terms >= len(features))
        if features.mean.shape != features.scale.shape or terms.shape[1:] != (2,) or outside.any():
            raise DataError("its features do not fit together")
        return features

    def __call__(self, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Features x rows. Rows far outside the training range come in float64 whatever `dtype` asks."""
        if x.shape[1] != len(self.mean):
            raise DataError(f"The model takes {len(self.mean):,} samples, not {x.shape[1]:,}.")
        shape, kind = (1 + len(self.mean), len(x)), dtype if self.rotation is None else np.float64
        # Wide rows vectorise as they lie. Narrow ones do so only when turned, which also suits the products.
        narrow = len(self.mean) <= NARROW
        standard: np.ndarray = np.empty(shape, kind, "C" if narrow else "F")
        squares = (
            _standardise_columns(read_only(x), self.mean, self.scale, standard)
            if narrow
            else _standardise_rows(x, self.mean, self.scale, standard.T)
        )
        if squares > 100 * standard.size and dtype != np.float64:
            return self(x)
        if self.rotation is None and len(self.terms) == 0:
            return standard
        features: np.ndarray = np.empty((len(self), len(x)), dtype)
        features[0] = 1
        features[1 : len(self) - len(self.terms)] = (
            standard[1:] if self.rotation is None else self.rotation @ standard[1:]
        )
        if len(self.terms):
            multiply_terms(features, self.terms)
        return features


@inner
def _total(values: np.ndarray) -> float:
    """Numba's own sum takes half a second to compile."""
    total = 0.0
    for value in values:
        total += value
    return total


@jit
def _standardise_columns(x: np.ndarray, mean: np.ndarray, scale: np.ndarray, standard: np.ndarray) -> float:
    """Fill samples x rows `standard`, after a row of ones, and return its sum of squares."""
    line, squares, flat, stride = np.empty(256, x.dtype), np.zeros(256), x.reshape(-1), np.uint64(len(mean))
    for top in range(0, len(x), 256):
        height = min(256, len(x) - top)
        for column in range(len(mean)):
            target, centre, factor = standard[column + 1, top:], mean[column], scale[column]
            for row in range(height):  # Unsigned positions need no check for counting from the end.
                line[row] = flat[np.uint64(top + row) * stride + np.uint64(column)]
            for row in range(height):
                value = (line[row] - centre) * factor
                target[row] = value
                squares[row] += value * value
    for row in range(len(x)):
        standard[0, row] = 1
    return _total(squares)


@jit
def _standardise_rows(x: np.ndarray, mean: np.ndarray, scale: np.ndarray, standard: np.ndarray) -> float:
    """The same for rows x samples."""
    squares = np.zeros(len(mean))
    for row in range(len(x)):
        standard[row, 0] = 1
        source, target = x[row], standard[row, 1:]
        for column in range(len(mean)):
            value = (source[column] - mean[column]) * scale[column]
            target[column] = value
            squares[column] += value * value
    return _total(squares)


@jit
def multiply_terms(features: np.ndarray, terms: np.ndarray) -> None:
    """Fill the last rows of features x rows, each with the product of the two rows that its term names."""
    first = len(features) - len(terms)
    for term in range(len(terms)):
        left, right, target = features[terms[term, 0]], features[terms[term, 1]], features[first + term]
        for row in range(len(target)):
            target[row] = left[row] * right[row]


def check_feature_count(coordinates: int, degree: int) -> None:
    # The cap on the degree changes no verdict and keeps the arithmetic quick.
    if math.comb(coordinates + min(degree, MAX_FEATURES), coordinates) > MAX_FEATURES:
        raise DataError(
            f"A polynomial of degree {degree} in {coordinates:,} samples has more than {MAX_FEATURES:,} terms, "
            "which is the limit. Lower the degree, or choose fewer samples with --poi or --samples."
        )


def monomials(coordinates: int, degree: int) -> np.ndarray:
    """The terms of every monomial of degree 2 to `degree`. Degree 2 comes in the order of `np.triu_indices`."""
    terms: list[tuple[int, int]] = []
    previous = [
        (variable, variable) for variable in range(1, coordinates + 1)
    ]  # Feature, and its last factor.
    for _ in range(degree - 1):
        added = [(feature, factor) for feature, last in previous for factor in range(last, coordinates + 1)]
        first = 1 + coordinates + len(terms)
        previous = [(first + index, factor) for index, (_, factor) in enumerate(added)]
        terms += added
    return np.array(terms, np.intp).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Polynomial(Storable, stored_as="Polynomial"):
    """Classes x features of weights, fitted to `rows` traces."""

    features: Features
    weights: np.ndarray
    rows: int

    stored = entries("features", "weights", "rows")

    @functools.cached_property
    def working_weights(self) -> np.ndarray:
        """In float32 where the job is large and no large terms cancel, so that the mean score moves < 1e-6 bit."""
        large = self.rows * self.weights.size > 2e7
        return (
            self.weights.astype(np.float32)
            if large and np.linalg.norm(self.weights, axis=1).max() < 200
            else self.weights
        )

    def logits(self, x: np.ndarray) -> np.ndarray:
        features = self.features(x, self.working_weights.dtype.type)
        return product(self.weights if features.dtype == np.float64 else self.working_weights, features).T
