"""A grid of round budgets that runs from the first conflict to saturation."""

import itertools
import math
from fractions import Fraction

import numpy as np

from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.solvers.pairs import solve_pairs

PILOT_POINTS = 600
MOST_STEPS = 20
SATURATED = 0.995


def budget_grid(conflicts: BallConflicts) -> list[Fraction]:
    """Even steps, from just below the first conflict to where the floor stops rising."""
    first_conflict, coordinates = conflicts.first_conflict(), conflicts.coordinates
    if first_conflict is None:
        return [Fraction(0)]
    low, level = first_conflict.epsilon, coordinates.whole_step
    high = max(low, _saturation(conflicts, low))
    if high == 0:
        return [Fraction(0)]
    span = high - low if high > low * 1.001 else high / 2
    counted = conflicts.norm.whole_distances and (coordinates.points.whole or not conflicts.norm.is_length)
    if counted and span < 400 * level:  # Distances are whole numbers here, so only whole steps can matter.
        step = math.ceil(span / level / MOST_STEPS) * level
    else:
        decade = Fraction(10) ** math.floor(math.log10(span / MOST_STEPS))
        step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit * MOST_STEPS >= span)
    last = math.ceil(Fraction(high) / step * (1 - Fraction(1, 10**13)))
    first = max(0, min(math.floor(Fraction(low) / step), last - 1))
    budgets = (step * multiple for multiple in range(first, last + 1))
    return [budget for budget in budgets if budget < conflicts.threat.norm.budget_limit]


def _saturation(conflicts: BallConflicts, low: float) -> float:
    """Where a pilot sample's floor is all but at its top. More points tend to saturate no later."""
    groups = conflicts.points.by_class()
    share = max(1, PILOT_POINTS // len(groups))
    pilot = conflicts.take(np.concatenate([group[:: -(-len(group) // share)] for group in groups]))
    x, weights = pilot.coordinates.points.x.astype(np.float64), pilot.points.weights
    unit = (np.abs(x - x[0]).max() or 1.0) if pilot.norm.is_length else 1.0
    widest = pilot.coordinates.budget(2 * float(pilot.norm.size((x - x[0]) / unit).max() * unit))
    high = widest * (1 + 1e-9)  # Every pair conflicts here.
    if high <= low:
        return low
    top = None
    for _ in range(2):  # A coarse sweep, and then a fine one of the step in which it saturates.
        budgets = np.linspace(low, high, 13)[1:]
        graphs = itertools.chain(*pilot.at(map(Fraction, budgets)).graphs())
        floors = [-weights @ np.log(solve_pairs(g, weights).cross_entropy.q) for g in graphs]
        top = top or floors[-1]
        reached = next((at for at, floor in enumerate(floors) if floor >= SATURATED * top), len(floors) - 1)
        low, high = (budgets[reached - 1] if reached else low), budgets[reached]
    return float(high)
