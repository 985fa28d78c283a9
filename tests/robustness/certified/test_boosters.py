"""XGBoost and LightGBM, against a grid of all moves."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from oracles.attacks import ORDER, blobs
from oracles.trees import least_sum
from sklearn.datasets import load_breast_cancer
from xgboost import XGBClassifier, XGBRFClassifier

import infobound as ib

SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1, "random_state": 0}
QUIET = {"verbose": -1, "min_child_samples": 4}


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 2.3), ("linf", 1.2), ("l1", 2.2)])
@pytest.mark.parametrize(
    ("model", "classes"),
    [(XGBClassifier(**SMALL), 2), (XGBClassifier(**SMALL), 3), (LGBMClassifier(**SMALL, **QUIET), 3)],
    ids=lambda value: type(value).__name__,
)
def test_the_errors_are_those_of_a_grid_of_moves(model, classes, norm, epsilon):
    """The data is whole, and thresholds are whole or halfway, so these moves meet every cell."""
    data = blobs(12, classes, (3,), spread=1.5)
    x = np.rint(2 * np.asarray(data.x))
    steps = [*range(-2, 3), *np.outer([-1, 1], np.arange(0, 2.1, 0.5) + 1e-4).ravel()]
    moves = np.array(list(itertools.product(steps, repeat=3)))
    moved = x[:, None] + moves[np.linalg.norm(moves, ORDER[norm], axis=1) <= epsilon]
    chances = model.fit(x, data.y).predict_proba(moved.reshape(-1, 3)).reshape(len(x), -1, classes)
    wrong = (chances.argmax(2) != data.y[:, None]).any(1)
    loss = -np.log(chances[np.arange(len(x)), :, data.y].min(1)).mean()
    score = ib.audit(model, ib.Dataset(x, data.y), ib.Threat(norm, epsilon), queries=20).score()
    assert score.wrong.tolist() == wrong.tolist() and 0 < score.certified_error_rate == wrong.mean() < 1
    assert score.robust_cross_entropy - 1e-5 <= loss <= score.certified_cross_entropy + 1e-5
    assert classes > 2 or score.measured == "exact"


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(**SMALL, missing=0),
        XGBClassifier(booster="gblinear", n_estimators=3, n_jobs=1),
        LGBMClassifier(**SMALL, **QUIET, zero_as_missing=True),
        LGBMClassifier(**SMALL, **QUIET, linear_tree=True),
        LGBMClassifier(**SMALL, **QUIET, sigmoid=2.0),
        XGBRFClassifier(**SMALL),
    ],
)
def test_a_model_that_is_more_than_a_sum_of_leaves_gets_no_certificate(model):
    data = blobs()
    model.fit(np.asarray(data.x), data.y)
    assert ib.audit(model, data, ib.Threat("l2", 0.3), queries=10).score().certified_error_rate is None


def test_early_stopping_leaves_out_the_last_trees():
    data, other = blobs(), blobs(seed=1)
    model = XGBClassifier(**SMALL | {"n_estimators": 30}, early_stopping_rounds=3)
    model.fit(np.asarray(data.x), data.y, eval_set=[(np.asarray(other.x), other.y)], verbose=False)
    assert model.best_iteration < 20
    assert ib.audit(model, data, ib.Threat("l2", 0.3)).score().measured == "exact"


def as_scikit(table):
    """One of XGBoost's trees, from its own table, for the oracle."""
    places = {name: place for place, name in enumerate(table.ID)}
    return SimpleNamespace(
        children_left=[places.get(name, -1) for name in table.Yes],
        children_right=[places.get(name, -1) for name in table.No],
        feature=[int(name[1:]) if name != "Leaf" else -1 for name in table.Feature],
        threshold=table.Split.to_numpy() * (1 - 1e-7),
        value=table.Gain.to_numpy(),
    )


@pytest.mark.study
@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.15), ("l1", 0.3)])
def test_a_hundred_trees_on_a_real_table_audit_exactly(norm, epsilon):
    x, y = load_breast_cancer(return_X_y=True)
    x, order = (x - x.min(0)) / np.ptp(x, axis=0), np.random.default_rng(0).permutation(len(y))
    model = XGBClassifier(n_estimators=100, max_depth=4, n_jobs=1).fit(x[order[100:]], y[order[100:]])
    score = ib.audit(
        model, ib.Dataset(x[order[:100]], y[order[:100]]), ib.Threat(norm, epsilon, (0, 1)), time_limit=3600
    ).score()
    assert score.measured == "exact" and score.robust_error_rate == score.certified_error_rate > 0.4
    trees = [as_scikit(table) for _, table in model.get_booster().trees_to_dataframe().groupby("Tree")]
    rest = model.predict(x[:1], output_margin=True)[0] - least_sum(
        trees, [each.value for each in trees], x[0], 1e-9, 1
    )
    for row, label, wrong, loss in zip(score.rows, score.labels, score.wrong, score.losses, strict=True):
        sign, point = 2 * label - 1, x[order[row]]
        margin = sign * rest + least_sum(
            trees, [sign * each.value for each in trees], point, epsilon, ORDER[norm]
        )
        assert wrong == (margin < 0) and loss == pytest.approx(np.logaddexp(0, -margin), abs=1e-4)
