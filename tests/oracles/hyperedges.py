"""Every conflict set by brute force, and both programs by cvxpy."""

import itertools
from fractions import Fraction

import numpy as np
from scipy.optimize import linprog


def determinant(rows):
    if len(rows) == 0:
        return 1
    minors = ([row[:column] + row[column + 1 :] for row in rows[1:]] for column in range(len(rows)))
    return sum((-1) ** column * rows[0][column] * determinant(minor) for column, minor in enumerate(minors))


def l2_radius_squared(rows):
    """The smallest enclosing ball is circumscribed to some of the points. Cramer's rule finds each."""
    rows = np.array([[Fraction(value) for value in row] for row in np.asarray(rows).tolist()], object)
    radii = []
    for size in range(1, min(len(rows), rows.shape[1] + 1) + 1):
        for first, *others in itertools.combinations(range(len(rows)), size):
            edges = rows[others] - rows[first]
            gram = (edges @ edges.T).tolist()
            volume, centre = determinant(gram), rows[first]
            if volume == 0:
                continue
            for place, edge in enumerate(edges):
                replaced = [[*row[:place], row[i] / 2, *row[place + 1 :]] for i, row in enumerate(gram)]
                centre = centre + edge * determinant(replaced) / volume
            radii.append(max(((rows - centre) ** 2).sum(axis=1)))
    return min(radii)


def l1_radius(rows):
    """The textbook linear program, over the centre, each absolute difference, and the radius."""
    rows = np.asarray(rows, float)
    size, width = rows.shape
    centre, gaps = np.tile(np.eye(width), (size, 1)), np.eye(size * width)
    sums = np.hstack([np.zeros((size, width)), np.kron(np.eye(size), np.ones(width)), -np.ones((size, 1))])
    signed = [np.hstack([sign * centre, -gaps, np.zeros((size * width, 1))]) for sign in (1, -1)]
    limits = np.concatenate([rows.ravel(), -rows.ravel(), np.zeros(size)])
    cost = np.eye(sums.shape[1])[-1]
    return linprog(cost, np.vstack([*signed, sums]), limits, bounds=(None, None)).fun


def balls_meet(rows, norm, radius):
    if norm == "l2":
        return l2_radius_squared(rows) <= Fraction(radius) ** 2
    return (l1_radius(rows) if norm == "l1" else np.ptp(rows, axis=0).max() / 2) <= radius + 1e-9


def conflict_sets(x, labels, norm, radius, order):
    """All the sets of 2 to `order` points. A set is tried only when all its subsets conflict."""
    distances = np.linalg.norm(x[:, None] - x, {"l2": 2, "l1": 1, "linf": np.inf}[norm], axis=2)
    near = (distances <= 2 * radius + 1e-9) & (labels[:, None] != labels)
    found = level = {(first, second) for first, second in np.argwhere(np.triu(near)).tolist()}
    for size in range(3, order + 1):
        grown = ((*members, new) for members in level for new in range(members[-1] + 1, len(x)))
        closed = [one for one in grown if level.issuperset(itertools.combinations(one, size - 1))]
        level = {members for members in closed if balls_meet(x[list(members)], norm, radius)}
        found = found | level
    return sorted(found)


def optimal_losses(sets, p):
    """The least cross-entropy and the least error rate."""
    import cvxpy

    matrix = np.zeros((len(sets) + 1, len(p)))
    for row, members in enumerate(sets):
        matrix[row, list(members)] = 1
    q = cvxpy.Variable(len(p))
    problem = cvxpy.Problem(cvxpy.Minimize(-p @ cvxpy.log(q)), [matrix @ q <= 1, q <= 1])
    return problem.solve(cvxpy.CLARABEL), 1 + linprog(-p, matrix, np.ones(len(matrix)), bounds=(0, 1)).fun
