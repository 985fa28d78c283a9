"""The mean log-loss of a multinomial logistic regression, and the passes over the traces that it needs."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from infobound.models.logistic.blocks import Design, FeatureBlock, keep, sample_of
from infobound.models.polynomial import Features, multiply_terms
from infobound.runtime.jit import jit_fused
from infobound.runtime.parallel import ordered_map
from infobound.runtime.products import product
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, softmax_in_place

CACHE_BYTES = 256 << 20
ROUGH_OPERATIONS = 2e7


def _add_up(terms: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
    return functools.reduce(lambda total, term: tuple(a + b for a, b in zip(total, term, strict=True)), terms)


def _sweep(
    term: Callable[[FeatureBlock], tuple[Any, ...]], design: Design, dtype: type, thinning: int, part: Any
) -> tuple[Any, ...]:
    blocks = iter(part) if isinstance(part, list) else (block.as_type(dtype) for block in design.blocks(part))
    if thinning > 1:
        batches = iter(lambda: list(itertools.islice(blocks, thinning)), [])
        return _add_up(term(sample_of(batch, thinning)) for batch in batches)
    return _add_up(map(term, blocks))


class Likelihood:
    """The loss as a function of classes x features of weights, on features that `whitening` makes white."""

    def __init__(self, traces: Labelled, features: Features, whitening: np.ndarray) -> None:
        self.rows = len(traces)
        self.shape = len(traces.prior), len(whitening)
        classes, width = self.shape
        class_weights = traces.class_weights() if traces.reweighted else None
        self._design = Design(features, whitening, class_weights, block_rows(classes, width))
        self._parts = traces.parts(4 * classes * (width + 16) + len(features) * width)
        self.large = self.rows * classes * width > ROUGH_OPERATIONS
        self.stiff = False  # Set once cheap preconditioners have proved too slow here.
        # Search directions need little precision: the float64 passes correct them.
        self._rough: type = np.float32 if self.large else np.float64
        # Some rows of each class do for a preconditioner.
        counts = traces.counts()
        self._thinning = int(np.clip(counts[counts > 0].min() // (4 * width), 1, 8))
        self._rounded: np.ndarray = np.empty(0)
        self._cached = self.rows * width * 12 <= CACHE_BYTES
        self._cache: dict[type, list[list[FeatureBlock]]] = {}
        self._local = self._cached or not traces.x.stored
        (self.label_moments,) = self._mean(functools.partial(_label_moments, classes))

    def _exact_parts(self) -> Iterable[Iterable[FeatureBlock]]:
        return self._cache.get(np.float64) or map(self._design.blocks, self._parts)

    def _keep(self, dtype: type) -> None:
        classes, width = self.shape
        needed = self.rows * (12 * width + classes * np.dtype(dtype).itemsize)
        remember = dtype == self._rough and needed <= CACHE_BYTES
        ends = np.cumsum([len(part) for part in self._parts])
        rooms: list[list[np.ndarray]] = [
            np.split(np.empty((self.rows, size), dtype), ends[:-1]) for size in (width, classes * remember)
        ]
        tasks = [
            functools.partial(keep, blocks, features, probabilities if remember else None)
            for blocks, features, probabilities in zip(self._exact_parts(), *rooms, strict=True)
        ]
        self._cache[dtype] = list(ordered_map(operator.call, tasks, local=True))

    def _mean(
        self, term: Callable[[FeatureBlock], tuple[Any, ...]], dtype: type = np.float64, thinning: int = 1
    ) -> tuple[Any, ...]:
        if self._cached and dtype not in self._cache:
            self._keep(dtype)
        parts: list[Any] = self._cache.get(dtype, self._parts)
        sweep = functools.partial(_sweep, term, self._design, dtype, thinning)
        totals = _add_up(ordered_map(sweep, parts, local=self._local))
        return tuple(np.asarray(total, np.float64) / self.rows for total in totals)

    def loss(self, weights: np.ndarray, roughly: bool = False) -> tuple[float, np.ndarray]:
        """The mean log-loss in nats, and its gradient. A rough pass also prepares the Hessian's products."""
        dtype = self._rough if roughly else np.float64
        loss, moments = self._mean(functools.partial(_loss, self._in_type(weights, dtype)), dtype)
        return float(loss), moments - self.label_moments

    def _in_type(self, weights: np.ndarray, dtype: type) -> np.ndarray:
        """The same array for the same weights, since that is how blocks know their remembered probabilities."""
        if weights.dtype != dtype and not np.array_equal(self._rounded, weights.astype(dtype)):
            self._rounded = weights.astype(dtype)
        return weights if weights.dtype == dtype else self._rounded

    def hessian(self, weights: np.ndarray, cutoff: float = 0) -> np.ndarray:
        classes, width = self.shape
        diagonal, outer = self._mean(functools.partial(_hessian, weights, cutoff))
        hessian = -outer.reshape(classes, width, classes, width)
        hessian[range(classes), :, range(classes), :] += diagonal.reshape(classes, width, width)
        return hessian.reshape(weights.size, weights.size)

    def blocks(self) -> Iterator[FeatureBlock]:
        """All blocks in float64, one after another on this thread."""
        return itertools.chain.from_iterable(self._exact_parts())

    def gradient_covariance(self, weights: np.ndarray) -> np.ndarray:
        """The mean outer product of the rows' own gradients."""
        return self._mean(functools.partial(_gradient_products, weights))[0]

    def class_hessians(
        self, weights: np.ndarray, cutoff: float, full: bool, coupled: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Roughly: the Hessian's diagonal blocks or just their diagonals; and, if `coupled`, the mean of p p'."""
        classes, width = self.shape
        pairs = np.column_stack(np.triu_indices(width) if full else np.diag_indices(width))
        rough: np.ndarray = weights.astype(self._rough)
        term = functools.partial(_class_hessians, rough, cutoff, pairs, coupled)
        packed, coupling = self._mean(term, self._rough, self._thinning)
        if not full:
            return packed, coupling
        blocks = np.empty((classes, width, width))
        blocks[:, pairs[:, 0], pairs[:, 1]] = blocks[:, pairs[:, 1], pairs[:, 0]] = packed
        return blocks, coupling

    def hessian_operator(self, weights: np.ndarray, cutoff: float) -> Callable[[np.ndarray], np.ndarray]:
        """The product of the Hessian with a direction."""
        dtype = np.float64 if self.stiff else self._rough  # Float32 would drown the weakest directions.
        rough = self._in_type(weights, dtype)

        def times(direction: np.ndarray) -> np.ndarray:
            size = np.abs(direction).max()  # Scaled to 1, so that float32 products do not turn subnormal.
            term = functools.partial(_hessian_times, rough, cutoff, (direction / size).astype(dtype))
            (result,) = self._mean(term, dtype)
            return size * (result - result.mean(axis=0))  # The rows sum to 0 but for rounding.

        return times

    def dual(self, weights: np.ndarray, cutoff: float, step: np.ndarray) -> tuple[float, np.ndarray, bool]:
        """For the probabilities A that follow from `step` to first order: their mean entropy, how far their
        moments are from the labels', and whether the step takes no probability more than half way to 0.
        """
        entropy, moments, vanishing = self._mean(functools.partial(_dual, weights, cutoff, step))
        return float(entropy), moments - self.label_moments, vanishing == 0


@jit_fused
def _add_by_class(features: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    for first in range(0, len(features), 8):
        for row in range(len(codes)):
            for feature in range(np.uint64(first), np.uint64(min(first + 8, len(features)))):
                sums[codes[row], feature] += features[feature, row]


def _label_moments(classes: int, block: FeatureBlock) -> tuple[np.ndarray]:
    moments = np.zeros((classes, len(block.features)))
    _add_by_class(block.weighed(block.features), block.codes, moments)
    return (moments,)


def _loss(weights: np.ndarray, block: FeatureBlock) -> tuple[float, np.ndarray]:
    probabilities = product(weights, block.features)
    own = softmax_in_place(probabilities, block.codes)
    block.remember(probabilities, weights, 0)
    return -block.weighed(own).sum(), block.moments(probabilities)


def _spread(by_class: np.ndarray, features: np.ndarray) -> np.ndarray:
    return (by_class[:, None, :] * features).reshape(-1, features.shape[1])


def _hessian(weights: np.ndarray, cutoff: float, block: FeatureBlock) -> tuple[np.ndarray, np.ndarray]:
    rooted = block.weighed(block.features, 0.5)
    spread = _spread(block.probabilities(weights, cutoff), rooted)
    return np.dot(spread, rooted.T), np.dot(spread, spread.T)


def _gradient_products(weights: np.ndarray, block: FeatureBlock) -> tuple[np.ndarray]:
    errors = block.probabilities(weights)
    errors[block.codes, np.arange(len(block.codes))] -= 1
    gradients = _spread(block.weighed(errors), block.features)
    return (gradients @ gradients.T,)


def _class_hessians(
    weights: np.ndarray, cutoff: float, pairs: np.ndarray, coupled: bool, block: FeatureBlock
) -> tuple[np.ndarray, np.ndarray | float]:
    probabilities = block.probabilities(weights, cutoff)
    # Products of the smallest would be subnormal, and slow.
    rooted = block.weighed(probabilities + 1e-15, 0.5) if coupled else None
    probabilities *= 1 - probabilities
    width, rows = block.features.shape
    products = np.empty((width + len(pairs), rows), weights.dtype)
    products[:width] = block.weighed(block.features, 0.5)
    multiply_terms(products, pairs)
    return product(probabilities, products[width:].T), 0 if rooted is None else rooted @ rooted.T


@jit_fused
def _mean_shifts(probabilities: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    classes, rows = shifts.shape
    mean = np.zeros(rows, shifts.dtype)
    for code in range(classes):
        line, shift = probabilities[code], shifts[code]
        for row in range(rows):
            mean[row] += line[row] * shift[row]
    return mean


@jit_fused
def _linearise(probabilities: np.ndarray, shifts: np.ndarray) -> None:
    """Replace shifts of the logits by the first-order changes of the probabilities."""
    (classes, rows), mean = shifts.shape, _mean_shifts(probabilities, shifts)
    for code in range(classes):
        line, shift = probabilities[code], shifts[code]
        for row in range(rows):
            shift[row] = line[row] * (shift[row] - mean[row])


def _hessian_times(
    weights: np.ndarray, cutoff: float, direction: np.ndarray, block: FeatureBlock
) -> tuple[np.ndarray]:
    changes = product(direction, block.features)
    _linearise(block.remembered(weights, cutoff), changes)
    return (block.moments(changes),)


@jit_fused
def _shift(probabilities: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, int]:
    """Add the first-order changes, but keep above 0. Returns the rows' sums, and how many lost over half."""
    classes, rows = shifts.shape
    mean, total, vanishing = _mean_shifts(probabilities, shifts), np.zeros(rows), 0
    for code in range(classes):
        line, shift = probabilities[code], shifts[code]
        for row in range(rows):
            change = line[row] * (shift[row] - mean[row])
            vanishing += change < -0.5 * line[row]
            value = line[row] + change
            line[row] = value if value > 1e-200 else 1e-200  # As good as 0, and has a logarithm.
            total[row] += line[row]
    return total, vanishing


def _dual(
    weights: np.ndarray, cutoff: float, step: np.ndarray, block: FeatureBlock
) -> tuple[float, np.ndarray, int]:
    masses, shifts = block.probabilities(weights, cutoff), product(step, block.features)
    total, vanishing = _shift(masses, shifts)
    # The probabilities are masses / total. Dividing the sums spares a pass over them.
    entropies = np.log(total) - np.einsum("ij,ij->j", masses, np.log(masses, out=shifts)) / total
    return block.weighed(entropies).sum(), product(masses, block.weighed(block.features / total).T), vanishing
