from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import takes_data_and_test
from infobound.cli.options.leakage import (
    align_option,
    independent_option,
    models_option,
    samples_option,
    scheme_options,
)
from infobound.cli.output import seed_option, shows_result, withholds_keys


def _entries(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    entries = {name.strip(): text.strip() for name, _, text in (entry.partition("=") for entry in given)}
    if len(entries) < len(given) or not all([*entries, *entries.values()]):
        raise click.BadParameter('Each is NAME=TEXT with a name of its own, as in "Device=Board 7".')
    return entries


@click.command("evaluate")
@withholds_keys
@shows_result
@takes_data_and_test
@click.option(
    "--about",
    multiple=True,
    metavar="NAME=TEXT",
    callback=_entries,
    help="An entry of your own for the first page, such as the device or the probe. Repeatable.",
)
@samples_option
@scheme_options
@models_option("auto")
@align_option
@independent_option
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.95,
    show_default=True,
    help="Of the limits, for all targets together.",
)
@seed_option
def command(data: Any, models: tuple[str, ...], **options: Any) -> Any:
    """Run a whole leakage evaluation, as one report.

    Without --target it tries the usual targets of AES that the fields allow.

    \b
    infobound evaluate traces.h5 --about "Device=Board 7" --report evaluation.html
    """
    return ib.evaluate(data, models or None, **options)
