"""The least sum of leaves that an attacker can reach (Kantchelian, Tygar and Joseph 2016)."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array, vstack

from infobound.robustness.certified.max_affine.kernels import Region
from infobound.robustness.certified.trees.nodes import Nodes

ROUNDING = (
    1e-12  # Of a feature's size: the proof reaches so much further, and an attack goes so far past a split.
)
SOLVER_SLACK = 1e-5  # The solver may overspend by less than this share of the budget.


_output_lock = threading.Lock()


@contextmanager
def _without_output() -> Iterator[None]:
    """HiGHS sometimes prints a line whatever it is told, which would spoil a result in JSON."""
    with _output_lock, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        output = os.dup(1)
        try:
            os.dup2(nowhere.fileno(), 1)
            yield
        finally:
            os.dup2(output, 1)
            os.close(output)


class Lowest(NamedTuple):
    """A lower `bound` on the sum, and the best `point` that was found."""

    bound: float
    point: np.ndarray


class Program:
    """The nodes within reach of the point x. The trees take x times `units`.

    A fork is a node whose two children are both within reach. One binary variable says that a feature has crossed
    a threshold, and one for each child of a fork that the point passes through it.
    """

    def __init__(self, nodes: Nodes, units: np.ndarray, x: np.ndarray, region: Region) -> None:
        self.nodes, self.units, self.x = nodes, units, x
        low, high, self.radius, self.order = region
        self.slack = ROUNDING * (np.abs(x) + self.radius)
        self.room = np.array([x - low, high - x]).clip(0, self.radius)
        # A node's `passage` is the nearest child of a fork on the way to it, or the root.
        self.passage, spent = np.full(len(nodes.values), -1), np.zeros(len(nodes.values))
        self.passage[nodes.roots], forks = nodes.roots, [np.empty(0, np.intp)]
        for level in nodes.levels:
            level = level[self.passage[level] >= 0]
            features, (lows, highs), splits = (
                nodes.features[level],
                nodes.spans[level].T,
                nodes.thresholds[level],
            )
            sides = [self._price(features, *ends) for ends in ((lows, splits), (splits, highs))]
            totals = spent[level] - self._price(features, lows, highs) + np.array(sides)
            is_near, children = totals <= 1 + ROUNDING, nodes.children[level].T
            spent[children], is_fork = totals, is_near.all(0)
            self.passage[children] = np.where(is_near, np.where(is_fork, children, self.passage[level]), -1)
            forks.append(level[is_fork])
        self.forks, self.leaves = np.concatenate(forks), np.flatnonzero(nodes.is_leaf & (self.passage >= 0))

    def _price(self, features: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """The share of the budget that takes each feature above `lows` and to at most `highs`, or infinity."""
        values = (self.x * self.units)[features]
        is_below = values <= lows
        gaps = np.maximum(lows - values, values - highs) / self.units[features]
        gaps, room = (gaps - self.slack[features]).clip(0), self.room[is_below.astype(np.intp), features]
        prices = (gaps / (self.radius or 1)) ** self.order if self.order < math.inf else np.zeros_like(gaps)
        can_enter = ~(is_below | (values > highs)) | ((gaps <= room) & (room > 0))
        return np.where(can_enter & (lows < highs), prices, np.inf)

    def lowest(self, aim: np.ndarray, deadline: float) -> Lowest:
        """The least of aim . values over the trees' leaves. Without time, each tree takes its own least leaf."""
        nodes, values = self.nodes, self.nodes.values[self.leaves] @ aim
        least, most = np.full(len(nodes.roots), np.inf), np.full(len(nodes.roots), -np.inf)
        np.minimum.at(least, nodes.owners[self.leaves], values)
        np.maximum.at(most, nodes.owners[self.leaves], values)
        forks = self.forks[(least < most)[nodes.owners[self.forks]]]
        if not len(forks) or time.monotonic() >= deadline:
            return Lowest(least.sum(), self.x)
        passages = np.unique(np.r_[self.passage[forks], nodes.children[forks].ravel()])
        counts = np.isin(self.passage[self.leaves], passages)
        objective = np.bincount(
            np.searchsorted(passages, self.passage[self.leaves[counts]]),
            (values - least[nodes.owners[self.leaves]])[counts],
            len(passages),
        )
        excess, point = self._solve(forks, passages, objective, 1.0, deadline)
        if np.linalg.norm(point - self.x, self.order) > self.radius:
            point = self._solve(forks, passages, objective, 1 - SOLVER_SLACK, deadline)[1]
        return Lowest(least.sum() + excess, point)

    def _solve(
        self, forks: np.ndarray, passages: np.ndarray, objective: np.ndarray, budget: float, deadline: float
    ) -> Lowest:
        nodes = self.nodes
        features, thresholds = nodes.features[forks], nodes.thresholds[forks]
        is_up = (self.x * self.units)[features] <= thresholds
        # Sorted by feature and side, from the nearest threshold on.
        keys = np.column_stack([features, is_up, np.where(is_up, thresholds, -thresholds)])
        keys, first, crossing = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        crossing, width = len(passages) + crossing.ravel(), len(passages) + len(keys)
        same_feature, same_side = (keys[1:, :2] == keys[:-1, :2]).T
        follows = 1 + np.flatnonzero(same_feature & same_side)
        turns = 1 + np.flatnonzero(same_feature & ~same_side)
        beyond = np.where(is_up, thresholds, -np.inf), np.where(is_up, np.inf, thresholds)
        prices = self._price(features, *beyond)[first]
        prices[follows] -= prices[follows - 1]

        def rows(*terms: tuple[float, np.ndarray]) -> coo_array:
            count = len(terms[0][1])
            places = np.tile(np.arange(count), len(terms)), np.concatenate([each for _, each in terms])
            return coo_array((np.repeat([sign for sign, _ in terms], count), places), (count, width))

        above = np.searchsorted(passages, self.passage[forks])
        across, home = (
            np.searchsorted(passages, nodes.children[forks, side.astype(np.intp)]) for side in (is_up, ~is_up)
        )
        follows, turns, others = (
            len(passages) + each for each in (follows, turns, np.searchsorted(keys[:, 0], keys[turns, 0]))
        )
        constraints = [
            LinearConstraint(rows((1, across), (1, home), (-1, above)), 0, 0),
            LinearConstraint(
                vstack([rows((1, across), (-1, crossing)), rows((1, follows), (-1, follows - 1))]), ub=0
            ),
            LinearConstraint(vstack([rows((1, home), (1, crossing)), rows((1, turns), (1, others))]), ub=1),
            LinearConstraint(np.r_[np.zeros(len(passages)), prices], ub=budget),
        ]
        with _without_output():
            found = milp(
                np.r_[objective, np.zeros(len(keys))],
                integrality=np.arange(width) >= len(passages),
                bounds=Bounds(np.r_[nodes.parents[passages] < 0, np.zeros(len(keys))], 1),
                constraints=constraints,
                options={"mip_rel_gap": 0, "time_limit": max(deadline - time.monotonic(), 0)},
            )
        if found.x is None:
            return Lowest(0.0, self.x)
        return Lowest(
            max(found.mip_dual_bound, 0.0), self._entering(passages[found.x[: len(passages)] > 0.5])
        )

    def _entering(self, passages: np.ndarray) -> np.ndarray:
        """The nearest point that passes through these nodes. A cell may be far narrower than the slack."""
        nodes, (lows, highs) = self.nodes, np.full((2, len(self.x)), [[-np.inf], [np.inf]])
        passages = passages[nodes.parents[passages] >= 0]
        forks = nodes.parents[passages]
        is_left, features, splits = (
            nodes.children[forks, 0] == passages,
            nodes.features[forks],
            nodes.thresholds[forks],
        )
        np.minimum.at(highs, features[is_left], splits[is_left])
        np.maximum.at(lows, features[~is_left], splits[~is_left])
        values, slack = self.x * self.units, np.minimum(self.slack * self.units, (highs - lows) / 2)
        moved = values.clip(lows + slack, highs - slack) / self.units
        return np.where((lows < values) & (values <= highs), self.x, moved)
