"""How near scikit-learn's trees let an attacker come: by recursion for one, and by integer programming for a sum."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array


def leaf_boxes(tree, node=0, box=None):
    """Each leaf, with the interval that it asks of each feature."""
    box = box or {}
    if tree.children_left[node] < 0:
        yield node, box
        return
    feature, threshold = tree.feature[node], tree.threshold[node]
    low, high = box.get(feature, (-np.inf, np.inf))
    yield from leaf_boxes(tree, tree.children_left[node], box | {feature: (low, min(high, threshold))})
    yield from leaf_boxes(tree, tree.children_right[node], box | {feature: (max(low, threshold), high)})


def reachable(tree, row, epsilon, order):
    """The leaves within the budget."""
    for leaf, box in leaf_boxes(tree):
        moves = {feature: np.clip(row[feature], *ends) - row[feature] for feature, ends in box.items()}
        if np.linalg.norm([0, *moves.values()], order) < epsilon:
            yield leaf


def least_sum(trees, values, row, epsilon, order):
    """The least sum of the trees' `values`, which have one entry a node, within the budget.

    One variable says that a feature has crossed a threshold, and one that a tree ends in a leaf.
    """
    leaves = [(t, leaf) for t, tree in enumerate(trees) for leaf in reachable(tree, row, epsilon, order)]
    boxes, sides = [dict(leaf_boxes(tree)) for tree in trees], {}
    for column, (t, leaf) in enumerate(leaves):
        for feature, ends in boxes[t][leaf].items():
            for end, above in zip(ends, (True, False), strict=True):
                if abs(end - row[feature]) < epsilon:
                    sides.setdefault((feature, end, t, above != (row[feature] > end)), []).append(column)
    splits = sorted({key[:2] for key in sides}, key=lambda split: abs(split[1] - row[split[0]]))
    place = {split: len(leaves) + index for index, split in enumerate(splits)}
    rows = [({c: 1 for c, (own, _) in enumerate(leaves) if own == t}, 1, 1) for t in range(len(trees))]
    for (feature, end, _, crosses), columns in sides.items():
        rows.append(
            (dict.fromkeys(columns, 1) | {place[feature, end]: -1 if crosses else 1}, -1, 1 - crosses)
        )
    last, prices = {}, {}
    for feature, end in splits:  # From the nearest on: a threshold is crossed after those before it.
        side, column = end > row[feature], place[feature, end]
        price = abs(end - row[feature]) ** order if order < np.inf else 0
        before, paid = last.get((feature, side), (None, 0))
        if before:
            rows.append(({column: 1, before: -1}, -1, 0))
        prices[column], last[feature, side] = price - paid, (column, price)
    for feature in {feature for feature, _ in splits}:
        firsts = {end > row[feature]: place[own, end] for own, end in reversed(splits) if own == feature}
        rows.append((dict.fromkeys(firsts.values(), 1), 0, 1))
    rows.append((prices, 0, epsilon**order if order < np.inf else 1))
    entries = [
        (value, index, column) for index, (terms, *_) in enumerate(rows) for column, value in terms.items()
    ]
    weights, *places = zip(*entries, strict=True)
    matrix = coo_array((weights, places), (len(rows), len(leaves) + len(splits)))
    objective = [values[t][leaf] for t, leaf in leaves] + [0] * len(splits)
    limits = LinearConstraint(matrix, *np.array([ends for _, *ends in rows]).T)
    return milp(
        objective, integrality=1, bounds=Bounds(0, 1), constraints=limits, options={"mip_rel_gap": 0}
    ).fun
