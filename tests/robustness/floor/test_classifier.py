import csv
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import floor as oracle
from oracles.floor import LENGTHS

import infobound as ib

seeds, norms = st.integers(0, 10**6), st.sampled_from(list(LENGTHS))


def worst_probabilities(floor, scale=1, dtype=np.float64):
    """Each point's least probability over itself and the certificate's common points."""
    points, model = floor.points, floor.classifier
    worst = model.predict_proba((points.inputs() * scale).astype(dtype))[
        np.arange(len(points)), points.labels
    ]
    for inputs, members in floor.certificate.common_points(points):
        answers = model.predict_proba((inputs * scale).astype(dtype))
        sets, places = np.nonzero(members >= 0)
        served = members[sets, places]
        assert (
            floor.threat.norm.distance(inputs[sets], points.inputs(served)).max()
            <= floor.threat.epsilon + 1e-9
        )
        np.minimum.at(worst, served, answers[sets, points.labels[served]])
    return worst


@given(seeds, norms)
def test_the_loss_at_all_conflict_midpoints_is_the_floor(seed, norm):
    x, y = oracle.clouds(seed, count=15, spread=0.5)
    floor = ib.loss_floor(ib.Dataset(x, y), ib.Threat(norm, 0.8))
    edges = np.array(sorted(oracle.conflicts(x, y, norm, "0.8")), int).reshape(-1, 2)
    attacked = np.concatenate([x, x[edges].mean(axis=1).repeat(2, axis=0)])
    owners = np.concatenate([np.arange(len(y)), edges.ravel()])
    worst, wrong = np.ones(len(y)), np.zeros(len(y), bool)
    np.minimum.at(worst, owners, floor.classifier.predict_proba(attacked)[np.arange(len(owners)), y[owners]])
    np.logical_or.at(wrong, owners, floor.classifier.predict(attacked) != y[owners])
    assert -np.log(worst).mean() == pytest.approx(floor.cross_entropy, abs=1e-12)
    assert wrong.sum() == floor.errors


@given(seeds, norms)
def test_no_point_of_a_ball_does_worse(seed, norm):
    x, y = oracle.clouds(seed, spread=0.5)
    floor = ib.loss_floor(ib.Dataset(x + 1e4, y), ib.Threat(norm, 0.6))
    clean = floor.points.inputs()
    moved = floor.threat.project(clean, clean + np.random.default_rng(seed).normal(size=clean.shape))
    answers = floor.classifier.predict_proba(moved)
    assert (answers[np.arange(len(y)), floor.points.labels] >= floor.q - 1e-12).all()


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounded_midpoints_of_tied_pixels_attain_the_floor(norm, dtype):
    random = np.random.default_rng(0)
    data = ib.Dataset(random.integers(100, 112, (60, 3)) / 255, np.arange(60) % 2)
    floor = ib.loss_floor(data, ib.Threat(norm, 1.5 / 255))
    assert -np.log(worst_probabilities(floor, dtype=dtype)).mean() == pytest.approx(
        floor.cross_entropy, abs=1e-12
    )


@pytest.mark.parametrize("norm", LENGTHS)
def test_an_exact_floor_of_four_classes_is_attained(norm):
    x, y = oracle.clouds(1, count=8, classes=4, spread=0.4)
    floor = ib.loss_floor(
        ib.Dataset(x * 3, y, scale=3), ib.Threat(norm, {"l2": 0.9, "linf": 0.7, "l1": 1.4}[norm]), order=4
    )
    assert floor.guarantee == "exact" and len(floor.certificate.solution.cross_entropy.constraints.hyperedges)
    loss = -np.log(worst_probabilities(floor, scale=3)).mean()
    assert floor.cross_entropy - 1e-12 <= loss <= floor.cross_entropy + floor.certificate.gap + 1e-8
    assert ib.verify(floor.certificate, ib.Dataset(x * 3, y)).certificates[0].gap == floor.certificate.gap


def test_outside_every_ball_the_nearest_class_leads_without_certainty():
    model = ib.loss_floor(ib.Dataset([[0], [10]], ["low", "high"]), ib.Threat("l2", 1)).classifier
    answers = model.predict_proba([[-100], [2], [8.5], [1e9]])
    assert (answers > 0).all() and answers.sum(axis=1) == pytest.approx(1)
    assert model.predict([[-100], [2], [8.5]]).tolist() == ["low", "low", "high"]
    with pytest.raises(ib.DataError, match="1 values, not 2"):
        model.predict([[1, 2]])


def test_soft_labels_share_the_rest_by_dual_weight():
    # Vertex 0 is held down by two of class b and one of class c. Vertex 4 has no conflict.
    floor = ib.graph_floor([(0, 1), (0, 2), (0, 3)], ["a", "b", "c", "b", "a"])
    labels = floor.soft_labels
    by_row = np.argsort(labels.rows)
    plain = [[1 / 4, 1 / 2, 1 / 4], [1 / 4, 3 / 4, 0], [1 / 4, 0, 3 / 4], [1 / 4, 3 / 4, 0], [1, 0, 0]]
    np.testing.assert_allclose(np.asarray(labels)[by_row], plain)
    np.testing.assert_allclose(labels.clipped[by_row], [[0.6, 0.8 / 3, 0.4 / 3], *plain[1:]])
    assert ib.graph_floor([(0, 1)], [0, 1]).soft_labels.clipped.tolist() == [[0.6, 0.4], [0.4, 0.6]]


def test_soft_labels_are_saved_with_their_rows(tmp_path):
    data = ib.Dataset([[50], [0], [1], [9]], ["x", "x", "=1+1", "x"]).take(slice(1, 4))
    labels = ib.loss_floor(data, ib.Threat("l2", 1)).soft_labels
    labels.save(tmp_path / "soft.npz")
    labels.save(tmp_path / "soft.csv")
    with np.load(tmp_path / "soft.npz") as saved:
        assert saved["format"] == 1 and saved["rows"].tolist() == [2, 1, 3]
        assert saved["probabilities"].tolist() == [[0.5, 0.5], [0.5, 0.5], [0, 1]]
    assert list(csv.reader((tmp_path / "soft.csv").read_text().splitlines())) == [
        ["row", "label", "p_=1+1", "p_x", "clipped_=1+1", "clipped_x"],
        ["1", "x", "0.5", "0.5", "0.4", "0.6"],
        ["2", "'=1+1", "0.5", "0.5", "0.6", "0.4"],
        ["3", "x", "0.0", "1.0", "0.0", "1.0"],
    ]
    with pytest.raises(ib.DataError, match=r"\.npz or \.csv"):
        labels.save(tmp_path / "soft.txt")


@pytest.mark.parametrize("norm", ["l2", "linf", "l1"])
def test_a_floor_and_its_classifier_can_be_sent_to_another_process(norm):
    x = np.random.default_rng(0).normal(size=(20, 2))
    floor = ib.loss_floor(ib.Dataset(x, np.arange(20) % 2), ib.Threat(norm, 0.3))
    expected = floor.classifier.predict_proba(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(floor)).classifier.predict_proba(x), expected)
