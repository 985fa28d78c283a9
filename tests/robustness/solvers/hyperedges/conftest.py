import numpy as np
import pytest

import infobound as ib
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.selection import pick_points
from infobound.robustness.solvers.pairs import solve_pairs


@pytest.fixture
def problem():
    """The points and the threat, with their graph and its pairwise solution."""

    def prepare(x, y, norm, epsilon, weights=None):
        data = ib.Dataset(np.asarray(x, np.float64), y)
        points, threat = pick_points(data, ib.Threat(norm, epsilon), weights=weights)
        ((graph,),) = BallConflicts(points, threat).graphs()
        return points, threat, graph, solve_pairs(graph, points.weights)

    return prepare
