"""Whether the balls around some points share a point, and the witness that they do."""

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from infobound.robustness.geometry.centres import exact, kernels
from infobound.runtime.parallel import ordered_map, spans

VALUES_PER_TASK = 1 << 23
GRID = 5040  # A multiple of the small denominators that ties among whole points mostly have.


class Intersections:
    """Closed balls of one radius around the rows of x. A set is a row of members, padded with -1.

    The members of a set must conflict in pairs. A common point can always be taken between the members in
    every column, so a box that holds the data changes nothing.
    """

    clique_limit: int  # The largest size up to which balls that meet in pairs always share a point.
    float_centres: Callable[..., np.ndarray]  # The two searches that decide larger sets.
    exact_centre: Callable[..., np.ndarray | None]
    power = 1
    curved = False  # Whether `angles` decides triples.
    witnessed = True  # Whether a certificate holds a common point of each set of four or more.

    def __init__(self, x: np.ndarray, radius: Fraction) -> None:
        self.x, self.radius = x, radius
        exponent = radius.denominator.bit_length() - radius.numerator.bit_length()
        self._unit = 2.0 ** min(max(exponent, -1000), 1000)
        self._scaled_radius = float(min(radius * Fraction(self._unit), Fraction(10**100)))
        self._copies_only = radius < Fraction(1, 2**1075)  # No two different floats are that close.
        if self._copies_only:
            self.clique_limit, self.curved = len(x), False
        self._grid_limit = math.floor((radius * GRID) ** self.power)
        self._settle = lru_cache(max(64, VALUES_PER_TASK // x.shape[1] // 8))(self._settle_exactly)

    def angles(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """arcsin(distance / diameter) in right angles. Three l2 balls meet when their sum is at most 2."""
        return kernels.edge_angles(self.x, first, second, self._unit, self._scaled_radius)

    def batch_size(self, order: int) -> int:
        """How many sets of this size one short call can judge."""
        return max(1, min(256, VALUES_PER_TASK // (self.x.shape[1] * order**3)))

    def judge(self, sets: np.ndarray, check: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """Which sets share a point, exactly, and which of those a certificate can prove.

        They differ only where the one common point is a fraction too long for floats to hold.
        """
        verdicts = self._search(sets)[0]
        meets = verdicts == kernels.MEET
        provable = meets.copy()
        for place in np.flatnonzero(verdicts == kernels.UNDECIDED):
            check()
            members = _members(sets[place])
            meets[place], witness = self._settle(members)
            provable[place] = meets[place] and (len(members) <= 3 or witness is not None)
        return meets, provable

    def witnesses(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A common point of each provable set, as numerators and a denominator."""
        denominators = np.ones(len(sets))
        if self._copies_only:
            return self.x[sets[:, 0]].astype(np.float64), denominators
        numerators = np.empty((len(sets), self.x.shape[1]))
        parts = spans(len(sets), self.batch_size(sets.shape[1]))
        found = ordered_map(lambda part: self._search(sets[part]), parts, local=True)
        for part, (verdicts, centres, scales) in zip(parts, found, strict=True):
            numerators[part], denominators[part] = centres, scales
            for place in part.start + np.flatnonzero(verdicts != kernels.MEET):
                numerators[place], denominators[place] = self._settle(_members(sets[place]))[1]
        return numerators, denominators

    def _search(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Verdicts, with a common point as numerators and a denominator where they are MEET."""
        centres, denominators = np.empty((len(sets), self.x.shape[1])), np.ones(len(sets))
        sets = np.ascontiguousarray(sets, np.int32)
        verdicts = self.float_centres(self.x, sets, self._unit, self._scaled_radius, centres)
        ties = np.flatnonzero(verdicts == kernels.UNDECIDED)
        if len(ties) and self._grid_limit < 2**52:
            # Whole numbers below 2^53 add and multiply exactly, and a larger sum is over the limit anyway.
            rows = self.x[np.where(sets[ties] >= 0, sets[ties], sets[ties, :1])].astype(np.float64)
            whole = ((rows == np.rint(rows)) & (abs(rows) < 2**52 // GRID)).all(axis=(1, 2))
            ties, snapped = ties[whole], np.rint(centres[ties[whole]] * GRID)
            gaps = abs(rows[whole] * GRID - snapped[:, None])
            held = (gaps**self.power).sum(axis=2).max(axis=1) <= self._grid_limit
            ties = ties[held]
            verdicts[ties], centres[ties], denominators[ties] = kernels.MEET, snapped[held], GRID
        return verdicts, centres, denominators

    def _settle_exactly(self, members: tuple[int, ...]) -> tuple[bool, Any]:
        """Whether the balls meet, and their witness if they need one and floats can hold it."""
        rows = self.x[list(members)]
        centre = exact.common_point(rows, self.radius, self.exact_centre)
        if centre is None or len(members) <= 3:
            return centre is not None, None
        witness = exact.as_witness(centre)
        return True, witness if exact.is_witness(witness, rows, self.power, self.radius) else None


class L2Intersections(Intersections):
    clique_limit, power, curved = 2, 2, True
    float_centres, exact_centre = staticmethod(kernels.l2_centres), staticmethod(exact.l2_point)


class L1Intersections(Intersections):
    clique_limit = 3
    float_centres, exact_centre = staticmethod(kernels.l1_centres), staticmethod(exact.l1_point)


class BoxIntersections(Intersections):
    clique_limit, witnessed = sys.maxsize, False


def _members(row: np.ndarray) -> tuple[int, ...]:
    return tuple(row[row >= 0].tolist())
