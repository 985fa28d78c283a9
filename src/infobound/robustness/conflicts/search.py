"""Finding the conflicts among points, exactly, for many budgets in one pass over the pairs."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from infobound.robustness.conflicts.bitrows import BitRows, RowCollector
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.tiles.compiled import LANES, Block, Frame, Tile, conflicts_in
from infobound.robustness.geometry.tiles.kernels import measure_pair
from infobound.robustness.geometry.tiles.products import projected
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import NORMS, Threat
from infobound.runtime.parallel import ordered_map, resources, spans
from infobound.runtime.progress import track

GRAPH_WORDS = 40 << 20  # At 12 bytes a word. A larger graph is held in part and searched again as needed.
TILE = 512, 2560
REMOTE_TILE = 4096, 8192  # Larger, because a worker or a device first has to fetch the points.
TILE_WORK = 1 << 32  # Pairs x values at most, which keeps a task short for wide points.


@dataclass(frozen=True)
class FirstConflict:
    """The least budget at which any two differently labelled points conflict, and their rows."""

    epsilon: float
    rows: tuple[int, int]


class ConflictFinder:
    """Builds the conflict graphs of one set of points in one norm."""

    def __init__(self, points: Points, norm: str) -> None:
        self.points = points
        self.frame = Frame.of(points, norm)
        self._block: Block | None = None
        # A point is paired with those of later classes only.
        self._first_columns = np.cumsum(points.counts)[points.labels]
        self._rows = np.flatnonzero(self._first_columns < len(points))
        self._nearest = self._measure(0, len(points) - 1), 0, len(points) - 1
        self._nearest_known = False

    @property
    def first_conflict(self) -> FirstConflict:
        if not self._nearest_known:
            self._scan((), self._rows)
        measure, *pair = self._nearest
        first, second = self.points.rows[pair].tolist()
        return FirstConflict(self.frame.distance(measure) / 2 / float(self.points.scale), (first, second))

    def graphs(self, budgets: Sequence[Fraction]) -> Iterator[list[ConflictGraph]]:
        """The graph of each budget, in batches that fit in memory. A batch shares one pass."""
        words = int((len(self.points) - self._first_columns[self._rows]).sum()) // LANES + len(self._rows)
        for batch in spans(len(budgets), min(64, max(1, 2 * GRAPH_WORDS // words))):
            reaches = tuple(Threat(self.frame.norm, one).reach(self.points.scale) for one in budgets[batch])
            yield list(map(self._graph, reaches, self._scan(reaches, self._rows)))

    def _graph(self, reach: Fraction, found: RowCollector) -> ConflictGraph:
        search = functools.partial(self._missing, reach, np.array(found.partial)) if found.partial else None
        return ConflictGraph(self.points.labels, found.finish(), found.bits, search)

    def _missing(self, reach: Fraction, rows: np.ndarray, high: np.ndarray, low: np.ndarray) -> BitRows:
        """Conflicts (u, v) with high[u] > low[v]: all of them, or as many as may be held."""
        ranks = np.searchsorted(np.sort(low), [high, low]).astype(np.float32)
        ranks[0] -= 1
        return self._scan((reach,), rows[ranks[0, rows] >= 0], ranks, GRAPH_WORDS // 4)[0].finish()

    def _measure(self, first: int, second: int) -> float:
        x, norm = self.points.x, NORMS.index(self.frame.norm)
        return max(0.0, measure_pair(x, first, x, second, norm, self.frame.unit))

    def _prepared(self, reaches: tuple[Fraction, ...]) -> Block:
        frame = projected(self.frame, self.points, max(self.frame.limits(reaches)[0], default=0.0))
        if self._block is None or (self._block.frame.basis is None) != (frame.basis is None):
            self._block = None  # Freed first, since it is as large as the points.
            self._block = Block.prepare(frame, self.points.source, self.points.x)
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

        def tile(place: tuple[np.ndarray, slice]) -> Tile:
            band, run = place
            left, right, first = block.rows(band), block.columns(run), self._first_columns[band]
            nearest = 0.0 if self._nearest_known else self._nearest[0]
            return Tile(left, right, first - run.start, left_ranks[band], right_ranks[run], reaches, nearest)

        places = [(band, run) for band, runs in layout for run in runs]
        results = ordered_map(conflicts_in, map(tile, places))
        words = sum(len(band) * -((run.start - run.stop) // LANES) for band, run in places)
        collectors = [RowCollector(size, words, room or GRAPH_WORDS) for _ in reaches]
        for band, runs in track(layout, "Finding conflicts", len(layout)):
            parts = []
            for run, (bits, (measure, row, column)) in zip(runs, results, strict=False):
                parts.append(bits)
                if row >= 0 and measure < self._nearest[0]:
                    self._nearest = measure, int(band[row]), run.start + column
            for budget, collector in enumerate(collectors):
                collector.add(band, np.hstack([bits[budget] for bits in parts]), runs[0].start // LANES)
        next(results, None)  # Lets the map finish.
        self._nearest_known = True
        return collectors


def conflict_graph(points: Points, threat: Threat) -> ConflictGraph:
    """The graph at the threat's one budget."""
    return next(ConflictFinder(points, threat.norm).graphs([threat.epsilon]))[0]
