"""What a run with the default settings returns, and what it says."""

import numpy as np
import pytest
import torch
from oracles.attacks import blobs, linear_model
from torch import nn

import infobound as ib
from infobound.runtime.progress import listening

QUICK = {"attacks": "pgd", "steps": 48}


def test_linear_is_solved_exactly_on_fashion_mnist(fashion_mnist):
    data = ib.load(fashion_mnist)
    training = ib.train(data, ib.Threat("l2", 4), "linear", classes=(3, 7), per_class=200, epochs=2)
    score = ib.audit(training, data).score()
    assert (
        score.robust_cross_entropy == pytest.approx(training.loss, abs=1e-5) == pytest.approx(0.507, abs=5e-4)
    )
    assert "no use for: epochs" in training.notes[-1] and "Under any attack" in training.conclusion


@pytest.mark.study
def test_the_default_beats_a_constant_where_plain_pgd_does_not(fashion_mnist):
    data = ib.load(fashion_mnist, split="train").take(slice(1100))
    chosen = {"threat": ib.Threat("l2", 2.5), "architecture": "mlp", "classes": (5, 7), "per_class": 100}
    default, plain = (
        ib.audit(ib.train(data, preset=preset, **chosen), data, **QUICK).score() for preset in (None, "plain")
    )
    assert default.robust_cross_entropy < 0.65 < plain.robust_cross_entropy


@pytest.mark.parametrize("method", ["hard", "soft"])
def test_it_says_when_no_linear_model_can_beat_a_constant(method):
    x = np.random.default_rng(0).normal(size=(200, 2))
    training = ib.train(
        ib.Dataset(x, x[:, 0] * x[:, 1] > 0), ib.Threat("l2", 0.2), "linear", method=method, epochs=5
    )
    assert training.hopeless and training.conclusion.startswith("No linear model can beat a constant")


@pytest.mark.parametrize("seed", range(8))
def test_no_model_is_worse_than_a_constant_under_the_audit(seed):
    random = np.random.default_rng(seed)
    classes, norm = 2 + seed % 2, ("l2", "linf", "l1")[seed % 3]
    data = blobs(30, classes, seed=seed).take(slice(15, None))
    threat = ib.Threat(norm, round(random.uniform(0.7, 2.5), 2))
    architecture = [
        "mlp",
        "max-affine",
        "linear",
        nn.Sequential(linear_model(5, 9, 3), nn.ReLU(), linear_model(9, classes)),
    ][seed // 2]
    training = ib.train(data, threat, architecture, epochs=int(random.integers(1, 12)))
    score = ib.audit(training, data, queries=50).score()
    assert score.robust_cross_entropy <= score.constant_cross_entropy + 1e-6


def test_a_constant_is_returned_in_the_open_and_the_papers_recipe_is_left_alone(tmp_path):
    data, threat = blobs().take(slice(20, None)), ib.Threat("l2", 10)
    training = ib.train(data, threat, epochs=3, output=tmp_path / "model.pt")
    assert training.gain == 0 and "nothing better than a constant" in training.conclusion
    answers = ib.load_network(tmp_path / "model.pt")(torch.randn(4, 5)).softmax(1).detach()
    np.testing.assert_allclose(answers, [[1 / 3, 2 / 3]] * 4, rtol=1e-6)
    paper = ib.train(data, threat, "mlp", preset="paper", epochs=1)
    assert paper.gain == 1 and "worse than a constant" in paper.conclusion
    assert (paper.settings["attack_steps"], paper.settings["persistent"], paper.settings["ramp"]) == (
        40,
        False,
        0,
    )


@pytest.mark.parametrize("architecture", ["mlp", "max-affine"])
def test_the_held_out_loss_shows_while_it_trains_and_changes_nothing(architecture):
    everything, threat, shown = blobs(140), ib.Threat("l2", 0.5), []
    data, test = (
        everything.take(np.flatnonzero((np.arange(280) % 140 < 40) == side)) for side in (True, False)
    )

    def listener(steps, label, total):
        for step in steps:
            yield step
            shown.append(getattr(steps, "status", ""))

    with listening(listener):
        training = ib.train(data, threat, architecture, test=test, epochs=10)
    assert list(training.held_out) == [2, 4, 6, 8, 10] and f"{training.held_out[4]:.3f}" in " ".join(shown)
    audited = ib.audit(training, test, **QUICK).score().robust_cross_entropy
    assert training.held_out_loss == pytest.approx(audited, rel=0.02)
    alone = ib.train(data, threat, architecture, epochs=10)
    torch.testing.assert_close(alone.network.state_dict(), training.network.state_dict(), rtol=0, atol=0)
    assert alone.held_out_loss is None and "No points were held out" in alone.conclusion


def test_a_max_affine_file_keeps_its_certificate(cli, tmp_path):
    data = blobs(classes=3)
    np.savez(tmp_path / "data.npz", x=np.asarray(data.x), y=data.y)
    options = "--epsilon", 0.3, "--architecture", "max-affine", "--pieces", 3, "-o", tmp_path / "model.pt"
    assert "Under any attack" in cli("train", tmp_path / "data.npz", *options).stdout
    certified = ib.audit(tmp_path / "model.pt", data, **QUICK).score().certified_cross_entropy
    assert certified == pytest.approx(
        ib.train(data, ib.Threat("l2", 0.3), "max-affine", pieces=3).loss, rel=1e-5
    )


def test_a_bad_row_that_was_not_asked_for_stops_nothing():
    x = np.array(blobs().x)
    x[-1] = np.nan
    training = ib.train(ib.Dataset(x, blobs().y), ib.Threat("l2", 0.2), "linear", per_class=20)
    assert training.loss < np.log(2) and "No points were held out" in training.notes[-1]


def test_a_linear_model_of_many_classes_does_not_exploit_its_inner_attack():
    data, threat = blobs(30, 4, spread=2), ib.Threat("l2", 0.5)
    solved, descended = (
        ib.train(data, threat, "linear", **more) for more in ({}, {"optimizer": "adam", "epochs": 200})
    )
    audited = ib.audit(solved, data).score().robust_cross_entropy
    assert audited == pytest.approx(solved.loss, abs=1e-4) == pytest.approx(solved.objective[-1], abs=1e-3)
    assert audited < descended.loss
