import click

import infobound as ib
from infobound.cli.output import guarded


@click.command()
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist", "cifar10"], case_sensitive=False))
@click.argument("folder", required=False)
@click.option("--mirror", metavar="URL", help="Download from this folder instead. The checksums still apply.")
@guarded
def command(name: str, folder: str | None, mirror: str | None) -> None:
    """Download a standard image set, and print its folder.

    The files go into FOLDER, or else into your cache. Those already there are verified and kept.
    """
    click.echo(ib.fetch(name, folder, mirror=mirror))
