from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import data_options, pop_data_options
from infobound.cli.output import shows_result


@click.command()
@shows_result
@data_options(test=True)
def command(**options: Any) -> Any:
    """Show what the data holds, what looks wrong in it, and the command to run next."""
    outputs = click.get_current_context().params
    is_saved = any(outputs[name] for name in ("as_json", "report_file", "csv_file"))
    return ib.inspect(**pop_data_options(options), show_secrets=not is_saved)
