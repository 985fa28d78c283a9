"""Dinic's maximum flow on rows of bits, and the stack of blocks that it splits.

Left vertices supply flow, right vertices take it, and edges have no limit. Few edges ever carry any, so each
right vertex keeps a linked list of those that do. Amounts are exact 64-bit integers, and nothing recurses.
"""

from typing import NamedTuple

import numpy as np

from infobound.runtime.jit import inner, jit, lowest_bit

ONE = np.uint64(1)
LAYERS = 16  # Levels share a bit set when they agree modulo this, so that deep searches need no more memory.
BLOCKS, PHASES, FREE_EDGE, FREE_COUNT, WORK = range(5)  # The entries of `state`.


class Side(NamedTuple):
    """One value a vertex. A block is a run of `order`; `spare` is the supply or the demand not yet met.

    `cursor` is where the search resumes: a word of a left vertex's row, or an edge of a right vertex's list.
    `totals` ends as the masses of the left and right sides of the vertex's final block.
    """

    order: np.ndarray
    spare: np.ndarray
    level: np.ndarray
    cursor: np.ndarray
    totals: np.ndarray


class Edges(NamedTuple):
    """The edges with flow, listed from `heads[right vertex]` along `following`. Unused ones have no flow."""

    heads: np.ndarray
    following: np.ndarray
    left: np.ndarray
    right: np.ndarray
    flow: np.ndarray


class Neighbours(NamedTuple):
    """Each left vertex's neighbours within its own block. A split shortens rows in place."""

    starts: np.ndarray
    stops: np.ndarray
    slots: np.ndarray
    words: np.ndarray


class Scratch(NamedTuple):
    unseen: np.ndarray
    layers: np.ndarray
    queue: np.ndarray
    path: np.ndarray


@inner
def _free(edges: Edges, state: np.ndarray, edge: int) -> None:
    edges.flow[edge], edges.following[edge] = 0, state[FREE_EDGE]
    state[FREE_EDGE] = edge
    state[FREE_COUNT] += 1


@inner
def _start(
    block: np.ndarray, masses: np.ndarray, left: Side, right: Side, edges: Edges, state: np.ndarray
) -> None:
    """Give each vertex its mass times the other side's, so that supply and demand are equal."""
    left_mass = right_mass = 0
    for at in range(block[0], block[1]):
        left_mass += masses[left.order[at]]
    for at in range(block[2], block[3]):
        right_mass += masses[right.order[at]]
    for at in range(block[0], block[1]):
        u = left.order[at]
        left.spare[u], left.totals[u, 0], left.totals[u, 1] = masses[u] * right_mass, left_mass, right_mass
    for at in range(block[2], block[3]):
        v = right.order[at]
        right.spare[v], right.totals[v, 0], right.totals[v, 1] = masses[v] * left_mass, left_mass, right_mass
        while edges.heads[v] >= 0:
            edge = edges.heads[v]
            edges.heads[v] = edges.following[edge]
            _free(edges, state, edge)


@jit
def search(
    block: np.ndarray,
    rows: Neighbours,
    left: Side,
    right: Side,
    edges: Edges,
    scratch: Scratch,
    state: np.ndarray,
    least: int,
) -> tuple[int, bool]:
    """Set levels from the vertices with supply. Returns their number, and whether any demand was reached.

    The search goes on past the first demand, so that one phase serves demands at every distance.
    It turns back only along edges with at least `least` flow.
    """
    starts, stops, slots, words = rows
    unseen, layers, queue = scratch.unseen, scratch.layers, scratch.queue
    end = 0
    for at in range(block[0], block[1]):
        u = left.order[at]
        left.level[u], left.cursor[u], queue[end] = -1, stops[u], u
        if left.spare[u] > 0:
            left.level[u] = 0
            end += 1
    sources, unseen_count, reached = end, block[3] - block[2], False
    for at in range(block[2], block[3]):
        v = right.order[at]
        unseen[v >> 6] |= ONE << np.uint64(v & 63)
        layers[right.level[v] & (LAYERS - 1), v >> 6] = 0
        right.level[v] = -1
    work, front, deepest = block[1] - block[0] + unseen_count, 0, -1
    while front < end:
        u = queue[front]
        front += 1
        level = left.level[u]
        if unseen_count == 0:
            if level > deepest:
                break
            left.cursor[u] = starts[u]
            continue
        left.cursor[u] = starts[u]
        work += stops[u] - starts[u]
        # Unsigned indices skip numba's wrap-around.
        for at in range(np.uint64(starts[u]), np.uint64(stops[u])):
            slot = np.uint32(slots[at])
            fresh = words[at] & unseen[slot]
            if fresh == 0:
                continue
            unseen[slot] ^= fresh
            layers[level & (LAYERS - 1), slot] |= fresh
            deepest = level
            while fresh:
                v = np.int64(slot) * 64 + lowest_bit(fresh)
                fresh &= fresh - ONE
                unseen_count -= 1
                right.level[v] = level
                reached |= right.spare[v] > 0
                edge, kept = edges.heads[v], -1
                while edge >= 0:
                    following = edges.following[edge]
                    if edges.flow[edge] == 0:
                        _free(edges, state, edge)
                    else:
                        edges.following[edge], kept = kept, edge
                        if left.level[edges.left[edge]] < 0 and edges.flow[edge] >= least:
                            left.level[edges.left[edge]], queue[end] = level + 1, edges.left[edge]
                            end += 1
                    edge = following
                edges.heads[v] = right.cursor[v] = kept
    state[WORK] += work
    return sources, reached


@jit
def push(
    sources: int,
    rows: Neighbours,
    left: Side,
    right: Side,
    edges: Edges,
    scratch: Scratch,
    state: np.ndarray,
    most: int,
) -> None:
    """Send a blocking flow down the levels, unless the edges run out or walks that deliver take `most` steps.

    A walk carries all that it can, shares it out below, and books the amounts on its way back. So one source
    serves many demands along a long path in a single walk.
    """
    stops, slots, words, layers, path = rows.stops, rows.slots, rows.words, scratch.layers, scratch.path
    scanned = steps = delivering = 0
    for source in range(sources):
        before = steps
        u, v, level = scratch.queue[source], -1, 0
        offered = rest = left.spare[u]  # What reached u, and what u has yet to place.
        carried = 0  # What v has yet to place, of u's rest.
        while True:
            steps += 1
            if v < 0:
                at = left.cursor[u]
                while rest > 0 and at < stops[u] and state[FREE_COUNT] > level:
                    slot = np.uint32(slots[np.uint64(at)])
                    open_bits = words[np.uint64(at)] & layers[level & (LAYERS - 1), slot]
                    while open_bits and right.level[np.int64(slot) * 64 + lowest_bit(open_bits)] != level:
                        open_bits &= open_bits - ONE
                    if open_bits:
                        v = 64 * slots[at] + lowest_bit(open_bits)
                        break
                    at += 1
                scanned += at - left.cursor[u]
                left.cursor[u] = at
                if v >= 0:
                    carried = max(0, rest - right.spare[v])
                    right.spare[v] -= rest - carried
                elif level == 0:
                    left.spare[u] = rest
                    delivering += (steps - before) * (rest < offered)
                    break
                else:
                    sent = offered - rest
                    if rest > 0:
                        left.level[u] = -1
                    level -= 1
                    u, v, offered = path[level, 0], path[level, 1], path[level, 2]
                    rest, carried = path[level, 3], path[level, 4] - sent
                    edges.flow[right.cursor[v]] -= sent
            edge = right.cursor[v]
            while (
                carried > 0
                and edge >= 0
                and (edges.flow[edge] == 0 or left.level[edges.left[edge]] != level + 1)
            ):
                edge = edges.following[edge]
            right.cursor[v] = edge
            if carried > 0 and edge >= 0:
                path[level, 0], path[level, 1], path[level, 2] = u, v, offered
                path[level, 3], path[level, 4] = rest, carried
                level += 1
                u, v = edges.left[edge], -1
                offered = rest = min(carried, edges.flow[edge])
                continue
            if carried > 0:
                layers[level & (LAYERS - 1), v >> 6] &= ~(ONE << np.uint64(v & 63))
            if carried < rest:
                edge, looked = edges.heads[v], 0
                while edge >= 0 and edges.left[edge] != u:  # A long list may hold a pair twice.
                    edge = edges.following[edge] if looked < 8 else -1
                    looked += 1
                if edge < 0:
                    edge = state[FREE_EDGE]
                    state[FREE_EDGE] = edges.following[edge]
                    state[FREE_COUNT] -= 1
                    edges.left[edge], edges.right[edge], edges.following[edge] = u, v, edges.heads[v]
                    edges.heads[v] = edge
                edges.flow[edge] += rest - carried
            rest, v = carried, -1
        if delivering > most:
            break
    state[WORK] += scanned + steps


@inner
def _reached_first(side: Side, start: int, stop: int, buffer: np.ndarray) -> int:
    """Move the vertices that the last search reached to the front of their run, keeping their order."""
    middle, others = start, 0
    for at in range(start, stop):
        vertex = side.order[at]
        if side.level[vertex] >= 0:
            side.order[middle] = vertex
            middle += 1
        else:
            buffer[others] = vertex
            others += 1
    for at in range(others):
        side.order[middle + at] = buffer[at]
    return middle


@jit
def advance(
    blocks: np.ndarray,
    masses: np.ndarray,
    rows: Neighbours,
    left: Side,
    right: Side,
    edges: Edges,
    scratch: Scratch,
    state: np.ndarray,
    steps: int,
    patience: int,
) -> None:
    """Work on the stack of blocks for about `steps` steps, or until more edges are needed.

    A block that has taken `patience` phases is given one more, and left on top.
    """
    stop = state[WORK] + steps
    while state[BLOCKS] > 0 and state[WORK] < stop and state[FREE_COUNT] > len(masses):
        block = blocks[state[BLOCKS] - 1]
        if state[PHASES] == 0:
            _start(block, masses, left, right, edges, state)
        state[PHASES] += 1
        sources, reached = search(block, rows, left, right, edges, scratch, state, np.int64(1))
        if reached:
            push(sources, rows, left, right, edges, scratch, state, steps)
            if state[PHASES] > patience:
                return
            continue
        state[PHASES] = 0
        if sources == 0:
            state[BLOCKS] -= 1
            continue
        # The search marked a minimum cut. Edges that cross it hold no flow and never will.
        left_middle = _reached_first(left, block[0], block[1], scratch.queue)
        right_middle = _reached_first(right, block[2], block[3], scratch.queue)
        for place in range(left_middle, block[1]):
            u = left.order[place]
            end = np.uint64(rows.starts[u])
            for at in range(end, np.uint64(rows.stops[u])):
                word = rows.words[at] & scratch.unseen[np.uint32(rows.slots[at])]
                rows.slots[end], rows.words[end] = rows.slots[at], word
                end += np.uint64(word != 0)
            rows.stops[u] = end
        other = blocks[state[BLOCKS]]
        other[0], other[1], other[2], other[3] = left_middle, block[1], right_middle, block[3]
        block[1], block[3] = left_middle, right_middle
        state[BLOCKS] += 1


@jit
def relink(vertices: np.ndarray, edges: Edges, heads: np.ndarray) -> None:
    """Move the edges of these right vertices to lists by their left ends, which start at `heads`."""
    for v in vertices:
        while edges.heads[v] >= 0:
            edge = edges.heads[v]
            edges.heads[v] = edges.following[edge]
            edges.following[edge], heads[edges.left[edge]] = heads[edges.left[edge]], edge
