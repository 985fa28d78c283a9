"""The products of all pairs of samples, by group of rows. They know no label, so all targets share them."""

import functools
from dataclasses import dataclass

import numpy as np

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.runtime.jit import jit, jit_fused
from infobound.runtime.parallel import even_spans, ordered_map, resources, spans
from infobound.runtime.progress import track
from infobound.statistics.subsets import as_rows

MAX_WIDTH = 6000  # Five groups and a factorisation of so many samples fit in 1 GB.
PANEL = 384
TILE = 8  # Rows whose length is a power of two compete for a few ways of the cache.
WIDE = 1024  # From here on, threads share one block, since each having its own would fill the memory.
BLOCK_VALUES = 1 << 23
FLOAT32_OPERATIONS = 4e9


@dataclass(frozen=True, eq=False)
class Grams:
    """Sums of products of the columns `(x - origin) * scale`, and after them of the bits of some `words`, less a half.

    packed: the pairs of columns, in the order of a lower triangle's rows, x groups.
    exact: whether the products were taken in float64.
    """

    origin: np.ndarray
    scale: np.ndarray
    packed: np.ndarray
    exact: bool

    def squares(self, columns: np.ndarray) -> np.ndarray:
        """Groups x columns."""
        return self.packed[columns * (columns + 3) // 2].T.astype(np.float64)

    def lines(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A few `rows` x columns of the matrix that sums the groups by their `weights`."""
        high, low = np.maximum.outer(rows, columns), np.minimum.outer(rows, columns)
        return self.packed[high * (high + 1) // 2 + low] @ weights.astype(np.float64)

    def products(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A matrix on the `columns` for each row of `weights`, by which it sums the groups."""
        order = np.argsort(columns).astype(np.uintp)  # In rising order, reads stay within a few pages.
        matrices = np.zeros((len(weights), len(columns), len(columns)))
        _gather(
            self.packed, columns[order].astype(np.uintp), order, weights.astype(np.float64, "C"), matrices
        )
        return matrices


@jit_fused
def _gather(
    packed: np.ndarray, rising: np.ndarray, places: np.ndarray, weights: np.ndarray, matrices: np.ndarray
) -> None:
    """Each pair goes to one side of the diagonal, and then the two sides are added."""
    size, totals = len(rising), np.empty(len(rising))
    for first in range(size):
        line = packed[np.intp(rising[first]) * (np.intp(rising[first]) + 1) // 2 :]
        for matrix in range(len(weights)):
            totals[: first + 1] = 0
            for group in range(weights.shape[1]):
                weight = weights[matrix, group]
                for second in range(first + 1 if weight else 0):
                    totals[second] += weight * line[rising[second], group]
            totals[first] /= 2
            into = matrices[matrix, places[first]]
            for second in range(first + 1):
                into[places[second]] = totals[second]
    for into in matrices:
        for top in range(0, size, TILE):
            for left in range(0, top + 1, TILE):
                for row in range(top, min(top + TILE, size)):
                    for column in range(left, min(left + TILE, row + 1)):
                        into[row, column] = into[column, row] = into[row, column] + into[column, row]


@jit
def _add_panel(panel: np.ndarray, top: int, group: int, packed: np.ndarray) -> None:
    for row in range(top, top + len(panel)):
        line = packed[row * (row + 1) // 2 :]
        for column in range(row + 1):
            line[column, group] += panel[row - top, column]


@jit
def _standardise(values: np.ndarray, origin: np.ndarray, scale: np.ndarray, into: np.ndarray) -> None:
    for row in range(len(values)):
        source, target = values[row], into[row, : len(origin)]
        for column in range(len(origin)):
            target[column] = (source[column] - origin[column]) * scale[column]


def centred_bits(words: np.ndarray) -> np.ndarray:
    """Rows x bytes as rows x bits of a half or minus a half."""
    return np.unpackbits(words, axis=1) - np.float32(0.5)


def _panels(
    origin: np.ndarray, scale: np.ndarray, dtype: type, task: tuple[Matrix, np.ndarray]
) -> list[np.ndarray]:
    """The lower triangle of some rows' Gram matrix, in bands of its rows."""
    x, words = task
    width = x.shape[1] + 8 * words.shape[1]
    bands = spans(width, PANEL if width > WIDE else width)
    panels = [np.zeros((band.stop - band.start, band.stop)) for band in bands]
    height = min(len(x), 4096, max(256, BLOCK_VALUES // width))
    buffer: np.ndarray = np.empty((height, width), dtype)

    def fill(rows: slice, span: slice) -> None:
        _standardise(x.take(rows).take(span).read_finite(), origin, scale, buffer[span])
        buffer[span, len(origin) :] = centred_bits(words[rows][span])

    def add(block: np.ndarray, index: int) -> None:
        with np.errstate(all="ignore"):
            panels[index] += np.matmul(block[:, bands[index]].T, block[:, : bands[index].stop])

    blocks = spans(len(x), height)
    for rows in track(blocks, "Covariance", len(blocks)) if width > WIDE else blocks:
        count = rows.stop - rows.start
        pieces = spans(count, 256 if width > WIDE else count)
        list(ordered_map(functools.partial(fill, rows), pieces, local=True))
        list(ordered_map(functools.partial(add, buffer[:count]), range(len(bands))[::-1], local=True))
    return panels


def group_grams(
    x: Matrix, groups: np.ndarray, count: int, words: np.ndarray | None = None, exact: bool = False
) -> Grams:
    """One pass over `x`, whose rows lie in `count` groups.

    words: rows x bytes, whose bits join the samples.
    exact: use float64 also for a large job. Float32 leaves an error near 1e-7 in each correlation.
    """
    words = np.empty((len(x), 0), np.uint8) if words is None else words
    width = x.shape[1] + 8 * words.shape[1]
    some = x.take(slice(None, None, len(x) // 64 + 1)).read_finite().astype(np.float64)
    origin = np.sort(some, axis=0)[len(some) // 2]
    reach = np.abs(some - origin).max(axis=0)
    scale = 1 / np.where(reach > 1e-300, reach, np.where(origin != 0, np.abs(origin), reach.max() or 1))
    dtype = np.float64 if exact or len(x) * width**2 < FLOAT32_OPERATIONS else np.float32
    height = max(1 << 17, len(x) // 10) if width > WIDE else max(4096, min(1 << 18, (1 << 31) // width**2))
    owners, tasks = [], []
    for group in range(count):
        rows = as_rows(groups == group)
        own, own_words = x.take(rows), words[rows]
        for span in even_spans(len(own), height) if len(own) else ():
            owners.append(group)
            tasks.append((own.take(span), own_words[span]))
    task = functools.partial(_panels, origin, scale, dtype)
    side_by_side = width <= WIDE or (x.stored and resources().executor is not None)
    results = ordered_map(task, tasks, "Covariance", local=not x.stored) if side_by_side else map(task, tasks)
    packed: np.ndarray = np.zeros((width * (width + 1) // 2, count), dtype if width > WIDE else np.float64)
    for group in owners:
        store = functools.partial(_store, group, packed)
        list(ordered_map(store, next(results), local=True))
    grams = Grams(origin, scale, packed, dtype == np.float64)
    if np.isfinite(grams.squares(np.arange(width))).all():
        return grams
    if dtype == np.float32:
        return group_grams(x, groups, count, words, exact=True)
    raise DataError("The data holds values too large to square. Scale it down.")


def _store(group: int, packed: np.ndarray, panel: np.ndarray) -> None:
    _add_panel(panel, panel.shape[1] - len(panel), group, packed)
