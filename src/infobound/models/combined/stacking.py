"""How far to trust each leak, so that evidence which two of them draw from the same samples counts once.

Profiling knows every input. So each unknown can be scored by itself, with the others given, against other values
drawn from its prior. That score is concave in the weights, and needs no messages.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import log_softmax

from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Node, evaluate_from, inputs_of
from infobound.models.combined.leaks import Block, Leak

ROWS = 2000
DRAWS = 15
DOUBT = 0.3  # The prior deviation of a weight from 1. It settles what the traces leave open, as between two copies.


def stacked_weights(leaks: Mapping[tuple[Node, ...], Leak], scheme: Scheme, block: Block) -> np.ndarray:
    """At most 1, since these are the traces that the leaks were fitted to. `scheme` has the block's rows."""
    rng, groups = np.random.default_rng(0), list(leaks)
    truth: dict[Node, np.ndarray] = {leaf: scheme.values(leaf)[None] for leaf in scheme.ranges}
    readers = {
        leaf: [place for place, nodes in enumerate(groups) if any(leaf in inputs_of(node) for node in nodes)]
        for leaf in scheme.ranges
        if leaf not in scheme.public
    }
    if all(len(places) < 2 for places in readers.values()):
        return np.ones(len(groups))
    from scipy.optimize import minimize  # Slow to import, and most jobs never come here.

    trials = []
    for leaf, places in readers.items():
        known = truth | {leaf: scheme.with_draws(leaf, DRAWS, rng)}
        ratios = [
            leaks[groups[place]].log_ratios(block, [evaluate_from(node, known) for node in groups[place]])
            for place in places
        ]
        trials += [(places, np.array(ratios))] * bool(places)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = np.square(weights - 1).sum() / (2 * DOUBT**2), (weights - 1) / DOUBT**2
        for places, ratios in trials:
            logs = log_softmax(np.tensordot(weights[places], ratios, 1), axis=0)
            total -= logs[0].sum()
            slope[places] += np.tensordot(ratios, np.exp(logs), 2) - ratios[:, 0].sum(axis=1)
        return total / len(block.x), slope / len(block.x)

    return minimize(loss, np.ones(len(groups)), jac=True, bounds=[(0, 1)] * len(groups), tol=1e-7).x
