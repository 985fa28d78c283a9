from fractions import Fraction

import numpy as np
import pytest
from oracles.hyperedges import l1_radius, l2_radius_squared

import infobound as ib
from infobound.robustness.geometry.centres import exact

HAIR = Fraction(1, 10**30)
TETRAHEDRON = [[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]


def judged(rows, norm, radius):
    """Whether all the rows' balls meet, and whether that is provable. A witness is checked exactly."""
    x = np.array(rows, np.float64)
    x.flags.writeable = False
    balls, sets = (
        ib.Threat(norm).norm.intersections(x, Fraction(radius)),
        np.array([[*range(len(x)), -1]], np.int32),
    )
    meets, provable = balls.judge(sets, lambda: None)
    if provable[0] and len(x) > 3:
        (numerators,), (denominator,) = balls.witnesses(sets)
        assert_holds([Fraction(value) / Fraction(denominator) for value in numerators], x, norm, radius)
    return meets[0], provable[0]


def assert_holds(centre, rows, norm, radius):
    power = 2 if norm == "l2" else 1
    for row in rows.tolist():
        distance = sum(abs(Fraction(a) - b) ** power for a, b in zip(row, centre, strict=True))
        assert distance <= Fraction(radius) ** power


def random_rows(seed):
    """Few distinct values, so that repeated, collinear and cocircular points are common."""
    random = np.random.default_rng(seed)
    return random.integers(0, random.integers(2, 9), (random.integers(3, 7), random.integers(1, 5)))


@pytest.mark.parametrize("seed", range(60))
def test_l2_is_decided_on_both_sides_of_the_enclosing_radius(seed):
    rows = random_rows(seed)
    square = l2_radius_squared(rows)
    radius = Fraction(float(square) ** 0.5)
    for scale in (0.9, 1 - 1e-7, 1 - 1e-15, 1, 1 + 1e-15, 1 + 1e-7, 1.1):
        tried = radius * Fraction(scale)
        assert judged(rows, "l2", tried)[0] == (square <= tried**2)
        centre = exact.common_point(rows, tried, exact.l2_point)
        assert (centre is not None) == (square <= tried**2)
        if centre is not None:
            assert_holds(centre, rows, "l2", tried)


@pytest.mark.parametrize("seed", range(60))
def test_l1_ties_meet_with_a_witness_and_a_hair_less_does_not(seed):
    rows = random_rows(seed)
    radius = Fraction(l1_radius(rows)).limit_denominator(1000)
    assert judged(rows, "l1", radius) == judged(rows, "l1", radius * Fraction(11, 10)) == (True, True)
    if radius:
        assert not judged(rows, "l1", radius - HAIR)[0]
        assert not judged(rows, "l1", radius * Fraction(9, 10))[0]


@pytest.mark.parametrize("size", [4, 7, 10])
def test_l1_in_many_dimensions(size):
    rows = np.random.default_rng(size).normal(size=(size, 30))
    radius = l1_radius(rows)
    assert judged(rows, "l1", radius * (1 + 1e-6)) == (True, True)
    assert judged(rows, "l1", radius * (1 - 1e-6)) == (False, False)


def test_l1_balls_can_touch_in_pairs_and_share_no_point():
    assert not judged(TETRAHEDRON, "l1", 1)[0]
    assert judged(TETRAHEDRON, "l1", Fraction(3, 2)) == (True, True)


def test_a_tie_whose_centre_no_float_holds_has_a_witness_with_a_denominator():
    # The whole points at distance 3 from (1/3, 2/3, 2/3).
    grid = np.stack(np.meshgrid(*[np.arange(-4, 5)] * 3), axis=-1).reshape(-1, 3)
    sphere = grid[((3 * grid - [1, 2, 2]) ** 2).sum(axis=1) == 81]
    assert len(sphere) > 4
    assert judged(sphere, "l2", 3) == (True, True)
    assert judged(sphere, "l2", 3 - HAIR) == (False, False)


@pytest.mark.parametrize("scale", [2.0**-1060, 2.0**-600, 1, 2.0**900])
def test_ties_hold_at_any_scale(scale):
    circle = np.array([[5, 0], [-3, 4], [-3, -4], [0, 5]]) * scale
    assert judged(circle, "l2", 5 * Fraction(scale)) == (True, True)
    assert judged(circle, "l2", (5 - HAIR) * Fraction(scale)) == (False, False)


def test_a_common_point_between_floats_is_real_but_not_provable():
    rows = np.array(TETRAHEDRON) + 2.0**52
    assert judged(rows, "l1", Fraction(3, 2)) == (True, False)
