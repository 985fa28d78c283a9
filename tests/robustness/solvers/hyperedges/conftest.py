import numpy as np
import pytest

from infobound.data.dataset import Dataset
from infobound.robustness.conflicts.search import conflict_graph
from infobound.robustness.points import pick_points
from infobound.robustness.solvers.pairs import solve_pairs
from infobound.robustness.threats.threat import Threat


@pytest.fixture
def problem():
    """The arguments of `tighten`, up to the pairwise solution."""

    def prepare(x, y, norm, epsilon, weights=None):
        data = Dataset(np.asarray(x, np.float64), y)
        points, threat = pick_points(data, Threat(norm, epsilon), weights=weights)
        graph = conflict_graph(points, threat)
        return points, threat, graph, solve_pairs(graph, points.weights)

    return prepare
