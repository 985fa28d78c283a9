"""Means over blocks of samples, which gather a leak that is spread over many. Blocks are rows of start and stop."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.transforms import Computed
from infobound.runtime.jit import jit_sums, read_only
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.class_sums.summation import typical_row

RATIO = 8
LOUDNESS_ROWS, LOUDNESS_VALUES = 2048, 1 << 26


def block_lengths(samples: int) -> list[int]:
    """1, 8, 64 and so on, while two blocks fit."""
    return [1, *(RATIO**power for power in range(1, 12) if 2 * RATIO**power <= samples)]


def spelled_lengths(lengths: Iterable[int]) -> str:
    *others, last = (f"{length:,}" for length in lengths)
    return f"{', '.join(others)} or {last}" if others else last


def tiling(samples: int, length: int) -> np.ndarray:
    """Blocks that cover the samples. The last may overlap the one before."""
    starts = np.minimum(np.arange(0, samples, length), samples - length)
    return np.column_stack([starts, starts + length])


@jit_sums
def _means(values: np.ndarray, blocks: np.ndarray, origin: np.ndarray, means: np.ndarray) -> None:
    for row in range(len(values)):
        source, target = values[row], means[row]
        for block in range(len(blocks)):
            start, stop = np.uintp(blocks[block, 0]), np.uintp(blocks[block, 1])
            if stop - start == 1:
                target[block] = source[start] - origin[block]
                continue
            total = 0.0
            for column in range(start, stop):
                total += source[column]
            target[block] = total / (stop - start) - origin[block]


def block_means(
    values: np.ndarray, blocks: np.ndarray, origin: np.ndarray | float = 0, dtype: type = np.float64
) -> np.ndarray:
    """Rows x blocks, less the `origin`."""
    if blocks.max(initial=0) > values.shape[1]:
        raise IndexError(f"A block is outside 0:{values.shape[1]}.")
    means: np.ndarray = np.empty((len(values), len(blocks)), dtype)
    _means(read_only(values), read_only(blocks.astype(np.intp)), np.zeros(len(blocks)) + origin, means)
    return means


def narrowed(x: Matrix, blocks: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """Only the samples that the blocks cover, and the blocks' places among those."""
    edges = [np.bincount(ends, minlength=x.shape[1] + 1) for ends in blocks.T]
    covered = np.flatnonzero(np.cumsum(edges[0] - edges[1]))
    return x if len(covered) == x.shape[1] else x.take_columns(covered), covered.searchsorted(blocks)


def gathered_means(x: Matrix, blocks: np.ndarray) -> Matrix:
    """Rows x blocks, for a job of many passes."""
    if (np.diff(blocks) == 1).all():
        whole = np.array_equal(blocks[:, 0], np.arange(x.shape[1]))
        return (x if whole else x.take_columns(blocks[:, 0])).gathered()
    x, blocks = narrowed(x, blocks)
    return Computed(
        x, np.empty((len(x), 0)), lambda values, _: block_means(values, blocks), len(blocks)
    ).gathered()


def _read(blocks: np.ndarray, origin: np.ndarray, x: Matrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        return block_means(x.read_finite(), blocks, origin, np.float32)


def _pieces(x: Matrix, blocks: np.ndarray, rows: int) -> tuple[list[slice], Iterator[np.ndarray]]:
    x, blocks = narrowed(x, blocks)
    origin, pieces = block_means(typical_row(x)[None], blocks)[0], spans(len(x), min(rows, x.rows_a_read()))
    task = functools.partial(_read, blocks, origin)
    return pieces, ordered_map(task, [x.take(span) for span in pieces], local=not x.stored)


def spread_out(rows: int, count: int) -> np.ndarray:
    """At most so many rows, from all over a capture."""
    return np.arange(min(rows, count)) * rows // min(rows, count)


def standardised(x: Matrix, blocks: np.ndarray) -> np.ndarray:
    """The blocks' means in float32, centred and of unit variance."""
    values = np.empty((len(x), len(blocks)), np.float32)
    for span, means in zip(*_pieces(x, blocks, 1024), strict=True):
        values[span] = means
    values -= values.mean(axis=0, dtype=np.float64).astype(np.float32)
    values /= np.maximum(values.max(axis=0), 1e-30)
    values /= np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values) / len(x)), 1e-30)
    return values


def by_loudness(x: Matrix, length: int) -> np.ndarray:
    """The blocks of this length, by the variance that no louder neighbour explains. This needs no labels.

    A share adds its own variance where it leaks, and a leak of a high order shows only where that is large.
    """
    blocks = tiling(x.shape[1], length)
    some = x.take(spread_out(len(x), int(np.clip(LOUDNESS_VALUES // x.shape[1], 64, LOUDNESS_ROWS))))
    sums, squares, lagged = np.zeros(len(blocks)), np.zeros(len(blocks)), np.zeros(len(blocks) - 1)
    for means in _pieces(some, blocks, max(8, (1 << 19) // len(blocks)))[1]:
        values = means.astype(np.float64)
        sums += values.sum(axis=0)
        squares += np.einsum("ij,ij->j", values, values)
        lagged += np.einsum("ij,ij->j", values[:, 1:], values[:, :-1])
    scatter, shared = squares - sums**2 / len(some), lagged - sums[1:] * sums[:-1] / len(some)
    explained = shared**2 / np.maximum(np.maximum(scatter[1:], scatter[:-1]), 1e-300)
    rises = scatter[1:] > scatter[:-1]
    own = scatter - np.maximum(np.r_[explained * rises, 0], np.r_[0, explained * ~rises])
    return blocks[np.argsort(-own, kind="stable")]
