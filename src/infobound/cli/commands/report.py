"""The `report` command."""

from pathlib import Path

import click

import infobound as ib
from infobound.cli.files import OutputFile
from infobound.cli.output import csv_option, guarded, plot_option, print_results, save_outputs


@click.command("report")
@click.argument("files", metavar="RESULT.json...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", "--report", "report_file", type=OutputFile(".html"), help="Write one page.")
@click.option("--title", help="The page's heading.")
@plot_option
@csv_option
@guarded
def command(
    files: tuple[Path, ...],
    report_file: Path | None,
    title: str | None,
    plot_file: Path | None,
    csv_file: Path | None,
) -> None:
    """Put saved results on one page.

    Each file holds what a command printed with --json. With no output file, the results are printed.

    \b
    Example:
      infobound report bounds.json curve.json -o report.html
    """
    results = [result for file in files for result in ib.load_results(file)]
    if report_file or plot_file or csv_file:
        save_outputs(results, report_file, plot_file, csv_file, title)
    else:
        print_results(results)
