import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles.floor import LENGTHS

import infobound as ib
from infobound.robustness.threats.budgets import exact_fraction, format_budget


@pytest.mark.parametrize(
    ("given_as", "meant"),
    [
        (8 / 255, Fraction(8, 255)),
        (np.float32(8 / 255), Fraction(8, 255)),
        (np.array(0.3), Fraction(3, 10)),
        ("8/255", Fraction(8, 255)),
        (" 0.5 / 255 ", Fraction(1, 510)),
        ("1e-3", Fraction(1, 1000)),
        (np.uint8(200), 200),
        (1e22, 10**22),
        (0, 0),
    ],
)
def test_a_budget_is_the_fraction_that_was_meant(given_as, meant):
    assert ib.Threat("l2", given_as).epsilon == meant


@given(st.floats(0, 1e300))
def test_the_fraction_rounds_back_to_its_float(value):
    assert float(exact_fraction(value)) == value


def test_budgets_are_sorted_and_written_as_typed():
    threat = ib.Threat("linf", "4,8/255,0.25,4,5/255,1/3")
    assert list(map(format_budget, threat.budgets)) == ["5/255", "8/255", "0.25", "85/255", "4"]
    with pytest.raises(ib.DataError, match="one budget"):
        _ = threat.epsilon


@pytest.mark.parametrize(
    "budget",
    [-1, "-8/255", np.nan, np.inf, "x", "1/0", "1e999999999", "1e-99999999", "1e300/1e-300", [], "1,,2"],
)
def test_a_bad_budget_names_the_option(budget):
    with pytest.raises(ib.DataError, match="--epsilon"):
        ib.Threat("l2", budget)


def test_norm_and_box_are_checked():
    with pytest.raises(ib.DataError, match="l2, linf, l1"):
        ib.Threat("l3", 1)
    for box in ("1,0", "0", (0, np.nan), 3):
        with pytest.raises(ib.DataError, match="--box"):
            ib.Threat("l2", 1, box)
    assert ib.Threat("l2", 1).for_scale(255).box == (0, 1)
    assert ib.Threat("l2", 1).for_scale(None).box is None
    assert ib.Threat("l2", 1, "none").for_scale(255).box is None
    assert ib.Threat("l2", 1, "-1,2").for_scale(255).box == (-1, 2)


@pytest.mark.parametrize("norm", LENGTHS)
def test_projection_is_the_nearest_point_of_the_ball(norm):
    import cvxpy

    random = np.random.default_rng(0)
    clean, moved = random.normal(size=(2, 4, 6))
    moved[0] = clean[0] + 0.01
    projected = ib.Threat(norm, 0.7).project(clean, moved)
    for centre, target, found in zip(clean, moved, projected, strict=True):
        z = cvxpy.Variable(6)
        ball = cvxpy.norm(z - centre, {"l2": 2, "linf": "inf", "l1": 1}[norm]) <= 0.7
        cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(z - target)), [ball]).solve(solver="CLARABEL")
        np.testing.assert_allclose(found, z.value, atol=1e-4)


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_arrays_and_tensors_agree_and_stay_legal(norm, epsilon):
    random = np.random.default_rng(1)
    clean, moved = random.random((5, 2, 3)), random.normal(size=(5, 2, 3))
    threat = ib.Threat(norm, epsilon, (0, 1))
    projected = threat.project(clean, moved)
    assert projected.min() >= 0 and projected.max() <= 1
    assert threat.norm.distance(clean, projected).max() <= epsilon + 1e-12
    tensors = torch.tensor(clean), torch.tensor(moved)
    np.testing.assert_allclose(threat.project(*tensors), projected, atol=1e-12)
    np.testing.assert_allclose(threat.norm.distance(*tensors), threat.norm.distance(clean, moved))
    np.testing.assert_allclose(threat.norm.dual_size(tensors[1]), threat.norm.dual_size(moved))


def test_norms_and_their_duals():
    vector = np.array([[3, -4]])
    assert [ib.Threat(norm).norm.size(vector)[0] for norm in LENGTHS] == [5, 4, 7]
    assert [ib.Threat(norm).norm.dual_size(vector)[0] for norm in LENGTHS] == [5, 7, 4]
    assert ib.Threat("l1").norm.distance(np.uint8([[0]]), np.uint8([[255]])) == 255


def test_the_conflict_rule_is_exact_at_a_tie():
    linf, l2 = ib.Threat("linf").norm, ib.Threat("l2").norm
    assert linf.measure(np.uint8([3, 9]), np.uint8([19, 0])) == linf.reach(Fraction(8)) == 16
    assert l2.measure(np.zeros(3), np.array([3.0, 4, 0])) == l2.reach(Fraction(5, 2)) == 25
    assert l2.measure(np.zeros(3), np.array([3.0, 4, 1e-200])) > 25


def test_a_norm_equals_its_name_and_is_stored_as_it():
    threat = ib.Threat("l2", 5)
    assert threat.norm == "l2" != ib.Threat("l1").norm
    assert type(threat.describe()["norm"]) is str
    assert repr(threat) == "Threat('l2', '5', box='auto')"
    assert pickle.loads(pickle.dumps(threat)).norm.size(np.array([[3, 4]])) == 5
