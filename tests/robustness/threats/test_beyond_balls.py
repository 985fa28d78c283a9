"""Fixed features, a budget for each, l0, angles and frozen maps, each against brute force."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from oracles import floor as programs
from oracles import threats as oracle

import infobound as ib
from infobound.robustness.certificates.certificate import certify
from infobound.robustness.checker.mapped import Shadows
from infobound.robustness.conflicts import search
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.geometry.centres import changes
from infobound.robustness.geometry.coordinates import projected

F, HAIR = Fraction, Fraction(1, 10**25)
OWN = [F(1), F(2), F(1, 3), F(0)]
HUGE = [F(10**9 + 7, 10**9), F(10**9 + 9, 10**9), F(1), F(1)]  # No common multiple of these fits a float.
POOLING = [[1, 1, 1, 1], [1, 1, -1, -1], [2, 2, 0, 0], [0, 0, 0, 0]]  # Of rank 2, with a rational projection.


def lattice(random, count):
    """Small whole numbers, full of ties and repeats."""
    x = random.integers(-1, 3, (count, 4))
    x[~x.any(axis=1), 0] = 1
    return x


def mixed(random, count):
    """Whole columns, which tie, beside one of arbitrary floats."""
    return lattice(random, count) + [0, 0, 1, 0] * random.normal(0, 0.2, (count, 1))


def floats(random, count):
    return random.normal(size=(count, 4))


def merging(random, count):
    """Values that differ only in float64."""
    return lattice(random, count) * 2.0**-40 + np.pi


def own(norm, epsilon, budgets):
    return ib.Threat(norm, epsilon, feature_budgets=budgets), None, oracle.by_feature(norm, epsilon, budgets)


def angle(turn):
    return ib.Threat("angle", float(turn())), None, oracle.angle(turn)


def mapped(matrix, epsilon):
    return ib.Threat("l2", epsilon), matrix, oracle.through(matrix, epsilon)


def l0(count):
    return ib.Threat("l0", count), None, oracle.changes(count)


RANDOM_MAP = np.random.default_rng(0).normal(size=(2, 4)) * [[1e-30], [1e20]]
CASES = {
    **{
        f"{norm}, {name}": (draw, own(norm, epsilon, budgets))
        for norm in programs.LENGTHS
        for name, draw, epsilon, budgets in [
            ("fixed", lattice, F(1), [1, 0, 1, 1]),
            ("own budgets", lattice, F(1), OWN),
            ("a hair less", lattice, 1 - HAIR, OWN),
            ("with floats", mixed, F(1), OWN),
            ("with floats, a hair less", mixed, 1 - HAIR, OWN),
            ("long budgets", lattice, F(1), HUGE),
            ("no budget", lattice, F(0), HUGE),
        ]
    },
    "l0": (lattice, l0(1)),
    "l0 on bytes": (lambda *draw: (lattice(*draw) + 1).astype(np.uint8), l0(1)),
    "l0 on float64": (merging, l0(1)),
    "l0, no budget": (lattice, l0(0)),
    "right angles": (lattice, angle(lambda: mpmath.pi / 4)),
    "45 degrees": (lattice, angle(lambda: mpmath.pi / 8)),
    "60 degrees": (lambda *draw: lattice(*draw) * 2.0**-70, angle(lambda: mpmath.pi / 6)),
    "under 60 degrees": (lattice, angle(lambda: mpmath.pi / 6 - 1e-14)),
    "parallel": (lattice, angle(lambda: mpmath.mpf(0))),
    "wide angles": (floats, angle(lambda: mpmath.mpf(0.75))),
    "pooling": (lattice, mapped(POOLING, F(1, 2))),
    "pooling, a hair less": (lattice, mapped(POOLING, F(1, 2) - HAIR)),
    "pooling, no budget": (lattice, mapped(POOLING, F(0))),
    "a random map": (lambda *draw: floats(*draw) + 1e6, mapped(RANDOM_MAP, F(1, 2))),
    "an invertible map": (lattice, mapped(np.triu(np.ones((4, 4))), F(1))),
}


def edges_of(floor):
    (graph,) = next(BallConflicts(floor.points, floor.threat).graphs())
    pairs = (zip(floor.rows[first], floor.rows[second], strict=True) for first, second in graph.edges())
    return sorted(tuple(sorted(pair)) for block in pairs for pair in block)


@pytest.mark.parametrize("case", CASES)
def test_the_graph_is_that_of_brute_force_and_its_floor_is_proven_and_attained(case, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "TILE", (16, 64))
    draw, (threat, through, meet) = CASES[case]
    random = np.random.default_rng(len(case))
    x, y = draw(random, 70), random.integers(2, size=70)
    data, edges = ib.Dataset(x, y), oracle.conflict_sets(x, y, meet)
    floor = ib.loss_floor(data, threat, through=through)
    assert edges and edges_of(floor) == edges
    assert floor.cross_entropy == pytest.approx(programs.cross_entropy(70, edges), abs=1e-6)
    assert floor.error_rate == pytest.approx(programs.error_rate(70, edges), abs=1e-9)
    floor.save_certificate(tmp_path / "proof.npz")
    checked = ib.verify(tmp_path / "proof.npz", data)
    assert checked.attained == (True,) and checked.certificates[0].threat == floor.threat
    answers = floor.classifier.predict_proba(x[floor.rows])
    assert (answers[np.arange(70), floor.points.labels] >= floor.q - 1e-9).all()


@pytest.mark.parametrize("case", [case for case in CASES if "hair" not in case and "under" not in case])
def test_larger_sets_are_those_of_brute_force(case, tmp_path):
    draw, (threat, through, meet) = CASES[case]
    random = np.random.default_rng(len(case))
    x, y = draw(random, 20), np.arange(20) % 4
    data, sets = ib.Dataset(x, y), oracle.conflict_sets(x, y, meet, order=4)
    least = programs.cross_entropy(20, sets)
    triples = programs.cross_entropy(20, [one for one in sets if len(one) <= 3])
    assert ib.loss_floor(data, threat, through=through).cross_entropy == pytest.approx(triples, abs=1e-6)
    floor = ib.loss_floor(data, threat, through=through, order=4)
    # Four points that share only the very edge of rounded balls have no witness, and leave a gap.
    assert (
        triples - 1e-6
        <= floor.cross_entropy
        <= least + 1e-6
        <= floor.cross_entropy + floor.certificate.gap + 2e-6
    )
    assert floor.guarantee == "exact" or (draw is not floats and floor.guarantee == "proven")
    floor.save_certificate(tmp_path / "proof.npz")
    assert (
        ib.verify(tmp_path / "proof.npz", data).certificates[0].cross_entropy
        == floor.certificate.cross_entropy
    )


@pytest.mark.parametrize("greedy", [True, False])
def test_the_closest_string_is_found_if_there_is_one(greedy, monkeypatch):
    if not greedy:
        monkeypatch.setattr(changes, "_balanced", lambda *_: None)
    random, verdicts = np.random.default_rng(0), []
    for _ in range(150):
        x, count = random.integers(3, size=(random.integers(3, 6), 6)), int(random.integers(2, 5))
        if ((x[:, None] != x).sum(axis=2) <= 2 * count).all():
            balls, members = changes.ChangeIntersections(x, F(count)), np.arange(len(x))[None]
            verdicts.append(balls.judge(members, lambda: None)[0][0])
            assert verdicts[-1] == oracle.changes(count)(x)
            if verdicts[-1]:
                assert (balls.witnesses(members)[0] != x).sum(axis=1).max() <= count
    assert 5 < sum(verdicts) < len(verdicts) - 5


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("groups", [2, 40, 900])
def test_fixed_features_hold_over_many_tiles_and_in_graphs_held_in_part(classes, groups, monkeypatch):
    monkeypatch.setattr(search, "TILE", (32, 128))
    random = np.random.default_rng(groups)
    x, y = random.integers(9, size=(1500, 2)), random.integers(classes, size=1500)
    group = random.integers(groups, size=1500)
    squares = ((x[:, None] - x) ** 2).sum(axis=2)
    meeting = np.triu((squares <= 4) & (group[:, None] == group) & (y[:, None] != y))
    data = ib.Dataset(x, y, text={"group": group.astype(str)})
    floor = ib.loss_floor(data, ib.Threat("l2", 1), order=2)
    assert edges_of(floor) == list(map(tuple, np.argwhere(meeting)))
    assert floor.first_conflict.epsilon == math.sqrt(squares[meeting].min()) / 2
    monkeypatch.setattr(search, "GRAPH_WORDS", 200)
    np.testing.assert_allclose(ib.loss_floor(data, ib.Threat("l2", 1), order=2).q, floor.q, atol=1e-12)


@pytest.mark.parametrize(
    ("x", "made", "claimed"),
    [
        ([[0, 0], [1, 0]], ib.Threat("l2", 1), {"fixed": (0,)}),
        ([[0, 0], [2, 0]], ib.Threat("l2", 1), {"feature_budgets": ((0, 1 - HAIR),)}),
        ([[0, 0, 0], [1, 1, 1]], ib.Threat("l0", 2), {"budgets": (F(1),)}),
        ([[1, 0], [0, 1]], ib.Threat("angle", math.pi / 4), {"budgets": (F(0.78539816339744),)}),
        (np.eye(4).repeat([2, 2, 2, 0], axis=1)[:3], ib.Threat("l0", 3), {"budgets": (F(1),)}),
        ([[0] * 4, [1] * 4, [2] * 4], ib.Threat("l0", 3), {"budgets": (F(2),)}),
        (np.eye(3), ib.Threat("angle", 1), {"budgets": (F(95, 100),)}),
        (np.eye(4), ib.Threat("angle", 1.1), {"budgets": (F(1),)}),
    ],
)
def test_the_checker_rejects_a_proof_for_a_weaker_attacker(x, made, claimed):
    data = ib.Dataset(x, np.arange(len(x)))
    floor = ib.loss_floor(data, made, order=4)
    assert floor.cross_entropy == pytest.approx(math.log(len(x)))
    with pytest.raises(ib.CertificateError, match=r"do not conflict|share no point|outside the ball"):
        ib.verify(replace(floor.certificate, threat=floor.threat.replace(**claimed)), data)


def test_the_checker_rejects_another_map_a_box_and_a_missed_conflict():
    data, threat = ib.Dataset([[0, 0], [1, 5]], [0, 1]), ib.Threat("l2", 0.5)
    first, second = (ib.loss_floor(data, threat, through=[row]) for row in np.eye(2))
    assert (first.conflicts, second.conflicts) == (1, 0)
    with pytest.raises(ib.CertificateError, match="do not conflict"):
        certify(first.certificate.solution, BallConflicts(first.points, second.threat))
    with pytest.raises(ib.CertificateError, match="inside a box"):
        ib.verify(replace(first.certificate, threat=first.threat.replace(box=(0.0, 9.0))), data)
    with pytest.raises(ib.CertificateError, match="sum to over 1"):
        ib.verify(replace(second.certificate, threat=first.threat), data)


@pytest.mark.parametrize("norm", ["l0", "angle"])
def test_a_count_or_an_angle_does_not_scale_with_the_data(norm):
    x, y = np.random.default_rng(0).integers(1, 4, (60, 8)).astype(np.uint8), np.arange(60) % 2
    forms = [(x, None), (x, 255), (x / 255, None), (x / 10, 7), (x * 2.0**-80, None)]
    floors = [ib.loss_floor(ib.Dataset(values, y, scale=scale), ib.Threat(norm)) for values, scale in forms]
    assert floors[0].budgets[0] <= floors[0].first_conflict.epsilon and floors[0].cross_entropy[-1] > 0.68
    for floor in floors[1:]:
        assert floor.budgets == floors[0].budgets and (floor.conflicts == floors[0].conflicts).all()
    assert norm != "l0" or all(budget.denominator == 1 for budget in floors[0].budgets)


def test_an_ill_conditioned_map_settles_close_pairs_without_elimination(monkeypatch):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(6, 2)) @ random.normal(size=(2, 9))).astype(
        np.float32
    )  # Rank 6 by rounding.
    x, y = floats(random, 45).reshape(20, 9), np.arange(20) % 2
    square = oracle.projected_square(matrix, x[0], x[1])
    middle = F(math.isqrt(int(square * 10**60)), 2 * 10**30)
    monkeypatch.delattr(projected.LinearMap, "squared_length")
    monkeypatch.delattr(Shadows, "_factors")
    for epsilon, close in ((middle - HAIR, False), (middle + HAIR, True)):
        floor = ib.loss_floor(ib.Dataset(x, y), ib.Threat("l2", epsilon), through=matrix)
        assert floor.settings["through"]["rank"] == 6 and ((0, 1) in edges_of(floor)) == close
        relation = BallConflicts(floor.points, floor.threat).relation()
        assert relation.meet(np.array([[0, 10]])).tolist() == [close]


def test_the_checker_notices_a_row_of_the_map_that_was_dropped(monkeypatch):
    monkeypatch.setattr(projected, "DEPENDENT", 0.1)
    with pytest.raises(ib.CertificateError, match="its map sees more"):
        ib.loss_floor(ib.Dataset([[0, 0], [0, 9]], [0, 1]), ib.Threat("l2", 1), through=[[1, 0], [1, 0.01]])


def test_workers_that_are_sent_their_tiles_find_the_same_conflicts():
    class Sending(ThreadPoolExecutor):
        def submit(self, *task):
            return super().submit(*pickle.loads(pickle.dumps(task)))

    random = np.random.default_rng(0)
    data = ib.Dataset(lattice(random, 200), random.integers(2, size=200))
    for case in ("l1, with floats", "l0", "right angles", "pooling"):
        threat, through, _ = CASES[case][1]
        here = ib.loss_floor(data, threat, through=through)
        with Sending() as workers, ib.computing(cluster=workers):
            assert edges_of(ib.loss_floor(data, threat, through=through)) == edges_of(here)


def test_the_grid_of_angles_stays_below_a_right_angle():
    floor = ib.loss_floor(ib.Dataset([[1, 0], [0, 1], [-1, 0], [0, -1]], [0, 0, 1, 1]), ib.Threat("angle"))
    assert floor.budgets[-1] < math.pi / 2 and floor.cross_entropy[-1] == pytest.approx(math.log(2))
    assert floor.first_conflict.epsilon == pytest.approx(math.pi / 4)


def test_mnist_under_l0(test_data):
    floor = ib.loss_floor(ib.load(test_data / "mnist"), ib.Threat("l0", 70), classes=(3, 7), per_class=1000)
    assert round(floor.cross_entropy, 4) == 0.0929


def test_principal_components_raise_the_floor_of_mnist(test_data):
    from sklearn.decomposition import PCA

    data, threat = ib.load(test_data / "mnist"), ib.Threat("l2", 3.5, box=None)
    plain = ib.loss_floor(data, threat, classes=(3, 7), per_class=200)
    components = PCA(32, svd_solver="full").fit(plain.points.inputs())
    floor = ib.loss_floor(data, threat, classes=(3, 7), per_class=200, through=components)
    assert (round(plain.cross_entropy, 3), round(floor.cross_entropy, 3)) == (0.059, 0.3)
    assert "no classifier that sees its input only through this map" in floor.conclusion
