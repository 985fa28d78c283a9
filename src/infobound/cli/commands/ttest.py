from typing import Any

import click

import infobound as ib
from infobound.cli.options.counts import Several
from infobound.cli.options.data import data_options, load_from_options, pop_data_options
from infobound.cli.options.leakage import align_option, independent_option, samples_option
from infobound.cli.output import shows_result


def _grouped(given: dict[str, Any]) -> Any:
    """Two batches that each hold both groups stay one set."""
    from infobound.data.loading.groups import are_two_groups
    from infobound.leakage.detection.ttest.groups import with_groups

    try:
        data = load_from_options(dict(given))
        assert data is not None
        with_groups(data)
    except ib.DataError:
        paths = given.pop("paths")
        if "y" in given or "target" in given or not are_two_groups(paths, given.get("x")):
            raise
        return ib.load_groups(*paths, **given)
    return data


@click.command("ttest")
@shows_result
@data_options()
@click.option(
    "--order", type=click.IntRange(1, 4), default=2, show_default=True, help="Test all orders up to this."
)
@click.option("--pairs", is_flag=True, help="Also test every pair of samples, as two shares need.")
@samples_option
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.99,
    show_default=True,
    help="That noise passes the corrected threshold nowhere.",
)
@click.option(
    "--effect-size",
    "effect_sizes",
    metavar="0.04,0.01",
    type=Several(click.FloatRange(0, min_open=True)),
    default=(),
    help="Give the traces needed to find such a difference, in standard deviations.",
)
@align_option
@independent_option
def command(**options: Any) -> Any:
    """Test whether two groups differ, such as fixed and random.

    The groups are the labels' two values, or else a plaintext that repeats and all others. Failing those, they are
    the two files or folders, or two arrays of one.

    \b
    infobound ttest traces.h5 --order 2 --plot t.png
    infobound ttest fixed.npy random.npy --independent
    """
    given = pop_data_options(options)
    return ib.ttest(_grouped(given), **options)
