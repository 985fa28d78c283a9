from typing import Any

import click

import infobound as ib
from infobound.cli.options.data import data_options, load_from_options
from infobound.cli.options.leakage import align_option, independent_option, samples_option
from infobound.cli.output import shows_result


@click.command("cpa")
@shows_result
@data_options()
@click.option(
    "--order",
    type=click.Choice(["auto", "1", "2"]),
    default="auto",
    show_default=True,
    callback=lambda _context, _option, value: value if value == "auto" else int(value),
    help="2 correlates with the product of every two samples, against a mask. auto tries that briefly if 1 fails.",
)
@samples_option
@click.option(
    "--experiments",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    help="With a known key, the most attacks that measure its rank against traces. 0 is quickest.",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.99,
    show_default=True,
    help="That noise passes for no key part.",
)
@align_option
@independent_option
def command(**options: Any) -> Any:
    """Find the key by correlation, without profiling.

    The data need not have the key. Without --target, the usual leakages of AES are tried.

    \b
    infobound cpa traces.h5 --target "hw(sbox(plaintext ^ key))"
    """
    from infobound.data.targets.parser import MissingFieldError, is_key, public_inputs

    target, given = options["target"], dict(options)
    try:
        data = load_from_options(options)
    except MissingFieldError as error:
        if not is_key(error.field):
            raise
        # A table's columns are fields only if a target names them.
        data = load_from_options(given | {"target": public_inputs(target)})
    assert data is not None
    return ib.cpa(data, target, **options)
