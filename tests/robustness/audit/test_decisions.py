"""Errors are those of the model's own `predict`, however its labels are written."""

from types import SimpleNamespace

import numpy as np
import pytest
from oracles.attacks import blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import infobound as ib

THREAT = ib.Threat("l2", 0.3)


def sample(classes=2, features=5):
    data = blobs(30, classes, (features,), spread=0.7)
    return data, np.asarray(data.x), data.y


@pytest.mark.parametrize("form", ["wrapped", "pipeline", "patched"])
def test_a_threshold_moves_the_errors_but_not_the_loss(form):
    data, x, y = sample()
    plain = LogisticRegression().fit(x, y)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(x, y)
    if form == "pipeline":
        model = make_pipeline(StandardScaler(with_mean=False, with_std=False), model).fit(x, y)
    if form == "patched":
        model, model.predict = LogisticRegression().fit(x, y), model.predict
    margins = (plain.decision_function(x) - np.log(9)) * (2.0 * y - 1)
    score, usual = (ib.audit(each, data, THREAT, queries=100).score() for each in (model, plain))
    assert score.clean_error_rate == (margins < 0).mean() > usual.clean_error_rate
    assert score.wrong.tolist() == (margins < 0.3 * np.linalg.norm(plain.coef_)).tolist()
    assert score.robust_cross_entropy == pytest.approx(usual.robust_cross_entropy)
    assert score.certified_error_rate is None


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_support_vector_machine_errs_by_its_margin():
    data, x, y = sample()
    model = SVC(kernel="linear", C=0.05, class_weight={1: 4}, probability=True, random_state=0).fit(x, y)
    assert (model.predict(x) != model.predict_proba(x).argmax(1)).any()
    exact = model.decision_function(x) * (2.0 * y - 1) < 0.3 * np.linalg.norm(model.coef_)
    assert ib.audit(model, data, THREAT, queries=100).score().wrong.tolist() == exact.tolist()


def test_the_attack_follows_the_scores_that_decide():
    """The probabilities say nothing of the first feature, on which the decision rests."""
    data, x, y = sample(features=20)
    scorer = LogisticRegression().fit(x[:, 1:], y)
    model = SimpleNamespace(
        predict_proba=lambda rows: scorer.predict_proba(rows[:, 1:]),
        decision_function=lambda rows: rows[:, 0],
        predict=lambda rows: rows[:, 0] > 0.5,
    )
    score = ib.audit(model, data, THREAT, queries=100).score()
    assert score.wrong.tolist() == ((x[:, 0] - 0.5) * (2.0 * y - 1) < 0.3).tolist()
    assert (model.predict(score.fooling) != y).tolist() == score.wrong.tolist()


def test_the_attack_finds_the_class_that_a_cost_favours():
    data, x, y = sample(4, 40)
    plain, costs = LogisticRegression().fit(x, y), np.array([0, 4.0, 0, -2])
    model = SimpleNamespace(
        predict_proba=plain.predict_proba,
        predict=lambda rows: (plain.decision_function(rows) + costs).argmax(1),
    )
    scores = plain.decision_function(x) + costs
    leads = scores - scores[np.arange(len(y)), y, None]
    exact = (leads + 2.5 * np.linalg.norm(plain.coef_ - plain.coef_[y, None], axis=2) > 0).any(1)
    score = ib.audit(model, data, ib.Threat("l2", 2.5), attacks="scores", queries=300).score()
    assert score.wrong.tolist() == exact.tolist()


@pytest.mark.parametrize("answers", [[7, 3], [0, 1], [7, "unsure"], [[1, 0], [0, 1]]])
def test_predict_needs_no_list_of_classes(answers):
    _, x, y = sample()
    plain = LogisticRegression().fit(x, y)
    model = SimpleNamespace(
        predict_proba=plain.predict_proba, predict=lambda rows: np.array(answers)[plain.predict(rows)]
    )
    audit = ib.audit(model, ib.Dataset(x, np.where(y, 3, 7)), THREAT.at(0), model_classes=(7, 3))
    wrong = (plain.predict(x) != y) | ((y == 1) & ("unsure" in answers))
    assert audit.score().clean_error_rate == wrong.mean()
    assert any("none of its classes" in note for note in audit.notes) == (np.ndim(answers) == 2)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([False, True], [False, True]),
        ([True, False], [1, 0]),
        ([False, True], ["FALSE", "TRUE"]),
        (["False", "True"], [False, True]),
        ([-1.0, 1.0], [-1, 1]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["1.0", "1"], ["1.0", "1"]),
        ([" no", " yes"], [" no", " yes"]),
        (["10", "9"], [10.0, 9.0]),
    ],
)
def test_labels_match_however_they_are_written(fitted, given):
    _, x, y = sample()
    labels = np.array(fitted)[y]
    model = LogisticRegression().fit(x, labels)
    score = ib.audit(model, ib.Dataset(x, np.array(given)[y]), THREAT).score()
    own = model.predict_proba(x)[labels[:, None] == model.classes_]
    assert score.clean_cross_entropy == pytest.approx(-np.log(own).mean())
    assert score.clean_error_rate == (model.predict(x) != labels).mean()
