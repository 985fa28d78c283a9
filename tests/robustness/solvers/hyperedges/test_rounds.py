import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from oracles.hyperedges import conflict_sets, optimal_losses

import infobound as ib
from infobound.robustness.certificates.certificate import certify
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.solvers.hyperedges import rounds, separation
from infobound.robustness.solvers.solution import Search
from infobound.runtime.parallel import computing
from infobound.runtime.progress import listening


def tighten(points, threat, graph, pairwise, order, deadline=math.inf):
    balls = BallConflicts(points, threat).intersections()
    return rounds.tighten(pairwise, graph, balls, points.probabilities, Search(order, deadline))


def brackets(solution, points, threat):
    """What the independent checker makes of a solution."""
    certificate = certify(solution, BallConflicts(points, threat))
    return certificate.cross_entropy, certificate.error_rate


def worst_load(solution, sets):
    answers = solution.cross_entropy.q, solution.error_rate.q
    return max((q[list(members)].sum() for q in answers for members in sets), default=0)


def clouds(count=60, classes=5):
    return np.random.default_rng(0).normal(size=(count, 3)), np.arange(count) % classes


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 2), ("l1", 2.5), ("linf", 1.5)])
def test_random_cases_match_a_convex_solver_given_every_set(problem, norm, epsilon, seed):
    random = np.random.default_rng(seed)
    classes = 4 + seed % 2
    x = random.integers(0, 5, (16, 3)) if seed < 4 else random.uniform(0, 4.5, (16, 3))
    weights = random.uniform(0.1, 3, 16) if seed % 3 == 0 else None
    points, threat, graph, pairwise = problem(x, np.arange(16) % classes, norm, epsilon, weights)
    every = conflict_sets(points.x.astype(float), points.labels, norm, epsilon, classes)
    for order in range(3, classes + 1):
        sets = [members for members in every if len(members) <= order]
        solution = tighten(points, threat, graph, pairwise, order)
        expected = optimal_losses(sets, points.probabilities)
        for (lower, upper), value in zip(brackets(solution, points, threat), expected, strict=True):
            assert lower == pytest.approx(value, abs=2e-7)
            assert -1e-12 < upper - lower < 1e-9
        assert (solution.order, solution.stopped) == (order, None)
        assert worst_load(solution, sets) <= 1 + 1e-12
        assert solution.exact == (worst_load(solution, every) <= 1 + 1e-9)


@pytest.mark.parametrize(
    ("x", "labels", "epsilon", "expected"),
    [
        ([[0, 0], [2, 0], [-2, 0], [0, 2]], [0, 1, 1, 1], 1, 0.562335144619),
        (np.eye(3), [0, 1, 2], 0.75, 0.69314718056),
        (np.eye(3), [0, 1, 2], 0.85, 1.09861228867),
    ],
    ids=["star", "triangle of pairs", "triangle with a common point"],
)
def test_graphs_with_closed_forms(x, labels, epsilon, expected):
    floor = ib.loss_floor(ib.Dataset(np.array(x, float), labels), ib.Threat("l2", epsilon))
    assert floor.cross_entropy == pytest.approx(expected, rel=1e-9)
    assert floor.guarantee == "exact"


@pytest.mark.parametrize(
    ("per_class", "epsilon", "counts", "error_rate", "cross_entropy"),
    [(200, 3.5, (2733, 2822, 241), 0.165, 0.358619), (1000, 3, (9130, 3765, 203), 0.087667, 0.196421)],
)
def test_mnist_matches_dai_et_al(test_data, per_class, epsilon, counts, error_rate, cross_entropy):
    data = ib.load(test_data / "mnist", split="train")
    floor = ib.loss_floor(data, ib.Threat("l2", epsilon), classes=(1, 4, 7), per_class=per_class)
    assert floor.cross_entropy == pytest.approx(cross_entropy, abs=2e-6)
    assert floor.error_rate == pytest.approx(error_rate, abs=1e-6)
    assert floor.guarantee == "exact"

    x, radius = floor.points.x, Fraction(epsilon) * 255
    parts = np.split(x.astype(float), 3)
    near = [
        (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T <= float(4 * radius**2)
        for a, b in itertools.combinations(parts, 2)
    ]
    pairs = np.argwhere(near[0])
    pair, third = np.nonzero(near[1][pairs[:, 0]] & near[2][pairs[:, 1]])
    triangles = np.column_stack([pairs[pair], third]) + per_class * np.arange(3)
    triples = floor.threat.norm.intersections(x, radius).judge(triangles, lambda: None)[0].sum()
    assert (floor.conflicts, len(triangles), triples) == counts


@pytest.mark.parametrize(("epsilon", "size"), [(5, 3), (5 - Fraction(1, 10**20), 2)])
def test_three_points_on_a_circle_of_exactly_the_budget(epsilon, size):
    data = ib.Dataset(np.array([[5.0, 0], [-3, 4], [-3, -4]]), [0, 1, 2])
    floor = ib.loss_floor(data, ib.Threat("l2", epsilon))
    assert floor.cross_entropy == pytest.approx(math.log(size), abs=1e-9)
    assert floor.guarantee == "exact"


@pytest.mark.parametrize("norm", ["l2", "l1", "linf"])
@pytest.mark.parametrize("epsilon", [0, 1e-300, 1, 1e299])
def test_copies_of_a_point_in_six_classes(problem, norm, epsilon):
    points, threat, *rest = problem(np.full((12, 2), math.pi), np.arange(12) % 6, norm, epsilon)
    for order in (3, 6):
        solution = tighten(points, threat, *rest, order)
        cross_entropy, error_rate = brackets(solution, points, threat)
        assert (cross_entropy.lower, error_rate.lower) == pytest.approx((math.log(order), 1 - 1 / order))
        assert solution.exact == (order == 6)


def test_a_real_set_that_cannot_be_proven_is_neither_used_nor_called_exact(problem):
    x = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]) + 2.0**52
    points, threat, *rest = problem(x, np.arange(4), "l1", 1.5)
    solution = tighten(points, threat, *rest, 4)
    assert brackets(solution, points, threat)[0] == pytest.approx((math.log(3), math.log(4)), abs=0.02)
    assert (solution.exact, solution.stopped) == (False, "no progress")


def test_weights_of_very_different_sizes(problem):
    x, labels = clouds(40, 4)
    points, threat, *rest = problem(x, labels, "l2", 1, 10 ** np.random.default_rng(0).uniform(-12, 0, 40))
    solution = tighten(points, threat, *rest, 4)
    assert solution.stopped is None
    assert all(-1e-12 < upper - lower < 1e-6 for lower, upper in brackets(solution, points, threat))


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyboardInterrupt, "interrupted"), (rounds._OutOfTimeError, "time limit")]
)
def test_stopping_at_any_moment_leaves_true_bounds(problem, monkeypatch, error, reason):
    points, threat, graph, pairwise = problem(*clouds(24, 4), "l2", 1.1)
    sets = conflict_sets(points.x, points.labels, "l2", threat.epsilon, 4)
    start = brackets(pairwise, points, threat)
    best = optimal_losses(sets, points.probabilities)
    orders, moments = set(), itertools.count()
    monkeypatch.setattr(rounds._Rounds, "check", lambda *_: next(moments))
    tighten(points, threat, graph, pairwise, 4)
    for moment in range(0, next(moments), 3):
        calls = itertools.count()

        def check(*_, calls=calls, moment=moment):
            if next(calls) >= moment:
                raise error

        monkeypatch.setattr(rounds._Rounds, "check", check)
        solution = tighten(points, threat, graph, pairwise, 4)
        assert (solution.stopped, solution.exact) == (reason, False)
        assert worst_load(solution, [one for one in sets if len(one) <= solution.order]) <= 1 + 1e-12
        for found, first, last in zip(brackets(solution, points, threat), start, best, strict=True):
            assert first.lower - 1e-12 <= found.lower <= min(last + 1e-7, found.upper + 1e-12)
        orders.add(solution.order)
    assert orders == {2, 3, 4}


def test_no_time_gives_the_pairwise_floor(problem):
    *arguments, pairwise = problem(*clouds(), "l2", 1)
    solution = tighten(*arguments, pairwise, 3, deadline=-math.inf)
    assert (solution.order, solution.stopped) == (2, "time limit")
    assert solution.cross_entropy is pairwise.cross_entropy


def test_a_graph_over_the_limit_is_searched_in_part_and_says_so(problem, monkeypatch):
    points, threat, graph, pairwise = problem(*clouds(60, 3), "linf", 1)
    whole = brackets(tighten(points, threat, graph, pairwise, 3), points, threat)[0]
    monkeypatch.setattr(separation, "MAX_EDGES", graph.count // 2 + 1)
    solution = tighten(points, threat, graph, pairwise, 3)
    lower, upper = brackets(solution, points, threat)[0]
    assert brackets(pairwise, points, threat)[0].lower < lower <= whole.upper <= upper
    assert worst_load(solution, conflict_sets(points.x, points.labels, "linf", 1, 3)) <= 1 + 1e-12
    assert not solution.exact
    assert "too many conflicts" in solution.stopped


def test_the_answer_does_not_depend_on_the_threads(problem):
    arguments = problem(*clouds(200), "l2", 0.6)
    with computing(threads=1):
        one = tighten(*arguments, 4)
    with computing(threads=3):
        three = tighten(*arguments, 4)
    assert np.array_equal(one.cross_entropy.q, three.cross_entropy.q)
    assert np.array_equal(one.error_rate.constraints.hyperedges, three.error_rate.constraints.hyperedges)


def test_a_costly_problem_ends_at_the_tolerance_with_a_short_list_of_sets(fashion_mnist):
    floor = ib.loss_floor(ib.load(fashion_mnist, split="train"), ib.Threat("l2", 3), per_class=300)
    solution = floor.certificate.solution
    assert (solution.order, solution.exact, solution.stopped) == (3, False, None)
    assert floor.certificate.gap <= 1e-3
    assert 0 < len(solution.cross_entropy.constraints.hyperedges) < 2 * len(floor.points)


@pytest.mark.parametrize("norm", ["l2", "l1", "linf"])
def test_a_grid_full_of_ties_and_overlapping_sets_converges(problem, norm):
    x = np.random.default_rng(0).integers(0, 10, (250, 2))
    points, threat, *rest = problem(x, np.arange(250) % 5, norm, 1)
    solution = tighten(points, threat, *rest, 5)
    assert solution.exact
    assert all(upper - lower < 1e-9 for lower, upper in brackets(solution, points, threat))


def test_sets_of_dozens_of_classes_converge(problem):
    points, threat, *rest = problem(*clouds(200, 60), "l2", 0.6)
    solution = tighten(points, threat, *rest, 60)
    assert solution.stopped is None
    assert solution.cross_entropy.constraints.hyperedges.shape[1] > 12
    assert all(upper - lower <= 1e-3 for lower, upper in brackets(solution, points, threat))


def test_the_progress_bar_shows_the_gap_falling_to_its_aim(problem):
    shown = {}
    with listening(lambda steps, label, _: shown.update({label: steps}) or steps):
        tighten(*problem(*clouds(), "l2", 0.8), 3)
    gap, aim = shown["Adding conflicts of 3 classes"].status.removeprefix("gap ").split(", aiming at ")
    assert float(gap) <= float(aim) == 1e-3
