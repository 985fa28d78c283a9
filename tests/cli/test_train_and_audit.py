import json

import numpy as np
import pytest
from oracles.attacks import blobs

QUICK = "--steps", 3, "--restarts", 1


@pytest.fixture
def trained(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = blobs(20, 3)
    np.savez("data.npz", x=np.asarray(data.x), y=data.y)
    np.savez("test.npz", x=np.asarray(data.x) + 0.1, y=data.y)
    options = "--classes", "0,2", "--norm", "linf", "--epsilon", "1/2", "--method", "soft", "--epochs", 3
    return cli("train", "data.npz", *options, "-o", "model.pt")


def test_train_says_that_its_objective_is_no_robust_loss(trained):
    assert trained.exit_code == 0
    assert "no robust loss" in " ".join(trained.stdout.split())


def test_audit_defaults_to_the_classes_and_threat_of_the_training(cli, trained):
    shown = json.loads(cli("audit", "model.pt", "data.npz", *QUICK, "--json").stdout)
    assert (shown["kind"], shown["unit"], shown["settings"]["classes"]) == ("audit", "nat", [0, 2])
    assert shown["settings"]["threat"]["norm"] == "linf"
    (result,) = shown["results"]
    assert result["epsilon"] == 0.5
    assert result["robust_cross_entropy"] >= result["floor"] > 0


def test_audit_tables_and_plots_many_budgets_on_train_and_test(cli, trained, tmp_path):
    options = "--epsilon", "0,0.2,1", "--test", "test.npz", "--plot", "audit.png", "--report", "audit.html"
    shown = cli("audit", "model.pt", "data.npz", *QUICK, *options)
    assert "Certified loss, test, epsilon 0.2" in shown.stdout
    # The conclusion is of epsilon 1, where the proof of a plain network says too little for an interval.
    assert "the proof is loose here" in shown.stdout
    assert "lies between" not in shown.stdout
    assert (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("more", "splits"), [((), ["test"]), (("--test", "data.npz"), ["test", "held-out"])])
def test_the_test_split_is_not_called_train(cli, trained, more, splits):
    data = np.load("data.npz")
    np.savez("both.npz", x_train=data["x"], y_train=data["y"], x_test=data["x"] + 0.1, y_test=data["y"])
    shown = json.loads(
        cli("audit", "model.pt", "both.npz", "--split", "test", *more, *QUICK, "--json").stdout
    )
    assert [result["split"] for result in shown["results"]] == splits
    assert shown["conclusion"].startswith("On the test points")


def test_another_norm_needs_its_own_budget(cli, trained):
    shown = cli("audit", "model.pt", "data.npz", "--norm", "l2")
    assert shown.exit_code == 1
    assert "--epsilon" in shown.stderr


def test_no_output_replaces_an_input(cli, trained, tmp_path):
    before = (tmp_path / "data.npz").read_bytes()
    assert cli("train", "data.npz", "--epsilon", 1, "-o", "data.npz").exit_code == 1
    assert (tmp_path / "data.npz").read_bytes() == before


def test_swapped_arguments_get_a_message(cli, trained):
    shown = cli("audit", "data.npz", "data.npz")
    assert shown.exit_code == 1
    assert "not an infobound network" in shown.stderr
