"""Whether a few changes of each member can make a set of points equal: the closest string."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from infobound.robustness.geometry.centres.intersections import Intersections


class ChangeIntersections(Intersections):
    """Balls of l0. In each feature a common point may as well take some member's value."""

    clique_limit = 2

    def __init__(self, x: np.ndarray, radius: Fraction) -> None:
        self.x, self.changes = x, int(radius)
        self._common_point = lru_cache(max(64, (1 << 22) // x.shape[1]))(self._find_common_point)

    def judge(self, sets: np.ndarray, check: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        # The members' changes are fewest in all at the commonest values. For three, that sum decides.
        present = sets >= 0
        rows = self.x[sets]
        alike = ((rows[:, :, None] == rows[:, None]) & present[:, None, :, None]).sum(axis=2, dtype=np.int32)
        sizes = present.sum(axis=1)
        meets = sizes * self.x.shape[1] - alike.max(axis=1).sum(axis=1) <= sizes * min(self.changes, 2**31)
        for place in np.flatnonzero(meets & (sizes > 3)):
            check()
            meets[place] = self._common_point(tuple(sets[place, present[place]].tolist())) is not None
        return meets, meets

    def witnesses(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = [self._common_point(tuple(members[members >= 0].tolist())) for members in sets]
        return np.array(points, np.float64), np.ones(len(sets))

    def _find_common_point(self, members: tuple[int, ...]) -> np.ndarray | None:
        rows = self.x[list(members)]
        # A feature's pattern names, for each member, the first that has its value.
        patterns = (rows[:, None] == rows).argmax(axis=1).T
        donors = _balanced(patterns, self.changes)
        if donors is None:
            donors = _programmed(patterns, self.changes)
        return None if donors is None else rows[donors, np.arange(rows.shape[1])]


def _balanced(patterns: np.ndarray, changes: int) -> np.ndarray | None:
    """Whose value each feature takes, if a greedy choice in favour of the farthest members will do."""
    donors, distances = np.zeros(len(patterns), np.intp), np.zeros(patterns.shape[1])
    varying = np.flatnonzero(patterns.any(axis=1))
    changed = patterns[varying, :, None] != patterns[varying, None, :]
    for at in np.argsort(changed.sum(axis=2).min(axis=1), kind="stable"):
        donors[varying[at]] = donor = (changed[at] @ 1.2 ** (distances - distances.max())).argmin()
        distances += changed[at, donor]
    return donors if distances.max() <= changes else None


def _programmed(patterns: np.ndarray, changes: int) -> np.ndarray | None:
    """The same, or None if there is no way, by an integer program over the features of each pattern."""
    from scipy.optimize import LinearConstraint, milp

    kinds, kind_of, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    kind, donor = np.nonzero(kinds == np.arange(kinds.shape[1]))
    covered = LinearConstraint(kind == np.arange(len(kinds))[:, None], counts, counts)
    affordable = LinearConstraint((kinds[kind] != donor[:, None]).T, 0, changes)
    found = milp(np.zeros(len(kind)), integrality=np.ones(len(kind)), constraints=[covered, affordable])
    if found.x is None:
        return None
    donors = np.empty(len(patterns), np.intp)
    donors[np.argsort(kind_of.ravel(), kind="stable")] = np.repeat(donor, np.rint(found.x).astype(int))
    return donors
