"""The options that name the data, the same in every command."""

import functools
from collections.abc import Callable
from typing import Any

import click

import infobound as ib

Command = Callable[..., Any]

DATA_OPTIONS = (
    "paths",
    "x",
    "y",
    "target",
    "fields",
    "rows",
    "split",
    "axis",
    "row_order",
    "scale",
    "dtype",
    "width",
)
TEST_OPTIONS = ("test", "test_rows", "test_fields")


def _named_values(_: click.Context, __: click.Parameter, entries: tuple[str, ...]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for entry in entries:
        name, _equals, value = (part.strip() for part in entry.partition("="))
        if not (name and value):
            raise click.BadParameter(f"'{entry}' is not NAME=FILE or NAME=HEX, as in plaintext=textin.npy.")
        if name in fields:
            raise click.BadParameter(f"'{name}' is given twice.")
        fields[name] = value
    return fields


def _field_option(flag: str, name: str, text: str) -> Callable[[Command], Command]:
    return click.option(
        flag, name, multiple=True, metavar="NAME=FILE_OR_HEX", callback=_named_values, help=text
    )


def data_options(*, required: bool = True, test: bool = False) -> Callable[[Command], Command]:
    """Add DATA and its options alone. The command hands its keywords to `load_from_options`."""
    options = [
        click.argument("paths", nargs=-1, required=required, metavar="DATA..." if required else "[DATA]..."),
        click.option(
            "--x", metavar="NAME", help="The array, or a table's columns, with the traces or points."
        ),
        click.option("--y", metavar="NAME", help="The array, column or file with the labels."),
        click.option(
            "--target",
            multiple=True,
            metavar="EXPR",
            help='Labels computed from fields, such as "hw(sbox(plaintext[0] ^ key[0]))". Repeatable.',
        ),
        _field_option(
            "--field",
            "fields",
            "Metadata from a file, hex, an array or column, or a slice such as data[0:16]. Repeatable.",
        ),
        click.option("--rows", metavar="A:B", help="Use the rows from A to B - 1."),
        click.option(
            "--split", type=click.Choice(["train", "test"]), help="Use this part of the data alone."
        ),
        click.option(
            "--axis",
            type=click.Choice(["rows", "columns", "files"]),
            help="Which of these are the traces or points.",
        ),
        click.option(
            "--row-order",
            type=click.Choice(["numbers", "names", "given"]),
            help="The order of several files or arrays.  [default: numbers]",
        ),
        click.option("--scale", type=float, help="Budgets are in units of x / SCALE.  [IDX, CIFAR-10: 255]"),
        click.option(
            "--dtype", metavar="TYPE", help="Of a raw binary file: its samples' type, such as int16."
        ),
        click.option(
            "--width", type=click.IntRange(min=1), help="Of a raw binary file: the samples in a trace."
        ),
    ]
    if test:
        options += [
            click.option(
                "--test", multiple=True, metavar="DATA", help="Held-out data.  [default: DATA's own]"
            ),
            click.option("--test-rows", metavar="A:B", help="Held-out rows: of --test, or else of DATA."),
            _field_option("--test-field", "test_fields", "Metadata of the held-out data. Repeatable."),
        ]
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def pop_data_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the data options from a command's keywords, and return those that were given."""
    popped = {name: options.pop(name, None) for name in (*DATA_OPTIONS, *TEST_OPTIONS)}
    return {name: value for name, value in popped.items() if value not in (None, (), {})}


def load_from_options(options: dict[str, Any]) -> "ib.Dataset | None":
    """Remove the data options from a command's keywords and load them. None when no DATA is given."""
    given = pop_data_options(options)
    if "y" in given and "target" in given:
        raise click.UsageError("Give either --y or --target, not both.")
    if given and "paths" not in given:
        flag = next(iter(given)).replace("fields", "field").replace("_", "-")
        raise click.UsageError(f"--{flag} needs DATA.")
    return ib.load(**given) if given else None


def takes_data(job: Command, test: bool = False) -> Command:
    """Add DATA and its options, and call the command with `data`; with `test`, also with that part or None."""

    @data_options(test=test)
    @functools.wraps(job)
    def run(**options: Any) -> Any:
        data = load_from_options(options)
        return job(data=data, **options, **({"test": data and data.test} if test else {}))

    return run


takes_data_and_test = functools.partial(takes_data, test=True)
