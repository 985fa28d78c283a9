"""What a release stored opens, whole, in every later one. Each folder here holds one release's samples."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import infobound as ib

HERE = Path(__file__).parent
FIRST, SECOND = HERE / "0.1.0", HERE / "0.2.0"


def samples(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=[path.relative_to(HERE).as_posix() for path in paths])


def model_file(path):
    """All that a model's file holds, whatever the order of its entries and arrays."""

    def resolved(entry):
        return (str(file[entry["array"]].dtype), file[entry["array"]].tolist()) if "array" in entry else entry

    with np.load(path) as file:
        return json.loads(str(file["description"]), object_hook=resolved)


@samples("models/*.npz")
def test_a_model_predicts_as_it_did_and_saves_whole(path, tmp_path):
    model = ib.load_model(path)
    expected = json.loads(path.with_name("posteriors.json").read_text())[path.stem]
    np.testing.assert_allclose(
        model.predict_proba(np.resize([0.5, -0.25], (1, model.n_features_in_)))[0], expected, rtol=1e-6
    )
    model.save(tmp_path / "again.npz")
    assert model_file(tmp_path / "again.npz") == model_file(path)


@samples("results/*.json")
def test_a_result_shows_as_it_did_and_saves_whole(path, tmp_path):
    stored, result = json.loads(path.read_text()), ib.load_result(path)
    assert (result.kind, result.records()) == (stored["kind"], stored["results"])
    assert result.conclusion == stored["conclusion"]
    assert stored["view"]["title"] in repr(result)
    assert len(result.view().charts) == len(stored["view"]["charts"])
    result.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == stored


@pytest.mark.parametrize(
    ("name", "result"),
    [("l2", "floor"), ("linf", "floor_linf"), ("l1", "floor_l1"), ("graph", "floor_graph")],
)
def test_a_certificate_proves_what_it_did(name, result):
    graph = SECOND / "edges.npy" if name == "graph" else None
    checked = ib.verify(SECOND / f"{name}.npz", ib.load(SECOND / "points.npz"), graph=graph)
    floors = ib.load_result(SECOND / f"results/{result}.json").records()
    for figure in "cross_entropy", "error_rate":
        assert [row[figure] for row in checked.records()] == pytest.approx([row[figure] for row in floors])


def test_a_certificate_of_the_first_release_verifies():
    data = ib.Dataset([[0, 0], [3, 4], [-3, 4], [0, -5], [40, 40]], [0, 1, 1, 1, 0])
    (record,) = ib.verify(FIRST / "certificate.npz", data).records()
    assert record["cross_entropy"] == pytest.approx(0.8 * 0.562335144619) and record["attained"]


def test_a_network_predicts_as_it_did():
    first, second = (ib.load_network(folder / "network.pt") for folder in (FIRST, SECOND))
    np.testing.assert_allclose(first(torch.tensor([[3.0, 5.0]])).detach(), [[5.5, 10.5]])
    x = torch.tensor(np.load(SECOND / "points.npz")["x"]).float()
    np.testing.assert_allclose(second(x).detach(), np.load(SECOND / "network_logits.npy"), atol=1e-6)
    assert (first.classes, second.classes) == ((3, 7), (0, 1, 2))


def test_a_network_remembers_its_threat(cli):
    shown = cli(
        "audit", SECOND / "network.pt", SECOND / "points.npz", "--attack", "pgd", "--steps", 5, "--json"
    )
    (now,), (then,) = (
        json.loads(shown.stdout)["results"],
        ib.load_result(SECOND / "results/audit.json").records(),
    )
    assert now["epsilon"] == 0.2
    assert now["robust_cross_entropy"] == pytest.approx(then["robust_cross_entropy"], abs=1e-5)


def test_soft_labels_are_written_as_they_were(tmp_path):
    """Users' own programs read these files, so their layout is the format."""
    points = ib.load(SECOND / "points.npz")
    ib.loss_floor(points, ib.Threat("l2", 0.7)).soft_labels.save(tmp_path / "labels.npz")
    with np.load(tmp_path / "labels.npz") as now, np.load(SECOND / "soft_labels.npz") as then:
        assert {name: now[name].dtype for name in now} == {name: then[name].dtype for name in then}
        for name in then:
            np.testing.assert_allclose(now[name], then[name], atol=1e-4)
    ib.loss_floor(points, ib.Threat("l1", 1)).soft_labels.save(tmp_path / "labels.csv")
    now, then = (
        path.read_text().splitlines() for path in (tmp_path / "labels.csv", SECOND / "soft_labels.csv")
    )
    assert now[0] == then[0]
    np.testing.assert_allclose(*(np.loadtxt(lines[1:], delimiter=",") for lines in (now, then)), atol=1e-4)


@samples("traces.*")
def test_a_simulation_loads_with_its_fields_and_its_description(path):
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            described = json.loads(archive.comment)
    else:
        with h5py.File(path) as file:
            described = json.loads(file.attrs["simulation"])
    device = ib.Simulation(
        **{
            name: described[name]
            for name in ib.Simulation.__dataclass_fields__.keys() & described.keys() - {"key"}
        }
    )
    data = ib.load(path)
    assert (described["format"], described["rows"]) == (1, len(data))
    assert described["mi"]["value"] == pytest.approx(device.mutual_information())
    np.testing.assert_array_equal(data.evaluate(device.expression)[0].values, data.y)


@pytest.mark.parametrize(("name", "result"), [("f", "floor_fixed"), ("angle", "floor_angle")])
def test_a_certificate_of_format_2_proves_what_it_did(name, result):
    folder = HERE / "0.3.0"
    checked = ib.verify(folder / f"{name}.npz", ib.load(folder / "points.npz")).records()
    floors = ib.load_result(folder / f"results/{result}.json").records()
    assert [row["cross_entropy"] for row in checked] == pytest.approx(
        [row["cross_entropy"] for row in floors]
    )


@samples("share_wise/*.npz")
def test_a_share_wise_model_predicts_as_it_did(path):
    expected = json.loads(path.with_name("posteriors.json").read_text())[path.stem]
    np.testing.assert_allclose(ib.load_model(path).predict_proba([[0.5, -0.25]])[0], expected, rtol=1e-6)
