import click
import numpy as np
import pytest
from click.testing import CliRunner

from infobound.cli.options.data import data_options, load_from_options, takes_data_and_test


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.ones((8, 3)))
    np.save("b=1.npy", np.arange(8))


def test_the_command_gets_both_datasets():
    @click.command()
    @takes_data_and_test
    def command(data, test):
        click.echo(f"{data.y.tolist()} {test.y.tolist()} {data.scale}")

    arguments = (
        "a.npy --field p=b=1.npy --field k=01 --target p^k --target p --rows :2 --test-rows 7: --scale 2"
    )
    assert CliRunner().invoke(command, arguments.split()).stdout == "[[1, 0], [0, 1]] [[6, 7]] 2.0\n"


def test_optional_data():
    @click.command()
    @data_options(required=False)
    def command(**options):
        click.echo(f"{load_from_options(options)} {options}")

    assert CliRunner().invoke(command, []).stdout == "None {}\n"
    assert "--rows needs DATA" in CliRunner().invoke(command, ["--rows", ":2"]).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("missing.h5", 1, "no file or folder missing.h5"),
        ("a.npy --rows 5", 1, "A:B"),
        ("", 2, "DATA"),
        ("a.npy --field key", 2, "NAME=FILE"),
        ("a.npy --field k=00 --field k=01", 2, "twice"),
    ],
)
def test_exit_codes(cli, arguments, code, message):
    run = cli("inspect", *arguments.split())
    assert (run.exit_code, run.stdout) == (code, "")
    assert message in run.stderr
