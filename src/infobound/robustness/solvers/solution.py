"""What passes between the solvers and the certificate.

With point probabilities p, two programs share the constraints 0 <= q <= 1 and "q sums to at most 1 over
each set of differently labelled points whose balls share a point":

    cross-entropy: minimise -sum p ln q          error rate: minimise sum p (1 - q)

Give each such set a weight z >= 0, and let c be the total weight of the sets that hold a point. Then

    cross-entropy >= sum (c if c <= p else p + p ln(c / p)) - sum z
    error rate    >= sum min(p, c) - sum z

and the best weights close the gap. Weights are in units of p, which sums to 1. At the optimum of the first
program c = p / q wherever q < 1.
"""

import math
import time
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np


class Stop(StrEnum):
    """Why a search ended early. Results and certificates store the values."""

    TIME_LIMIT = "time limit"
    INTERRUPTED = "interrupted"
    NO_PROGRESS = "no progress"
    TOO_MANY_TO_SEARCH = "too many conflicts to search them all"
    TOO_MANY_TO_HOLD = "too many conflicts to hold for larger sets"


@dataclass(frozen=True)
class Search:
    """How far to look for constraints: the largest set, the end by `time.monotonic`, and a gap that will do."""

    order: int = 2
    deadline: float = math.inf
    tolerance: float = 1e-3

    def share(self, parts: int) -> "Search":
        """The search with its fair part of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) / parts)


@dataclass(frozen=True, eq=False)
class Constraints:
    """The conflict sets with positive dual weight. Members are positions in the `Sample`.

    pairs: m x 2 int64, with `pair_weights`.
    hyperedges: h x width int64, three or more members a row and then -1s, with `hyperedge_weights`.
    witnesses: float64, one row for each hyperedge of four or more members, in their order; none for linf.
        Divided by its entry of `denominators` (1 if None), a row is a point within epsilon * scale of every
        member, in units of `Points.x`. The checker tests that exactly. Triples and linf sets need no
        witness, because the distances between their members decide.
    """

    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    pair_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    hyperedges: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))
    hyperedge_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    witnesses: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    denominators: np.ndarray | None = None

    def of_size(self, size: int) -> np.ndarray:
        sets = self.pairs if size == 2 else self.hyperedges
        return sets[(sets >= 0).sum(axis=1) == size, :size].reshape(-1, size)


@dataclass(frozen=True, eq=False)
class Optimum:
    """One program's primal q, a value a point, and the dual weights that bound it from below.

    q satisfies every constraint up to the solution's order, so its loss less the dual value is the gap.
    """

    q: np.ndarray
    constraints: Constraints


@dataclass(frozen=True, eq=False)
class Solution:
    """Both programs at one budget.

    order: the largest size of conflict set of which the q violate none.
    exact: whether they violate no set of any size, so that a classifier attains them.
    stopped: the `Stop` that ended the search early, if one did.
    """

    cross_entropy: Optimum
    error_rate: Optimum
    order: int = 2
    exact: bool = False
    stopped: str | None = None

    @property
    def optima(self) -> tuple[Optimum, Optimum]:
        return self.cross_entropy, self.error_rate
