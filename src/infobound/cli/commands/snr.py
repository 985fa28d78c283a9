from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import takes_data
from infobound.cli.options.leakage import align_option, independent_option, samples_option
from infobound.cli.output import shows_result


@click.command("snr")
@shows_result
@takes_data
@samples_option
@align_option
@independent_option
def command(data: Any, **options: Any) -> Any:
    """Show where the traces leak: each sample's SNR.

    \b
    infobound snr traces.h5 --target "hw(sbox(plaintext ^ key))" --plot snr.png
    """
    return ib.snr(data, **options)
