"""Slow and obvious versions of the conflict graph and of its two programs."""

import itertools
from fractions import Fraction

import numpy as np

from infobound.robustness.threats.registry import NO_LENGTHS, NORMS

LENGTHS = [norm for norm in NORMS if norm not in NO_LENGTHS]  # The others are in `oracles.threats`.


def measure(first, second, norm):
    """The exact distance, squared for l2."""
    gaps = [abs(Fraction(a) - Fraction(b)) for a, b in zip(first.tolist(), second.tolist(), strict=True)]
    return {"l2": sum(gap**2 for gap in gaps), "linf": max(gaps), "l1": sum(gaps)}[norm]


def measures(x, y, norm):
    """Each differently labelled pair of rows, with its `measure`."""
    pairs = itertools.combinations(range(len(y)), 2)
    return {(u, v): measure(x[u], x[v], norm) for u, v in pairs if y[u] != y[v]}


def within(measured, norm, radius):
    limit = (2 * Fraction(radius)) ** (2 if norm == "l2" else 1)
    return {pair for pair, value in measured.items() if value <= limit}


def conflicts(x, y, norm, radius):
    return within(measures(x, y, norm), norm, radius)


def _program(size, sets, weights):
    matrix = np.zeros((len(sets) + 1, size))
    for row, members in enumerate(sets):
        matrix[row, list(members)] = 1
    weights = np.ones(size) if weights is None else np.asarray(weights, float)
    return matrix, weights / weights.sum()


def cross_entropy(size, sets, weights=None):
    import cvxpy

    matrix, p = _program(size, sets, weights)
    q = cvxpy.Variable(size)
    problem = cvxpy.Problem(cvxpy.Minimize(-p @ cvxpy.log(q)), [q <= 1, matrix @ q <= 1])
    return problem.solve(solver="CLARABEL")


def error_rate(size, sets, weights=None):
    from scipy.optimize import linprog

    matrix, p = _program(size, sets, weights)
    return 1 + linprog(-p, matrix, np.ones(len(matrix)), bounds=(0, 1)).fun


def clouds(seed, count=20, classes=2, width=3, spread=1.0):
    """Overlapping Gaussian classes of about `count` points each, in shuffled order."""
    random = np.random.default_rng(seed)
    y = random.permutation(
        np.concatenate([np.arange(classes), random.integers(classes, size=(count - 1) * classes)])
    )
    return random.normal(size=(len(y), width)) + spread * random.normal(size=(classes, width))[y], y
