"""From the plain description of a threat to the checker's own test of it."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from infobound.robustness.checker.balls import ORDERS, Balls, Neighbourhoods
from infobound.robustness.checker.changes import Changes
from infobound.robustness.checker.mapped import Caps, Shadows, per_feature
from infobound.robustness.checker.proof import CertificateError, require

KNOWN_NORMS = (*ORDERS, "l0", "angle")


def relation_of(
    x: np.ndarray,
    whole: bool,
    scale: Fraction,
    norm: str,
    epsilon: Fraction,
    budgets: Sequence[Fraction] = (),
    fixed: Sequence[np.ndarray] = (),
    through: tuple[np.ndarray, np.ndarray] | None = None,
) -> Neighbourhoods:
    """Which rows of x conflict. `budgets` has one number a feature, and `fixed` arrays of one row a point.

    `through` is a matrix, with independent rows that span it.
    """
    if norm not in KNOWN_NORMS:
        raise CertificateError(
            f"The checker does not know the norm {norm}. It knows {', '.join(KNOWN_NORMS)}."
        )
    require(norm in ORDERS or not budgets, "its norm has no budget for each feature")
    relation: Neighbourhoods
    if through is not None:
        require(norm == "l2" and not budgets and not fixed, "a map proves a floor under plain l2 alone")
        relation = Shadows(x, *through, epsilon * scale)
    elif norm == "l0":
        relation = Changes(x, math.floor(epsilon))
    elif norm == "angle":
        relation = Caps(x, epsilon)
    elif budgets:
        relation = per_feature(x, norm, epsilon * scale, whole, budgets)
    else:
        relation = Balls(x, norm, epsilon * scale, whole)
    return Agreeing(relation, fixed) if fixed else relation


class Agreeing(Neighbourhoods):
    """Conflicts between points that agree in the fixed features. A common point can then keep those too."""

    def __init__(self, moving: Neighbourhoods, fixed: Sequence[np.ndarray]) -> None:
        self.moving, self.fixed = moving, [values.reshape(len(values), -1) for values in fixed]

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        meeting = np.ones(len(pairs), bool)
        for values in self.fixed:
            meeting[meeting] = (values[pairs[meeting, 0]] == values[pairs[meeting, 1]]).all(axis=1)
        meeting[meeting] = self.moving.meet(pairs[meeting])
        return meeting

    @cached_property
    def _kinds(self) -> np.ndarray:
        """A number for each point that is the same where the fixed features are."""
        seen: dict[Any, int] = {}
        rows = zip(*(map(tuple, values.tolist()) for values in self.fixed), strict=True)
        return np.array([seen.setdefault(row, len(seen)) for row in rows])

    def nearby(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        agreeing = self._kinds[first, None] == self._kinds[second]
        return agreeing & self.moving.nearby(first, second) if agreeing.any() else agreeing

    def check_larger(self, sets: Any, rows: np.ndarray) -> None:
        self.moving.check_larger(sets, rows)
