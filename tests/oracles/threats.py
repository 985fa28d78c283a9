"""Whether an attacker can make some rows equal, for each threat beyond plain balls, by brute force."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np
import sympy
from scipy.optimize import nnls

from oracles import floor, hyperedges


def fractions(rows):
    return np.array([[Fraction(value) for value in row] for row in np.asarray(rows).tolist()], object)


def by_feature(norm, epsilon, budgets):
    """A budget of 0 fixes its feature."""
    moving = np.array(budgets) != 0

    def meet(rows):
        if (rows[:, ~moving] != rows[0, ~moving]).any():
            return False
        divided = fractions(rows[:, moving]) / np.array(budgets, object)[moving]
        if len(rows) == 2:
            return floor.measure(*divided, norm) <= (2 * epsilon) ** (2 if norm == "l2" else 1)
        return hyperedges.balls_meet(divided, norm, epsilon)

    return meet


def changes(count):
    def meet(rows):
        if len(rows) == 2:
            return (rows[0] != rows[1]).sum() <= 2 * count
        centres = np.array(list(itertools.product(*map(set, rows.T.tolist()))))
        return (centres[:, None] != rows).sum(axis=2).max(axis=1).min() <= count

    return meet


def angle(turn):
    """`turn` is a function that gives the budget in mpmath, so that pi / 4 is that."""

    def meet(rows):
        if len(rows) > 2:  # The shortest w with unit @ w >= 1 points at the smallest cap's centre.
            unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
            residual = nnls(np.vstack([unit.T, np.ones(len(rows))]), np.eye(rows.shape[1] + 1)[-1])[1]
            return residual / np.sqrt(1 - residual**2) >= np.cos(float(turn())) - 1e-12
        with mpmath.workdps(60):
            u, v = (mpmath.matrix(row.tolist()) for row in rows)
            return mpmath.fdot(u, v) / mpmath.norm(u) / mpmath.norm(v) >= mpmath.cos(2 * turn()) - 1e-50

    return meet


def _projection(matrix):
    exact = sympy.Matrix(fractions(matrix).tolist())
    rows = sympy.Matrix.vstack(*exact.rowspace())
    projection = (rows.T * (rows * rows.T).inv() * rows).tolist()
    return np.array([[Fraction(value.p, value.q) for value in row] for row in projection], object)


def projected_square(matrix, first, second):
    return floor.measure(*fractions([first, second]) @ _projection(matrix), "l2")


def through(matrix, epsilon):
    projection = _projection(matrix)
    return lambda rows: hyperedges.l2_radius_squared(fractions(rows) @ projection) <= Fraction(epsilon) ** 2


def conflict_sets(x, y, meet, order=2):
    """All sets of 2 to `order` differently labelled rows. One is tried only when all its subsets conflict."""
    found, level = [], {(row,) for row in range(len(x))}
    for size in range(2, order + 1):
        grown = [(*members, new) for members in level for new in range(members[-1] + 1, len(x))]
        closed = (one for one in grown if level.issuperset(itertools.combinations(one, size - 1)))
        level = {one for one in closed if len(set(y[list(one)])) == size and meet(x[list(one)])}
        found += sorted(level)
    return found
