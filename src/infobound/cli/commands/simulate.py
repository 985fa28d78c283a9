"""infobound simulate"""

from pathlib import Path
from typing import Any

import click

import infobound as ib
from infobound.cli.files import OutputFile
from infobound.cli.options.counts import COUNT
from infobound.cli.output import seed_option, shows_result


@click.command("simulate")
@shows_result
@click.option(
    "-o", "--output", type=OutputFile(".h5", ".hdf5", ".npz"), required=True, help="The .h5 or .npz to write."
)
@click.option("--traces", type=COUNT, default=10_000, show_default=True, help="How many traces, such as 1e6.")
@click.option("--bits", type=int, default=8, show_default=True, help="Width of the secret.")
@click.option("--shares", type=int, default=1, show_default=True, help="Boolean shares; 1 is no masking.")
@click.option(
    "--snr", type=float, default=1.0, show_default=True, help="Variance of a weight over the noise's."
)
@click.option("--summed", is_flag=True, help="Add the weights of all shares in one sample.")
@click.option(
    "--noise-samples", type=COUNT, default=0, show_default=True, help="Samples of pure noise to add."
)
@click.option("--quantise", "--quantize", "quantise", type=int, metavar="BITS", help="Record ADC codes.")
@click.option("--aes", is_flag=True, help="The secret is sbox(plaintext ^ key), with a random key a trace.")
@click.option("--key", metavar="HEX", help="One AES key for all traces.")
@click.option("--byte", type=int, default=0, show_default=True, help="The AES byte that leaks.")
@click.option(
    "--label",
    type=click.Choice(["value", "hw"]),
    default="value",
    show_default=True,
    help="Label by the secret, or by its Hamming weight.",
)
@click.option(
    "--jitter", type=float, default=0.0, metavar="CHANCE", help="That a cycle of 4 samples takes 5."
)
@click.option("--delays", type=int, default=0, metavar="MOST", help="Idle samples before each leaking one.")
@click.option("--shuffled", is_flag=True, help="Handle 16 values in a random order, which `order` records.")
@seed_option
def command(output: Path, traces: int, seed: int, **device: Any) -> "ib.Result":
    """Write traces whose mutual information is known.

    Each share of a uniform secret leaks its Hamming weight in Gaussian noise.

    \b
    infobound simulate -o masked.h5 --traces 1e6 --shares 2 --snr 10
    infobound simulate -o aes.h5 --aes --noise-samples 999 --quantise 8
    """
    return ib.Simulation(**device).write(output, traces, seed)
