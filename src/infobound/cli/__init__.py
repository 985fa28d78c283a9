"""The command line. Each command has a file that parses, calls the library and shows the result.

These files import only click and `infobound` itself at the top, so that `--help` starts at once.
"""

import contextlib
import gc
import importlib
import os
import signal
import sys
from typing import Any

import click

from infobound.errors import InfoboundError
from infobound.interrupts import never_lost
from infobound.runtime.mappings import exit_on_bus_error
from infobound.runtime.output import held
from infobound.version import __version__

INTERRUPTED = 130
COMMANDS = (
    "demo",
    "inspect",
    "evaluate",
    "snr",
    "ttest",
    "bounds",
    "curve",
    "rank",
    "cpa",
    "plan",
    "simulate",
    "floor",
    "verify",
    "gaussian-floor",
    "train",
    "audit",
    "report",
    "fetch",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"infobound.cli.commands.{cmd_name.replace('-', '_')}").command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with never_lost():
                return super().invoke(ctx)
        except InfoboundError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="infobound")
def main() -> None:
    """How good can any model get on your data, and how far is yours from that?"""


def run() -> None:
    """The program's entry point. After Ctrl-C it waits for no thread, which may be compiling."""
    status: Any = 0
    try:
        try:
            exit_on_bus_error()
            held.active = True
            with never_lost():
                main()
        except SystemExit as ending:
            status = ending.code
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # From here on the outcome stands.
    except KeyboardInterrupt:
        status = INTERRUPTED
    finally:
        if status != INTERRUPTED:
            held.replace_old()
    if status == INTERRUPTED:
        for old, new in held.keep_old():
            click.echo(f"Kept the old {old}. What this run wrote is in {new.name}.", err=True)
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(INTERRUPTED)
    gc.freeze()  # Collecting what numba and SciPy have loaded would take a tenth of a second.
    sys.exit(status)
