"""Finding the conflicts among points, exactly, for many budgets in one pass over the pairs."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from infobound.robustness.conflicts.bitrows import BitRows, RowCollector
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.tiles.frame import LANES, Block, Frame, Nearest, Tile
from infobound.robustness.points import Points
from infobound.robustness.threats.norm import Norm
from infobound.runtime.parallel import ordered_map, resources, spans
from infobound.runtime.progress import track

GRAPH_WORDS = 40 << 20  # At 12 bytes a word. A larger graph is held in part and searched again as needed.
TILE = 512, 2560
REMOTE_TILE = 4096, 8192  # Larger, because a worker or a device first has to fetch the points.
TILE_WORK = 1 << 32  # Pairs x values at most, which keeps a task short for wide points.


class PairSearch:
    """Builds the conflict graphs of one set of points in one norm. Radii and distances are in units of x."""

    def __init__(self, points: Points, norm: Norm) -> None:
        self.points, self.norm = points, norm
        self._block: Block | None = None
        self._nearest: Nearest | None = None
        # A point is paired with those of later classes only.
        self._first_columns = np.cumsum(points.counts)[points.labels]
        self._rows = np.flatnonzero(self._first_columns < len(points))

    @functools.cached_property
    def _frame(self) -> Frame:
        return self.norm.frame(self.points)

    def nearest(self) -> tuple[float, list[int]]:
        """The least distance between differently labelled points, and their positions."""
        while self._nearest is None:
            self._scan((), self._rows)
        measure, *pair = self._nearest
        return measure ** (1 / self.norm.power) / self._frame.unit, pair

    def graphs(self, radii: Sequence[Fraction]) -> Iterator[list[ConflictGraph]]:
        """The graph of each radius, in batches that fit in memory. A batch shares one pass."""
        words = int((len(self.points) - self._first_columns[self._rows]).sum()) // LANES + len(self._rows)
        for batch in spans(len(radii), min(64, max(1, 2 * GRAPH_WORDS // words))):
            reaches = tuple(map(self.norm.reach, radii[batch]))
            yield list(map(self._graph, reaches, self._scan(reaches, self._rows)))

    def _graph(self, reach: Fraction, found: RowCollector) -> ConflictGraph:
        search = functools.partial(self._missing, reach, np.array(found.partial)) if found.partial else None
        return ConflictGraph(self.points.labels, found.finish(), found.bits, search)

    def _missing(self, reach: Fraction, rows: np.ndarray, high: np.ndarray, low: np.ndarray) -> BitRows:
        """Conflicts (u, v) with high[u] > low[v]: all of them, or as many as may be held."""
        ranks = np.searchsorted(np.sort(low), [high, low]).astype(np.float32)
        ranks[0] -= 1
        return self._scan((reach,), rows[ranks[0, rows] >= 0], ranks, GRAPH_WORDS // 4)[0].finish()

    def _prepared(self, reaches: tuple[Fraction, ...]) -> Block:
        points, frame = self.points, self._frame.projected(self.points, reaches)
        if self._block is None or (self._block.frame.basis is None) != (frame.basis is None):
            self._block = None  # Freed first, since it is as large as the points.
            self._block = Block(frame, points.source, points.grid, points.x, *frame.lay_out(points.x))
        return self._block

    def _layout(self, rows: np.ndarray) -> list[tuple[np.ndarray, list[slice]]]:
        """Bands of rows, each with the runs of columns that it meets."""
        remote = resources().executor is not None or resources().device is not None
        height, width = REMOTE_TILE if remote else TILE
        work = TILE_WORK * (8 if remote else 1) // self.points.x.shape[1]
        height = min(height, max(1, int(work**0.5)))
        lanes, size = max(1, min(width, work // height) // LANES), len(self.points)
        # A band that ran from a large class into the next would measure pairs of one class.
        ends = np.cumsum(self.points.counts)[self.points.counts >= height // 2]
        layout = []
        for group in filter(len, np.split(rows, np.searchsorted(rows, ends))):
            for band in np.array_split(group, -(-len(group) // height)):
                first, last = self._first_columns[band[0]] // LANES, -(-size // LANES)
                cuts = np.linspace(first, last, -((first - last) // lanes) + 1).round().astype(int) * LANES
                layout.append((band, [slice(a, min(b, size)) for a, b in itertools.pairwise(cuts.tolist())]))
        return layout

    def _scan(
        self, reaches: tuple[Fraction, ...], rows: np.ndarray, ranks: np.ndarray | None = None, room: int = 0
    ) -> list[RowCollector]:
        block, layout, size = self._prepared(reaches), self._layout(rows), len(self.points)
        left_ranks, right_ranks = np.zeros((2, size), np.float32) if ranks is None else ranks
        nearest = self._nearest or (self._frame.measure(self.points.x, 0, size - 1), 0, size - 1)

        def tile(place: tuple[np.ndarray, slice]) -> Tile:
            band, run = place
            left, right, first = block.rows(band), block.columns(run), self._first_columns[band]
            to_beat = 0.0 if self._nearest else nearest[0]
            return Tile(left, right, first - run.start, left_ranks[band], right_ranks[run], reaches, to_beat)

        places = [(band, run) for band, runs in layout for run in runs]
        results = ordered_map(functools.partial(_conflicts_in, self.norm), map(tile, places))
        words = sum(len(band) * -((run.start - run.stop) // LANES) for band, run in places)
        collectors = [RowCollector(size, words, room or GRAPH_WORDS) for _ in reaches]
        for band, runs in track(layout, "Finding conflicts", len(layout)):
            parts = []
            for run, (bits, (measure, row, column)) in zip(runs, results, strict=False):
                parts.append(bits)
                if row >= 0 and measure < nearest[0]:
                    nearest = measure, int(band[row]), run.start + column
            for budget, collector in enumerate(collectors):
                collector.add(band, np.hstack([bits[budget] for bits in parts]), runs[0].start // LANES)
        next(results, None)  # Lets the map finish.
        self._nearest = nearest
        return collectors


def _conflicts_in(norm: Norm, tile: Tile) -> tuple[np.ndarray, Nearest]:
    """The bits, as reaches x rows x words, and the nearest pair. Fractions decide what the frame cannot."""
    left, right = tile.left, tile.right
    bits = np.zeros((len(tile.reaches) + 1, len(left.x), -(-len(right.x) // LANES)), np.uint64)
    nearest, octets = left.frame.compare(tile, bits), bits.view(np.uint8)
    if bits[-1].any():
        for row, column in np.argwhere(np.unpackbits(octets[-1], axis=1, bitorder="little")).tolist():
            measure = norm.measure(left.x[row], right.x[column])
            for budget, reach in enumerate(tile.reaches):
                octets[budget, row, column >> 3] |= (measure <= reach) << (column & 7)
    return bits[:-1], nearest
