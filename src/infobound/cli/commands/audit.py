"""infobound audit"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import infobound as ib
from infobound.cli.files import OutputFile
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.model import given, input_shape_option
from infobound.cli.options.threat import takes_classes, takes_order, takes_threat
from infobound.cli.output import seed_option, shows_result
from infobound.robustness.audit.effort import ATTACKS

COUNT = click.IntRange(min=1)
PARTS = ("norm", "box", "fixed", "feature_budgets")


def _as_trained(threat: Any, trained: Any) -> Any:
    """Whatever the command line leaves open comes from the threat that the network was trained against."""
    source = click.get_current_context().get_parameter_source
    left_open = [name for name in PARTS if source(name) is ParameterSource.DEFAULT]
    left_open += ["feature_boxes"] * ("box" in left_open)
    merged = threat.replace(**{name: getattr(trained, name) for name in left_open})
    merged.norm.check_budgets(threat.budgets)
    return merged if threat.budgets or merged.norm != trained.norm else merged.at(trained.budgets)


@click.command("audit")
@click.argument("model", type=click.Path())
@shows_result
@takes_threat
@takes_data_and_test
@takes_classes
@click.option(
    "--attack", "attacks", type=click.Choice(ATTACKS), multiple=True, help="[default: all that suit]"
)
@click.option("--steps", type=COUNT, help="Steps of each gradient attack.  [default: 100]")
@click.option("--restarts", type=COUNT, help="Starting points of PGD.  [default: 2]")
@click.option("--queries", type=COUNT, help="Queries of a search by scores, for each point.  [default: 5000]")
@click.option("--batch-size", type=COUNT, help="Points attacked at once.  [default: 512]")
@click.option(
    "--thorough",
    is_flag=True,
    help="Run the costly attacks and bounds on every point, not only while they pay.",
)
@click.option("--save-points", type=OutputFile(".npz"), help="Save the adversarial points and their losses.")
@click.option("--weights", metavar="FILE", help="A state dict or a safetensors file, for a factory.")
@click.option(
    "--mean", metavar="0.485,0.456,0.406", help="Subtracted from x / scale before the model sees it."
)
@click.option("--std", metavar="0.229,0.224,0.225", help="What that is then divided by.")
@click.option(
    "--model-classes",
    metavar="7,3|cat=281,dog=207",
    help="The class of each output, or the output of each class.  [default: in sorted order]",
)
@input_shape_option
@takes_order
@seed_option
def command(
    model: str, data: Any, threat: Any, weights: str | None, save_points: Path | None, **options: Any
) -> Any:
    """Set a model's robust loss beside the floor.

    MODEL is a file from `infobound train` or torch.export.save, or package.module:factory, which runs that
    code to build it. For a file from `train`, the classes and the threat default to those of its training.

    \b
    infobound audit model.pt mnist --per-class 500 --epsilon 3,4
    infobound audit nets:small images --weights small.safetensors --mean 0.5 --std 0.25 --epsilon 1
    """
    from infobound.robustness.audit.job import trained_threat
    from infobound.robustness.certified.opening import open_model

    opened = open_model(model, weights)
    if trained := trained_threat(opened):
        threat = _as_trained(threat, trained)
    split = click.get_current_context().params["split"] or "train"
    audit = ib.audit(opened, data, threat, split=split, **given(options))
    if save_points:
        audit.save_points(save_points)
    return audit
