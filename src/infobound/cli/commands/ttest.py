from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import takes_data
from infobound.cli.options.leakage import align_option, independent_option, samples_option
from infobound.cli.output import shows_result


@click.command("ttest")
@shows_result
@takes_data
@click.option(
    "--order", type=click.IntRange(1, 4), default=2, show_default=True, help="Test all orders up to this."
)
@click.option("--pairs", is_flag=True, help="Also test every pair of samples, as two shares need.")
@samples_option
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.99,
    show_default=True,
    help="That noise passes the corrected threshold nowhere.",
)
@align_option
@independent_option
def command(data: Any, **options: Any) -> Any:
    """Test whether two groups differ, such as fixed and random.

    The groups are the labels' two values, or else a plaintext that repeats and all others.

    \b
    infobound ttest traces.h5 --order 2 --plot t.png
    """
    return ib.ttest(data, **options)
