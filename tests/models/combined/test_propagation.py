"""Marginals against a sum over every value of the unknowns, and against SCALib."""

import numpy as np
import pytest
from scalib.attacks import BPState, FactorGraph

import infobound as ib
from infobound.data.targets.parser import parse
from infobound.data.targets.scheme import range_of
from infobound.data.targets.tree import Input, evaluate, evaluate_from, inputs_of
from infobound.models.combined.factors import on_grid
from infobound.models.combined.graph import Graph
from infobound.models.combined.messages import pull, push
from infobound.models.combined.propagation import Beliefs, Schedule

TRACES = 5
FIELDS = dict.fromkeys("abcdp", np.zeros(1, np.uint8)) | {
    "box": np.random.default_rng(0).permutation(16)[None]
}
PUBLIC = Input("p")


def nodes_of(texts):
    return [parse(text, FIELDS)[0] for text in texts]


def propagated(nodes, ranges, likelihoods, public):
    """The marginal of the first node's values, from each node's values x traces of likelihoods."""
    graph, evidence, maps = Graph(nodes, ranges, {PUBLIC}), {}, []
    public = dict.fromkeys(graph.public, public)
    for (variable, node), own in zip(graph.placed, likelihoods, strict=True):
        maps.append(evaluate_from(node, on_grid({variable: graph.sizes[variable]}, public)).astype(np.uint16))
        evidence[variable] = evidence.get(variable, 1) * pull(own, maps[-1])
    schedule = Schedule(graph, [graph.placed[0].variable])
    marginal = push(*Beliefs(schedule, evidence, public, TRACES).settled(), maps[0], len(likelihoods[0]))
    return marginal / marginal.sum(axis=0), schedule


def brute_force(nodes, ranges, likelihoods, public):
    unknown = [leaf for leaf in ranges if leaf != PUBLIC]
    grid = dict(
        zip(
            unknown,
            np.indices([len(ranges[leaf]) for leaf in unknown]).reshape(len(unknown), -1),
            strict=True,
        )
    )
    marginal = np.zeros_like(likelihoods[0])
    for trace in range(TRACES):
        values = [evaluate(node, (grid | {PUBLIC: public[trace : trace + 1]}).get) for node in nodes]
        weights = np.prod([own[each, trace] for own, each in zip(likelihoods, values, strict=True)], axis=0)
        np.add.at(marginal[:, trace], values[0], weights)
    return marginal / marginal.sum(axis=0)


def drawn(texts, size, rng, spread=2):
    nodes = nodes_of(texts)
    ranges = {leaf: range(size) for node in nodes for leaf in inputs_of(node)}
    likelihoods = [np.exp(spread * rng.normal(size=(range_of(node, ranges).stop, TRACES))) for node in nodes]
    return nodes, ranges, likelihoods, rng.integers(size, size=TRACES)


@pytest.mark.parametrize(
    ("size", "texts"),
    [
        (16, ["box(p ^ a)", "box(p ^ a) ^ b ^ c", "b", "c"]),
        (8, ["a ^ b", "a", "hw(b)", "a & c", "c | d", "d"]),
        (16, ["hw(box(p ^ a))", "box(p ^ a) ^ b", "p ^ a ^ b", "b"]),
        (16, ["a", "box(p ^ a) ^ b", "(p + a) % 16 ^ b", "b"]),
        (16, ["a", "a ^ b", "b ^ c", "c ^ a", "c ^ d", "d"]),
        (13, ["a", "(a - b) % 13", "p * ((a - b) % 13)", "hw(p * b)"]),
        (13, ["(a + b - c + p) % 13", "a", "b", "c"]),
        (16, ["a", "(a - b - c) & 15", "b", "c"]),
        (13, ["a", "a * b % 13", "b", "p * (a + c) % 13", "c"]),
        (8, ["a + b", "a", "hw(a * b + c)", "c"]),
        (2, ["a", "a ^ b", "b"]),
    ],
    ids=str,
)
def test_marginals_equal_brute_force(size, texts):
    case = drawn(texts, size, np.random.default_rng(0))
    marginal, schedule = propagated(*case)
    np.testing.assert_allclose(marginal, brute_force(*case), atol=1e-9)
    assert not schedule.sweep


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions_equal_brute_force(seed):
    rng = np.random.default_rng(seed)

    def word(depth):
        if depth == 0:
            return rng.choice(list("abcdp"))
        form = rng.choice(
            ["{} ^ {}", "{} & {}", "{} | {}", "({} + {}) % 8", "({} - {}) & 7", "{} * {} % 7", "box({}) & 7"]
        )
        return "(" + form.format(word(depth - 1), word(rng.integers(depth))) + ")"

    texts = [
        text
        for text in (word(rng.integers(1, 4)) for _ in range(5))
        if set(text.replace("box", "")) & set("abcd")
    ]
    case = drawn(texts, 8, rng)
    np.testing.assert_allclose(propagated(*case)[0], brute_force(*case), atol=1e-9)


def test_a_loop_too_large_to_enumerate_settles_near_the_truth(monkeypatch):
    monkeypatch.setattr("infobound.models.combined.graph.MOST_MERGED", 1)
    case = drawn(["a", "a ^ b", "b ^ c", "c ^ a", "b", "c"], 16, np.random.default_rng(0), spread=0.7)
    marginal, schedule = propagated(*case)
    alone = case[2][0] / case[2][0].sum(axis=0)
    assert schedule.sweep
    assert np.abs(marginal - brute_force(*case)).sum() < 0.25 * np.abs(alone - brute_force(*case)).sum()


def test_an_acyclic_graph_equals_scalibs():
    names = ["a", "x", "y", "z", "w", "b", "c", "d"]
    texts = ["a", "p ^ a", "box(p ^ a) ^ b", "(b + c) % 16", "c & d", "b", "c", "d"]
    nodes, ranges, likelihoods, public = drawn(texts, 16, np.random.default_rng(0))
    lines = ["NC 16", "TABLE box", "PUB MULTI p", *(f"VAR MULTI {name}" for name in [*names, "s"])]
    lines += [
        f"PROPERTY {text}" for text in ("x = p ^ a", "s = box[x]", "y = s ^ b", "z = b + c", "w = c & d")
    ]
    graph = FactorGraph("\n".join(lines), {"box": FIELDS["box"][0].astype(np.uint32)})
    state = BPState(graph, TRACES, {"p": public.astype(np.uint32)})
    for name, own in zip(names, likelihoods, strict=True):
        state.set_evidence(name, np.ascontiguousarray((own / own.sum(axis=0)).T))
    state.bp_acyclic("a")
    theirs = state.get_distribution("a").T
    np.testing.assert_allclose(
        propagated(nodes, ranges, likelihoods, public)[0], theirs / theirs.sum(axis=0), atol=1e-9
    )


def test_a_join_that_cannot_be_enumerated_is_refused():
    ranges = dict.fromkeys(map(Input, "ab"), range(1 << 16))
    for text, message in ("a * b", "Take a part of it"), ("a & b", "the limit is 16,777,216"):
        with pytest.raises(ib.DataError, match=message):
            Graph(nodes_of([text]), ranges, ())
