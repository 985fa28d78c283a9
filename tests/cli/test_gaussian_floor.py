import json

import numpy as np
import pytest
from oracles.theory import close_to

import infobound as ib

PAIR = ("--mean", "1,-0.5,0.25", "--covariance", "1,0.3,0;0.3,2,-0.4;0,-0.4,0.5")


def test_parameters(cli, tmp_path):
    options = ("--norm", "linf", "--epsilon", "0.3,0.7", "-o", tmp_path / "best.npz", "--json")
    answer = json.loads(cli("gaussian-floor", *PAIR, *options).stdout)
    assert (answer["kind"], answer["unit"]) == ("gaussian-floor", "nat")
    assert [row["cross_entropy"] for row in answer["results"]] == close_to([0.467202164887, 0.650062298984])
    assert {row["guarantee"] for row in answer["results"]} == {"exact"}
    with np.load(tmp_path / "best.npz") as saved:
        assert saved["shift"][1] == pytest.approx([0.7, -0.59, 0.25])
        assert saved["weights"][1] == pytest.approx([0.6, 0, 0], abs=1e-9)


def test_a_fit_is_called_an_estimate(cli, tmp_path):
    data = ib.GaussianPair([1, 0]).sample(500)
    np.savez(tmp_path / "points.npz", x=data.x.read(), y=data.y)
    run = cli("gaussian-floor", tmp_path / "points.npz", "--report", tmp_path / "floor.html")
    assert run.exit_code == 0
    assert "no bound on the data" in run.stdout
    assert "exact" not in run.stdout


def test_the_output_never_replaces_a_parameter_file(cli, tmp_path):
    path = tmp_path / "mean.csv"
    path.write_text("1\n0\n")
    assert cli("gaussian-floor", "--mean", path).exit_code == 0
    assert cli("gaussian-floor", "--mean", path, "--csv", path).exit_code == 1
    assert path.read_text() == "1\n0\n"


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ((), 2, "--mean"),
        (("points.npz", *PAIR), 2, "not both"),
        ((*PAIR, "--epsilon", -1), 1, "negative"),
        ((*PAIR, "--other-mean", "0,0"), 1, "3 values"),
    ],
)
def test_bad_options(cli, options, code, cause):
    run = cli("gaussian-floor", *options)
    assert run.exit_code == code
    assert cause in run.stderr
