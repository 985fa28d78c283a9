import math
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from oracles import floor as oracle

import infobound as ib
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.solvers.flow import blocks as flow
from infobound.robustness.solvers.pairs import whole_masses
from infobound.runtime.progress import listening


def random_graph(seed, size, classes, degree):
    random = np.random.default_rng(seed)
    labels = random.permutation(
        np.arange(size) % classes if seed % 2 else np.minimum(np.arange(size) // 2, classes - 1)
    )
    chances = degree / size * random.exponential(size=size) * random.exponential(size=(size, 1))
    return np.argwhere((random.random((size, size)) < chances) & (labels[:, None] < labels)), labels


def assert_optimal(floor, edges):
    """Feasible probabilities whose loss meets the checked dual value are optimal."""
    for name in ("cross_entropy", "error_rate"):
        q = np.empty(len(floor.rows))
        q[floor.rows] = getattr(floor.certificate.solution, name).q
        assert q[edges].sum(axis=1).max(initial=0) <= 1 + 1e-15
    assert floor.certificate.gap < 1e-11 and floor.certificate.error_gap < 1e-11


@pytest.mark.parametrize("seed", range(36))
def test_small_graphs_match_a_convex_solver(seed):
    edges, labels = random_graph(seed, 10 + seed, [2, 2, 3, 5][seed % 4], 2 + seed % 7)
    random = np.random.default_rng(seed)
    weights = [None, random.integers(1, 9, len(labels)), random.lognormal(0, 2, len(labels))][seed % 3]
    floor = ib.graph_floor(edges, labels, weights=weights)
    assert floor.cross_entropy == pytest.approx(oracle.cross_entropy(len(labels), edges, weights), abs=2e-7)
    assert floor.error_rate == pytest.approx(oracle.error_rate(len(labels), edges, weights), abs=2e-8)


@pytest.mark.parametrize("seed", range(40))
def test_larger_graphs_close_their_gap_whenever_the_work_is_cut(monkeypatch, seed):
    monkeypatch.setattr(flow, "STEPS", [50, 1 << 24][seed % 2])
    monkeypatch.setattr(flow, "SLOW_PHASES", range([1, 2, 16][seed % 3], 50))
    edges, labels = random_graph(seed, 150 + 10 * seed, 2 + seed % 5 // 3, [3, 8, 100][seed // 14])
    weights = np.random.default_rng(seed).integers(1, 1 + 4 ** (seed % 7), len(labels))
    assert_optimal(ib.graph_floor(edges, labels, weights=weights), edges)


@pytest.mark.parametrize(
    ("labels", "edges", "loss", "errors"),
    [
        ([0, 1, 1, 1], [(0, 1), (0, 2), (0, 3)], 0.562335144619, 1),
        ([0, 1, 2], [(0, 1), (0, 2), (1, 2)], 0.69314718056, 1.5),
        ([0, 1], [], 0, 0),
    ],
)
def test_closed_forms(labels, edges, loss, errors):
    floor = ib.graph_floor(edges, labels)
    assert (floor.cross_entropy, floor.errors) == (pytest.approx(loss, abs=1e-12), errors)


def path(size, classes=2):
    return np.column_stack([np.arange(size - 1), np.arange(1, size)]), np.arange(size) % classes


def ladder(rungs, tail):
    rail, labels = path(rungs)
    edges = [rail, rail + rungs, np.arange(rungs)[:, None] + [0, rungs], *[[(0, 2 * rungs)]] * tail]
    return np.concatenate(edges), np.concatenate([labels, 1 - labels, np.ones(tail, int)])


def staircase(steps):
    return np.argwhere(np.triu(np.ones((steps, steps), bool))) + np.array([0, steps]), np.repeat(
        [0, 1], steps
    )


def star(leaves):
    return np.column_stack([np.arange(leaves), np.full(leaves, leaves)]), np.arange(leaves + 1) // leaves


THIN_GRAPHS = {
    "even path": lambda: path(100_000),
    "odd path": lambda: path(100_001),
    "path of three classes": lambda: path(100_001, 3),
    "ladder": lambda: ladder(50_000, 0),
    "ladder with a tail": lambda: ladder(50_000, 1),
    "staircase": lambda: staircase(700),
    "star": lambda: star(100_000),
}


@pytest.mark.parametrize("name", THIN_GRAPHS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_long_thin_graphs_take_about_linear_work(monkeypatch, name, shuffled):
    edges, labels = THIN_GRAPHS[name]()
    if shuffled:
        order = np.random.default_rng(0).permutation(len(labels))
        edges, labels = np.argsort(order)[edges], labels[order]
    steps = []
    monkeypatch.setattr(
        flow, "Balance", lambda *parts, real=flow.Balance: steps.append(parts[-1]) or real(*parts)
    )
    floor = ib.graph_floor(edges, labels)
    assert_optimal(floor, edges)
    assert max(steps) < 300 * len(labels)
    # All are connected enough for one block, so the loss is the entropy of the two sides' shares.
    share = (labels == 0).mean() if labels.max() == 1 else 50_000 / 100_001
    assert floor.cross_entropy == pytest.approx(
        -share * math.log(share) - (1 - share) * math.log1p(-share), abs=1e-11
    )


def test_capacities_beyond_32_bits():
    """50,000 points a class: stars of 1 against 3, and the mirror image, far apart on a line."""
    places = np.repeat(np.arange(25_000) * 10, 4)
    y = np.tile([0, 1, 1, 1, 1, 0, 0, 0], 12_500)
    floor = ib.loss_floor(ib.Dataset(places[:, None], y), ib.Threat("linf", 1))
    assert (floor.conflicts, floor.errors) == (75_000, 25_000)
    assert floor.cross_entropy == pytest.approx(0.562335144619, abs=1e-11)
    heavy = ib.graph_floor([(0, 1)], [0, 1], weights=[1_000_000_007, 1_999_999_973])
    assert heavy.q[0] == 1_000_000_007 / 2_999_999_980


def test_weights_become_whole_exactly_when_they_can():
    assert whole_masses(np.array([0.1, 0.3, 0.25])).tolist() == [2, 6, 5]
    assert whole_masses(np.array([1 / 5923, 1 / 6742])).tolist() == [6742, 5923]
    rounded = whole_masses(np.array([1e-30, np.pi, np.e]))
    assert rounded.min() == 1 and rounded.sum() <= flow.MAX_MASS


def test_a_solve_on_a_thread_can_be_cancelled():
    graph, stop = ConflictGraph.from_edges(np.arange(2), np.array([0]), np.array([1])), threading.Event()
    stop.set()
    with pytest.raises(CancelledError):
        flow.balance(graph.upper, np.array([0]), np.array([1]), np.ones(2, np.int64), stop)


def test_a_flow_shown_in_many_ticks_runs_to_its_end(monkeypatch):
    edges, labels = random_graph(1, 400, 2, 6)
    expected, totals = ib.graph_floor(edges, labels=labels), {}
    monkeypatch.setattr(flow, "WORDS_PER_TICK", 10)
    monkeypatch.setattr(flow, "STEPS", 50)
    with listening(lambda steps, label, total: totals.update({label: total}) or steps):
        floor = ib.graph_floor(edges, labels=labels)
    assert totals["Finding flows"] > 5
    np.testing.assert_array_equal(floor.q, expected.q)
