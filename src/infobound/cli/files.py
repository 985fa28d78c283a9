"""Output files on the command line, checked before the job starts so that no work is wasted."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from infobound.errors import DataError
from infobound.runtime.output import check_output, held

NEVER_DATA = (".html", ".htm", ".png", ".svg", ".pdf")


class OutputFile(click.Path):
    """The type of an option that names a file to write, with one of `suffixes` if any are given."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(readable=False, path_type=Path)
        self.suffixes = suffixes

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "FILE" + self.suffixes[0] if len(self.suffixes) == 1 else "FILE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(value).expanduser()
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            self.fail(f"{str(value)!r} must end in {' or '.join(self.suffixes)}.", param, ctx)
        return path


def names_a_path(text: str | os.PathLike[str]) -> bool:
    return os.path.exists(text)  # noqa: PTH110  Path.exists raises on text too long to be a file name.


def check_outputs(ctx: click.Context) -> None:
    """Refuse any `OutputFile` that cannot be written, is named twice, or would replace an input."""
    inputs = list(_inputs(ctx))
    taken: dict[Path, str] = {}
    for param in ctx.command.params:
        for path in _values(ctx, param) if isinstance(param.type, OutputFile) else ():
            check_output(path, inputs)
            final, option = path.resolve(), param.opts[-1]
            if taken.setdefault(final, option) != option:
                raise DataError(f"{taken[final]} and {option} both write {path}. Give each its own file.")
            if not os.access(final.parent, os.W_OK):
                raise DataError(f"Cannot write {path}: the folder {final.parent} is read-only.")
            if final.exists() and final.suffix.lower() not in NEVER_DATA:
                _check_outside(path, inputs)
            held.add(path)


def _check_outside(path: Path, inputs: list[Path]) -> None:
    for source in inputs:
        # A ChipWhisperer project keeps its traces in a folder beside it.
        folder = source.with_name(f"{source.stem}_data") if source.suffix.lower() == ".cwp" else source
        if folder.resolve() in (*path.resolve().parents, *(path.parent.resolve() / path.name).parents):
            raise DataError(
                f"The output {path} would replace a file of the input {source}. Choose another name."
            )


def _values(ctx: click.Context, param: click.Parameter) -> list[Any]:
    value = ctx.params.get(param.name or "")
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, tuple | list) else [] if value is None else [value]


def _inputs(ctx: click.Context) -> Iterator[Path]:
    """Every existing path that another parameter names, alone or as NAME=FILE."""
    for param in ctx.command.params:
        for value in () if isinstance(param.type, OutputFile | click.Choice) else _values(ctx, param):
            if isinstance(value, str | os.PathLike):
                names = (str(value), str(value).partition("=")[2].strip())
                yield from map(Path, filter(names_a_path, map(os.path.expanduser, names)))
