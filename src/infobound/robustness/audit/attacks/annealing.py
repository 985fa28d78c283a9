"""The kernel of the attack on trees: a walk from leaf to leaf that stays within the budget.

A forest is (roots, parents, children, features, lows, highs). Its last three say what a point must meet to
enter each node from its parent. A ball is (radius, power, budget): no value moves beyond the radius, and the
moves to that power add up to at most the budget.
"""

import math

import numpy as np

from infobound.runtime.jit import inner, jit

Forest = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Ball = tuple[float, int, float]

WARMTH = 1.5  # The first temperature, over the mean of what one tree can gain.
STRAYING = 0.3


@inner
def _price(move: float, ball: Ball) -> float:
    return move * move if ball[1] == 2 else abs(move)


@inner
def _enter(forest: Forest, node: int, x: np.ndarray, point: np.ndarray, ball: Ball) -> float:
    """Move the point to the nearest one in the node, and return the change in its cost from x."""
    _, parents, _, features, lows, highs = forest
    cost = 0.0
    while parents[node] >= 0:
        at = features[node]
        value = min(max(point[at], lows[node]), highs[node])
        cost += _price(value - x[at], ball) - _price(point[at] - x[at], ball)
        point[at], node = value, parents[node]
    return cost


@inner
def _best_below(forest: Forest, values: np.ndarray, aim: np.ndarray, x: np.ndarray, ball: Ball) -> np.ndarray:
    """For each node, the most `values . aim` of its leaves within reach of x, or minus infinity."""
    _, parents, children, features, lows, highs = forest
    best, reached, point = np.full(len(parents), -np.inf), parents < 0, x.copy()
    for node in range(len(parents)):
        if not reached[node] and reached[parents[node]] and lows[node] <= highs[node]:
            value, above = x[features[node]], node
            near = max(lows[node] - value, value - highs[node]) <= ball[0]
            reached[node] = near and _enter(forest, node, x, point, ball) <= ball[2]
            while near and parents[above] >= 0:
                point[features[above]], above = x[features[above]], parents[above]
        if reached[node] and children[node, 0] < 0:
            best[node] = 0
            for output in range(len(aim)):
                best[node] += values[node, output] * aim[output]
    for node in range(len(parents) - 1, -1, -1):
        if parents[node] >= 0:
            best[parents[node]] = max(best[parents[node]], best[node])
    return best


@inner
def _side(forest: Forest, node: int, point: np.ndarray) -> int:
    left = forest[2][node, 0]
    return int(point[forest[3][left]] > forest[5][left])


@inner
def _total(forest: Forest, best: np.ndarray, point: np.ndarray, leaves: np.ndarray) -> float:
    """The sum over the point's leaves, which are written to `leaves`."""
    roots, children, total = forest[0], forest[2], 0.0
    for tree in range(len(roots)):
        node = roots[tree]
        while children[node, 0] >= 0:
            node = children[node, _side(forest, node, point)]
        leaves[tree] = node
        total += best[node]
    return total


@inner
def _better_leaf(
    forest: Forest, best: np.ndarray, node: int, point: np.ndarray, least: float, random: np.random.Generator
) -> int:
    """A random leaf below the node that is worth `least`. It mostly takes the point's own turns."""
    children = forest[2]
    while children[node, 0] >= 0:
        side = _side(forest, node, point)
        own, other = children[node, side], children[node, 1 - side]
        strays = best[other] >= least and random.random() < STRAYING
        node = other if strays or best[own] < least else own
    return node


@jit
def anneal(
    forest: Forest,
    values: np.ndarray,
    aim: np.ndarray,
    x: np.ndarray,
    start: np.ndarray,
    ball: Ball,
    steps: int,
    random: np.random.Generator,
) -> np.ndarray:
    """The point found with the most `values . aim` over its leaves. For one tree, the first step finds the best.

    A step enters a better leaf of one tree, and pays for that by taking back other moves at random.
    """
    roots, best = forest[0], _best_below(forest, values, aim, x, ball)
    leaves, entered, bettered = np.empty_like(roots), np.empty_like(roots), np.empty_like(roots)
    point, trial, found, moved = x.copy(), start.copy(), x.copy(), np.empty(len(x), np.intp)
    total = record = _total(forest, best, x, leaves)
    room, open_trees, cost = 0.0, 0, 0.0
    for tree in range(len(roots)):
        room += best[roots[tree]] - best[leaves[tree]]
        open_trees += best[roots[tree]] > best[leaves[tree]]
    for step in range(steps + 1):
        gain = _total(forest, best, trial, entered) - total
        if gain >= math.log(1 - random.random()) * WARMTH * room / max(open_trees, 1) * (1 - step / steps):
            leaves, entered, total, cost = entered, leaves, total + gain, 0.0
            for at in range(len(x)):
                point[at] = x[at]
            for leaf in leaves:  # The cheapest point with these leaves.
                cost += _enter(forest, leaf, x, point, ball)
            if total > record:
                found, record = point.copy(), total
        choices = 0
        for each in range(len(roots)):
            if best[roots[each]] > best[leaves[each]]:
                bettered[choices], choices = each, choices + 1
        if not choices:
            break
        tree = bettered[int(random.random() * choices)]
        least = np.nextafter(best[leaves[tree]], np.inf) if step else best[roots[tree]]
        leaf, count = _better_leaf(forest, best, roots[tree], point, least, random), 0
        for at in range(len(x)):
            trial[at], moved[count] = point[at], at
            count += point[at] != x[at]
        spent = cost + _enter(forest, leaf, x, trial, ball)
        while spent > ball[2] and count:
            pick, count = int(random.random() * count), count - 1
            at, moved[pick] = moved[pick], moved[count]
            spent -= _price(trial[at] - x[at], ball)
            trial[at] = x[at]
            spent += _enter(forest, leaf, x, trial, ball)
    return found
