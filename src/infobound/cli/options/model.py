"""The options that describe a model."""

from typing import Any

import click

from infobound.cli.options.counts import COUNT, Several

input_shape_option = click.option(
    "--input-shape",
    metavar="1,28,28",
    type=Several(COUNT),
    help="The shape in which the model takes one point.  [default: as stored]",
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that the library's defaults and presets fill in the rest."""
    return {name: value for name, value in options.items() if value not in (None, ())}
