"""The centre of the smallest enclosing ball in rational arithmetic, for sets too close to call in floats."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.robustness.geometry.centres.kernels import cross_splits, find_splits

_fractions = np.frompyfunc(Fraction, 1, 1)


def common_point(rows: np.ndarray, radius: Fraction, solve: Callable[..., Any]) -> np.ndarray | None:
    """Fractions within `radius` of every row, or None if there are none. `solve` is `l2_point` or `l1_point`."""
    rows = rows.astype(np.float64)
    varying = np.flatnonzero((rows != rows[0]).any(axis=0))
    centre = _fractions(rows[0])
    if len(varying) == 0:
        return centre
    rows = np.ascontiguousarray(rows[:, varying])
    ratios = [value.as_integer_ratio() for value in rows.ravel().tolist()]
    scale = max(bottom for _, bottom in ratios)  # Whole numbers are many times quicker than Fractions.
    whole = np.array([top * (scale // bottom) for top, bottom in ratios], object).reshape(rows.shape)
    found = solve(rows, whole, radius * scale)
    if found is None:
        return None
    centre[varying] = found * Fraction(1, scale)
    return centre


def as_witness(centre: np.ndarray) -> tuple[np.ndarray, float]:
    """Float numerators and their denominator: equal to the centre if floats can hold them, else rounded."""
    denominator = math.lcm(*(value.denominator for value in centre))
    denominator //= denominator & -denominator  # Floats hold powers of two for free.
    if denominator < 2**53 and max(abs(centre)) * denominator < 1e308:
        numerators = (centre * denominator).astype(np.float64)
        if (_fractions(numerators) == centre * denominator).all():
            return numerators, float(denominator)
    return centre.astype(np.float64), 1.0


def is_witness(witness: tuple[np.ndarray, float], rows: np.ndarray, power: int, radius: Fraction) -> bool:
    gaps = abs(_fractions(rows.astype(np.float64)) - _fractions(witness[0]) / int(witness[1]))
    return max((gaps**power).sum(axis=1)) <= radius**power


def l2_point(_rows: np.ndarray, whole: np.ndarray, radius: Fraction) -> np.ndarray | None:
    """An active-set ascent on convex weights, whose variance is the squared radius at the optimum."""
    shifted = whole - whole[0]
    gram = shifted @ shifted.T
    squares = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    weights = np.array([Fraction(1)] + [Fraction(0)] * (len(whole) - 1), object)
    while True:
        pull = squares @ weights
        variance, far = weights @ pull / 2, int(pull.argmax())
        if variance > radius**2:
            return None
        if pull[far] == 2 * variance:
            denominator = math.lcm(*(weight.denominator for weight in weights))
            numerators = np.array([int(weight * denominator) for weight in weights], object)
            return numerators @ whole * Fraction(1, denominator)
        _admit(squares, weights, far)


def _admit(squares: np.ndarray, weights: np.ndarray, new: int) -> None:
    """Raise the new point's weight, with the support kept equidistant from the centre, until it is too."""
    while True:
        support = [one for one in np.flatnonzero(weights).tolist() if one != new]
        if not support:
            return
        system = [[*squares[one, support], 1, -squares[one, new]] for one in support]
        direction = np.zeros(len(weights), object)
        direction[support] = _solve([*system, [1] * len(support) + [0, -1]])[:-1]
        direction[new] = 1
        steps = [-weights[one] / direction[one] for one in support if direction[one] < 0]
        excess = squares[new] - squares[support[0]]
        if excess @ direction < 0:  # It is 0 when the new point lies in the affine hull of the support.
            steps.append(-(excess @ weights) / (excess @ direction))
        weights += direction * min(steps)
        if excess @ weights == 0:
            return


def _solve(augmented: list[list[int]]) -> np.ndarray:
    table = _fractions(np.array(augmented, object))
    for column in range(len(table)):
        pivot = column + int(np.flatnonzero(table[column:, column])[0])
        table[[column, pivot]] = table[[pivot, column]]
        row = table[column] / table[column, column]
        table -= np.outer(table[:, column], row)
        table[column] = row
    return table[:, -1]


def l1_point(rows: np.ndarray, whole: np.ndarray, radius: Fraction) -> np.ndarray | None:
    ascending, numbers, sides = find_splits(rows)
    values = np.take_along_axis(whole.T, ascending, axis=1)
    gaps = np.diff(values, axis=1)
    lengths = _fractions(np.array([gaps[numbers == split].sum() for split in range(len(sides))], object))
    table = np.full((len(rows) + 1, len(sides) + len(rows) + 1), Fraction(0), object)
    crossed = getattr(cross_splits, "py_func", cross_splits)(sides, lengths, table, 0)
    if max(np.where(sides.T, lengths - crossed, crossed).sum(axis=1)) > radius:
        return None
    centre = values[:, 0].copy()
    # Whole gaps come first, which keeps denominators small.
    for column, gap in np.argwhere(numbers >= 0).tolist():
        step = min(gaps[column, gap], crossed[numbers[column, gap]])
        centre[column] += step
        crossed[numbers[column, gap]] -= step
    return centre
