import itertools

import numpy as np
import pytest
from oracles.hyperedges import conflict_sets

from infobound.robustness.solvers.hyperedges import separation


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 2), ("l1", 2.5), ("linf", 1.5)])
def test_a_search_finds_only_real_violated_sets_and_leaves_none(problem, monkeypatch, norm, epsilon, paused):
    if paused:
        for name in ("STEPS_PER_CALL", "SETS_PER_CALL", "EDGES_PER_CALL"):
            monkeypatch.setattr(separation, name, 2)
    random = np.random.default_rng(1)
    points, threat, graph, _ = problem(random.integers(0, 5, (20, 3)), np.arange(20) % 5, norm, epsilon)
    separator = separation.Separator.build(
        threat.norm.intersections(points.x, threat.epsilon), graph, lambda: None
    )
    real = conflict_sets(points.x.astype(float), points.labels, norm, epsilon, 5)
    assert max(map(len, real)) >= 4
    for order in (3, 4, 5):
        sets = [list(members) for members in real if len(members) <= order]
        for _ in range(20):
            q = random.random(20) ** random.uniform(0.1, 2) * random.uniform(0.2, 1)
            found, feasible, _ = separator.separate(q, order, 1e-6, lambda: None)
            for row in found:
                assert sorted(row[row >= 0]) in sets
                assert q[row[row >= 0]].sum() > 1
            assert max(feasible[members].sum() for members in sets) <= 1 + 1e-12
            worst = max(q[members].sum() for members in sets)
            assert separator.satisfies(q / worst, order, 1e-9, lambda: None, 10**9)
            assert not separator.satisfies(q / worst * (1 + 1e-8), order, 1e-9, lambda: None, 10**9)


def l2_sets_in_general_position(x, labels, radius):
    """A set meets if its subsets do, unless its circumcentre lies inside it and too far from its members."""
    squares, level, found = ((x[:, None] - x) ** 2).sum(axis=2), {(one,) for one in range(len(x))}, []
    while level:
        grown = [(*old, new) for old in level for new in range(old[-1] + 1, len(x))]
        closed = [one for one in grown if level.issuperset(itertools.combinations(one, len(one) - 1))]
        level = set()
        for members in closed:
            shares = np.linalg.solve(squares[np.ix_(members, members)], np.ones(len(members)))
            fits = shares.min() < 0 or 1 / (2 * shares.sum()) <= radius**2
            if fits and len(set(labels[list(members)])) == len(members):
                level.add(members)
        found += level
    return found


@pytest.mark.parametrize("epsilon", [4.5, 4.75, 5])
def test_pruning_by_the_smallest_ball_loses_no_large_set(problem, epsilon):
    """In many dimensions nearly all points conflict in pairs, and most large cliques share no point."""
    random = np.random.default_rng(0)
    points, threat, graph, _ = problem(random.normal(size=(16, 30)), np.arange(16) % 8, "l2", epsilon)
    separator = separation.Separator.build(
        threat.norm.intersections(points.x, threat.epsilon), graph, lambda: None
    )
    real = l2_sets_in_general_position(points.x, points.labels, epsilon)
    assert max(map(len, real)) >= 5
    holds = np.array([np.isin(np.arange(16), members) for members in real])
    for _ in range(100):
        q = random.random(16) ** random.uniform(0.01, 1)
        q /= (holds @ q).max()
        assert separator.satisfies(q, 8, 1e-9, lambda: None, 10**9)
        assert not separator.satisfies(q * (1 + 1e-8), 8, 1e-9, lambda: None, 10**9)


def test_a_search_that_runs_out_of_work_shows_nothing(problem):
    points, threat, graph, _ = problem(np.zeros((6, 1)), np.arange(6) % 3, "l2", 1)
    separator = separation.Separator.build(
        threat.norm.intersections(points.x, threat.epsilon), graph, lambda: None
    )
    assert separator.satisfies(np.full(6, 0.3), 3, 0.0, lambda: None, 10**6)
    assert not separator.satisfies(np.full(6, 0.3), 3, 0.0, lambda: None, 1)


def test_a_search_cut_short_gives_its_sets_and_claims_no_feasible_q(problem):
    points, threat, graph, _ = problem(np.zeros((6, 1)), np.arange(6) % 3, "l2", 1)
    separator = separation.Separator.build(
        threat.norm.intersections(points.x, threat.epsilon), graph, lambda: None
    )
    found, feasible, _ = separator.separate(np.full(6, 0.5), 3, 0.0, lambda: None, most_work=1)
    assert len(found) > 0
    assert feasible is None
