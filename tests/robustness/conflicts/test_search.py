import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from oracles import floor as oracle
from oracles.floor import LENGTHS
from scipy.spatial.distance import cdist

import infobound as ib
from infobound.robustness.conflicts import search
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.conflicts.bitrows import from_pairs
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.selection import pick_points, pick_under_any_threat

METRICS = {"l2": "sqeuclidean", "linf": "chebyshev", "l1": "cityblock"}

KINDS = {
    "bytes": lambda x: np.clip(128 + 70 * x, 0, 255).astype(np.uint8),
    "few levels": lambda x: np.rint(x).astype(np.int8),
    "wide integers": lambda x: np.rint(x * 1e9).astype(np.int64),
    "int16": lambda x: np.rint(x * 5000).astype(np.int16),
    "float32": lambda x: x.astype(np.float32),
    "float32 near 10,000": lambda x: (x + 10_000).astype(np.float32),
    "float64 near 1e12": lambda x: x + 1e12,
    "huge": lambda x: x * 1e250,
    "tiny": lambda x: x * 1e-250,
    "mixed scales": lambda x: x * np.array([1e-200, 1, 1, 1e-30, 1]),
    "an outlier": lambda x: np.vstack([x[:1] * 1e40, x[1:]]),
    "irrational ties": lambda x: np.rint(x) * np.pi,
}


def row_pairs(points, graph):
    blocks = (np.sort(points.rows[np.array(block)], axis=0).T.tolist() for block in graph.edges())
    return {tuple(pair) for block in blocks for pair in block}


def radii_at_ties(measured, norm):
    """0, and half of some pairs' distances: exactly where that is a fraction, and a hair to each side."""
    ordered, radii = sorted(measured.values()), {Fraction(0)}
    for value in (ordered[0], ordered[len(ordered) // 7], ordered[len(ordered) // 2]):
        if norm == "l2":
            value = Fraction(math.isqrt(value.numerator * value.denominator << 400), value.denominator << 200)
        radii |= {value / 2 * (1 + Fraction(step, 10**30)) for step in (-1, 0, 1)}
    return sorted(radii)


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_conflicts_are_exact(kind, norm):
    x, y = oracle.clouds(len(kind), count=14, classes=3, width=5, spread=0.3)
    x = KINDS[kind](x)
    x[-1], y[-1] = x[-2], (y[-2] + 1) % 3
    measured = oracle.measures(x, y, norm)
    radii = radii_at_ties(measured, norm)
    data = ib.Dataset(x, y, scale=1)
    points, threat = pick_points(data, ib.Threat(norm, radii))
    graphs = next(BallConflicts(points, threat).graphs())
    expected = [oracle.within(measured, norm, radius) for radius in radii]
    assert [row_pairs(points, graph) for graph in graphs] == expected
    # The checker has its own arithmetic, and must accept every tie that the solver used.
    floor = ib.loss_floor(data, ib.Threat(norm, radii), order=2)
    assert floor.conflicts.tolist() == list(map(len, expected))


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("classes", [2, 3, 40])
def test_many_tiles_of_wide_points(monkeypatch, norm, dtype, classes):
    monkeypatch.setattr(search, "TILE", (48, 128))
    random = np.random.default_rng(classes)
    y = np.sort(random.integers(classes, size=333))
    x = (random.integers(256, size=(333, 300)) * random.random((333, 1))).astype(dtype)
    x = x if dtype == np.uint8 else x - 100
    measured = np.where(y[:, None] < y, cdist(x, x, METRICS[norm]), np.inf)
    distances = np.sqrt(measured) if norm == "l2" else measured
    radii = np.floor(np.quantile(distances[distances < np.inf], [0.01, 0.3])) / 2
    points, threat = pick_points(ib.Dataset(x, y, scale=1), ib.Threat(norm, [0, *radii]))
    conflicts = BallConflicts(points, threat)
    for radius, graph in zip(threat.budgets, next(conflicts.graphs()), strict=True):
        assert row_pairs(points, graph) == set(
            map(tuple, np.argwhere(distances <= 2 * float(radius)).tolist())
        )
    # Early exits must not hide the nearest pair, even when it lies beyond every budget.
    alone = BallConflicts(points, threat.at(0))
    next(alone.graphs())
    for first in (conflicts.first_conflict(), alone.first_conflict()):
        assert 2 * first.epsilon == pytest.approx(distances.min()) == distances[first.rows]


@pytest.mark.parametrize(
    "images",
    [
        lambda x: ib.Dataset(x, np.repeat([0, 1], 240), scale=255),
        lambda x: ib.Dataset(x / 255, np.repeat([0, 1], 240)),
    ],
)
def test_images_exactly_two_epsilon_apart_conflict(images):
    levels = np.concatenate([np.arange(240), np.arange(240) + 16]).astype(np.uint8)
    # Wide codes keep every other pair apart.
    codes = np.tile(np.unpackbits(np.arange(240, dtype=np.uint8)[:, None], axis=1) * 255, (2, 1))
    floor = ib.loss_floor(images(np.column_stack([levels, codes])), ib.Threat("linf", [7.99 / 255, 8 / 255]))
    assert floor.conflicts.tolist() == [0, 240]


def test_typed_decimals_keep_their_ties():
    assert 0.8 - 0.6 > 0.2
    assert ib.loss_floor(ib.Dataset([[0.6], [0.8]], [0, 1]), ib.Threat("l1", 0.1)).conflicts == 1


def test_float32_points_far_from_the_origin():
    x = np.full((3, 64), 10_000.25, np.float32)
    x[1, 0] += 1
    x[2] = -10_000
    floor = ib.loss_floor(ib.Dataset(x, [0, 1, 1]), ib.Threat("l2", [0.4999999, 0.5]))
    assert floor.conflicts.tolist() == [0, 1]
    assert floor.first_conflict.epsilon == 0.5


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_a_graph_too_large_to_hold_gives_the_same_floor(monkeypatch, classes, norm):
    data = ib.Dataset(*oracle.clouds(3, count=400, classes=classes, spread=1.2))
    threat = ib.Threat(norm, [0.3, 0.8])
    whole = ib.loss_floor(data, threat, order=2)
    monkeypatch.setattr(search, "GRAPH_WORDS", 300 * classes)
    points, _ = pick_points(data, threat)
    assert not next(BallConflicts(points, threat.at(0.8)).graphs())[0].complete
    thinned = ib.loss_floor(data, threat, order=2)
    np.testing.assert_array_equal(thinned.conflicts, whole.conflicts)
    np.testing.assert_array_equal(thinned.at(0.8).q, whole.at(0.8).q)
    np.testing.assert_allclose(thinned.cross_entropy, whole.cross_entropy, atol=1e-12)
    if classes > 2:
        np.testing.assert_allclose(
            *(one.at(0.8).one_against_one.cross_entropy for one in (thinned, whole)), atol=1e-12
        )
    early = ib.loss_floor(data, threat.at(0.8), order=2, time_limit=0)
    assert 0 < early.cross_entropy < whole.cross_entropy[1] <= early.certificate.cross_entropy.upper
    assert early.guarantee != "exact" and "time limit" in early.conclusion


@pytest.mark.parametrize(("room", "complete"), [(1000, True), (100, False)])
@pytest.mark.parametrize("norm", ["l2", "angle"])
def test_a_dense_graph_in_order_of_degree_keeps_each_points_own_answer(monkeypatch, norm, room, complete):
    random = np.random.default_rng(0)
    x, y = random.integers(-20, 21, (1000, 3)), np.arange(1000) // 600
    x[:, 0] += 60 * y - 30
    x[:, 1] += 40
    data, weights = ib.Dataset(x, y), random.integers(1, 5, 1000)
    threat = ib.Threat(norm, {"l2": 20, "angle": 0.4}[norm])
    plain = ib.loss_floor(data, threat, weights=weights)
    monkeypatch.setattr(search, "GRAPH_WORDS", room)
    monkeypatch.setattr(search, "PILOT_STEP", 4)
    ((graph,),) = BallConflicts(*pick_under_any_threat(data, threat, None, None, None)).graphs()
    assert graph.positions is not None and graph.complete == complete
    with Shipping(2) as cluster, ib.computing(cluster=cluster):
        ordered = ib.loss_floor(data, threat, weights=weights)
    assert ordered.conflicts == plain.conflicts
    assert ordered.first_conflict.epsilon == plain.first_conflict.epsilon
    ends = list(ordered.first_conflict.rows)
    alone = ib.loss_floor(ib.Dataset(x[ends], y[ends]), threat)
    assert alone.first_conflict.epsilon == pytest.approx(plain.first_conflict.epsilon)
    np.testing.assert_array_equal(ordered.q, plain.q)
    assert ordered.error_rate == pytest.approx(plain.error_rate, abs=1e-12)
    assert ordered.guarantee == "exact"


def test_ctrl_c_in_a_later_round_leaves_a_true_bound(monkeypatch):
    data, threat = ib.Dataset(*oracle.clouds(3, count=400)), ib.Threat("l2", 0.8)
    exact = ib.loss_floor(data, threat).cross_entropy

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "GRAPH_WORDS", 400)
    monkeypatch.setattr(search.PairSearch, "_missing", interrupt)
    floor = ib.loss_floor(data, threat)
    assert 0 < floor.cross_entropy < exact and floor.settings["interrupted"]


class Shipping(ThreadPoolExecutor):
    """Sends each task through pickle, as a cluster does, and records its size."""

    sizes = ()

    def submit(self, function, *arguments):
        message = pickle.dumps((function, arguments))
        self.sizes += (len(message),)
        function, arguments = pickle.loads(message)
        return super().submit(function, *arguments)


@pytest.mark.parametrize("norm", LENGTHS)
def test_workers_read_their_own_rows_and_a_device_agrees(tmp_path, monkeypatch, norm):
    monkeypatch.setattr(search, "REMOTE_TILE", (128, 192))
    x, y = oracle.clouds(0, count=300, width=500, spread=0.05)
    np.save(tmp_path / "x.npy", np.rint(np.clip(128 + 40 * x, 0, 255)) / 255)
    np.save(tmp_path / "y.npy", y)
    data = ib.load(tmp_path / "x.npy", y=str(tmp_path / "y.npy"))
    threat = ib.Threat(norm, {"l2": 2.35, "linf": 0.3, "l1": 42}[norm])
    expected = ib.loss_floor(data, threat)
    assert 0 < expected.collision_probability < 0.5
    with Shipping(2) as cluster, ib.computing(cluster=cluster):
        shipped = ib.loss_floor(data, threat)
    assert len(cluster.sizes) > 4 and max(cluster.sizes) < 100 * 500
    with ib.computing(device="cpu"):
        on_device = ib.loss_floor(data, threat)
    for other in (shipped, on_device):
        assert (other.conflicts, other.first_conflict) == (expected.conflicts, expected.first_conflict)
        np.testing.assert_array_equal(other.q, expected.q)


@pytest.mark.parametrize("size", [2, 64, 200])
@pytest.mark.parametrize("density", [0, 0.02, 0.9])
def test_graph_queries_match_a_dense_matrix(size, density):
    random = np.random.default_rng(size)
    upper = np.triu(random.random((size, size)) < density, 1)
    dense, (first, second) = upper | upper.T, np.nonzero(upper)
    graph = ConflictGraph.from_edges(np.arange(size), np.tile(second, 2), np.tile(first, 2))
    assert graph.count == upper.sum()
    for found, expected in zip(graph.rows, from_pairs(size, *np.nonzero(dense)), strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(graph.degrees, dense.sum(axis=1))
    np.testing.assert_array_equal(np.hstack(list(graph.edges())), [first, second])
    rows, columns = random.random((2, size)) < 0.5
    kept = graph.rows.restricted(np.flatnonzero(rows), np.flatnonzero(columns))
    np.testing.assert_array_equal(
        kept.columns(np.arange(size))[1], np.nonzero(dense & rows[:, None] & columns)[1]
    )
