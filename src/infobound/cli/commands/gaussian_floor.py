"""infobound gaussian-floor"""

from pathlib import Path
from typing import Any

import click

import infobound as ib
from infobound.cli.files import OutputFile
from infobound.cli.options.data import data_options, load_from_options
from infobound.cli.options.threat import takes_classes, takes_plain_threat
from infobound.cli.output import shows_result

PARAMETERS = ("mean", "other_mean", "covariance", "probability")


@click.command("gaussian-floor")
@shows_result
@data_options(required=False)
@click.option("--mean", metavar="1,0|FILE", help="The mean of one class, in place of DATA.")
@click.option("--other-mean", metavar="-1,0|FILE", help="The mean of the other.  [default: minus --mean]")
@click.option(
    "--covariance",
    metavar="'1,0.3;0.3,2'|FILE",
    help="A matrix, a variance for each dimension, or one for all.  [default: 1]",
)
@click.option("--probability", type=float, metavar="P", help="Of the class at --mean.  [default: 0.5]")
@takes_plain_threat
@takes_classes
@click.option("--diagonal", is_flag=True, help="Fit only the variances of DATA.")
@click.option(
    "--shrinkage",
    type=float,
    default=0.0,
    help="Move the fitted covariance towards its mean variance: 0 to 1.",
)
@click.option(
    "-o", "--output", type=OutputFile(".npz"), help="Save the best classifiers and the worst shifts."
)
def command(output: Path | None, **options: Any) -> "ib.GaussianFloor":
    """Find the least robust loss on two Gaussian classes, from parameters or fitted to DATA.

    \b
    infobound gaussian-floor --mean 1,0.5 --covariance "1,0.3;0.3,2" --norm linf
    infobound gaussian-floor mnist --classes 3,7 --epsilon 1,2 --shrinkage 0.1
    """
    given = {name: value for name in PARAMETERS if (value := options.pop(name)) is not None}
    if options["paths"] and given:
        raise click.UsageError(f"Give either DATA or --{next(iter(given)).replace('_', '-')}, not both.")
    if not options["paths"] and "mean" not in given:
        raise click.UsageError("Give DATA to fit the classes to, or their parameters with --mean.")
    data = load_from_options(options)
    floor = ib.gaussian_floor(ib.GaussianPair(**given) if data is None else data, **options)
    if output:
        floor.export(output)
    return floor
