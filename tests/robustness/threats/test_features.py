"""Naming features, a table's text, boxes, and what is refused."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from oracles.attacks import linear_model
from sklearn.decomposition import PCA, FactorAnalysis

import infobound as ib

LN2 = math.log(2)
TABLE = pd.DataFrame(
    {"age": [30, 34, 50, 50], "income": [1000, 2000, 9000, 9000], "job": list("aabc"), "label": [0, 1, 0, 1]}
)
NUMBERS = TABLE.drop(columns="job")


def conflicts(data, *threat, **by_feature):
    return ib.loss_floor(data, ib.Threat(*threat, **by_feature)).conflicts


def test_text_is_held_fixed_and_the_conclusion_says_so():
    floor = ib.loss_floor(TABLE, ib.Threat("linf", 500))
    assert floor.conflicts == 1 and conflicts(NUMBERS, "linf", 500) == 2
    assert "with job fixed, no classifier" in floor.conclusion and floor.settings["fixed"] == ["job"]
    assert floor.classifier.predict(TABLE)[2:].tolist() == [0, 1]
    with pytest.raises(ib.DataError, match="no columns 'job'"):
        floor.classifier.predict(NUMBERS)


def test_a_table_with_text_gives_the_floor_of_classifiers_that_read_it(cli, tmp_path):
    table, proof = Path(__file__).with_name("mixed.csv"), tmp_path / "proof.npz"

    def floor(*more):
        shown = cli("floor", table, "--norm", "linf", "--epsilon", 500, "--json", *more)
        return round(json.loads(shown.stdout)["results"][0]["cross_entropy"], 3)

    assert floor("--certificate", proof) == floor("--ceiling") == 0.302
    assert floor("--x", "age,income,ratio") == 0.556
    assert "a classifier attains" in cli("verify", proof, table).stdout
    assert ib.loss_floor(pd.read_csv(table), ib.Threat("linf", 500)).cross_entropy == pytest.approx(
        0.302, abs=5e-4
    )


def test_a_model_is_held_to_the_floor_of_what_it_is_given():
    audit = ib.audit(linear_model(2), TABLE, ib.Threat("linf", 500))
    assert audit.score().floor == pytest.approx(LN2) and "leave out the text of job" in " ".join(audit.notes)


def test_a_column_that_names_the_rows_is_no_feature_unless_it_is_asked_for():
    table = pd.DataFrame(
        {"x": np.zeros(40), "name": [f"n{row}" for row in range(40)], "label": np.arange(40) % 2}
    )
    floor = ib.loss_floor(table, ib.Threat("l2", 1))
    assert floor.cross_entropy == pytest.approx(LN2) and "No value repeats in name" in floor.notes[0]
    held = ib.loss_floor(table, ib.Threat("l2", fixed="name"))
    assert held.cross_entropy == 0 and held.first_conflict is None
    assert "agree in name, so the floor is 0 at every budget" in held.conclusion
    assert conflicts(table[:2], "l2", 1) == 0  # A few rows may well all differ in a feature.


def test_verify_rejects_other_text_and_names_text_that_a_proof_ignores():
    floor = ib.loss_floor(TABLE, ib.Threat("linf", 500))
    with pytest.raises(ib.CertificateError):
        ib.verify(floor.certificate, TABLE.assign(job=list("adbc")))
    blind = ib.loss_floor(NUMBERS, ib.Threat("linf", 500))
    assert "do not see job" in ib.verify(blind.certificate, TABLE).notes[-1]


@pytest.mark.parametrize("fixed", ["age", ["age"], 0, "0", "0:1", range(1), [True, False], np.array([0])])
def test_the_ways_to_name_a_fixed_feature(fixed):
    assert conflicts(NUMBERS, "linf", 500, fixed=fixed) == 1


@pytest.mark.parametrize(
    "budgets",
    [
        "age=2, income=500",
        {"age": 2, 1: "1000/2"},
        [2, 500],
        np.array([[2.0], [500]]),
        pd.Series({"income": 500, "age": 2}),
    ],
)
def test_the_ways_to_give_each_feature_a_budget(budgets):
    threat = ib.Threat("linf", [0.999, 1], feature_budgets=budgets)
    assert ib.loss_floor(NUMBERS, threat).conflicts.tolist() == [1, 2]
    assert ib.Threat(**json.loads(json.dumps(threat.describe()))) == threat


@pytest.mark.parametrize(
    "box", ["age=18:90,income=0:", {"age": (18, 90)}, ([18, 0], [90, np.inf]), (0, [90, 1e4])]
)
def test_a_box_for_each_feature_must_hold_the_points_and_then_changes_nothing(box):
    threat = ib.Threat("linf", 500, box)
    assert ib.loss_floor(NUMBERS, threat).conflicts == 2
    assert ib.Threat(**json.loads(json.dumps(threat.describe(), allow_nan=False))) == threat
    with pytest.raises(ib.DataError, match=r"The feature age runs from 60 to 100 .* outside the box"):
        ib.loss_floor(NUMBERS.assign(age=NUMBERS.age * 2), threat)


@pytest.mark.parametrize(
    ("x", "scale", "box"),
    [
        (np.linspace(0, 1, 64).reshape(4, 4, 4) ** 0.5, None, (0, 1)),
        (np.arange(64).reshape(4, 16) / 255, None, (0, 1)),
        (np.arange(64, dtype=np.uint8).reshape(4, 4, 4), 1, (0, 255)),
        (np.linspace(-1, 1, 64).reshape(4, 4, 4), None, None),
        (np.linspace(0, 1, 64).reshape(4, 16) ** 0.5, None, None),
        ([[0.2], [0.4], [0.6], [1]], None, None),
    ],
)
def test_pixels_keep_their_box_in_any_unit(x, scale, box):
    assert ib.loss_floor(ib.Dataset(x, [0, 1, 0, 1], scale=scale), ib.Threat("l2", 1)).threat.box == box


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        ({"fixed": "agee"}, "no feature 'agee' .* nearest names are age"),
        ({"fixed": 2}, "features 0 to 1, so there is no 2"),
        ({"fixed": [-1]}, "a name or a position"),
        ({"fixed": 0.5}, "names, positions or a mask"),
        ({"fixed": [True, False, False]}, "3 entries, but a point has 2"),
        ({"feature_budgets": [1]}, "1 entries, but a point has 2"),
        ({"feature_budgets": "job=1"}, "holds text"),
        ({"feature_budgets": "age"}, "as in age=2"),
        ({"feature_budgets": "age=1,age=2"}, "named twice"),
        ({"feature_budgets": {"age": -1}}, "must be 0, or from"),
        ({"feature_budgets": [1, np.nan]}, "finite number"),
        ({"box": "age=90:18"}, "LOW at most HIGH"),
        ({"norm": "l0", "feature_budgets": "age=2"}, "l0 has no budget for each feature"),
        ({"norm": "l0", "epsilon": 0.1}, "counts the features"),
        ({"norm": "angle", "epsilon": 10}, "radians"),
    ],
)
def test_a_bad_threat_is_named(threat, message):
    with pytest.raises(ib.DataError, match=message):
        ib.loss_floor(TABLE, ib.Threat(**{"epsilon": 1} | threat))


def test_a_point_without_a_direction_is_named():
    with pytest.raises(ib.DataError, match=r"Row 1 .* all zero"):
        ib.loss_floor(ib.Dataset([[1, 2], [0, 0]], [0, 1]), ib.Threat("angle", 0.1))


@pytest.mark.parametrize(
    "threat",
    [
        ib.Threat("l0", 1),
        ib.Threat("angle", 1),
        ib.Threat("l2", 1, fixed=0),
        ib.Threat("l2", 1, feature_budgets=[1, 2]),
        ib.Threat("l2", 1, box={0: (0, 99)}),
    ],
    ids=repr,
)
def test_the_gaussian_floor_refuses_what_it_cannot_take(threat):
    with pytest.raises(ib.DataError, match="cannot take"):
        ib.gaussian_floor(ib.GaussianPair([1, 0]), threat)


def test_only_a_floor_takes_l0():
    data, threat = ib.Dataset(NUMBERS), ib.Threat("l0", 1)
    for job in (
        lambda: ib.train(data, threat),
        lambda: ib.audit(linear_model(2), data, threat),
        lambda: ib.loss_floor(data, threat, ceiling=True),
    ):
        with pytest.raises(ib.DataError, match="only floor and verify take it"):
            job()


def test_the_command_line(cli, tmp_path):
    path, proof = tmp_path / "points.npz", tmp_path / "proof.npz"
    np.savez(path, x=NUMBERS[["age", "income"]], y=NUMBERS.label)
    options = "--norm linf --epsilon 1 --feature-budgets 1=500 --fixed 0 --box 0=18:90"
    shown = cli("floor", path, *options.split(), "--certificate", proof, "--json")
    assert json.loads(shown.stdout)["results"][0]["conflicts"] == 1
    assert "Own budgets" in cli("verify", proof, path).stdout
    shown = cli("train", path, "--epsilon", 1, "-o", tmp_path / "model.pt", "--norm", "l0")
    assert shown.exit_code == 1 and "only floor and verify" in shown.stderr
    assert cli("floor", path, "--sizes", 1, "--repeats", 10**9).exit_code == 2
    with pytest.raises(ib.DataError, match="from 1 to 1,000"):
        ib.loss_floor(TABLE, ib.Threat(), sizes=[1], repeats=1001)


def test_the_forms_of_a_map(cli, tmp_path):
    from safetensors.torch import save_file

    data, layer = ib.Dataset([[0, 0, 0], [1, 5, 7]], [0, 1]), torch.nn.Linear(3, 1)
    layer.weight.data = torch.tensor([[2.0, 0, 0]])
    state = {"first.weight": layer.weight.data, "first.bias": layer.bias.data, "other": torch.ones(2, 3)}
    np.save(tmp_path / "map.npy", [[2], [0], [0]])
    (tmp_path / "map.csv").write_text("2,0,0\n4,0,0\n")
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    save_file(state, tmp_path / "model.safetensors")
    files = [
        f"{tmp_path}/{name}" for name in ("map.npy", "map.csv", "layer.pt", "model.safetensors:first.weight")
    ]
    for through in (layer, layer.weight, [2, 0, 0], *files):
        assert ib.loss_floor(data, ib.Threat("l2", [0.49, 0.5]), through=through).conflicts.tolist() == [0, 1]
    np.savez(tmp_path / "points.npz", x=data.x, y=data.y)
    shown = cli("floor", tmp_path / "points.npz", "--through", files[0], "--epsilon", 0.5, "--json")
    assert json.loads(shown.stdout)["settings"]["through"]["rank"] == 1
    for threat, through, message in [
        (ib.Threat("l2", 1), tmp_path / "model.safetensors", "Cannot tell which array"),
        (ib.Threat("l2", 1), np.ones((2, 4)), "Give outputs x 3"),
        (ib.Threat("l2", 1), [0, 0, 0], "all zero"),
        (ib.Threat("l2", 1), [0, np.nan, 0], "NaN"),
        (ib.Threat("l2", 1), object(), "matrix of numbers"),
        (ib.Threat("linf", 1), layer, "needs l2"),
        (ib.Threat("l2", 1, fixed=0), layer, "needs l2"),
        (ib.Threat("l2", 1, (0, 9)), layer, "no bound inside a box"),
    ]:
        with pytest.raises(ib.DataError, match=message):
            ib.loss_floor(data, threat, through=through)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_masks_and_boxes_with_names_are_matched_by_name(kind):
    assert conflicts(NUMBERS, "linf", 9000, fixed=kind({"income": False, "age": True})) == 1
    assert ib.Threat(fixed=kind({"income": False, "age": True})) == ib.Threat(fixed=["age"])
    assert conflicts(NUMBERS, "linf", 9000, (kind({"income": 1000, "age": 18}), 9000)) == 4
    with pytest.raises(ib.DataError, match="mask as booleans"):
        ib.Threat(fixed=np.array([0, 0, 1]))


def test_a_frame_keeps_apart_what_differs():
    frame = pd.DataFrame({"size": [0.5, 0.5], "label": [0, 1]})
    assert conflicts(frame.assign(cover=pd.Series(["None", None], dtype=object)), "linf", 1) == 0
    with pytest.raises(ib.DataError, match="'time' holds whole numbers too large"):
        ib.Dataset(frame.assign(time=[2**60, 2**60 + 1]))


def test_a_map_that_sees_more_than_its_rows_is_refused():
    x = np.random.default_rng(0).normal(size=(40, 9)) * np.arange(1, 10)
    data, threat = ib.Dataset(x, np.arange(40) % 2), ib.Threat("l2", 1)
    layers = torch.nn.Conv2d(1, 2, 3, padding=1), torch.nn.LayerNorm(9), torch.nn.Linear(2, 9)
    for holder in (*layers, FactorAnalysis(2).fit(x)):
        with pytest.raises(ib.DataError, match="does not see"):
            ib.loss_floor(data, threat, through=holder)
    pca = PCA(2, whiten=True).fit(x.astype(np.float32))
    projected = ib.loss_floor(ib.Dataset(x @ pca.components_.T, data.y), threat)
    assert ib.loss_floor(data, threat, through=pca).conflicts == projected.conflicts
