import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from oracles.floor import LENGTHS

import infobound as ib
from infobound.robustness.certificates.certificate import certify
from infobound.robustness.checker.balls import Balls
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.selection import pick_points
from infobound.robustness.solvers.solution import Constraints, Optimum, Solution


def one_set(corners, norm, epsilon, witness=None, denominator=None):
    """The floor that the checker grants for one hyperedge over all these points."""
    size = len(corners)
    points, threat = pick_points(ib.Dataset(np.array(corners), np.arange(size)), ib.Threat(norm, epsilon))
    sets = Constraints(hyperedges=np.arange(size)[None], hyperedge_weights=np.ones(1))
    if witness is not None:
        denominators = None if denominator is None else np.array([float(denominator)])
        sets = replace(sets, witnesses=np.array([witness], float), denominators=denominators)
    q = np.full(size, 1 / size)
    errors = replace(sets, hyperedge_weights=q[:1])
    return certify(Solution(Optimum(q, sets), Optimum(q, errors)), BallConflicts(points, threat))


HAIR = Fraction(1, 10**25)
TETRAHEDRON = [[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("corners", "norm", "least", "witness", "denominator"),
    [
        ([[5, 0], [-3, 4], [-3, -4]], "l2", 5, None, None),
        (
            [[5 * 2.0**-40, 0], [-3 * 2.0**-40, 4 * 2.0**-40], [-3 * 2.0**-40, -4 * 2.0**-40]],
            "l2",
            Fraction(5, 2**40),
            None,
            None,
        ),
        ([[0, 0], [10, 0], [5, 1]], "l2", 5, None, None),
        ([[0, 0], [6, 0], [0, 8]], "l2", 5, None, None),
        ([[5, 0], [-3, 4], [-3, -4], [0, 5]], "l2", 5, [0, 0], None),
        ([[-4, 0], [4, 0], [0, 6], [0, 1]], "l2", Fraction(13, 3), [0, 5], 3),
        (TETRAHEDRON[:3], "l1", 1, None, None),
        (TETRAHEDRON, "l1", Fraction(3, 2), [0.5, 0.5, 0.5], None),
        (TETRAHEDRON, "linf", Fraction(1, 2), None, None),
    ],
)
def test_larger_sets_are_accepted_at_their_least_radius_and_no_lower(
    corners, norm, least, witness, denominator
):
    certificate = one_set(corners, norm, least, witness, denominator)
    assert certificate.cross_entropy.lower == pytest.approx(math.log(len(corners)))
    assert certificate.error_rate.lower == pytest.approx(1 - 1 / len(corners))
    with pytest.raises(ib.CertificateError):
        one_set(corners, norm, least * (1 - HAIR), witness, denominator)


@pytest.mark.parametrize(
    ("witness", "denominator"),
    [(None, None), ([np.nan] * 3, None), ([0.5, 0.5, 0.5], 0), ([2, 0.5, 0.5], None)],
)
def test_a_bad_witness_is_rejected(witness, denominator):
    with pytest.raises(ib.CertificateError, match="witness"):
        one_set(TETRAHEDRON, "l1", 1.5, witness, denominator)


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("excess", [Fraction(1, 10**8), HAIR])
def test_two_floats_a_little_too_far_apart_do_not_meet(norm, excess):
    x, pair, radius = np.array([[0.0], [math.pi]]), np.array([[0, 1]]), Fraction(math.pi) / 2
    assert Balls(x, norm, radius, whole=False).meet(pair).all()
    assert not Balls(x, norm, radius * (1 - excess), whole=False).meet(pair).any()
