"""The network that a ceiling trains, and a user's own model in its place."""

import json
import math
import sys
import time

import numpy as np
import pytest
from oracles.attacks import blobs, linear_model
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import infobound as ib
from infobound.robustness.certified.base import TrainingSet
from infobound.robustness.certified.network.model import TracedNetwork

THREAT = ib.Threat("linf", 0.1)


def tiles(count=1200):
    """Four by four tiles with gaps between them, which few flat pieces cannot tell apart."""
    random = np.random.default_rng(0)
    cells = random.integers(4, size=(count, 2))
    return ib.Dataset(cells + random.uniform(-0.25, 0.25, cells.shape), cells.sum(1) % 2)


def test_the_network_wins_where_pieces_fail_and_repeats_with_its_seed():
    first, second = (ib.loss_floor(tiles(300), THREAT, ceiling=True, independent=True) for _ in range(2))
    assert "network" in first.ceiling_model.description and first.error_ceiling.value < 0.15
    assert first.ceiling.value == second.ceiling.value


def test_without_torch_the_ceiling_says_what_it_did_not_try(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    floor = ib.loss_floor(blobs(), THREAT, ceiling=True)
    assert isinstance(floor.ceiling_model, ib.MaxAffine) and "'torch' extra" in " ".join(floor.notes)
    assert not ib.loss_floor(blobs(), ib.Threat("l2", 0.1), ceiling=True).notes


def test_interval_training_is_for_linf():
    with pytest.raises(ib.DataError, match="is for linf"):
        ib.train(blobs(), ib.Threat("l2", 1), "interval")


def test_a_time_limit_of_0_ends_training_after_one_step():
    training = ib.train(blobs(200), THREAT, "interval", time_limit=0)
    assert len(training.objective) == 1 and training.loss <= training.constant_loss + 1e-6


def test_a_time_limit_adds_a_longer_run_to_the_usual_network(monkeypatch):
    monkeypatch.setattr("infobound.robustness.certified.network.training.FEWEST_IMAGE_STEPS", 10)
    monkeypatch.setattr("infobound.robustness.certified.network.training.MOST_EPOCHS", 100)
    labels = np.arange(32) % 2
    x = (0.3 * np.random.default_rng(0).random((32, 16)) + 0.7 * labels[:, None]).astype(np.float32)

    def margins(seconds):
        points = TrainingSet(x, labels, (1, 4, 4), np.bincount(labels), time.monotonic() + seconds)
        return [model.margins(x, labels, THREAT).min(1) for model in TracedNetwork.trained(points, THREAT, 0)]

    (usual,), (same, longer) = margins(math.inf), margins(1e9)
    assert np.array_equal(usual, same) and longer.min() > usual.min() > 0


def test_a_long_run_on_a_few_small_images_does_not_end_as_a_constant():
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    x = (random.uniform(0.2, 0.8, (2, 3, 6, 6))[labels] + random.normal(0, 0.12, (40, 3, 6, 6))).clip(0, 1)
    assert ib.train(ib.Dataset(x, labels), ib.Threat("linf", 0.05), "interval", time_limit=1e6).loss < 0.2


def with_test(data):
    return data.take(slice(0, None, 2)).replace(test=data.take(slice(1, None, 2)))


def test_an_own_model_is_scored_on_the_test_points_alone():
    data = with_test(blobs(400))
    layer = ib.train(data, THREAT, "linear").network
    floor = ib.loss_floor(data, THREAT, per_class=50, ceiling_model=nn.Sequential(layer, nn.LeakyReLU(1.0)))
    ceiling, score = floor.entries[0].ceiling, ib.audit(layer, data, THREAT).score(split="test")
    assert ceiling.sources == ("340 test points",) and "played no part" in " ".join(floor.notes)
    assert ceiling.held_out_error.value == pytest.approx(score.robust_error_rate, abs=0.02)
    assert score.robust_error_rate < floor.error_ceiling.value < score.robust_error_rate + 0.08


def test_a_forest_that_memorised_the_data_gets_no_credit_for_it():
    data = with_test(blobs(60, spread=0))
    forest = RandomForestClassifier(3, bootstrap=False, random_state=0).fit(np.asarray(data.x), data.y)
    floor = ib.loss_floor(data, ib.Threat("linf", 1e-4), ceiling_model=forest)
    assert floor.ceiling.value == pytest.approx(np.log(2)) and floor.ceiling_model.description == "3 trees"


@pytest.mark.parametrize(
    ("model", "has_test", "message"),
    [
        (linear_model(5), False, "test data that it has never seen"),
        (linear_model(5, 3), True, "one output for each of the classes 0, 1, in that order, but it has 3"),
        (nn.Sequential(linear_model(5), nn.Tanh()), True, "no proof, since it uses tanh"),
        (KNeighborsClassifier().fit(np.asarray(blobs().x), blobs().y), True, "has no proof. Give"),
    ],
)
def test_an_own_model_that_cannot_serve_is_refused(model, has_test, message):
    with pytest.raises(ib.DataError, match=message):
        ib.loss_floor(with_test(blobs()) if has_test else blobs(), THREAT, ceiling_model=model)


def test_the_command_takes_a_model_file(cli, tmp_path):
    data = blobs(200).take(np.random.default_rng(0).permutation(400))
    np.savez(file := tmp_path / "data.npz", x=np.asarray(data.x), y=data.y)
    ib.train(data.take(slice(200)), THREAT, "linear", output=tmp_path / "model.pt")
    options = ["--norm", "linf", "--epsilon", "0.1", "--rows", "0:200", "--test-rows", "200:400", "--json"]
    shown = json.loads(cli("floor", file, *options, "--ceiling-model", tmp_path / "model.pt").stdout)
    assert shown["results"][0]["certified_model"]["model"] == "linear"
    assert shown["results"][0]["ceiling"]["value"] < 0.6


def test_soft_labels_say_when_they_are_hard(cli, tmp_path):
    x, y = np.array([[0.0], [1], [5], [6]]), [0, 0, 1, 1]
    np.savez(file := tmp_path / "data.npz", x=x, y=y)
    for epsilon, are_hard in ((1, True), (2, False)):
        training = ib.train(ib.Dataset(x, y), ib.Threat("l2", epsilon), method="soft", epochs=1)
        shown = cli("floor", file, "--epsilon", epsilon, "--soft-labels", tmp_path / "soft.csv", "--json")
        for notes in (training.notes, json.loads(shown.stdout)["notes"]):
            assert ("equal the hard ones" in " ".join(notes)) == are_hard
