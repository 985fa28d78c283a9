"""An attack on decision trees through the boxes of their leaves."""

import math

import numpy as np

from infobound.robustness.audit.attacks.annealing import anneal
from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.certified.trees.nodes import Nodes
from infobound.robustness.certified.trees.program import ROUNDING
from infobound.runtime.parallel import ordered_map

STEPS_A_QUERY = 4


class TreeSearch:
    """Trees that take the inputs times `units`, as one table of nodes over the features that they use."""

    def __init__(self, nodes: Nodes, units: np.ndarray, worst: WorstCase, pool: Pool, queries: int) -> None:
        self.worst, self.random, self.steps = worst, pool.random, STEPS_A_QUERY * queries
        self.nodes, self.values, inner = nodes, nodes.values, np.flatnonzero(~nodes.is_leaf)
        self.used, places = np.unique(nodes.features[inner], return_inverse=True)
        self.margins = ROUNDING * (
            np.abs(worst.points.inputs()).max(0)[self.used] + float(worst.threat.epsilon)
        )
        (left, right), edges = nodes.children[inner].T, nodes.thresholds[inner] / units[nodes.features[inner]]
        self.features = np.full(len(self.values), -1)
        self.lows, self.highs = np.full((2, len(self.values)), [[-np.inf], [np.inf]])
        self.features[left] = self.features[right] = places
        self.highs[left], self.lows[right] = edges, edges + self.margins[places]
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

        low, high = (
            np.broadcast_to(ends, inputs.shape)[:, self.used] for ends in worst.threat.limits(inputs)
        )

        def climb(row: int) -> np.ndarray:
            lows, highs = (
                np.maximum(self.lows, low[row, self.features]),
                np.minimum(self.highs, high[row, self.features]),
            )
            forest = self.nodes.roots, self.nodes.parents, self.nodes.children, self.features, lows, highs
            return anneal(forest, self.values, aims[row], x[row], starts[row], self.ball, steps, randoms[row])

        found = np.array(list(ordered_map(climb, range(len(chosen)), local=True)))
        inputs[:, self.used] = found - self.margins * (found < x)
        worst.offer("trees", chosen, worst.threat.project(worst.points.inputs(chosen), inputs))
