"""Finding the conflicts among points, exactly, for many budgets in one pass over the pairs."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from infobound.robustness.conflicts.bitrows import BitRows, RowCollector
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.geometry.coordinates.base import Coordinates
from infobound.robustness.geometry.tiles.frame import LANES, Block, Frame, Nearest, Tile
from infobound.robustness.threats.norm import Norm
from infobound.runtime.parallel import ordered_map, resources, spans
from infobound.runtime.progress import track

GRAPH_WORDS = 40 << 20  # At 12 bytes a word. A larger graph is held in part and searched again as needed.
TILE = 512, 2560
REMOTE_TILE = 4096, 8192  # Larger, because a worker or a device first has to fetch the points.
TILE_WORK = 1 << 32  # Pairs x values at most, which keeps a task short for wide points.
SKIPPED_WORDS = 4  # A shorter gap between partners is not worth another task.
PILOT_STEP = 96  # One point in so many serves to estimate the degrees.
NO_GROUPS = np.empty(0, np.int32)


class PairSearch:
    """Builds the conflict graphs of one set of points in one norm. Radii and distances are in its coordinates.

    With `chosen`, it searches the points at those positions, in that order, which must keep classes sorted.
    """

    def __init__(self, coordinates: Coordinates, norm: Norm, chosen: np.ndarray | None = None) -> None:
        points = coordinates.points if chosen is None else coordinates.points.take(chosen)
        self._positions = np.arange(len(points)) if chosen is None else chosen
        self.coordinates, self.points, self.norm = coordinates, points, norm
        self._block: Block | None = None
        self._nearest: Nearest | None = None
        # A point is paired with those of later classes only, and of its own group.
        self._first_columns = np.cumsum(points.counts)[points.labels]
        self._last_partners = np.full(len(points), len(points) - 1)
        if points.groups is not None:
            last = np.zeros(points.groups.max() + 1, np.intp)
            np.maximum.at(last, points.groups, np.arange(len(points)))
            self._last_partners = last[points.groups]
        self._rows = np.flatnonzero(self._first_columns <= self._last_partners)

    @functools.cached_property
    def _frame(self) -> Frame:
        return self.norm.frame(self.points)

    def nearest(self) -> tuple[float, list[int]] | None:
        """The least distance between differently labelled points of one group, and their positions."""
        if self._nearest is None:
            self._scan((), self._rows)
        if self._nearest is None:
            return None
        measure, *pair = self._nearest
        return measure ** (1 / self.norm.power) / self._frame.unit, pair

    def graphs(self, radii: Sequence[Fraction]) -> Iterator[list[ConflictGraph]]:
        """The graph of each radius, in batches that fit in memory. A batch shares one pass."""
        words = int((len(self.points) - self._first_columns[self._rows]).sum()) // LANES + len(self._rows)
        if words > GRAPH_WORDS and len(self.points.classes) == 2 and self.points.groups is None:
            yield from ([self._large_graph(radius)] for radius in radii)
            return
        for batch in spans(len(radii), min(64, max(1, 2 * GRAPH_WORDS // max(1, words)))):
            yield list(map(self._graph, radii[batch], self._scan(radii[batch], self._rows)))

    def _large_graph(self, radius: Fraction) -> ConflictGraph:
        """In order of degree, the points of many conflicts share words, and a dense graph takes far fewer."""
        order = self._by_degree(radius)
        if order is None:
            return self._graph(radius, *self._scan((radius,), self._rows))
        self._block = None  # The other search lays out its own.
        search = self._among(order)
        # Two classes are solved without the symmetric copy that more need, which leaves more room.
        graph = search._graph(radius, *search._scan((radius,), search._rows, room=2 * GRAPH_WORDS))
        if self._nearest is None and search._nearest is not None:
            measure, first, second = search._nearest
            self._nearest = measure, int(order[first]), int(order[second])
        return replace(graph, positions=order)

    def _by_degree(self, radius: Fraction) -> np.ndarray | None:
        """Each of two classes by rising degree, as a pilot finds it. None if the graph is sparse."""

        def pilot(rows: np.ndarray, columns: np.ndarray) -> RowCollector:
            search = self._among(np.concatenate([rows, columns]))
            return search._scan((radius,), search._rows, label="Sampling conflicts")[0]

        first, second = self.points.by_class()
        if pilot(first[::4], second[::PILOT_STEP]).bits * 4 * PILOT_STEP < GRAPH_WORDS // 2:
            return None
        left = pilot(first, second[::PILOT_STEP]).finish().counts()[: len(first)]
        right = pilot(first[::PILOT_STEP], second).finish().transposed().counts()[-len(second) :]
        return np.lexsort((np.concatenate([left, right]), self.points.labels))

    def _among(self, chosen: np.ndarray) -> "PairSearch":
        search = PairSearch(self.coordinates, self.norm, chosen)
        search._frame = self._frame  # So that their measures have one unit.
        return search

    def _graph(self, radius: Fraction, found: RowCollector) -> ConflictGraph:
        search = functools.partial(self._missing, radius, np.array(found.partial)) if found.partial else None
        return ConflictGraph(self.points.labels, found.finish(), found.bits, search)

    def _missing(self, radius: Fraction, rows: np.ndarray, high: np.ndarray, low: np.ndarray) -> BitRows:
        """Conflicts (u, v) with high[u] > low[v]: all of them, or as many as may be held."""
        ranks = np.searchsorted(np.sort(low), [high, low]).astype(np.float32)
        ranks[0] -= 1
        return self._scan((radius,), rows[ranks[0, rows] >= 0], ranks, GRAPH_WORDS // 4)[0].finish()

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
                runs = []
                for first, last in self._partner_lanes(band):
                    cuts = (
                        np.linspace(first, last, -((first - last) // lanes) + 1).round().astype(int) * LANES
                    )
                    runs += [slice(a, min(b, size)) for a, b in itertools.pairwise(cuts.tolist())]
                layout.append((band, runs))
        return layout

    def _partner_lanes(self, band: np.ndarray) -> list[list[int]]:
        """The stretches of words that hold a band's partners. Sorted groups make them short."""
        groups, first = self.points.groups, int(self._first_columns[band[0]])
        if groups is None:
            return [[first // LANES, -(-len(self.points) // LANES)]]
        words = np.unique(
            (first + np.flatnonzero(np.isin(groups[first:], groups[band], kind="table"))) // LANES
        )
        stretches = np.split(words, np.flatnonzero(np.diff(words) > SKIPPED_WORDS) + 1)
        return [[int(stretch[0]), int(stretch[-1]) + 1] for stretch in stretches]

    def _reaches(self, radii: Sequence[Fraction]) -> tuple[Fraction, ...]:
        """With an error, a reach that holds every conflict, and then one that holds only conflicts, for each."""
        if not (error := Fraction(self.coordinates.error)):
            return tuple(map(self.norm.reach, radii))
        return tuple(
            self.norm.reach(max(radius + way, Fraction(0))) for way in (error, -error) for radius in radii
        )

    def _settled(
        self, bits: np.ndarray, radii: Sequence[Fraction], band: np.ndarray, run: slice
    ) -> np.ndarray:
        """A tile's bits for each radius, once the pairs between its two reaches are measured exactly."""
        if not self.coordinates.error:
            return bits
        for radius, outer, inner in zip(radii, bits, bits[len(radii) :], strict=False):
            doubtful = outer & ~inner if radius > self.coordinates.error else outer
            if not doubtful.any():
                continue
            pairs = np.argwhere(np.unpackbits(doubtful.view(np.uint8), axis=1, bitorder="little"))
            for part in spans(len(pairs), max(1, (1 << 20) // self.coordinates.given.x.shape[1])):
                rows, columns = pairs[part].T
                ends = self._positions[band[rows]], self._positions[run.start + columns]
                apart = ~self.coordinates.within(*ends, self.norm.reach(radius))
                masks = (1 << (columns[apart] & 7)).astype(np.uint8)
                np.bitwise_xor.at(outer.view(np.uint8), (rows[apart], columns[apart] >> 3), masks)
        return bits[: len(radii)]

    def _scan(
        self,
        radii: Sequence[Fraction],
        rows: np.ndarray,
        ranks: np.ndarray | None = None,
        room: int = 0,
        label: str = "Finding conflicts",
    ) -> list[RowCollector]:
        size, groups, reaches = len(self.points), self.points.groups, self._reaches(radii)
        if len(self._rows) == 0:
            return [RowCollector(size, 0, 0) for _ in radii]
        block, layout = self._prepared(reaches), self._layout(rows)
        left_ranks, right_ranks = np.zeros((2, size), np.float32) if ranks is None else ranks
        start = int(self._rows[0]), int(self._last_partners[self._rows[0]])
        nearest = self._nearest or (self._frame.measure(self.points.x, *start), *start)

        def tile(place: tuple[np.ndarray, slice]) -> Tile:
            band, run = place
            left, right, first = block.rows(band), block.columns(run), self._first_columns[band] - run.start
            to_beat = 0.0 if self._nearest else nearest[0]
            numbers = (NO_GROUPS, NO_GROUPS) if groups is None else (groups[band], groups[run])
            return Tile(left, right, first, left_ranks[band], right_ranks[run], reaches, to_beat, numbers)

        def lanes(start: int, stop: int) -> int:
            return -((start - stop) // LANES)

        places = [(band, run) for band, runs in layout for run in runs]
        results = ordered_map(functools.partial(_conflicts_in, self.norm), map(tile, places))
        words = sum(len(band) * lanes(runs[0].start, runs[-1].stop) for band, runs in layout)
        collectors = [RowCollector(size, words, room or GRAPH_WORDS) for _ in radii]
        for band, runs in track(layout, label, len(layout)):
            parts: list[np.ndarray] = []
            end = runs[0].start
            for run, (bits, (measure, row, column)) in zip(runs, results, strict=False):
                skipped = np.zeros((len(radii), len(band), lanes(end, run.start)), np.uint64)
                parts, end = [*parts, skipped, self._settled(bits, radii, band, run)], run.stop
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
