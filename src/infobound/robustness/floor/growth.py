"""Whether a sample's floor is still rising with the size of the sample."""

from dataclasses import replace

import numpy as np

from infobound.robustness.conflicts.base import Conflicts
from infobound.robustness.floor.entry import BudgetFloor, Growth
from infobound.robustness.floor.solving import solve_budgets
from infobound.robustness.solvers.solution import Search

FEWEST = 10  # Points a class in the quarter.
CLEAR_RISE = (0.001, 0.005)  # In nats. Between the two, a tenth of the floor.


def with_growth(
    entries: list[BudgetFloor], conflicts: Conflicts, search: Search, seed: int
) -> list[BudgetFloor]:
    """Set each floor beside that of a random quarter of its points, which has a sixteenth of the pairs."""
    points, random = conflicts.points, np.random.default_rng(seed)
    stopped = any(entry.certificate.solution.stopped for entry in entries)
    if (
        len(points) < 4 * FEWEST * len(points.classes)
        or points.weighted
        or stopped
        or not entries[-1].conflicts
    ):
        return entries
    chosen = np.sort(np.concatenate([random.permutation(rows)[::4] for rows in points.by_class()]))
    quarters, interrupted = solve_budgets(conflicts.take(chosen), search)
    if interrupted:
        raise KeyboardInterrupt

    def growth(entry: BudgetFloor, quarter: BudgetFloor) -> Growth | None:
        if quarter.certificate.solution.stopped:
            return None
        # Both optima are scored on the same points, so that the luck of the draw cancels.
        rise = -np.log(entry.certificate.solution.cross_entropy.q[chosen]).mean() - quarter.cross_entropy
        rise = max(0.0, min(float(rise), entry.cross_entropy))
        return Growth(rise, bool(rise > np.clip(entry.cross_entropy / 10, *CLEAR_RISE)))

    return [
        replace(entry, growth=growth(entry, quarter))
        for entry, quarter in zip(entries, quarters, strict=True)
    ]
