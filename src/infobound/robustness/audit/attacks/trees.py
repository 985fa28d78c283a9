"""An attack on decision trees through the boxes of their leaves."""

import math
from collections.abc import Sequence

import numpy as np

from infobound.robustness.audit.attacks.annealing import anneal
from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.ensemble import Tree
from infobound.robustness.audit.worst_case import WorstCase
from infobound.runtime.parallel import ordered_map

STEPS_A_QUERY = 4
ROUNDING = 1e-12  # Of a feature's size: how far beyond a threshold a point is put.


class TreeSearch:
    """Trees that take rows in units of `scale`, as one table of nodes over the features that they use."""

    def __init__(
        self, trees: Sequence[Tree], scale: float, worst: WorstCase, pool: Pool, queries: int
    ) -> None:
        self.worst, self.random, self.steps = worst, pool.random, STEPS_A_QUERY * queries
        roots = np.cumsum([0, *(len(tree.values) for tree in trees[:-1])])
        children = np.concatenate(
            [
                np.where(tree.children < 0, -1, tree.children + root)
                for tree, root in zip(trees, roots, strict=True)
            ]
        )
        splits, thresholds, self.values = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("features", "thresholds", "values")
        )
        inner = np.flatnonzero(children[:, 0] >= 0)
        self.used, places = np.unique(splits[inner], return_inverse=True)
        self.margins = ROUNDING * (
            np.abs(worst.points.inputs()).max(0)[self.used] + float(worst.threat.epsilon)
        )
        parents, features = np.full((2, len(children)), -1)
        parents[children[inner].T], features[children[inner].T] = inner, places
        lows, highs = (np.full(len(children), float(bound)) for bound in worst.threat.bounds)
        (left, right), edges = children[inner].T, thresholds[inner] / scale
        highs[left], lows[right] = (
            np.minimum(edges, highs[left]),
            np.maximum(edges + self.margins[places], lows[right]),
        )
        self.forest = roots, parents, children, features, lows, highs
        radius, order = float(worst.threat.epsilon), worst.threat.norm.order  # type: ignore[attr-defined]
        self.ball = (radius, 1, math.inf) if order == math.inf else (radius, int(order), radius**order)

    def __call__(self, chosen: np.ndarray) -> None:
        """Lower each point's own output, and then raise each rival over it while its label holds."""
        worst, steps = self.worst, self.steps
        outputs = np.eye(self.values.shape[1])
        own = outputs[worst.codes[chosen]]
        self._climb(chosen, 1 / len(outputs) - own, steps)
        if len(outputs) > 2:
            rivals = np.argsort(np.where(own, np.nan, -worst.logits(worst.worst[chosen])))[:, :-1]
            for rank, rival in enumerate(rivals.T):
                if (going := worst.standing[chosen] | (rank == 0)).any():
                    self._climb(chosen[going], (outputs[rival] - own)[going], 1 + steps // (1 + rank) ** 2)

    def _climb(self, chosen: np.ndarray, aims: np.ndarray, steps: int) -> None:
        worst, randoms = self.worst, self.random.spawn(len(chosen))
        inputs = worst.points.inputs(chosen)
        x, starts = (np.ascontiguousarray(rows[:, self.used]) for rows in (inputs, worst.worst[chosen]))

        def climb(row: int) -> np.ndarray:
            return anneal(
                self.forest, self.values, aims[row], x[row], starts[row], self.ball, steps, randoms[row]
            )

        found = np.array(list(ordered_map(climb, range(len(chosen)), local=True)))
        inputs[:, self.used] = found - self.margins * (found < x)
        worst.offer("trees", chosen, worst.threat.project(worst.points.inputs(chosen), inputs))
