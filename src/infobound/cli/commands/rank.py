from typing import Any

import click

import infobound as ib
from infobound.cli.options.counts import COUNT
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.leakage import (
    models_option,
    posteriors_option,
    predictions_option,
    takes_profiling,
)
from infobound.cli.output import seed_option, shows_result


@click.command("rank")
@shows_result
@takes_data_and_test
@takes_profiling
@models_option("auto")
@predictions_option
@posteriors_option
@click.option("--max-traces", type=COUNT, help="The longest attack.  [default: all attack traces]")
@click.option(
    "--experiments", type=click.IntRange(min=1), default=200, show_default=True, help="Attacks to run."
)
@click.option(
    "--success",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    show_default=True,
    help="The success rate to count traces for.",
)
@seed_option
def command(data: Any, models: tuple[str, ...], **options: Any) -> Any:
    """Measure the key's rank against attack traces.

    \b
    infobound rank profiling.h5 --test attack.h5 --target "sbox(plaintext ^ key)"
    """
    return ib.key_rank(data, models or None, **options)
