"""One task of the SNR's pass: the sums of some rows and samples, by the kernel that suits their shape."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix, as_positions
from infobound.data.quality.copies import glance
from infobound.runtime.jit import read_only
from infobound.statistics.class_sums.kernels import (
    COPIES,
    LANES,
    STEP,
    TILE_COLUMNS,
    sum_by_tiles,
    sum_in_order,
    sum_rows,
    sum_values,
)

TILE_ROWS = 4096
CACHE_BYTES = 512 << 10


def _padded(rows: int, width: int, dtype: Any, lanes: int = LANES) -> np.ndarray:
    """Zeros whose rows hold whole vectors and an odd number of cache lines, so that a column fills the cache."""
    line = 64 // np.dtype(dtype).itemsize
    stride = (-(-width // lanes) * lanes // line | 1) * line
    spare: np.ndarray = np.zeros(rows * stride + line, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + rows * stride].reshape(rows, stride)


@dataclass(frozen=True, eq=False)
class Labels:
    """The codes and groups of some rows. A cell is one class of one group of one target."""

    codes: Sequence[np.ndarray]
    groups: np.ndarray
    classes: Sequence[int]
    group_count: int

    @property
    def starts(self) -> list[int]:
        """Each target's first cell, and last the number of cells."""
        return [0, *itertools.accumulate(count * self.group_count for count in self.classes)]

    def take(self, span: slice) -> "Labels":
        return Labels(
            [codes[span] for codes in self.codes], self.groups[span], self.classes, self.group_count
        )

    def cells(self) -> np.ndarray:
        """Targets x rows."""
        starts = self.starts
        cells = np.empty(
            (len(self.codes), len(self.groups)), np.uint16 if starts[-1] <= 1 << 16 else np.uint32
        )
        for line, codes, count, start in zip(cells, self.codes, self.classes, starts, strict=False):
            np.add(codes, line.dtype.type(start), out=line)
            if self.group_count > 1:
                line += self.groups * line.dtype.type(count)
        return cells

    def counts(self) -> np.ndarray:
        return count_codes(self.cells().ravel(), self.starts[-1])


@dataclass(frozen=True, eq=False)
class SumTask:
    """Some rows of one strip of samples."""

    x: Matrix
    strip: slice
    origin: np.ndarray
    labels: Labels
    glancing: bool

    def run(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The cells' sums, the groups' squares and, if asked for, a glance at the rows while they are at hand."""
        x, width = self.x, len(self.origin)
        if self.glancing and width == x.shape[1] and not x.addressable:
            x = Matrix(x.read())
        dtype = np.int64 if self.origin.dtype.kind == "i" else np.float64
        squares = _padded(self.labels.group_count * COPIES, width, dtype, STEP)
        squares = squares.reshape(self.labels.group_count, COPIES, -1)
        # Tiles pay for several targets, unless most cells would get no row of a tile.
        targets = len(self.labels.codes)
        tiled = targets > 1 and width > STEP and self.labels.starts[-1] <= 2048 * targets
        sums = (self._by_tiles if tiled else self._by_values if width <= 2 else self._by_rows)(x, squares)
        squares = squares.sum(axis=1)[:, :width]
        if dtype == np.float64 and not np.isfinite(squares).all():
            self.x.take_columns(self.strip).read_finite()
        return sums[:, :width], squares, glance(x) if self.glancing else None

    def _values(self, x: Matrix) -> tuple[np.ndarray, int]:
        """The rows, and the column at which the strip starts in them."""
        return (x.read(), self.strip.start) if x.copy_free else (x.take_columns(self.strip).read(), 0)

    def _by_tiles(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        whole, width = self.origin.dtype.kind == "i", len(self.origin)
        sums = _padded(self.labels.starts[-1], width, self.origin.dtype)
        height = min(len(x), TILE_ROWS if whole else TILE_ROWS // 4)
        tile = _padded(height, min(width, TILE_COLUMNS), np.int16 if whole else np.float64)
        sum_by_tiles(
            *self._values(x), self.labels.cells(), self.labels.groups, self.origin, sums, squares, tile
        )
        return sums

    def _by_values(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        values, sums = (
            self._values(x),
            np.zeros((self.labels.starts[-1], len(self.origin)), self.origin.dtype),
        )
        for cells in self.labels.cells():
            squares[:] = 0
            sum_values(*values, cells, self.labels.groups, self.origin, sums, squares)
        return sums

    def _by_rows(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        values, rows, first = x.in_place(), x.row_numbers, self.strip.start  # The kernels need no alignment.
        if values is None:
            (values, first), rows = self._values(x), range(len(x))
        values, starts = read_only(values), as_positions(rows) * values.shape[1] + first
        width, groups, all_cells = len(self.origin), self.labels.groups, self.labels.cells()
        origin = np.zeros(-(-width // STEP) * STEP, self.origin.dtype)
        origin[:width] = self.origin
        sums = _padded(self.labels.starts[-1], width, origin.dtype, STEP)
        cached = width <= 4 * STEP or (width * values.itemsize < 1024 and sums.nbytes <= CACHE_BYTES)
        for cells in all_cells:
            squares[:] = 0
            if cached or 4 * len(sums) > all_cells.size:
                sum_rows(values, starts, cells, groups, origin, sums, squares)
            else:
                keys = cells - cells.min()
                order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
                sum_in_order(values, starts[order], cells[order], groups[order], origin, sums, squares)
        return sums
