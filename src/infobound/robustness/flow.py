"""The exact two-class program, by splitting a bipartite graph at minimum cuts (Bhagoji et al. 2021).

In a block whose sides have masses a and b, each left vertex u supplies w_u b and each right vertex v takes
w_v a. If all of it can flow, q is a / (a + b) on the left and b / (a + b) on the right, and the flow is the
dual solution. If not, a minimum cut parts the vertices whose q is higher from the rest, and both are blocks.
"""

import threading
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np

from infobound.robustness import flow_kernels as kernels
from infobound.robustness.bitrows import BitRows

MAX_MASS = 3_000_000_000  # Its square, the largest flow, fits in 63 bits.
STEPS = 1 << 24  # The work between two chances for Ctrl-C.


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

    `masses` are positive int64 that sum to at most `MAX_MASS`. Setting `stop` cancels a solve on a thread.
    """
    size, width = graph.size, -(-graph.size // 64)
    own = graph.restricted(left, right)
    rows = kernels.Rows(own.starts, own.starts[1:].copy(), own.slots, own.words)
    degrees, occupied = own.counts(), np.zeros(width, np.uint64)
    kernels.mark_columns(own.slots, own.words, occupied)
    # The first phase is greedy, and errs least when vertices with few choices go first.
    left = left[degrees[left] > 0]
    left = left[np.argsort(np.minimum(degrees[left], 65535).astype(np.uint16), kind="stable")]
    right = np.flatnonzero(np.unpackbits(occupied.view(np.uint8), bitorder="little"))
    sides = _side(left, size, (1, 0)), _side(right, size, (0, 1))
    blocks = np.empty((len(left) + 1, 4), np.int64)
    blocks[0] = 0, len(left), 0, len(right)
    layers, path = np.zeros((kernels.LAYERS, width), np.uint64), np.empty((len(left) + 1, 5), np.int64)
    scratch = kernels.Scratch(np.zeros(width, np.uint64), layers, np.empty(size + 1, np.int64), path)
    edges = kernels.Edges(np.full(size, -1), *np.empty((4, 0), np.int64))
    state = np.array([len(left) > 0, 0, -1, 0, 0], np.int64)
    while state[kernels.BLOCKS]:
        if stop is not None and stop.is_set():
            raise CancelledError
        if state[kernels.FREE_COUNT] <= size:
            edges = _with_more_edges(edges, state)
        kernels.advance(blocks, masses, rows, *sides, edges, scratch, state, STEPS)
    used = np.flatnonzero(edges.flow)
    pairs = np.column_stack([edges.left[used], edges.right[used]])
    weights = edges.flow[used] * (1 / sides[0].totals[pairs[:, 0]]).sum(axis=1)
    return Balance(sides[0].totals, sides[1].totals, pairs, weights, int(state[kernels.WORK]))


def _side(vertices: np.ndarray, size: int, alone: tuple[int, int]) -> kernels.Side:
    spare, level, cursor = np.zeros((3, size), np.int64)
    return kernels.Side(vertices.astype(np.int64), spare, level, cursor, np.tile(np.int64(alone), (size, 1)))


def _with_more_edges(edges: kernels.Edges, state: np.ndarray) -> kernels.Edges:
    old = len(edges.flow)
    added = max(old, 3 * len(edges.heads))
    following = np.append(np.arange(old + 1, old + added), state[kernels.FREE_EDGE])
    state[kernels.FREE_EDGE] = old
    state[kernels.FREE_COUNT] += added
    columns = zip(edges[1:], [following, *np.zeros((3, added), np.int64)], strict=True)
    return kernels.Edges(edges.heads, *map(np.concatenate, columns))
