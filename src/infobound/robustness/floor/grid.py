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
    points, low = conflicts.points, conflicts.first_conflict().epsilon
    high = max(low, _saturation(conflicts, low))
    if high == 0:
        return [Fraction(0)]
    span = high - low if high > low * 1.001 else high / 2
    if points.whole and conflicts.threat.norm.whole_distances and span * points.scale < 200:
        # Distances are whole numbers here, so only steps of half a level can matter.
        step = math.ceil(2 * span * points.scale / MOST_STEPS) / (2 * points.scale)
    else:
        decade = Fraction(10) ** math.floor(math.log10(span / MOST_STEPS))
        step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit * MOST_STEPS >= span)
    last = math.ceil(Fraction(high) / step * (1 - Fraction(1, 10**13)))
    first = max(0, min(math.floor(Fraction(low) / step), last - 1))
    return [step * multiple for multiple in range(first, last + 1)]


def _saturation(conflicts: BallConflicts, low: float) -> float:
    """Where a pilot sample's floor is all but at its top. More points tend to saturate no later."""
    groups = conflicts.points.by_class()
    share = max(1, PILOT_POINTS // len(groups))
    pilot = conflicts.take(np.concatenate([group[:: -(-len(group) // share)] for group in groups]))
    shifts, weights = pilot.points.inputs() - pilot.points.inputs(slice(0, 1)), pilot.points.weights
    unit = np.abs(shifts).max() or 1.0
    widest = float(pilot.threat.norm.size(shifts / unit).max() * unit)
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
