from typing import Any

import click

import infobound as ib
from infobound.cli.options.counts import COUNT, Several
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.leakage import models_option, takes_profiling
from infobound.cli.output import seed_option, shows_result


@click.command("curve")
@shows_result
@takes_data_and_test
@takes_profiling
@models_option("auto, pooled and lr1")
@click.option(
    "--sizes",
    type=Several(COUNT),
    metavar="N,N,...",
    help="Numbers of traces.  [default: 12, on a log scale]",
)
@click.option(
    "--repeats", type=click.IntRange(min=1), help="Random orders of the traces.  [default: 1 to 10]"
)
@click.option(
    "--gap",
    type=click.FloatRange(0, min_open=True),
    help="The TI - PI to reach, in bits.  [default: a tenth of the leak]",
)
@click.option(
    "--interval",
    type=click.FloatRange(0, min_open=True),
    help="The width to narrow the whole-trace interval to, in bits.  [default: about half]",
)
@click.option(
    "--ratio",
    type=click.FloatRange(1, min_open=True),
    help="Find the traces with which our attack needs at most this times the least traces.",
)
@seed_option
def command(data: Any, models: tuple[str, ...], **options: Any) -> Any:
    """Plot TI and PI against traces, and say how many are enough.

    \b
    infobound curve pilot.h5 --target "hw(sbox(plaintext[0] ^ key[0]))" --gap 0.005 --plot curve.png
    """
    return ib.learning_curve(data, models or None, **options)
