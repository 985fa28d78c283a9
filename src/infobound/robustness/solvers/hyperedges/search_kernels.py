"""The search for violated conflict sets, on neighbour lists in order of falling q.

A list entry is (neighbour << shift | angle), with the angle in units of a right angle / (2^shift - 1).
"""

from typing import NamedTuple

import numpy as np

from infobound.runtime.jit import inner, jit

FAR = 1 << 14  # The angle to a point that is no neighbour: too large for any triple.
BALL_STEPS = 6
HALF = 0.5 + 1e-9  # With room for rounding.


class Walk(NamedTuple):
    """A depth-first walk over cliques, which can pause anywhere. Level d extends a clique of d members.

    place: the next first member, and the size of the current clique.
    candidates: for each level, the points that conflict with all members; `counts` of them, `taken` so far.
    gains: for each candidate, the most that it and those after it can add to the sum of q.
    depths: for each point, the deepest level at which it is a candidate.
    angles: from each member to each of its candidates.
    squares: the squared sines of the angles between members.
    weights: for each level, the shares of the members in a point near the centre of their smallest ball.
    best: for each class, the highest q among the candidates counted so far, and 0 between counts.
    """

    place: np.ndarray
    members: np.ndarray
    candidates: np.ndarray
    counts: np.ndarray
    taken: np.ndarray
    gains: np.ndarray
    depths: np.ndarray
    angles: np.ndarray
    squares: np.ndarray
    weights: np.ndarray
    best: np.ndarray

    @classmethod
    def start(cls, points: int, order: int, degree: int, first: int) -> "Walk":
        angles = np.empty((order, points), np.int16)
        angles[0] = FAR
        members, counts, taken = np.zeros((3, order + 1), np.int64)
        candidates, depths = np.empty((order + 1, degree), np.int32), np.zeros(points, np.int32)
        place, gains = np.array([first, 0], np.int64), np.empty(candidates.shape)
        squares, weights = np.zeros((2, order + 1, order + 1))
        return cls(
            place,
            members,
            candidates,
            counts,
            taken,
            gains,
            depths,
            angles,
            squares,
            weights,
            np.zeros(points),
        )


@jit
def deal_edges(
    lists: tuple, rows: tuple, ranks: np.ndarray, to_later: bool, cursors: np.ndarray, dealt: np.ndarray
) -> None:
    """One pass of a counting sort: file each edge under its later or its earlier end, renumbered by rank.

    With an empty `dealt` it only counts, in the two rows of `cursors`: by earlier and by later end.
    """
    (starts, entries, shift), (first_row, last_row) = lists, rows
    mask = (1 << shift) - 1
    for row in range(first_row, last_row):
        own = ranks[row]
        for entry in entries[starts[row] : starts[row + 1]]:
            other = ranks[entry >> shift]
            early, late = min(own, other), max(own, other)
            if len(dealt) == 0:
                cursors[0, early] += 1
                cursors[1, late] += 1
            elif to_later:
                dealt[cursors[1, late]] = early << shift | entry & mask
                cursors[1, late] += 1
            else:
                dealt[cursors[0, early]] = late << shift | entry & mask
                cursors[0, early] += 1


@jit
def repair(q: np.ndarray, sets: np.ndarray, limit: float) -> np.ndarray:
    """Scale q down on each set in turn whose sum is above the limit. Returns which sets those were."""
    violated = np.zeros(len(sets), np.bool_)
    for place in range(len(sets)):
        total = 0.0
        for member in sets[place]:
            total += q[member] if member >= 0 else 0.0
        violated[place] = total > limit
        for member in sets[place]:
            if violated[place] and member >= 0:
                q[member] /= total
    return violated


@inner
def _next_close(
    row: np.ndarray,
    start: int,
    shift: int,
    ceilings: np.ndarray,
    needed: float,
    angles: np.ndarray,
    room: int,
) -> int:
    """The first entry that closes a small enough triangle, or whose q is too low. Most time is spent here."""
    mask = (1 << shift) - 1
    for index in range(np.uint64(start), np.uint64(len(row))):  # Unsigned indices need no test for wrapping.
        point = np.uint32(row[index] >> shift)
        if angles[point] + (row[index] & mask) <= room or ceilings[point] <= needed:
            return int(np.int64(index))
    return len(row)


@inner
def _spread(squares: np.ndarray, weights: np.ndarray, size: int, pulls: np.ndarray) -> float:
    """Improve the weights of `size` members, from those of one fewer. Returns their mean square, pair by pair.

    A ball is at least as wide as the spread of the points that it holds, under any weights. So if the mean is
    over a half, these members share no point.
    """
    for one in range(size):
        weights[size, one] = weights[size - 1, one] * (1 - 1 / size) if one < size - 1 else 1 / size
    for one in range(size):
        pull = 0.0
        for other in range(size):
            pull += weights[size, other] * squares[one, other]
        pulls[one] = pull
    mean = 0.0
    for step in range(BALL_STEPS + 1):
        mean, far, near, most, least = 0.0, 0, 0, -1.0, 2.0
        for one in range(size):
            mean += weights[size, one] * pulls[one]
            if pulls[one] > most:
                far, most = one, pulls[one]
            if weights[size, one] > 0 and pulls[one] < least:
                near, least = one, pulls[one]
        if step == BALL_STEPS or mean > HALF or most - least < 1e-3:
            break
        moved = min(weights[size, near], (most - least) / (2 * squares[far, near]))
        weights[size, far] += moved
        weights[size, near] -= moved
        for one in range(size):
            pulls[one] += moved * (squares[far, one] - squares[near, one])
    return mean


@jit
def search(
    graph: tuple, rule: tuple, q: np.ndarray, walk: Walk, sure: np.ndarray, doubtful: np.ndarray, steps: int
) -> tuple[int, int, int]:
    """Go on with the walk until an output is full or `steps` are spent. Returns how much of each was used.

    A clique on which q sums to over `limit` goes to `sure` if its balls are known to meet, and q is then
    scaled down on it at once. Otherwise it goes to `doubtful`. A clique comes after those that extend it.
    `ceilings` is q as it was at the start, in falling order. `squares` bounds each angle's squared sine from
    below.
    """
    starts, entries, shift, labels, ceilings = graph
    clique_limit, curved, squares, limit = rule
    place, members, candidates, counts, taken, gains, depths, angles, between, weights, best = walk
    order, mask = sure.shape[1], (1 << shift) - 1
    anchor, size = place[0], place[1]
    # Each stored angle is rounded down, from a value that is off by far less than a unit.
    surely, possibly = 2 * mask - 4, 2 * mask + 1
    pulls = np.empty(order)
    found = doubts = spent = 0
    while anchor < len(q) and spent < steps and found < len(sure) and doubts < len(doubtful):
        spent += 4
        total = 0.0
        for level in range(size):
            total += q[members[level]]
        free = order - size
        if size == 0:
            new = anchor
        elif taken[size] < counts[size] and total + gains[size, taken[size]] > limit:
            new = candidates[size, taken[size]]
            taken[size] += 1
        else:
            if size > 1 and total > limit:
                certain = size <= clique_limit
                if size == 3 and curved:
                    third = members[2]
                    certain = angles[0, members[1]] + angles[0, third] + angles[1, third] <= surely
                output = sure[found] if certain else doubtful[doubts]
                for level in range(order):
                    output[level] = members[level] if level < size else -1
                    if certain and level < size:
                        q[members[level]] /= total
                found, doubts = found + certain, doubts + (not certain)
            for point in candidates[size, : counts[size]]:
                depths[point] = size - 1
                if size == 1:
                    angles[0, point] = FAR
            size -= 1
            anchor += size == 0
            continue

        total += q[new]
        free -= 1
        if total + free * ceilings[new] <= limit:
            anchor += size == 0
            continue
        members[size] = new
        farthest = np.inf
        if curved and order > 3:
            for level in range(size):
                between[level, size] = between[size, level] = squares[angles[level, new]]
            spread = _spread(between, weights, size + 1, pulls)
            spent += 4 * size * size
            if spread > HALF:
                continue
            if size > 1:  # Past this mean square to the members, some weight on a point takes it over a half.
                farthest = HALF + np.sqrt(HALF * (HALF - spread))

        count = 0
        room = possibly - angles[0, new] if size else 2 * FAR
        needed = (limit - total) / free if free else np.inf
        row, index = entries[starts[new] : starts[new + 1]], -1
        while True:
            index = _next_close(row, index + 1, shift, ceilings, needed, angles[0], room)
            if index == len(row) or ceilings[row[index] >> shift] <= needed:
                break
            point, angle = row[index] >> shift, row[index] & mask
            if depths[point] != size:
                continue
            if farthest < np.inf:
                pull = weights[size + 1, size] * squares[angle]
                for level in range(size):
                    pull += weights[size + 1, level] * squares[angles[level, point]]
                spent += size
                if pull > farthest:
                    continue
            if count == 0:
                needed = limit - total - (free - 1) * ceilings[point]
            candidates[size + 1, count], angles[size, point], depths[point] = point, angle, size + 1
            count += 1
        size, spent = size + 1, spent + index
        counts[size], taken[size], gain = count, 0, 0.0
        if free == 1:  # Triples mostly end here, and need no count by class.
            for at in range(count):
                gains[size, at] = ceilings[candidates[size, at]]
            continue
        for at in range(count - 1, -1, -1):  # A set takes one point of a class at most.
            point = candidates[size, at]
            rise = max(0.0, q[point] - best[labels[point]])
            best[labels[point]] += rise
            gain += rise
            gains[size, at] = min(gain, free * ceilings[point])
        for at in range(count):
            best[labels[candidates[size, at]]] = 0
    place[0], place[1] = anchor, size
    return found, doubts, spent
