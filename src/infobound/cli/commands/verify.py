"""infobound verify"""

from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import data_options, load_from_options
from infobound.cli.options.threat import takes_graph
from infobound.cli.output import shows_result


@click.command("verify")
@shows_result
@click.argument("certificate")
@data_options(required=False)
@takes_graph
@click.option("--lower-only", is_flag=True, help="Check the floor, but not that a classifier attains it.")
def command(
    certificate: str, graph: str | None, labels: str | None, lower_only: bool, **options: Any
) -> "ib.Verification":
    """Check a floor's certificate against the data.

    Nothing is solved again, and the checker shares no code with the solver. A certificate that does not
    hold gives exit code 1. It records its own rows, weights, norm and budgets.

    \b
    infobound floor mnist --classes 3,7 --epsilon 4 --certificate proof.npz
    infobound verify proof.npz mnist
    """
    data = load_from_options(options)
    if data is None and graph is None:
        raise click.UsageError("Give the DATA, or the --graph, that the certificate was made from.")
    return ib.verify(certificate, data, graph=graph, labels=labels, attained=not lower_only)
