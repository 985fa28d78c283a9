"""How many traces of each class fall in each cell of a grid, kept only for the cells that occur."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from scipy import sparse

from infobound.data.counting import count_codes
from infobound.models.histogram.grid import Grid
from infobound.runtime.jit import jit
from infobound.statistics.labelled import Labelled

DENSE_PAIRS = 1 << 18


def _keys(grid: Grid, part: Labelled) -> np.ndarray:
    """Where cells are numbered, the class is one more digit."""
    keys = grid.keys(part.x.read())
    if not grid.numbered:
        return keys
    keys *= len(part.prior)
    keys += part.codes
    return keys.astype(np.uint32) if grid.cells * len(part.prior) <= 1 << 32 else keys


def _tally(grid: Grid, part: Labelled) -> np.ndarray:
    return count_codes(_keys(grid, part), grid.cells * len(part.prior))


def count_cells(grid: Grid, traces: Labelled, row_cost: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The sorted keys of the cells that occur, and cells x classes of counts."""
    classes = len(traces.prior)
    if grid.cells * classes <= DENSE_PAIRS:
        counts = functools.reduce(
            operator.add, traces.map(functools.partial(_tally, grid), row_cost, "Counting")
        )
        cells = np.flatnonzero(counts.reshape(-1, classes).any(axis=1))
        return cells, sparse.csr_array(counts.reshape(-1, classes)[cells])
    keys = np.concatenate(list(traces.map(functools.partial(_keys, grid), row_cost, "Counting")))
    if not grid.numbered:
        cells, rows = np.unique(keys, return_inverse=True)
        return cells, sparse.csr_array(
            (np.ones(len(rows)), (rows, traces.codes)), shape=(len(cells), classes)
        )
    keys.sort()
    firsts = run_starts(keys)
    cells, codes = np.divmod(keys[firsts[:-1]], classes)
    starts = run_starts(cells)
    return cells[starts[:-1]].astype(np.int64), sparse.csr_array(
        (np.diff(firsts), codes, starts), (len(starts) - 1, classes)
    )


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and last their number."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def _finder(keys: np.ndarray, limit: int) -> Callable[[np.ndarray], np.ndarray]:
    """From wanted keys to their positions among `keys`, or the number of those. Numbers lie below `limit`."""
    if keys.dtype.kind == "i" and limit <= 16 * len(keys) + (1 << 20):
        table = np.full(limit, len(keys), np.uint32)
        table[keys] = np.arange(len(keys))
        return table.take
    order = np.argsort(keys, kind="stable").astype(np.uint32)
    return functools.partial(_search, keys[order], order)


def _search(ordered: np.ndarray, order: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found = np.minimum(np.searchsorted(ordered, wanted), len(order) - 1)
    return np.where(ordered[found] == wanted, order[found], len(order))


class CellCounts:
    """`counts` has a row for each of the cells with these `keys`, and a last, empty one for any other cell."""

    def __init__(self, grid: Grid, keys: np.ndarray, csr: tuple[np.ndarray, ...], classes: int) -> None:
        counts = sparse.csr_array(csr, shape=(len(keys) + 1, classes))
        counts.check_format()  # A file may be damaged.
        self.grid, self.keys, self.counts = grid, keys, counts
        pairs = np.repeat(np.arange(len(keys) + 1) * classes, np.diff(counts.indptr)) + counts.indices
        self._row_of, self._entry_of = _finder(keys, grid.cells), _finder(pairs, math.prod(counts.shape))

    def rows(self, x: np.ndarray) -> np.ndarray:
        return self._row_of(self.grid.keys(x))

    def entries(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The positions in `counts.data`, or its length where the count is 0."""
        return self._entry_of(rows * np.int64(self.counts.shape[1]) + codes)


@jit
def _log_shares(
    entries: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    own: np.ndarray,
    totals: np.ndarray,
    counted: int,
) -> np.ndarray:
    """`own` holds a logarithm for each of the `counted` entries, and then one for each class without a count."""
    shares = np.empty(len(rows))
    for place in range(len(rows)):
        entry = np.uint64(entries[place] + (entries[place] == counted) * codes[place])
        shares[place] = own[entry] - totals[rows[place]]
    return shares


class Posterior:
    """Class probabilities in proportion to a cell's counts, plus `extra` and less `removed` of a trace's own class.

    It serves as `Logits`. A score needs only the own class's probability, which takes no row of logits.
    """

    def __init__(self, cells: CellCounts, extra: np.ndarray, removed: int = 0) -> None:
        self._cells, self._extra, self._removed = cells, extra, removed

    def __call__(self, x: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        counts = self._cells.counts[self._cells.rows(x)].toarray(order="F")
        if self._removed:
            counts[np.arange(len(x)), codes] -= self._removed
        return np.log(counts + self._extra)

    @functools.cached_property
    def _logs(self) -> tuple[np.ndarray, ...]:
        counts, extra = self._cells.counts, self._extra
        totals = np.maximum(counts.sum(axis=1) - self._removed, 0) + extra.sum()
        return np.log(np.append(counts.data - self._removed + extra[counts.indices], extra)), np.log(totals)

    def log_likelihoods(self, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        rows = self._cells.rows(x)
        return _log_shares(self._cells.entries(rows, codes), rows, codes, *self._logs, self._cells.counts.nnz)
