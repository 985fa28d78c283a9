"""Floating-point searches for a common point of balls. A verdict needs a margin; ties are left undecided.

Differences are multiplied by `unit`, a power of two that brings the radius near 1, so squares stay in range.
"""

from typing import Any

import numpy as np

from infobound.runtime.jit import inner, jit, jit_sums

APART, UNDECIDED, MEET = 0, 1, 2
MARGIN = 1e-9
BALL_STEPS = 2000


@jit_sums
def edge_angles(
    x: np.ndarray, first: np.ndarray, second: np.ndarray, unit: float, radius: float
) -> np.ndarray:
    """Half the angle that each edge spans as a chord of a circle of this radius, in right angles."""
    angles = np.empty(len(first))
    for edge in range(len(first)):
        one, other, total = x[first[edge]], x[second[edge]], 0.0
        for column in range(len(one)):
            gap = (np.float64(one[column]) - np.float64(other[column])) * unit
            total += gap * gap
        angles[edge] = np.arcsin(min(1.0, np.sqrt(total) / (2 * radius))) / (np.pi / 2)
    return angles


@inner
def _gather(x: np.ndarray, members: np.ndarray, rows: np.ndarray) -> np.ndarray:
    size = 0
    while size < len(members) and members[size] >= 0:
        for column in range(x.shape[1]):
            rows[size, column] = x[members[size], column]
        size += 1
    return rows[:size]


@jit_sums
def _measure(one: np.ndarray, other: np.ndarray, unit: float, squared: bool) -> float:
    total = 0.0
    for column in range(len(one)):
        gap = (one[column] - other[column]) * unit
        total += gap * gap if squared else abs(gap)
    return total


@inner
def _verdict(rows: np.ndarray, centre: np.ndarray, unit: float, limit: float, squared: bool) -> int:
    """The centre is tested as it was rounded, since that is the witness."""
    for row in rows:
        if not _measure(row, centre, unit, squared) <= limit * (1 - MARGIN):
            return UNDECIDED
    return MEET


@inner
def _ball_weights(squares: np.ndarray, limit: float, weights: np.ndarray) -> bool:
    """Move convex weights towards the centre of the smallest enclosing ball. False if it is too large.

    Any weights bound its squared radius from below by their variance, and from above by the farthest point.
    """
    size = len(squares)
    pull = np.zeros(size)
    for one in range(size):
        weights[one] = 1 / size
        for other in range(size):
            pull[one] += squares[one, other] / size
    for _ in range(BALL_STEPS):
        variance, far, near = 0.0, 0, -1
        for one in range(size):
            variance += weights[one] * pull[one] / 2
            if pull[one] > pull[far]:
                far = one
            if weights[one] > 0 and (near < 0 or pull[one] < pull[near]):
                near = one
        if variance > limit * (1 + MARGIN):
            return False
        if pull[far] - variance < limit * (1 - 100 * MARGIN) or pull[far] - pull[near] < limit * 1e-12:
            break
        moved = min(weights[near], (pull[far] - pull[near]) / (2 * squares[far, near]))
        weights[far] += moved
        weights[near] -= moved
        for one in range(size):
            pull[one] += moved * (squares[far, one] - squares[near, one])
    return True


@jit
def l2_centres(
    x: np.ndarray, sets: np.ndarray, unit: float, radius: float, centres: np.ndarray
) -> np.ndarray:
    """Each set's verdict. Where it is MEET, the set's row of `centres` is a common point."""
    verdicts = np.full(len(sets), APART)
    room, weights = np.empty((sets.shape[1], x.shape[1])), np.empty(sets.shape[1])
    for place in range(len(sets)):
        rows, centre = _gather(x, sets[place], room), centres[place]
        squares = np.zeros((len(rows), len(rows)))
        for one in range(len(rows)):
            for other in range(one):
                squares[one, other] = squares[other, one] = _measure(rows[one], rows[other], unit, True)
        if _ball_weights(squares, radius * radius, weights):
            for column in range(len(centre)):
                shift = 0.0
                for one in range(1, len(rows)):
                    shift += weights[one] * (rows[one, column] - rows[0, column])
                centre[column] = rows[0, column] + shift
            verdicts[place] = _verdict(rows, centre, unit, radius * radius, True)
    return verdicts


@jit
def find_splits(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In each column, the gap between two successive values splits the points into a lower and an upper side.

    Returns each column's points in increasing order, the number of the split at each gap (-1 where values are
    equal), and each distinct split's upper side as a row of flags. A binary tree finds repeated splits.
    """
    size, width = rows.shape
    ascending, numbers = np.empty((width, size), np.int64), np.full((width, size - 1), -1)
    most = min(width * (size - 1), 1 << min(size, 40))
    sides, tree = np.empty((most, size), np.int64), np.full((most * size + 1, 2), -1)
    splits, nodes = 0, 1
    for column in range(width):
        order = ascending[column]
        for one in range(size):
            place = one
            while place and rows[order[place - 1], column] > rows[one, column]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = one
        for gap in range(size - 1):
            low, node = rows[order[gap], column], 0
            if rows[order[gap + 1], column] == low:
                continue
            for one in range(size):
                side = int(rows[one, column] > low)
                if tree[node, side] < 0 and one < size - 1:
                    tree[node, side], nodes = nodes, nodes + 1
                elif tree[node, side] < 0:
                    for member in range(size):
                        sides[splits, member] = rows[member, column] > low
                    tree[node, side], splits = splits, splits + 1
                node = tree[node, side]
            numbers[column, gap] = node
    return ascending, numbers, sides[:splits]


@jit
def cross_splits(sides: np.ndarray, lengths: np.ndarray, table: np.ndarray, tiny: Any) -> np.ndarray:
    """How far a centre should cross each split so that its largest l1 distance is least.

    This is the simplex method with upper bounds, under Bland's rule. `table` is zeros of (points + 1) x
    (splits + points + 1), and its type is that of the arithmetic: the Python function also runs on Fractions.
    Columns are the crossings, the points' slacks, and the right-hand side. Afterwards the last row's slack
    columns hold the dual weights of the points.
    """
    splits, size = sides.shape
    last = splits + size
    for one in range(size):
        table[one, splits + one] += 1
        for split in range(splits):
            table[one, split] += 1 - 2 * int(sides[split, one])
            table[one, last] -= lengths[split] * int(sides[split, one])
    farthest = 0
    for one in range(size):
        if table[one, last] < table[farthest, last]:
            farthest = one
    for column in range(last + 1):  # The radius is eliminated through the farthest point's row.
        table[size, column] = table[farthest, column]
        for one in range(size):
            table[one, column] -= table[size, column]
    basis, flipped = np.arange(splits, last), np.zeros(last, np.bool_)
    for _ in range(1000 * last):
        enter = 0
        while enter < last and not table[size, enter] < -tiny:
            enter += 1
        if enter == last:
            break
        leave, bounded, step = -1, enter < splits, lengths[min(enter, splits - 1)]
        for one in range(size):
            slope = table[one, enter]
            if slope > tiny or (slope < -tiny and basis[one] < splits):
                room = (table[one, last] if slope > 0 else table[one, last] - lengths[basis[one]]) / slope
                if not bounded or room < step or (room == step and leave >= 0 and basis[one] < basis[leave]):
                    leave, bounded, step = one, True, room
        flip = enter
        if leave >= 0:
            slope = table[leave, enter]
            flip, basis[leave] = basis[leave] if slope < 0 else -1, enter
            for column in range(last + 1):
                table[leave, column] /= slope
            for one in range(size + 1):
                factor = table[one, enter]
                for column in range(last + 1 if one != leave else 0):
                    table[one, column] -= factor * table[leave, column]
        if 0 <= flip < splits:  # A crossing at its upper bound is replaced by what is left of its length.
            flipped[flip] = not flipped[flip]
            for one in range(size + 1):
                table[one, last] -= table[one, flip] * lengths[flip]
                table[one, flip] = -table[one, flip]
    crossed = lengths * 0
    for one in range(size):
        if basis[one] < splits:
            crossed[basis[one]] = table[one, last]
    for split in range(splits):
        if flipped[split]:
            crossed[split] = lengths[split] - crossed[split]
    return crossed


@inner
def _least_mean_distance(sides: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> float:
    """No centre has a smaller weighted mean distance, since each split parts it from one of the sides."""
    total, mass = 0.0, 0.0
    for weight in weights:
        mass += max(weight, 0.0)
    for split in range(len(sides)):
        upper = 0.0
        for one in range(len(weights)):
            upper += max(weights[one], 0.0) * sides[split, one]
        total += lengths[split] * min(upper, mass - upper)
    return total / mass


@jit
def l1_centres(
    x: np.ndarray, sets: np.ndarray, unit: float, radius: float, centres: np.ndarray
) -> np.ndarray:
    """Each set's verdict. Where it is MEET, the set's row of `centres` is a common point."""
    verdicts, room = np.full(len(sets), APART), np.empty((sets.shape[1], x.shape[1]))
    for place in range(len(sets)):
        rows, centre = _gather(x, sets[place], room), centres[place]
        ascending, numbers, sides = find_splits(rows)
        size, lengths, gaps = len(rows), np.zeros(len(sides)), np.zeros(numbers.shape)
        for column in range(len(centre)):
            for gap in range(size - 1):
                if numbers[column, gap] >= 0:
                    low, high = ascending[column, gap], ascending[column, gap + 1]
                    gaps[column, gap] = rows[high, column] - rows[low, column]
                    lengths[numbers[column, gap]] += gaps[column, gap] * unit
        table = np.zeros((size + 1, len(sides) + size + 1))
        crossed = cross_splits(sides, lengths, table, 1e-11)
        if _least_mean_distance(sides, lengths, table[size, len(sides) : -1]) > radius * (1 + MARGIN):
            continue
        for column in range(len(centre)):
            shift = 0.0
            for gap in range(size - 1):
                split = numbers[column, gap]
                if split >= 0:
                    shift += gaps[column, gap] * (crossed[split] / lengths[split])
            centre[column] = rows[ascending[column, 0], column] + shift
        verdicts[place] = _verdict(rows, centre, unit, radius, False)
    return verdicts
