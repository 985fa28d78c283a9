import numpy as np
import pytest
from oracles.attacks import ORDER, blobs
from oracles.convex import best_linear_loss, least_margin

import infobound as ib
from infobound.robustness.certified.max_affine.linear import fit_linear
from infobound.robustness.certified.max_affine.model import MaxAffine
from infobound.robustness.certified.max_affine.pieces import PieceFit
from infobound.robustness.certified.max_affine.region import furthest_along

BUDGETS = {"l2": 0.6, "linf": 0.2, "l1": 1.2}
THREATS = [ib.Threat(norm, epsilon, box) for norm, epsilon in BUDGETS.items() for box in (None, (0, 1))]
each_threat = pytest.mark.parametrize("threat", THREATS, ids=repr)


def case(classes, pieces, rows, features=8, seed=0):
    """Many values lie on the box, and many weights are equal or 0."""
    random = np.random.default_rng(seed)
    weights, biases = (
        random.normal(size=(classes, pieces, features)).round(1),
        random.normal(size=(classes, pieces)),
    )
    x = random.normal(0.5, 0.6, (rows, features)).clip(0, 1)
    return MaxAffine(weights, biases, np.zeros(features), np.arange(classes)), x, np.arange(rows) % classes


def exact_margin(model, x, own, other, threat):
    rivals = zip(model.weights[other], model.biases[other], strict=True)
    return min(least_margin(x, model.weights[own], model.biases[own], *rival, threat) for rival in rivals)


@each_threat
def test_the_margins_of_a_linear_model_are_exact_and_attained(threat):
    model, x, labels = case(2, 1, 10)
    margins = model.margins(x, labels, threat).min(1)
    exact = [exact_margin(model, row, own, 1 - own, threat) for row, own in zip(x, labels, strict=True)]
    np.testing.assert_allclose(margins, exact, atol=1e-6)
    worst = furthest_along(model.weights[1 - labels, 0] - model.weights[labels, 0], x, threat)
    assert threat.norm.distance(worst, x).max() <= float(threat.epsilon) * (1 + 1e-9)
    np.testing.assert_allclose(np.diff(model.logits(worst))[:, 0] * (2 * labels - 1), exact, atol=1e-6)


@each_threat
def test_the_margins_of_several_pieces_are_below_the_exact_ones_and_near_them(threat):
    model, x, labels = case(3, 3, 6)
    margins = model.margins(x, labels, threat)
    pairs = np.argwhere(np.isfinite(margins))
    slack = [exact_margin(model, x[row], labels[row], c, threat) - margins[row, c] for row, c in pairs]
    assert len(slack) == 12 and min(slack) > -1e-6 and np.mean(slack) < 0.01


@each_threat
@pytest.mark.parametrize("seed", range(3))
def test_no_point_of_the_ball_passes_the_certificate(threat, seed):
    model, x, labels = case(3, 4, 30, features=3, seed=seed)
    model = MaxAffine(
        4 * model.weights, model.biases, model.centre, model.classes_, hedge=np.array([0.2, 0.01, 0.02])
    )
    threat = threat.at(threat.epsilon / 4)
    margins = model.margins(x, labels, threat)
    clean, own = np.repeat(x, 300, 0), np.repeat(labels, 300)
    moved = threat.project(clean, clean + np.random.default_rng(seed).normal(size=clean.shape))
    losses = -model.predict_log_proba(moved)[np.arange(len(own)), own].reshape(30, -1).max(1)
    assert (losses <= model.certified_losses(margins, labels) + 1e-9).all()
    wrong = (model.predict(moved) != own).reshape(30, -1).any(1)
    assert (wrong <= model.may_err(margins, labels)).all() and not model.may_err(margins, labels).all()


@each_threat
def test_the_linear_fit_reaches_the_convex_solvers_optimum(threat):
    data = blobs(30, shape=(12,), spread=1.2)
    x = (0.5 + np.asarray(data.x) / 2).clip(0, 1)
    fit = fit_linear(x, data.y.astype(int), threat)
    loss = fit.model.certified_losses(fit.model.margins(x, data.y, threat), data.y).mean()
    assert 0.02 < loss < 0.68 and not fit.hopeless
    assert loss == pytest.approx(best_linear_loss(x, data.y, threat), abs=1e-4)


@pytest.mark.parametrize("norm", list(ORDER))
def test_a_linear_fit_is_hopeless_just_where_the_class_means_can_meet(norm):
    data = blobs(50, spread=2)
    x, y = np.asarray(data.x)[20:], data.y[20:].astype(int)
    meeting = np.linalg.norm(x[y == 0].mean(0) - x[y == 1].mean(0), ORDER[norm]) / 2
    below, above = (fit_linear(x, y, ib.Threat(norm, share * meeting)) for share in (0.95, 1.01))
    assert above.hopeless and not below.hopeless
    np.testing.assert_allclose(above.model.predict_proba(x), np.tile([3 / 8, 5 / 8], (80, 1)))


@pytest.mark.parametrize("norm", list(ORDER))
def test_pieces_learn_a_checkerboard_in_any_units_on_any_number_of_threads(norm):
    corners = np.random.default_rng(0).integers(0, 2, (300, 2))
    x, y = 4 * corners + np.random.default_rng(1).normal(0, 0.3, (300, 2)), corners.sum(1) % 2
    losses = []
    for threads, unit, offset in ((1, 1, 0), (2, 1, 0), (1, 1e-4, 1e3)):
        threat, moved = ib.Threat(norm, 0.5 * unit), unit * x + offset
        with ib.computing(threads):
            fit = PieceFit(moved, y, threat, 4, None, 0)
            list(fit.run())
        model = MaxAffine.of(*fit.parameters())
        losses.append(model.certified_losses(model.margins(moved, y, threat), y).mean())
    assert losses[0] == losses[1] == pytest.approx(losses[2], abs=1e-3) and losses[0] < 0.02
