"""Welch's t of the centred product of every two samples. Two matrix products a group give all of them."""

import functools
import itertools

import numpy as np

from infobound.data.matrix import Matrix
from infobound.leakage.detection.ttest.welch import welch
from infobound.runtime.jit import jit, prefetch, read_only
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.labelled import task_spans

MAX_PAIR_SAMPLES = 5000
TILE = 768
BLOCK_ROWS = 1024
LEAST_VARIANCE = 1e-5  # Of the mean square of a product. Less would be rounding.


@jit
def standardise_rows(
    values: np.ndarray, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray, plain: np.ndarray, squared: np.ndarray
) -> None:  # fmt: skip
    for place in range(len(rows)):
        for column in range(0, len(mean), 64 // values.itemsize):
            prefetch(values, rows[min(place + 4, len(rows) - 1)] * len(mean) + column)
        source, first, second = values[rows[place]], plain[place], squared[place]
        for column in range(len(mean)):
            value = (source[column] - mean[column]) * scale[column]
            first[column], second[column] = value, value * value


def _sum_products(
    means: np.ndarray, scale: np.ndarray, split: int | None, part: tuple[Matrix, np.ndarray]
) -> np.ndarray:
    """Powers x groups x samples x samples. With a `split`, only of the samples before it with those after."""
    values, groups = part[0].read(), part[1]
    left, right = slice(split), slice(split, None)
    sums = np.zeros((2, 2, len(scale[left]), len(scale[right])))
    # The squares only give the variances, and sums of positive terms lose nothing that matters in float32.
    powers: list[np.ndarray] = [
        np.empty((BLOCK_ROWS, len(scale)), dtype) for dtype in (np.float64, np.float32)
    ]
    for group, mean in enumerate(means):
        rows = np.flatnonzero(groups == group)
        for span in spans(len(rows), BLOCK_ROWS):
            standardise_rows(values, rows[span], read_only(mean), read_only(scale), *powers)
            for total, power in zip(sums[:, group], powers, strict=True):
                block = power[: span.stop - span.start]
                total += np.dot(block[:, left].T, block[:, right])
    return sums


def all_pairs(x: Matrix, groups: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> list[np.ndarray]:
    """Samples x samples of t, and of the cautious t that `welch` adds, in float32. The groups' moments are known."""
    width, spread = x.shape[1], deviations.max(axis=0)
    scale = np.divide(1, spread, out=np.zeros(width), where=spread > 0)
    matrices: list[np.ndarray] = [np.empty((width, width), dtype) for dtype in (np.float64, np.float32)]
    counts = np.array([len(groups) - (second := np.count_nonzero(groups)), second])[:, None, None]
    x = x.gathered() if width > TILE and not x.resident else x
    for first, other in itertools.combinations_with_replacement(spans(width, TILE), 2):
        columns = first if first == other else np.r_[first, other]
        tile, split = x.take_columns(columns), None if first == other else first.stop - first.start
        parts = [
            (tile.take(span), groups[span]) for span in task_spans(tile, tile.shape[1] ** 2, 8 * BLOCK_ROWS)
        ]
        task = functools.partial(_sum_products, means[:, columns], scale[columns], split)
        products, squares = sum(ordered_map(task, parts, "Pairs", local=not x.stored)) / counts
        variances = squares - products**2
        both = welch(counts, products, np.maximum(variances, LEAST_VARIANCE * squares))
        for matrix, values in zip(matrices, both, strict=True):
            matrix[first, other], matrix[other, first] = values, values.T
    return matrices
