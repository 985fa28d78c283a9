from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.leakage import (
    models_option,
    posteriors_option,
    predictions_option,
    takes_profiling,
)
from infobound.cli.output import seed_option, shows_result


@click.command("bounds")
@shows_result
@takes_data_and_test
@takes_profiling
@models_option("auto, pooled and lr1")
@click.option(
    "--folds", type=click.IntRange(2, 100), help="Folds, without test traces.  [default: 5, or leave-one-out]"
)
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.95,
    show_default=True,
    help="Of the intervals.",
)
@click.option("--effective/--no-effective", default=True, help="Show the effective PI.  [default: on]")
@click.option("--hi", "hypothetical", is_flag=True, help="Show the HI of templates, which is no bound.")
@click.option(
    "--finite-sample", is_flag=True, help="A wider lower limit that holds for any number of test traces."
)
@click.option(
    "--mi",
    "mutual_information",
    type=click.FloatRange(0, 16),
    metavar="BITS",
    help="The true MI, to show the regret.",
)
@predictions_option
@posteriors_option
@seed_option
def command(data: Any, models: tuple[str, ...], **options: Any) -> Any:
    """Bound how much the traces leak: PI, TI and their limits.

    \b
    infobound bounds traces.h5 --target "hw(sbox(plaintext[0] ^ key[0]))"
    """
    return ib.information_bounds(data, models or None, **options)
