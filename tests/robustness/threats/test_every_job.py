"""Audits, training and ceilings under fixed features, a budget and a box for each feature, and angles."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from oracles.attacks import DUAL_ORDER, ORDER, blobs, linear_model, margin_losses
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import infobound as ib

UNITS = np.array([1000.0, 0.01, 1, 5, 1])
BUDGETS = UNITS * [1, 1, 0, 1, 1]
QUICK = {"steps": 10, "queries": 100}


def table(per_class=30, classes=2, spread=1.0):
    data = blobs(per_class, classes, spread=spread)
    x = np.asarray(data.x) * UNITS
    x[:, 2] = x[:, 2] > 0  # The fixed feature has few values, so that points conflict.
    return ib.Dataset(x, data.y)


def stretched_layer(outputs=2):
    layer = linear_model(5, outputs).double()
    layer.weight.data /= torch.tensor(UNITS)
    return layer


class Unproven(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        x.isnan()  # No proof covers this.
        return self.module(x)


class Scores:
    def __init__(self, module):
        self.predict_proba = lambda x: module(torch.tensor(x)).softmax(1).detach().numpy()


@pytest.mark.parametrize("norm", ORDER)
def test_a_linear_model_audits_at_its_closed_form(norm):
    data, layer, threat = table(), stretched_layer(), ib.Threat(norm, 0.6, feature_budgets=BUDGETS)
    x, (weights, bias) = (
        np.asarray(data.x),
        (part.detach().diff(dim=0)[0].numpy() for part in layer.parameters()),
    )
    margins = (2.0 * data.y - 1) * (x @ weights + bias) - 0.6 * np.linalg.norm(
        weights * BUDGETS, DUAL_ORDER[norm]
    )
    for model in (layer, nn.Sequential(layer, nn.LeakyReLU(1.0)), Unproven(layer), Scores(layer)):
        score = ib.audit(model, data, threat, **QUICK).score()
        np.testing.assert_allclose(score.losses, margin_losses(margins)[score.rows], rtol=1e-3)
        if isinstance(model, nn.Linear | nn.Sequential):
            assert score.certified_cross_entropy == pytest.approx(margin_losses(margins).mean())
        moves = (score.adversarial - x[score.rows]) / UNITS
        assert not moves[:, 2].any() and np.linalg.norm(moves, ORDER[norm], axis=1).max() < 0.6 + 1e-9
        assert not score.failed and score.floor > 0


def test_a_box_for_each_feature_stops_the_move():
    layer = nn.Linear(2, 2).double()
    layer.weight.data, layer.bias.data = torch.tensor([[0.0, 0], [1, 1]]).double(), torch.zeros(2).double()
    data = ib.Dataset(pd.DataFrame({"a": [-1.0, 3], "b": [-2.0, 1], "y": [0, 1]}), "y")
    threat = ib.Threat("linf", 1, box={"a": (-1, 3.5), "b": (-2.5, 1)}, feature_budgets={"a": 10, "b": 2})
    for model in (layer, Unproven(layer), Scores(layer)):
        score = ib.audit(model, data, threat, **QUICK).score()
        np.testing.assert_allclose(score.adversarial, [[3.5, 0], [-1, -1]], atol=1e-9)


@pytest.mark.parametrize(("norm", "order"), [("l2", 4), ("linf", 4), ("l1", 3), ("angle", 4)])
def test_the_common_points_of_a_floor_lie_within_the_threat(norm, order):
    """The audit checks each of them against the budget and the box, and the loss against the floor."""
    if norm == "angle":
        data, threat = blobs(6, 4, spread=0.2), ib.Threat(norm, 0.9)
    else:
        data, threat = table(6, 4, spread=0.2), ib.Threat(norm, 2.2, feature_budgets=BUDGETS)
    audit = ib.audit(lambda x: 0 * x[:, :4], data, threat, order=order, attacks="pgd", steps=2)
    assert audit.score().floor > np.log(order - 1) * 0.8 and not audit.score().failed


def test_trees_keep_a_fixed_feature_that_lies_beside_a_threshold():
    x = np.array([[0.0, 0], [1e-3, 0], [0, 100], [1e-3, 100]] * 5)
    data = ib.Dataset(x, [0, 1, 1, 1] * 5)
    model = GradientBoostingClassifier(n_estimators=5).fit(x, data.y)
    scores = ib.audit(model, data, ib.Threat("l2", [1, 2], fixed=[0], feature_budgets={1: 40})).scores
    assert [(each.robust_error_rate, each.certified_error_rate) for each in scores] == [(0, 0), (0.5, 0.5)]


def unit_blobs(per_class=40, seed=0):
    data = blobs(per_class, shape=(8,), seed=seed)
    return ib.Dataset(np.asarray(data.x) / np.linalg.norm(data.x, axis=1, keepdims=True), data.y)


def test_an_angle_turns_each_point_that_far_toward_a_linear_models_rival():
    data, angle = unit_blobs(), 0.5
    x, model = np.asarray(data.x), LogisticRegression().fit(np.asarray(data.x), data.y)
    signs, length = 2.0 * data.y - 1, np.linalg.norm(model.coef_)
    turned = (np.arccos(signs * (x @ model.coef_[0]) / length) + angle).clip(0, math.pi)
    exact = margin_losses(length * np.cos(turned) + signs * model.intercept_)
    audit = ib.audit(model, data, ib.Threat("angle", angle), queries=500)
    score = audit.score(angle)
    assert 0.995 * exact.mean() < score.robust_cross_entropy <= exact.mean() + 1e-9
    assert exact.mean() < score.certified_cross_entropy < 1.3 * exact.mean()
    assert (score.adversarial * x[score.rows]).sum(1).min() > math.cos(angle) - 1e-9
    assert score.floor > 0 and "length 1" in " ".join(audit.notes)


def test_a_model_that_needs_the_length_is_refused_under_an_angle():
    with pytest.raises(ib.DataError, match="depend on an input's length"):
        ib.audit(linear_model(5), blobs(), ib.Threat("angle", 0.1))
    with pytest.raises(ib.DataError, match="takes no fixed features"):
        ib.audit(linear_model(8), unit_blobs(), ib.Threat("angle", 0.1, fixed=[0]))


THREATS = {
    "features": (
        table(60, spread=2),
        ib.Threat("linf", 0.3, feature_budgets=BUDGETS, box={0: (-5000, 5000)}),
    ),
    "angle": (blobs(60, spread=2), ib.Threat("angle", 0.15)),
}


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [(kind, name) for kind in THREATS for name in ("linear", "max-affine", "mlp")]
    + [("features", "interval")],
)
def test_a_saved_network_audits_at_its_training_loss(kind, architecture, tmp_path):
    data, threat = THREATS[kind]
    training = ib.train(data, threat, architecture, epochs=60, output=tmp_path / "model.pt")
    score = ib.audit(tmp_path / "model.pt", data, **QUICK).score()
    assert score.epsilon == threat.epsilon and training.loss < 0.8 * training.constant_loss
    assert score.robust_cross_entropy <= score.certified_cross_entropy
    own = score.certified_cross_entropy if training.certified else score.robust_cross_entropy
    assert own == pytest.approx(training.loss, abs=2e-3 if training.certified else 0.02)


def test_an_own_module_is_trained_on_the_datas_own_units():
    data, threat = THREATS["features"]
    module = nn.Sequential(nn.BatchNorm1d(5, momentum=1.0), linear_model(5, gain=0.01))
    training = ib.train(data, threat, module, epochs=40, learning_rate=0.05, rescale=False)
    assert ib.audit(module, data, threat).score().robust_cross_entropy == pytest.approx(
        training.loss, abs=0.01
    )
    assert training.loss < 0.8 * training.constant_loss


@pytest.mark.parametrize("kind", THREATS)
def test_the_ceilings_model_takes_the_data_as_it_is(kind):
    (data, threat), test = (
        THREATS[kind],
        (table if kind == "features" else blobs)(300, spread=2).take(slice(100, 500)),
    )
    floor = ib.loss_floor(data.replace(test=test), threat, ceiling=True, independent=True)
    ceiling, score = floor.entries[0].ceiling, ib.audit(floor.ceiling_model, test, threat, queries=20).score()
    assert score.certified_cross_entropy == pytest.approx(ceiling.held_out_loss.value)
    assert floor.ceiling.value < 0.6 and (floor.ceiling_model.predict(test.x) == test.y).mean() > 0.8


def test_a_ceiling_gains_from_a_fixed_feature():
    random, y = np.random.default_rng(0), np.arange(400) % 2
    data = ib.Dataset(np.column_stack([y + random.normal(0, 0.1, 400), random.normal(size=400)]), y)
    free, held = (ib.loss_floor(data, ib.Threat("l2", 1, fixed=fixed), ceiling=True) for fixed in (None, [0]))
    assert held.error_ceiling.value < 0.1 and free.error_ceiling.value == 0.5


def test_the_commands_take_the_threat_of_a_table(cli, tmp_path):
    data = table()
    frame = pd.DataFrame(np.asarray(data.x), columns=list("abcde")).assign(job=["x", "y"] * 30, label=data.y)
    frame.sample(frac=1, random_state=0).to_csv(file := tmp_path / "table.csv", index=False)
    threat = [
        "--norm",
        "linf",
        "--epsilon",
        "0.3",
        "--fixed",
        "c,job",
        "--feature-budgets",
        "a=1000,b=0.01,d=5",
    ]
    cli("train", file, *threat, "--architecture", "linear", "-o", tmp_path / "model.pt")
    given, recalled = (
        json.loads(cli("audit", tmp_path / "model.pt", file, *each, "--json").stdout) for each in (threat, [])
    )
    assert given["results"] == recalled["results"] and given["results"][0]["measured"] == "exact"
    assert recalled["settings"]["threat"]["fixed"] == ["c"]
