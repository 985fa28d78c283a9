"""One task of the pass: the sums of some rows and samples, by the kernel that suits what is wanted."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix, as_positions
from infobound.runtime.jit import aligned_zeros, read_only
from infobound.runtime.parallel import spans
from infobound.statistics.class_sums.kernels import (
    COPIES,
    LANES,
    STEP,
    TILE_COLUMNS,
    add_power,
    centre_and_add,
    sum_by_tiles,
    sum_in_order,
    sum_powers,
    sum_rows,
    sum_values,
)
from infobound.statistics.moments import Spread

TILE_ROWS = 2048  # A vector of each row then takes half of a small second-level cache.
CACHE_BYTES = 512 << 10


def _padded(rows: int, width: int, dtype: Any, lanes: int = LANES) -> np.ndarray:
    """Zeros whose rows hold whole vectors and an odd number of cache lines, so that a column fills the cache."""
    line = 64 // np.dtype(dtype).itemsize
    stride = (-(-width // lanes) * lanes // line | 1) * line
    return aligned_zeros((rows, stride), dtype)


@dataclass(frozen=True)
class Wanted:
    """What to keep beside each class's count and sum.

    order: above 2, also each class's sums of the powers up to this.
    dtype: of the products within a block of rows. Blocks always add up in float64.
    """

    spread: Spread = "total"
    order: int = 2
    dtype: type = np.float64

    @property
    def plain(self) -> bool:
        """Whether sums and total squares are all, which have far quicker kernels."""
        return self.spread == "total" and self.order == 2

    def in_one_kernel(self, width: int) -> bool:
        """Whether the rows can be summed where they lie."""
        return self.plain or (self.spread == "diagonal" and width >= STEP)

    @property
    def by_class(self) -> bool:
        """Whether the squares are kept for each cell, and not just for each group."""
        return self.spread in ("diagonal", "full")

    @property
    def products(self) -> bool:
        return self.spread in ("pooled", "full")


@dataclass(frozen=True, eq=False)
class Cells:
    """The codes and groups of some rows. A cell is one class of one group of one target."""

    codes: Sequence[np.ndarray]
    groups: np.ndarray
    classes: Sequence[int]
    group_count: int

    @property
    def starts(self) -> list[int]:
        """Each target's first cell, and last the number of cells."""
        return [0, *itertools.accumulate(count * self.group_count for count in self.classes)]

    def take(self, span: slice) -> "Cells":
        return Cells([codes[span] for codes in self.codes], self.groups[span], self.classes, self.group_count)

    def numbers(self) -> np.ndarray:
        """Targets x rows of cells."""
        if len(self.codes) == self.group_count == 1 and self.codes[0].dtype == np.uint16:
            return read_only(self.codes[0][None])
        starts = self.starts
        cells = np.empty(
            (len(self.codes), len(self.groups)), np.uint16 if starts[-1] <= 1 << 16 else np.uint32
        )
        for line, codes, count, start in zip(cells, self.codes, self.classes, starts, strict=False):
            np.add(codes, line.dtype.type(start), out=line)
            if self.group_count > 1:
                line += self.groups * line.dtype.type(count)
        return read_only(cells)

    def counts(self) -> np.ndarray:
        return count_codes(self.numbers().ravel(), self.starts[-1])


@dataclass(frozen=True, eq=False)
class SumTask:
    """Some rows of one strip of samples."""

    x: Matrix
    strip: slice
    origin: np.ndarray
    cells: Cells
    wanted: Wanted

    def run(self) -> list[np.ndarray]:
        """The sums, squares and higher powers."""
        if self.wanted.in_one_kernel(len(self.origin)):
            return self._plain(self.x) if self.wanted.plain else self._powers(self.x)
        return self._by_blocks(self.x.take_columns(self.strip))

    def _in_place(self, x: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows that hold the strip, the flat offset of each, and the origin padded to whole vectors."""
        values, rows, first = x.in_place(), x.row_numbers, self.strip.start  # The kernels need no alignment.
        if values is None:
            (values, first), rows = x.read_strip(self.strip), range(len(x))
        origin = np.zeros(-(-len(self.origin) // STEP) * STEP, self.origin.dtype)
        origin[: len(self.origin)] = self.origin
        return read_only(values), as_positions(rows) * values.shape[1] + first, origin

    def _powers(self, x: Matrix) -> list[np.ndarray]:
        (values, starts, origin), powers = self._in_place(x), self.wanted.order
        sums = _padded(self.cells.starts[-1] * powers, len(origin), np.float64, STEP)
        for cells in self.cells.numbers():
            order = _by_cell(cells)
            sum_powers(
                values,
                starts[order],
                cells[order],
                origin,
                sums,
                tuple(range(0, powers * sums.shape[1], sums.shape[1])),
            )
        parts = [sums[power::powers, : len(self.origin)] for power in range(powers)]
        if values.dtype.kind == "f" and not np.isfinite(parts[0]).all():
            self.x.take_columns(self.strip).read_finite()
        return parts

    def _by_blocks(self, x: Matrix) -> list[np.ndarray]:
        wanted, width, count = self.wanted, len(self.origin), self.cells.starts[-1]
        sums, *higher = np.zeros((wanted.order - 1, count, width))
        squares = np.zeros(
            (count if wanted.by_class else self.cells.group_count, *[width] * (1 + wanted.products))
        )
        # Few rows stay in cache, but a matrix for each class needs enough of them in each.
        rows = max(min(4 * width, 4096), (1 << 20 if wanted.spread == "full" else 1 << 16) // width)
        buffer: np.ndarray = np.empty((min(rows, len(x)), width), wanted.dtype)
        numbers = self.cells.numbers()
        owners = numbers if wanted.by_class else self.cells.groups[None]
        for span, values in zip(spans(len(x), rows), x.blocks(rows), strict=True):
            centred = buffer[: len(values)]
            for cells in numbers:
                centre_and_add(values, self.origin, cells[span], sums, centred)
                for power, into in enumerate(higher, 3):
                    add_power(centred, power, cells[span], into)
            for owner in owners:
                if wanted.products:
                    _add_products(centred, owner[span], squares)
                else:
                    add_power(centred, 2, owner[span], squares)
        return [sums, squares, *higher]

    def _plain(self, x: Matrix) -> list[np.ndarray]:
        width = len(self.origin)
        dtype = np.int64 if self.origin.dtype.kind == "i" else np.float64
        squares = _padded(self.cells.group_count * COPIES, width, dtype, STEP)
        squares = squares.reshape(self.cells.group_count, COPIES, -1)
        # Tiles pay for several targets, unless most cells would get no row of a tile.
        targets = len(self.cells.codes)
        tiled = targets > 1 and width > STEP and self.cells.starts[-1] <= 2048 * targets
        sums = (self._by_tiles if tiled else self._by_values if width <= 2 else self._by_rows)(x, squares)
        squares = squares.sum(axis=1)[:, :width]
        if dtype == np.float64 and not np.isfinite(squares).all():
            self.x.take_columns(self.strip).read_finite()
        return [sums[:, :width], squares]

    def _by_tiles(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        whole, width = self.origin.dtype.kind == "i", len(self.origin)
        sums = _padded(self.cells.starts[-1], width, self.origin.dtype)
        height = min(len(x), TILE_ROWS if whole else TILE_ROWS // 2)
        tile = _padded(height, min(width, TILE_COLUMNS), np.int16 if whole else np.float64)
        sum_by_tiles(
            *x.read_strip(self.strip),
            self.cells.numbers(),
            self.cells.groups,
            self.origin,
            sums,
            squares,
            tile,
        )
        return sums

    def _by_values(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        values, sums = (
            x.read_strip(self.strip),
            np.zeros((self.cells.starts[-1], len(self.origin)), self.origin.dtype),
        )
        for cells in self.cells.numbers():
            squares[:] = 0
            sum_values(*values, cells, self.cells.groups, self.origin, sums, squares)
        return sums

    def _by_rows(self, x: Matrix, squares: np.ndarray) -> np.ndarray:
        values, starts, origin = self._in_place(x)
        width, groups, all_cells = len(self.origin), self.cells.groups, self.cells.numbers()
        sums = _padded(self.cells.starts[-1], width, origin.dtype, STEP)
        cached = width <= 4 * STEP or (width * values.itemsize < 1024 and sums.nbytes <= CACHE_BYTES)
        for cells in all_cells:
            squares[:] = 0
            if cached or 4 * len(sums) > all_cells.size:
                sum_rows(values, starts, cells, groups, origin, sums, squares)
            else:
                order = _by_cell(cells)
                sum_in_order(values, starts[order], cells[order], groups[order], origin, sums, squares)
        return sums


def _by_cell(cells: np.ndarray) -> np.ndarray:
    keys = cells - cells.min()
    return np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")


def _add_products(centred: np.ndarray, owners: np.ndarray, grams: np.ndarray) -> None:
    """Add each row's products to its owner's Gram matrix."""
    present, parts = owners[:1], [centred]
    if len(grams) > 1:
        order = np.argsort(owners, kind="stable")
        present, starts = np.unique(owners[order], return_index=True)
        parts = np.split(centred.take(order, axis=0), starts[1:])
    for owner, rows in zip(present, parts, strict=True):
        grams[owner] += np.dot(rows.T, rows)  # Unlike @, this frees the GIL for a small result too.
