"""infobound train"""

from typing import Any

import click

import infobound as ib
from infobound.cli.files import OutputFile
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.model import given, input_shape_option
from infobound.cli.options.threat import takes_classes, takes_order, takes_threat
from infobound.cli.output import seed_option, shows_result
from infobound.robustness.training.recipe import ACTIVATIONS, ARCHITECTURES, METHODS, OPTIMIZERS, PRESETS

COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command("train")
@shows_result
@takes_threat
@takes_data_and_test
@takes_classes
@click.option("-o", "--output", type=OutputFile(), required=True, metavar="MODEL", help="The file to write.")
@click.option("--architecture", type=click.Choice(ARCHITECTURES), help="[default: cnn for images, else mlp]")
@click.option("--activation", type=click.Choice(ACTIVATIONS), help="[default: relu]")
@click.option("--pieces", type=COUNT, help="Of each class of max-affine.  [default: up to 64]")
@click.option("--method", type=click.Choice(METHODS), help="The labels, or TRADES.  [default: hard]")
@click.option("--beta", type=click.FloatRange(min=0), help="TRADES' weight on robustness.  [default: 6]")
@click.option(
    "--preset", type=click.Choice(list(PRESETS)), help="Bhagoji et al.'s, or 10-step PGD. Options override."
)
@click.option("--epochs", type=COUNT, help="[default: 80; down to 20 for many points]")
@click.option("--batch-size", type=COUNT, help="[default: 128]")
@click.option(
    "--optimizer", type=click.Choice(OPTIMIZERS), help="[default: adam; certified models have solvers]"
)
@click.option("--learning-rate", type=POSITIVE, help="[default: 0.003 for mlp and cnn; 0.01 for sgd]")
@click.option("--weight-decay", type=click.FloatRange(min=0), help="[default: 0]")
@click.option("--attack-steps", type=COUNT, help="Steps of the inner attack.  [default: 2]")
@click.option("--step-size", type=POSITIVE, help="Their length.  [default: 0.6 epsilon]")
@click.option(
    "--persistent/--fresh", default=None, help="Keep each point's attack between epochs.  [default: keep]"
)
@click.option(
    "--ramp",
    type=click.FloatRange(0, 1, max_open=True),
    help="The share of the run in which the budget grows.  [default: 0.3]",
)
@click.option(
    "--rescale/--no-rescale", default=None, help="Never end worse than a constant.  [default: rescale]"
)
@click.option("--mixed-precision/--full-precision", default=True, help="bfloat16 for convolutions on a GPU.")
@click.option(
    "--checkpoint-every",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="[default: 1, or more if writing is slow]",
)
@input_shape_option
@takes_order
@seed_option
def command(data: Any, threat: Any, **options: Any) -> Any:
    """Train a robust classifier.

    A run that is killed resumes from MODEL.checkpoint when the same command is given again.

    \b
    infobound train mnist --classes 3,7 --epsilon 3 --method clipped -o model.pt
    """
    return ib.train(data, threat, **given(options))
