import dataclasses
from importlib import resources
from typing import Any

import click

import infobound as ib
from infobound.cli.output import seed_option, shows_result


def _leakage(seed: int) -> Any:
    simulation = ib.Simulation(snr=0.5, noise_samples=199, aes=True, label="hw")
    truth = simulation.mutual_information()
    bounds = ib.information_bounds(simulation.sample(10_000, seed), mutual_information=truth, seed=seed)
    return _introduced(
        bounds, f"These are simulated AES traces, whose true mutual information is {truth:.5f} bit."
    )


def _floor() -> Any:
    with resources.as_file(
        resources.files("infobound.cli") / "demo_data" / "dresses_and_sneakers.npz"
    ) as path:
        images = ib.load(path, scale=255).replace(files=())  # Where it is installed says nothing to a reader.
        floor = ib.loss_floor(images, ib.Threat("l2", [3, 4, 5, 6]))
    return _introduced(floor, "These are 500 dresses and 500 sneakers from Fashion-MNIST (Zalando).")


def _introduced(result: Any, note: str) -> Any:
    return dataclasses.replace(result, notes=(note, *result.notes))


@click.command("demo")
@shows_result
@seed_option
def command(seed: int) -> list[Any]:
    """Run both jobs on embedded data.

    The first run compiles the kernels, which takes a while. Later runs reuse them.
    """
    return [_leakage(seed), _floor()]
