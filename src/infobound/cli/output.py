"""The options and the output of every command that gives a result."""

import dataclasses
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

import infobound as ib
from infobound.cli import INTERRUPTED
from infobound.cli.command_line import recorded_command
from infobound.cli.files import OutputFile, check_outputs
from infobound.errors import InfoboundError

seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of every random choice."
)
plot_option = click.option(
    "--plot", "plot_file", type=OutputFile(".png", ".svg", ".pdf"), help="Save the plots as PNG, SVG or PDF."
)
csv_option = click.option("--csv", "csv_file", type=OutputFile(".csv"), help="Save the tables and limits.")
RESULT_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--report", "report_file", type=OutputFile(".html"), help="Write a self-contained page."),
    plot_option,
    csv_option,
    click.option("--threads", type=click.IntRange(min=1), help="Threads to use.  [default: all cores]"),
    click.option("--device", help="A torch device for the heavy work, such as cuda."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)


def guarded(job: Callable[..., Any]) -> Callable[..., Any]:
    """Check a command's `OutputFile`s first, show its progress, and turn a failure into one message."""

    @functools.wraps(job)
    def run(**options: Any) -> Any:
        with _one_message():
            check_outputs(click.get_current_context())
            with _progress():
                return job(**options)

    return run


def shows_result(job: Callable[..., "ib.Result | list[ib.Result]"]) -> Callable[..., None]:
    """Add the output and computing options to a `guarded` command, and show the result that it returns."""

    @functools.wraps(job, updated=())
    def run(
        as_json: bool,
        report_file: Path | None,
        plot_file: Path | None,
        csv_file: Path | None,
        threads: int | None,
        device: str | None,
        scheduler: str | None,
        **options: Any,
    ) -> None:
        @guarded
        def compute() -> "ib.Result | list[ib.Result]":
            # What a user's model prints must not land inside the result.
            with ib.computing(threads, scheduler, device), redirect_stdout(sys.stderr):
                return job(**options)

        outcome = compute()
        ctx = click.get_current_context()
        command = recorded_command(ctx.meta.get("arguments", ()))
        results = outcome if isinstance(outcome, list) else [outcome]
        if secrets := results[0].secrets:
            ctx.meta["secrets"] = secrets
            command["command"] = secrets.hidden(command["command"])
        results = [dataclasses.replace(result, settings={**result.settings, **command}) for result in results]
        try:
            with _one_message():
                print_results(results, as_json, several=isinstance(outcome, list))
        finally:
            save_outputs(results, report_file, plot_file, csv_file)
        if any(result.settings.get("interrupted") for result in results):
            ctx.exit(INTERRUPTED)

    # Click lists the options applied last first, and the job's own belong before these.
    for option in reversed(RESULT_OPTIONS):
        option(run)
    vars(run)["__click_params__"] += getattr(job, "__click_params__", [])
    return run


def withholds_keys(command: Callable[..., None]) -> Callable[..., None]:
    """Keep whatever may be a key out of the command's errors too, which may come before it has a result."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from infobound.results.secrets import Secrets

        click.get_current_context().meta["secrets"] = Secrets()
        command(**options)

    return run


def save_outputs(
    results: Sequence["ib.Result"],
    report_file: Path | None,
    plot_file: Path | None,
    csv_file: Path | None,
    title: str | None = None,
) -> None:
    """Write each file that was asked for. One that fails does not stop the others."""
    writers: list[tuple[Path | None, Callable[[Path], object]]] = [
        (csv_file, lambda path: ib.write_csv(results, path)),
        (report_file, lambda path: ib.write_report(results, path, title)),
        (plot_file, lambda path: ib.plot_results(results, path)),
    ]
    failures = []
    for path, write in writers:
        if path is None:
            continue
        try:
            with _one_message():
                write(path)
                _echo(_harmless(f"Wrote {path}") + "\n", err=True)
        except click.ClickException as failure:
            failures.append(failure.message)
    if failures:
        raise click.ClickException("\n".join(failures))


def print_results(results: Sequence["ib.Result"], as_json: bool = False, several: bool = False) -> None:
    from infobound.report.terminal import styled_notes, styled_result
    from infobound.results.result import collection_json

    for index, result in enumerate(results):
        if index and not as_json:
            _echo("\n\n")
        _echo(styled_notes(result.notes, sys.stderr), err=True)
        if not as_json:
            _echo(styled_result(result, sys.stdout))
    if as_json:
        _echo((collection_json(results) if several else results[0].to_json()) + "\n")


def _echo(text: str, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # A label may lie outside the terminal's encoding.
    try:
        click.echo(text, stream, nl=False, color=True)
    except OSError as error:
        # Python would try to flush the same text again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InfoboundError(f"Cannot print the result: {error.strerror}.") from error


def _harmless(message: str) -> str:
    from infobound.report.text import visible

    if secrets := click.get_current_context().meta.get("secrets"):
        message = secrets.hidden(message)
    return "\n".join(map(visible, message.split("\n")))


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except InfoboundError as error:
        raise click.ClickException(_harmless(str(error))) from error
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise click.ClickException(
            f"Out of memory{detail}. Use fewer rows, samples, classes or threads, or a larger machine."
        ) from error
    except BrokenPipeError:
        raise  # Click ends quietly on this.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(_harmless(f"{place}{error.strerror or error}.")) from error


@contextmanager
def _progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from infobound.report.progress import progress_bars

    with progress_bars(sys.stderr):
        yield
