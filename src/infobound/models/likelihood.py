"""The mean log-loss of a multinomial logistic regression, and the passes over the traces that it needs."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.loss import block_rows, softmax_in_place
from infobound.models.labelled import Labelled
from infobound.models.polynomial import Features, multiply_terms
from infobound.runtime.jit import jit_fused
from infobound.runtime.parallel import ordered_map
from infobound.runtime.products import product

CACHE_BYTES = 256 << 20
ROUGH_OPERATIONS = 2e7


@dataclass(frozen=True, eq=False)
class Block:
    """White features x rows, the same as rows x features times each row's weight, and the classes."""

    features: np.ndarray
    weighted: np.ndarray
    codes: np.ndarray
    memory: list[Any] | None = None  # The last weights, and their probabilities.

    def remembered(self, weights: np.ndarray, cutoff: float) -> np.ndarray:
        """`probabilities`, for a caller that asks again and again with one array, and changes nothing."""
        if self.memory is None:
            return self.probabilities(weights, cutoff)
        if not self.memory or self.memory[0] is not weights:
            self.memory.clear()
            self.memory.extend([weights, self.probabilities(weights, cutoff)])
        return self.memory[1]

    def probabilities(self, weights: np.ndarray, cutoff: float = 0) -> np.ndarray:
        """Classes x rows, with the wrong classes' probabilities below `cutoff` set to 0."""
        probabilities = product(weights, self.features)
        softmax_in_place(probabilities, self.codes)
        if cutoff:
            dropped = probabilities < cutoff
            dropped[self.codes, np.arange(len(self.codes))] = False
            probabilities[dropped] = 0
            probabilities /= probabilities.sum(axis=0)
        return probabilities


@dataclass(frozen=True, eq=False)
class _Design:
    """How to make blocks from traces. Small, so that it can travel to a worker with each task."""

    features: Features
    whitening: np.ndarray
    class_weights: np.ndarray
    rows: int

    def blocks(self, part: Labelled, dtype: type, remember: bool = False) -> Iterator[Block]:
        for values, codes in part.blocks(self.rows):
            features = (self.whitening @ self.features(values)).astype(dtype, copy=False)
            weighted = np.multiply(features.T, self.class_weights[codes, None], dtype=dtype, order="C")
            yield Block(features, weighted, codes, [] if remember else None)


def _add_up(terms: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
    return functools.reduce(lambda total, term: tuple(a + b for a, b in zip(total, term, strict=True)), terms)


def _sweep(
    term: Callable[[Block], tuple[Any, ...]], design: _Design, dtype: type, part: Any
) -> tuple[Any, ...]:
    return _add_up(map(term, part if isinstance(part, list) else design.blocks(part, dtype)))


class Likelihood:
    """The loss as a function of classes x features of weights, on features that `whitening` makes white."""

    def __init__(self, traces: Labelled, features: Features, whitening: np.ndarray) -> None:
        self.rows = len(traces)
        self.shape = len(traces.prior), len(whitening)
        classes, width = self.shape
        self._design = _Design(features, whitening, traces.class_weights(), block_rows(max(classes, width)))
        self._parts = traces.parts(4 * classes * (width + 16) + len(features) * width)
        # Search directions need little precision: the float64 passes correct them.
        self._rough: type = np.float32 if self.rows * classes * width > ROUGH_OPERATIONS else np.float64
        self._cached = self.rows * width * 24 <= CACHE_BYTES
        self._cache: dict[type, list[list[Block]]] = {}
        self._local = self._cached or not traces.x.stored
        (self.label_moments,) = self._mean(functools.partial(_label_moments, classes))

    def _mean(self, term: Callable[[Block], tuple[Any, ...]], dtype: type = np.float64) -> tuple[Any, ...]:
        design = self._design
        if self._cached and dtype not in self._cache:
            remember = self.rows * self.shape[0] * np.dtype(dtype).itemsize <= CACHE_BYTES // 2
            made = ordered_map(
                lambda part: list(design.blocks(part, dtype, remember)), self._parts, local=True
            )
            self._cache[dtype] = list(made)
        parts: list[Any] = self._cache.get(dtype, self._parts)
        totals = _add_up(
            ordered_map(functools.partial(_sweep, term, design, dtype), parts, local=self._local)
        )
        return tuple(np.asarray(total, np.float64) / self.rows for total in totals)

    def loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean log-loss in nats, and its gradient."""
        loss, moments = self._mean(functools.partial(_loss, weights))
        return float(loss), moments - self.label_moments

    def hessian(self, weights: np.ndarray, cutoff: float = 0) -> np.ndarray:
        classes, width = self.shape
        diagonal, outer = self._mean(functools.partial(_hessian, weights, cutoff))
        hessian = -outer.reshape(classes, width, classes, width)
        hessian[range(classes), :, range(classes), :] += diagonal.reshape(classes, width, width)
        return hessian.reshape(weights.size, weights.size)

    def gradient_covariance(self, weights: np.ndarray) -> np.ndarray:
        """The mean outer product of the rows' own gradients."""
        return self._mean(functools.partial(_gradient_products, weights))[0]

    def class_hessians(self, weights: np.ndarray, cutoff: float, full: bool) -> np.ndarray:
        """The Hessian's diagonal blocks, or just their diagonals."""
        classes, width = self.shape
        pairs = np.column_stack(np.triu_indices(width) if full else np.diag_indices(width))
        stride = int(np.clip(self.rows // (6 * classes * width), 1, 4))  # Some rows do for a preconditioner.
        term = functools.partial(_class_hessians, weights.astype(self._rough), cutoff, pairs, stride)
        (packed,) = self._mean(term, self._rough)
        if not full:
            return packed
        blocks = np.empty((classes, width, width))
        blocks[:, pairs[:, 0], pairs[:, 1]] = blocks[:, pairs[:, 1], pairs[:, 0]] = packed
        return blocks

    def hessian_operator(self, weights: np.ndarray, cutoff: float) -> Callable[[np.ndarray], np.ndarray]:
        """The product of the Hessian with a direction."""
        rough: np.ndarray = weights.astype(self._rough)

        def times(direction: np.ndarray) -> np.ndarray:
            size = np.abs(direction).max()  # Scaled to 1, so that float32 products do not turn subnormal.
            term = functools.partial(_hessian_times, rough, cutoff, (direction / size).astype(self._rough))
            (result,) = self._mean(term, self._rough)
            return size * (result - result.mean(axis=0))  # The rows sum to 0 but for rounding.

        return times

    def dual(self, weights: np.ndarray, cutoff: float, step: np.ndarray) -> tuple[float, np.ndarray, bool]:
        """For the probabilities A that follow from `step` to first order: their mean entropy, how far their
        moments are from the labels', and whether the step takes no probability more than half way to 0.
        """
        entropy, moments, vanishing = self._mean(functools.partial(_dual, weights, cutoff, step))
        return float(entropy), moments - self.label_moments, vanishing == 0


@jit_fused
def _add_by_class(rows: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[codes[row], column] += rows[row, column]


def _label_moments(classes: int, block: Block) -> tuple[np.ndarray]:
    moments = np.zeros((classes, len(block.features)))
    _add_by_class(block.weighted, block.codes, moments)
    return (moments,)


def _loss(weights: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
    probabilities = product(weights, block.features)
    own = softmax_in_place(probabilities, block.codes)
    return -own @ block.weighted[:, 0], product(probabilities, block.weighted)  # Feature 0 is the constant 1.


def _spread(by_class: np.ndarray, features: np.ndarray) -> np.ndarray:
    return (by_class[:, None, :] * features).reshape(-1, features.shape[1])


def _hessian(weights: np.ndarray, cutoff: float, block: Block) -> tuple[np.ndarray, np.ndarray]:
    rooted = block.features * np.sqrt(block.weighted[:, 0])
    spread = _spread(block.probabilities(weights, cutoff), rooted)
    return spread @ rooted.T, spread @ spread.T


def _gradient_products(weights: np.ndarray, block: Block) -> tuple[np.ndarray]:
    errors = block.probabilities(weights)
    errors[block.codes, np.arange(len(block.codes))] -= 1
    gradients = _spread(errors, block.weighted.T)
    return (gradients @ gradients.T,)


def _class_hessians(
    weights: np.ndarray, cutoff: float, pairs: np.ndarray, stride: int, whole: Block
) -> tuple[np.ndarray]:
    block = Block(
        whole.features[:, ::stride].copy(), stride * whole.weighted[::stride], whole.codes[::stride].copy()
    )
    probabilities = block.probabilities(weights, cutoff)
    probabilities *= 1 - probabilities
    width, rows = block.features.shape
    products = np.empty((width + len(pairs), rows), block.features.dtype)
    np.multiply(block.features, np.sqrt(block.weighted[:, 0]), out=products[:width])
    multiply_terms(products, pairs)
    return (product(probabilities, products[width:].T),)


@jit_fused
def _linearise(probabilities: np.ndarray, shifts: np.ndarray) -> None:
    """Replace shifts of the logits by the first-order changes of the probabilities."""
    classes, rows = shifts.shape
    mean = np.zeros(rows, shifts.dtype)
    for code in range(classes):
        line, shift = probabilities[code], shifts[code]
        for row in range(rows):
            mean[row] += line[row] * shift[row]
    for code in range(classes):
        line, shift = probabilities[code], shifts[code]
        for row in range(rows):
            shift[row] = line[row] * (shift[row] - mean[row])


def _hessian_times(
    weights: np.ndarray, cutoff: float, direction: np.ndarray, block: Block
) -> tuple[np.ndarray]:
    changes = product(direction, block.features)
    _linearise(block.remembered(weights, cutoff), changes)
    return (product(changes, block.weighted),)


@jit_fused
def _apply_changes(probabilities: np.ndarray, changes: np.ndarray) -> int:
    """Add the changes, keeping each row a distribution. Returns how many lost over half their value."""
    classes, rows = changes.shape
    total = np.zeros(rows)
    vanishing = 0
    for code in range(classes):
        line, change = probabilities[code], changes[code]
        for row in range(rows):
            vanishing += change[row] < -0.5 * line[row]
            value = line[row] + change[row]
            line[row] = value if value > 1e-200 else 1e-200  # As good as 0, and has a logarithm.
            total[row] += line[row]
    for code in range(classes):
        line = probabilities[code]
        for row in range(rows):
            line[row] /= total[row]
    return vanishing


def _dual(
    weights: np.ndarray, cutoff: float, step: np.ndarray, block: Block
) -> tuple[float, np.ndarray, int]:
    probabilities, changes = block.probabilities(weights, cutoff), product(step, block.features)
    _linearise(probabilities, changes)
    vanishing = _apply_changes(probabilities, changes)
    entropies = -np.einsum("ij,ij->j", probabilities, np.log(probabilities, out=changes))
    return entropies @ block.weighted[:, 0], product(probabilities, block.weighted), vanishing
