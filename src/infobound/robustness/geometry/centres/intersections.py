"""Whether the balls around some points share a point, and the witness that they do."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from infobound.robustness.geometry.centres import kernels
from infobound.robustness.geometry.centres.exact import as_witness, exact_common_point, is_witness
from infobound.runtime.parallel import ordered_map, spans

VALUES_PER_TASK = 1 << 23
GRID = 5040  # A multiple of the small denominators that ties among whole points mostly have.


class _Tie(NamedTuple):
    meets: bool
    witness: tuple[np.ndarray, float] | None = None


class Balls:
    """Closed balls of one radius around the rows of x. A set is a row of members, padded with -1.

    The members of a set must conflict in pairs. A common point can always be taken between the members in
    every column, so a box that holds the data changes nothing.
    """

    def __init__(self, x: np.ndarray, norm: str, radius: Fraction) -> None:
        self.x, self.norm, self.radius = x, norm, radius
        exponent = radius.denominator.bit_length() - radius.numerator.bit_length()
        self._unit = 2.0 ** min(max(exponent, -1000), 1000)
        self._scaled_radius = float(min(radius * Fraction(self._unit), Fraction(10**100)))
        self._copies_only = radius < Fraction(1, 2**1075)  # No two different floats are that close.
        self._grid_limit = math.floor((radius * GRID) ** (2 if norm == "l2" else 1))
        self._settle = lru_cache(max(64, VALUES_PER_TASK // x.shape[1] // 8))(self._settle_exactly)

    @property
    def curved(self) -> bool:
        """Whether three balls can meet in pairs and yet share no point."""
        return self.norm == "l2" and not self._copies_only

    @property
    def clique_limit(self) -> int:
        """The largest size up to which balls that meet in pairs always share a point."""
        if self.norm == "linf" or self._copies_only:
            return len(self.x)
        return 2 if self.norm == "l2" else 3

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
            tie = self._settle(members)
            meets[place] = tie.meets
            provable[place] = tie.meets and (len(members) <= 3 or tie.witness is not None)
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
                witness = self._settle(_members(sets[place])).witness
                assert witness is not None
                numerators[place], denominators[place] = witness
        return numerators, denominators

    def _search(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Verdicts, with a common point as numerators and a denominator where they are MEET."""
        search = kernels.l2_centres if self.norm == "l2" else kernels.l1_centres
        centres = np.empty((len(sets), self.x.shape[1]))
        sets = np.ascontiguousarray(sets, np.int32)
        verdicts, denominators = (
            search(self.x, sets, self._unit, self._scaled_radius, centres),
            np.ones(len(sets)),
        )
        ties = np.flatnonzero(verdicts == kernels.UNDECIDED)
        if len(ties) and self._grid_limit < 2**52:
            # Whole numbers below 2^53 add and multiply exactly, and a larger sum is over the limit anyway.
            rows = self.x[np.where(sets[ties] >= 0, sets[ties], sets[ties, :1])].astype(np.float64)
            whole = ((rows == np.rint(rows)) & (abs(rows) < 2**52 // GRID)).all(axis=(1, 2))
            ties, snapped = ties[whole], np.rint(centres[ties[whole]] * GRID)
            gaps = abs(rows[whole] * GRID - snapped[:, None])
            held = (gaps * gaps if self.norm == "l2" else gaps).sum(axis=2).max(axis=1) <= self._grid_limit
            verdicts[ties[held]], centres[ties[held]], denominators[ties[held]] = (
                kernels.MEET,
                snapped[held],
                GRID,
            )
        return verdicts, centres, denominators

    def _settle_exactly(self, members: tuple[int, ...]) -> _Tie:
        rows = self.x[list(members)]
        centre = exact_common_point(rows, self.norm, self.radius)
        if centre is None or len(members) <= 3:
            return _Tie(centre is not None)
        witness = as_witness(centre)
        return _Tie(True, witness if is_witness(witness, rows, self.norm, self.radius) else None)


def _members(row: np.ndarray) -> tuple[int, ...]:
    return tuple(row[row >= 0].tolist())
