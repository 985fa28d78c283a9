"""The options that `train` and `audit` share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def _shape(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(size) for size in text.split(","))
    except ValueError:
        raise click.BadParameter(f"'{text}' is not a list of sizes, such as 1,28,28.") from None


input_shape_option = click.option(
    "--input-shape",
    metavar="1,28,28",
    callback=_shape,
    help="The shape in which the model takes one point.  [default: as stored]",
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that the library's defaults and presets fill in the rest."""
    return {name: value for name, value in options.items() if value not in (None, ())}
