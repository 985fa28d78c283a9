"""The exact two-class program, by splitting a bipartite graph at minimum cuts (Bhagoji et al. 2021).

In a block whose sides have masses a and b, each left vertex u supplies w_u b and each right vertex v takes
w_v a. If all of it can flow, q is a / (a + b) on the left and b / (a + b) on the right, and the flow is the
dual solution. If not, a minimum cut parts the vertices whose q is higher from the rest, and both are blocks.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from infobound.robustness.conflicts.bitrows import BitRows
from infobound.robustness.solvers.flow import kernels
from infobound.runtime.progress import track

MAX_MASS = 3_000_000_000  # Its square, the largest flow, fits in 63 bits.
STEPS = 1 << 24  # The work between two chances for Ctrl-C.
# A block gets help during these phases. Their end keeps Dinic's bound on the number of phases.
SLOW_PHASES = range(16, 10_000)
WORDS_PER_TICK = 1 << 19  # Of the progress bar, which so costs a small graph nothing.
WIDTH_SHIFTS = 2, 4, 7, 11


class Balance(NamedTuple):
    """The final blocks and their flow.

    left, right: for each vertex, the masses (a, b) of its block. One without edges has a block to itself.
    pairs, weights: the edges with flow, and their dual weights in units of mass.
    steps: the words and vertices visited, a measure of work that no machine's load changes.
    """

    left: np.ndarray
    right: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray
    steps: int


def balance(
    graph: BitRows,
    left: np.ndarray,
    right: np.ndarray,
    masses: np.ndarray,
    stop: threading.Event | None = None,
) -> Balance:
    """Solve the graph between the rows `left` and the columns `right`. A vertex may be in both.

    When `left` and `right` are one array, `graph` must be symmetric.
    `masses` are positive int64 that sum to at most `MAX_MASS`. Setting `stop` cancels a solve on a thread.
    """
    size, own = graph.size, graph.restricted(left, right)
    rows = kernels.Neighbours(own.starts, own.starts[1:].copy(), own.slots, own.words)
    degrees, occupied = own.margins()
    # The first phase is greedy, and errs least when vertices with few choices go first.
    linked = left[degrees[left] > 0]
    linked = linked[np.argsort(np.minimum(degrees[linked], 65535).astype(np.uint16), kind="stable")]
    sides = _side(linked, size, (1, 0)), _side(occupied, size, (0, 1))
    blocks = np.empty((len(linked) + 1, 4), np.int64)
    blocks[0] = 0, len(linked), 0, len(occupied)
    sets = np.zeros((1 + kernels.LAYERS, -(-size // 64)), np.uint64)
    scratch = kernels.Scratch(sets[0], sets[1:], np.empty(size + 1, np.int64), np.empty((size, 5), np.int64))
    edges = kernels.Edges(np.full(size, -1), *np.empty((4, 0), np.int64))
    state = np.array([len(linked) > 0, 0, -1, 0, 0], np.int64)
    columns, left_heads = graph if left is right else None, np.full(size, -1)
    for _ in _until_settled(blocks, state, len(linked), 1 + len(own.words) // WORDS_PER_TICK):
        if stop is not None and stop.is_set():
            raise CancelledError
        if state[kernels.FREE_COUNT] <= size:
            edges = _with_more_edges(edges, state)
        if state[kernels.PHASES] in SLOW_PHASES:
            whole = len(left) + len(right) == size
            columns = columns or (graph if whole else graph.restricted(left, right)).transposed()
            block = blocks[state[kernels.BLOCKS] - 1]
            _hasten(block, rows, columns, sides, edges, left_heads, scratch, state)
        kernels.advance(blocks, masses, rows, *sides, edges, scratch, state, STEPS, SLOW_PHASES.start)
    used = np.flatnonzero(edges.flow)
    pairs = np.column_stack([edges.left[used], edges.right[used]])
    weights = edges.flow[used] * (1 / sides[0].totals[pairs[:, 0]]).sum(axis=1)
    return Balance(sides[0].totals, sides[1].totals, pairs, weights, int(state[kernels.WORK]))


def _until_settled(blocks: np.ndarray, state: np.ndarray, vertices: int, ticks: int) -> Iterator[None]:
    """Yield while blocks are left, and show the share of the left vertices that have their final one."""
    for tick in track(range(ticks), "Finding flows", ticks):
        # The blocks on the stack lie side by side from the first vertex on, and the top one is the last.
        while state[kernels.BLOCKS] and blocks[state[kernels.BLOCKS] - 1, 1] * ticks >= vertices * (
            ticks - 1 - tick
        ):
            yield


def _hasten(
    block: np.ndarray,
    rows: kernels.Neighbours,
    columns: BitRows,
    sides: tuple[kernels.Side, kernels.Side],
    edges: kernels.Edges,
    left_heads: np.ndarray,
    scratch: kernels.Scratch,
    state: np.ndarray,
) -> None:
    """Two extra phases for a slow block, which cure the two ways in which long thin graphs stall Dinic.

    Shortest paths may run through edges with a trickle of flow, so these phases use only wide edges, of a
    width that changes each time. And along a path, a phase serves any number of demands but only the nearest
    supply, so the second phase runs with the sides swapped.
    """
    left, right = sides
    mass = int(left.totals[left.order[block[0]]].prod())
    typical = mass // int(max(block[1] - block[0], block[3] - block[2]))
    least = max(1, typical >> WIDTH_SHIFTS[state[kernels.PHASES] % len(WIDTH_SHIFTS)])

    def phase(*network: Any) -> None:
        sources, reached = kernels.search(*network, state, least)
        if reached:
            kernels.push(sources, *network[1:], state, STEPS)

    phase(block, rows, left, right, edges, scratch)
    mirrored = kernels.Edges(left_heads, edges.following, edges.right, edges.left, edges.flow)
    swapped = kernels.Neighbours(columns.starts, columns.starts[1:], columns.slots, columns.words)
    # These rows reach outside the block, so no bit of another block may be left in the sets.
    clean = scratch._replace(unseen=np.zeros_like(scratch.unseen), layers=np.zeros_like(scratch.layers))
    kernels.relink(right.order[block[2] : block[3]], edges, left_heads)
    phase(block[[2, 3, 0, 1]], swapped, right, left, mirrored, clean)
    kernels.relink(left.order[block[0] : block[1]], mirrored, edges.heads)


def _side(vertices: np.ndarray, size: int, alone: tuple[int, int]) -> kernels.Side:
    spare, level, cursor = np.zeros((3, size), np.int64)
    return kernels.Side(vertices.astype(np.int64), spare, level, cursor, np.tile(np.array(alone), (size, 1)))


def _with_more_edges(edges: kernels.Edges, state: np.ndarray) -> kernels.Edges:
    old = len(edges.flow)
    added = max(old, 3 * len(edges.heads))
    following = np.append(np.arange(old + 1, old + added), state[kernels.FREE_EDGE])
    state[kernels.FREE_EDGE] = old
    state[kernels.FREE_COUNT] += added
    columns = zip(edges[1:], [following, *np.zeros((3, added), np.int64)], strict=True)
    return kernels.Edges(edges.heads, *map(np.concatenate, columns))
