"""The attack on trees, against recursion, integer programming and a grid."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from oracles.attacks import ORDER, blobs
from oracles.trees import least_sum, reachable
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import infobound as ib

BUDGETS = [("l2", 0.4), ("linf", 0.15), ("l1", 0.7)]


def tree(**options):
    return DecisionTreeClassifier(random_state=0, **options)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("norm", "epsilon"), BUDGETS)
def test_one_tree_audits_at_its_exact_worst_case(norm, epsilon, classes):
    data = blobs(40, classes, (200,), spread=0.1)
    x, model = np.asarray(data.x), tree(min_samples_leaf=4).fit(np.asarray(data.x), data.y)
    shares = [model.tree_.value[list(reachable(model.tree_, row, epsilon, ORDER[norm])), 0] for row in x]
    score = ib.audit(model, data, ib.Threat(norm, epsilon), queries=1).score()
    pairs = list(zip(shares, data.y, strict=True))
    assert score.wrong.tolist() == [(each.argmax(1) != own).any() for each, own in pairs]
    np.testing.assert_allclose(np.exp(-score.losses), [each[:, own].min() for each, own in pairs])
    assert score.clean_error_rate + 0.1 < score.robust_error_rate == score.certified_error_rate < 1
    assert score.measured == "exact"


@pytest.mark.parametrize(("norm", "epsilon"), BUDGETS)
def test_a_forest_audits_at_its_exact_loss_and_without_time_between_two_ends(norm, epsilon):
    data = blobs(100, 2, (200,), spread=0.15)
    model = ensemble.RandomForestClassifier(15, min_samples_leaf=3, random_state=0).fit(
        np.asarray(data.x), data.y
    )
    data, trees = data.take(slice(94, 106)), [each.tree_ for each in model.estimators_]
    least = np.array(
        [
            least_sum(trees, [each.value[:, 0, own] / 15 for each in trees], row, epsilon, ORDER[norm])
            for row, own in zip(np.asarray(data.x), data.y, strict=True)
        ]
    )
    solved, hurried = (
        ib.audit(model, data, ib.Threat(norm, epsilon), attacks="trees", time_limit=seconds)
        for seconds in (None, 0)
    )
    np.testing.assert_allclose(np.exp(-solved.score().losses), least)
    assert solved.score().measured == "exact" and "exactly" in solved.conclusion
    loss, score = -np.log(least).mean(), hurried.score()
    assert 0.98 * loss <= score.robust_cross_entropy <= loss + 1e-9 < score.certified_cross_entropy
    for audit in (solved, hurried):
        assert audit.score().wrong.tolist() == (least < 0.5).tolist() and (least < 0.5).any()
        assert not audit.notes


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0), 3),
        (ensemble.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=4), 2),
        (ensemble.AdaBoostClassifier(tree(max_depth=2), n_estimators=6, random_state=0), 3),
        (ensemble.BaggingClassifier(tree(), 5, max_features=3, random_state=0), 2),
        (make_pipeline(StandardScaler(), FixedThresholdClassifier(tree(max_depth=4), threshold=0.8)), 2),
        (GridSearchCV(tree(), {"max_depth": [4]}, cv=2), 3),
        (CalibratedClassifierCV(tree(max_depth=4), cv=2, ensemble=False), 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_form_errs_where_a_grid_of_moves_says(model, classes):
    """The pixels are multiples of 4, so whole moves meet every cell between two thresholds."""
    data = blobs(30, classes, (4,))
    x = (4 * np.rint(4 + 2 * np.asarray(data.x)).clip(0, 8)).astype(np.uint8)
    moves = np.array(list(itertools.product([0, -2.001, 2.001, -4.001, 4.001], repeat=4)))
    moved = (x[:, None] + moves[np.linalg.norm(moves, axis=1) < 4.3]).clip(0, 255)
    answers = model.fit(x, data.y).predict(moved.reshape(-1, 4)).reshape(len(x), -1)
    score = ib.audit(
        model, ib.Dataset(x, data.y, scale=255), ib.Threat("l2", 4.3 / 255), attacks="trees", queries=100
    ).score()
    assert score.wrong.tolist() == (answers != data.y[:, None]).any(1).tolist()
    assert (
        score.worst_found_by.get("exact", 0) + score.worst_found_by.get("trees", 0) > 3 and not score.failed
    )
    is_a_sum = isinstance(
        model, ensemble.GradientBoostingClassifier | ensemble.HistGradientBoostingClassifier | GridSearchCV
    )
    assert score.certified_error_rate == (score.robust_error_rate if is_a_sum else None)


@pytest.mark.parametrize("x", [(3.0, 4.0), (-0.5, 0.5)])
def test_a_point_on_a_threshold_goes_left(x):
    data = ib.Dataset(np.array(x)[:, None], [0, 1])
    model = tree().fit(np.asarray(data.x), data.y)
    assert ib.audit(model, data, ib.Threat("l1", 0.5)).score().wrong.tolist() == [False, True]


def test_a_leaf_outside_the_box_hides_no_other():
    x = np.array([[0.9, 0.4], [1.2, 0.4], [0.9, 0.8], [0.9, 0.8], [0.9, 0.8]])
    model, data = tree().fit(x, [0, 1, 1, 1, 0]), ib.Dataset([[0.9, 0.4], [0, 1]], [0, 1])
    boxed, free = (ib.audit(model, data, ib.Threat("l2", 0.21, box)).score() for box in ((0, 1), None))
    assert (boxed.losses[0], free.losses[0]) == pytest.approx((np.log(3), np.inf))


def test_a_tree_without_a_split_is_a_constant():
    data = blobs()
    model = tree(min_samples_leaf=80).fit(np.asarray(data.x), data.y)
    score = ib.audit(model, data, ib.Threat("l2", 1), queries=10).score()
    assert score.robust_cross_entropy == pytest.approx(np.log(2)) and not score.failed


def test_trees_behind_a_rotation_are_searched_by_scores():
    data = blobs()
    model = make_pipeline(PCA(), tree()).fit(np.asarray(data.x), data.y)
    audit = ib.audit(model, data, ib.Threat("l2", 0.3), queries=10)
    assert "trees" not in audit.score().attacks and any("weaker" in note for note in audit.notes)


def test_a_scaler_keeps_the_certificate_and_a_subclass_has_none():
    class Own(DecisionTreeClassifier):
        pass

    data, threat = blobs(), ib.Threat("l2", 0.3)
    plain, scaled, own = (
        ib.audit(model.fit(np.asarray(data.x), data.y), data, threat, queries=10).score()
        for model in (tree(), make_pipeline(StandardScaler(), tree()), Own(random_state=0))
    )
    assert plain.certified_error_rate == scaled.certified_error_rate == own.robust_error_rate
    assert own.certified_error_rate is None


@pytest.mark.study
def test_no_search_passes_the_certificate_of_many_ensembles():
    for seed in range(90):
        data, (norm, epsilon) = blobs(15, 2 + seed % 2, (4,), seed=seed), BUDGETS[seed // 2 % 3]
        kind = (ensemble.ExtraTreesClassifier, ensemble.GradientBoostingClassifier)[seed // 6 % 2]
        model = kind(n_estimators=7, max_depth=4, random_state=seed).fit(np.asarray(data.x), data.y)
        threat, hidden = (
            ib.Threat(norm, 2 * epsilon, fixed=[0] * (seed % 5 == 0)),
            SimpleNamespace(predict_proba=model.predict_proba),
        )
        solved, searched = (ib.audit(each, data, threat, queries=300).score() for each in (model, hidden))
        assert searched.robust_error_rate <= solved.certified_error_rate
        tied = (
            np.diff(np.sort(model.predict_proba(solved.adversarial))[:, -2:]) < 1e-9
        )  # Rounding decides these.
        assert solved.certified_error_rate <= np.mean(solved.wrong | tied[:, 0])
        assert searched.robust_cross_entropy <= solved.certified_cross_entropy + 1e-6
