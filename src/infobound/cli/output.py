"""The options and the output of every command that gives a result."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import infobound as ib

if TYPE_CHECKING:
    from infobound.results import Result

seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of every random choice."
)


def shows_result(job: Callable[..., "Result | list[Result]"]) -> Callable[..., None]:
    """Add the output and computing options to a command, and show the result that it returns."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @click.option("--threads", type=click.IntRange(min=1), help="Threads to use.  [default: all cores]")
    @click.option("--device", help="A torch device for the heavy work, such as cuda.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    @functools.wraps(job)
    def run(
        as_json: bool, threads: int | None, device: str | None, scheduler: str | None, **options: Any
    ) -> None:
        with ib.computing(threads, scheduler, device):
            outcome = job(**options)
        for result in outcome if isinstance(outcome, list) else [outcome]:
            click.echo(result.to_json() if as_json else repr(result))

    return run
