import json

import numpy as np
from oracles.theory import close_to

import infobound as ib


def test_the_file_and_its_information(cli, tmp_path):
    path = tmp_path / "masked.h5"
    run = cli("simulate", "-o", path, "--traces", "1e3", "--shares", 2, "--snr", 10, "--seed", 7, "--json")
    (result,) = json.loads(run.stdout)["results"]
    assert (result["mi"]["value"], result["mi"]["guarantee"]) == (close_to(0.196885149347), "exact")
    expected = ib.Simulation(shares=2, snr=10).sample(1000, seed=7)
    np.testing.assert_array_equal(ib.load(path).x.read(), expected.x.read())


def test_the_key_stays_out_of_the_result(cli, tmp_path):
    key = "2b7e151628aed2a6abf7158809cf4f3c"
    run = cli("simulate", "-o", tmp_path / "aes.npz", "--traces", 10, "--key", key, "--quantise", 8, "--json")
    assert key not in run.stdout + run.stderr
    assert bytes(ib.load(tmp_path / "aes.npz").fields["key"][0]).hex() == key


def test_bad_options_write_nothing(cli, tmp_path):
    assert cli("simulate", "-o", tmp_path / "traces.txt").exit_code == 2
    assert cli("simulate", "-o", tmp_path / "traces.h5", "--traces", 0).exit_code == 1
    assert "decibels" in cli("simulate", "-o", tmp_path / "traces.h5", "--snr", -3).stderr
    assert not list(tmp_path.iterdir())
