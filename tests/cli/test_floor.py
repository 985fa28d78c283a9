import json

import numpy as np
import pytest
from oracles import floor as oracle

import infobound as ib


@pytest.fixture
def points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = oracle.clouds(0, count=40, classes=3, spread=0.6)
    np.savez("points.npz", x=x, y=y)
    return ib.Dataset(x, y)


def test_the_headline_floor(cli, fashion_mnist):
    result = cli("floor", fashion_mnist, "--classes", "3,7", "--per-class", 5000, "--epsilon", 5)
    assert result.exit_code == 0
    assert all(figure in result.stdout for figure in ("3,503,695", "0.4010590838", "1,968", "nat"))


def test_json_has_the_fixed_keys(cli, points):
    result = cli(
        "floor", "points.npz", "--classes", "0,2", "--norm", "linf", "--epsilon", "1,128/255", "--json"
    )
    output, expected = (
        json.loads(result.stdout),
        ib.loss_floor(points, ib.Threat("linf", 128 / 255), classes=(0, 2)),
    )
    assert (output["format"], output["kind"], output["unit"]) == (1, "floor", "nat")
    assert output["settings"]["epsilon"] == ["128/255", "1"]
    first = output["results"][0]
    assert (first["epsilon"], first["guarantee"], first["order"]) == (128 / 255, "exact", 2)
    assert [first[name] for name in ("conflicts", "cross_entropy", "error_rate")] == [
        expected.conflicts,
        expected.cross_entropy,
        expected.error_rate,
    ]
    assert first["certificate"]["gap"] < 1e-12 and first["robust_pi"]["level"] == 0.95


def test_a_sweep_writes_its_files_and_verifies(cli, points, tmp_path):
    outputs = ("--certificate", "proof.npz", "--report", "page.html", "--csv", "table.csv")
    assert (
        cli("floor", "points.npz", "--order", 2, "--sizes", "5,10", "--repeats", 2, *outputs).exit_code == 0
    )
    assert "One-against-one" in (tmp_path / "page.html").read_text()
    checked = cli("verify", "proof.npz", "points.npz")
    assert checked.exit_code == 0 and "The certificate holds" in checked.stdout
    np.savez("other.npz", x=np.asarray(points.x) * 2, y=points.y)
    rejected = cli("verify", "proof.npz", "other.npz")
    assert rejected.exit_code == 1 and "rejected" in rejected.stderr and not rejected.stdout


def test_weights_and_soft_labels(cli, points):
    weights = np.arange(len(points)) % 4
    np.save("w.npy", weights)
    result = cli(
        "floor",
        "points.npz",
        "--epsilon",
        0.5,
        "--order",
        2,
        "--weights",
        "w.npy",
        "--soft-labels",
        "soft.npz",
    )
    expected = ib.loss_floor(points, ib.Threat("l2", 0.5), order=2, weights=weights).soft_labels
    assert result.exit_code == 0
    with np.load("soft.npz") as saved:
        np.testing.assert_array_equal(saved["rows"], expected.rows)
        np.testing.assert_array_equal(saved["clipped"], expected.clipped)


def test_a_users_graph(cli, points, tmp_path):
    (tmp_path / "edges.csv").write_text("u,v\n0,1\n0,2\n0,3\n1,0\n")
    (tmp_path / "labels.csv").write_text("label\n0\n1\n1\n1\n")
    graph = ("--graph", "edges.csv", "--labels", "labels.csv")
    result = cli("floor", *graph, "--certificate", "proof.npz", "--plot", "q.png")
    assert result.exit_code == 0 and "0.5623351446" in result.stdout
    assert "attains" in cli("verify", "proof.npz", *graph).stdout
    assert cli("floor", "points.npz", "--graph", "edges.csv").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("points.npz --epsilon -1", 1, "--epsilon"),
        ("points.npz --epsilon 1 --per-class 500", 1, "fewer than the 500"),
        ("points.npz --epsilon 1 --classes 0,8", 1, "no class 8"),
        ("points.npz --epsilon 1 --box 0,1", 1, "outside the box"),
        ("points.npz --epsilon 1 --certificate points.npz", 1, "also an input"),
        ("points.npz --epsilon 1,2 --soft-labels soft.csv", 2, "one --epsilon"),
        ("points.npz --sizes many", 2, "not a whole number"),
        ("points.npz --labels labels.csv", 2, "--y"),
        ("--graph edges.csv --epsilon 1", 2, "does not apply"),
        ("--epsilon 1", 2, "Give DATA"),
    ],
)
def test_mistakes_get_one_message(cli, points, arguments, code, message):
    result = cli("floor", *arguments.split())
    assert (result.exit_code, result.stdout) == (code, "") and message in result.stderr
