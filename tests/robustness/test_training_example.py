import argparse
import dataclasses
import runpy
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "robust_training.py"))


@pytest.mark.study
def test_every_method_is_trained_audited_tabled_and_drawn(test_data, tmp_path, capsys):
    quick = EXAMPLE["SCALES"]["quick"]
    scale = dataclasses.replace(
        quick, per_class=10, training=quick.training | {"epochs": 1}, audit=quick.audit | {"steps": 2}
    )
    options = argparse.Namespace(seed=0, out=tmp_path, threads=1, device="cpu", keep_models=False)
    runs = [run for name, run in EXAMPLE["planned_runs"](scale) if name == "methods"][:5]
    path = test_data / "cifar10" / "cats_and_horses.bin"
    records = [EXAMPLE["perform"]("run", run, scale, path, options) for run in runs]
    EXAMPLE["print_table"]("methods", records)
    EXAMPLE["draw"](records, "robust_cross_entropy", "floor", "Loss", tmp_path / "loss.png")
    table = capsys.readouterr().out
    assert all(f"| {method} |" in table for method in EXAMPLE["METHODS"])
    assert [file.name for file in tmp_path.iterdir()] == ["loss.png"]


def test_without_a_test_file_the_held_out_points_are_not_trained_on(test_data):
    data, per_class = EXAMPLE["load"](test_data / "cifar10" / "cats_and_horses.bin", 5000)
    trained = {row for label in (3, 7) for row in (data.y == label).nonzero()[0][:per_class]}
    assert (len(trained), len(data.test)) == (1600, 400)
    assert trained.isdisjoint(data.test.x.row_numbers)
