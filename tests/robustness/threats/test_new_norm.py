"""A norm takes one class and one registration, and is refused wherever it has said nothing."""

import itertools
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from oracles import floor as oracle
from oracles.attacks import linear_model

import infobound as ib
from infobound.robustness.checker.threats import KNOWN_NORMS
from infobound.robustness.conflicts import search
from infobound.robustness.threats.norm import Norm
from infobound.robustness.threats.registry import NO_LENGTHS, NORMS


class L3(Norm):
    power = 3

    def size(self, vectors):
        return (abs(vectors) ** 3).sum(-1) ** (1 / 3)

    def measure(self, first, second):
        return sum(
            abs(Fraction(a) - Fraction(b)) ** 3 for a, b in zip(first.tolist(), second.tolist(), strict=True)
        )


@pytest.fixture
def l3(monkeypatch):
    monkeypatch.setitem(NORMS, "l3", f"{__name__}:L3")


def lattice(count, classes):
    """Whole points, many of them exactly 2 or 6 apart: 3^3 + 4^3 + 5^3 = 6^3."""
    random = np.random.default_rng(classes)
    return random.integers(0, 12, (count, 3)), np.arange(count) % classes


@pytest.mark.parametrize("classes", [2, 3])
def test_it_gets_the_floor_of_its_own_conflicts(l3, monkeypatch, classes):
    monkeypatch.setattr(search, "TILE", (16, 64))
    x, y = lattice(90, classes)
    pairs = [(u, v) for u, v in itertools.combinations(range(90), 2) if y[u] != y[v]]
    cubes = {(u, v): int((abs(x[u] - x[v]) ** 3).sum()) for u, v in pairs}
    assert {8, 216} <= set(cubes.values())
    budgets = [1 - Fraction(1, 10**20), 1, 3 - Fraction(1, 10**20), 3]
    floors = ib.loss_floor(ib.Dataset(x, y), ib.Threat("l3", budgets), order=2)
    for epsilon in budgets:
        floor, edges = floors.at(epsilon), [pair for pair in pairs if cubes[pair] <= (2 * epsilon) ** 3]
        assert floor.conflicts == len(edges)
        assert floor.cross_entropy == pytest.approx(oracle.cross_entropy(90, edges), abs=1e-7)
        assert floor.error_rate == pytest.approx(oracle.error_rate(90, edges), abs=1e-9)
    assert floors.first_conflict.epsilon == pytest.approx(min(cubes.values()) ** (1 / 3) / 2)
    assert "Under l3 attack" in floors.conclusion and floors.to_dict()["settings"]["norm"] == "l3"


def test_it_gets_a_grid_a_classifier_and_graphs_held_in_part(l3, monkeypatch):
    x, y = oracle.clouds(0, count=150)
    floors = ib.loss_floor(ib.Dataset(x, y), ib.Threat("l3"))
    assert floors.cross_entropy[0] == 0 and floors.cross_entropy[-1] > 0.98 * floors.entropy
    floor = floors.at(floors.budgets[5])
    answers = floor.classifier.predict_proba(floor.points.inputs())
    assert (answers[np.arange(len(y)), floor.points.labels] >= floor.q - 1e-12).all()
    monkeypatch.setattr(search, "GRAPH_WORDS", 100)
    np.testing.assert_array_equal(ib.loss_floor(ib.Dataset(x, y), floor.threat).q, floor.q)


def test_the_checker_refuses_it_and_the_floor_says_so(l3, tmp_path):
    data = ib.Dataset(*lattice(30, 2))
    floor = ib.loss_floor(data, ib.Threat("l3", 2))
    assert "The checker does not know the norm l3" in floor.notes[0]
    floor.save_certificate(tmp_path / "proof.npz")
    with pytest.raises(ib.CertificateError, match="does not know the norm l3"):
        ib.verify(tmp_path / "proof.npz", data)


def test_the_checker_knows_every_norm_that_is_shipped():
    assert set(KNOWN_NORMS) == set(NORMS)
    assert set(NO_LENGTHS) == {norm for norm in NORMS if not ib.Threat(norm).is_plain}


def test_a_false_conflict_from_its_floats_proves_nothing(l3, monkeypatch):
    monkeypatch.setattr(L3, "size", lambda _, vectors: abs(vectors).max(-1) / 2)
    with pytest.raises(ib.CertificateError, match="do not conflict"):
        ib.loss_floor(ib.Dataset([[0], [3]], [0, 1]), ib.Threat("l3", 1))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda _, threat: ib.loss_floor(ib.Dataset(*lattice(30, 3)), threat), "l3, so .* --order 2"),
        (lambda data, threat: threat.norm.intersections(data.x.read(), 1), "l3 has no test for sets"),
        (lambda _, threat: ib.gaussian_floor(ib.GaussianPair([5, 0]), threat), "l3 has no Gaussian floor"),
        (lambda data, threat: ib.train(data, threat), "l3 has no random start"),
        (lambda data, threat: ib.audit(linear_model(3), data, threat), "l3 has no common points"),
        (lambda data, threat: threat.project(data.x.read(), data.x.read()), "l3 has no projection"),
        (lambda data, threat: threat.norm.dual_size(data.x.read()), "l3 has no dual norm"),
        (lambda data, threat: threat.norm.stepper(data.x.read(), None), "l3 has no step"),
        (lambda _, threat: threat.norm.autoattack_name(), "l3 has no AutoAttack"),
    ],
)
def test_what_it_lacks_is_refused(l3, job, message):
    with pytest.raises(ib.DataError, match=message):
        job(ib.Dataset(*lattice(30, 2)), ib.Threat("l3", 2))


def test_the_command_line_offers_it_without_loading_it():
    script = """
import sys
from infobound.robustness.threats.registry import NORMS
NORMS["l3"] = "absent:L3"
from infobound.cli import main
for command in ("floor", "gaussian-floor", "train", "audit"):
    main([command, "--help"], standalone_mode=False)
assert not {"numpy", "numba", "torch"} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert shown.count("--norm [l2|linf|l1|angle|l3]") == 2 and "--norm [l2|linf|l1|l3]" in shown
    assert "--norm [l2|linf|l1|l0|angle|l3]" in shown
