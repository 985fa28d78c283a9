"""What is written today has the keys of the samples that a release stored."""

import json
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import infobound as ib

STORED = Path(__file__).parents[1] / "stored"
COMMANDS = runpy.run_path(str(STORED / "write_samples.py"))["COMMANDS"]
SAMPLES = STORED / "0.2.0"


def keys(value):
    if isinstance(value, dict):
        # Which attacks ran, and what each found, is no part of the format.
        return {
            key: None if key in ("attacks", "worst_found_by") else keys(entry) for key, entry in value.items()
        }
    return list(map(keys, value)) if isinstance(value, list) else None


def covers(now, then):
    """Keys may be added, since a program that reads the old ones goes on working."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and covers(now[key], then[key]) for key in then)
    if isinstance(then, list | tuple):
        return len(now) == len(then) and all(map(covers, now, then))
    return now == then


def file_keys(path):
    if path.suffix == ".pt":
        record = torch.load(path, weights_only=True)
        return keys(record | {"about": json.loads(record["about"])})
    with np.load(path) as arrays:
        return list(arrays), keys(json.loads(arrays["header"].item()))


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    for name in ("points.npz", "edges.npy", "l2.npz", "network.pt"):
        shutil.copy(SAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("floor", "l2.npz"),
        ("floor_linf", "linf.npz"),
        ("floor_graph", "graph.npz"),
        ("train", "network.pt"),
        ("verify", None),
        ("gaussian", None),
        ("audit", None),
    ],
)
def test_results_certificates_and_networks(cli, inputs, name, file):
    now = json.loads(cli(*shlex.split(COMMANDS[name]), "--json").stdout)
    then = json.loads((SAMPLES / f"results/{name}.json").read_text())
    assert covers(keys([now["settings"], now["results"]]), keys([then["settings"], then["results"]]))
    assert file is None or covers(file_keys(Path(file)), file_keys(SAMPLES / file))


def test_subsamples_and_the_gaussian_export(tmp_path):
    floor = ib.loss_floor(ib.load(SAMPLES / "points.npz"), ib.Threat("l2", 1), order=2, sizes=[3])
    (draws,) = floor.to_dict()["results"][0]["subsamples"]
    assert list(draws) == ["size", "cross_entropy", "error_rate", "collision_probability"]
    ib.gaussian_floor(ib.GaussianPair([1]), ib.Threat("l2")).export(tmp_path / "best.npz")
    with np.load(tmp_path / "best.npz") as arrays:
        assert list(arrays) == ["format", "classes", "epsilon", "weights", "bias", "shift"]


def test_a_checkpoint_of_the_second_release_resumes(tmp_path):
    shutil.copy(Path(__file__).with_name("0.2.0.checkpoint"), tmp_path / "model.pt.checkpoint")
    arguments = ib.load(SAMPLES / "points.npz"), ib.Threat("l2", 0.2), "linear"
    with ib.computing(device="cpu"):
        resumed = ib.train(*arguments, method="clipped", epochs=4, output=tmp_path / "model.pt")
        whole = ib.train(*arguments, method="clipped", epochs=4, preset="plain")
    assert resumed.notes[-1] == "Resumed from the checkpoint at step 2."
    np.testing.assert_allclose(resumed.objective, whole.objective, atol=1e-5)
