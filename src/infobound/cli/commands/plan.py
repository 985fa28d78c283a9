"""infobound plan"""

from typing import Any

import click

import infobound as ib
from infobound.cli.options.counts import COUNT, Several
from infobound.cli.options.model import given
from infobound.cli.output import shows_result


@click.command("plan")
@shows_result
@click.option("--classes", type=COUNT, metavar="Q", help="How many classes: 256 for a byte.")
@click.option("--dimensions", type=COUNT, metavar="D", help="Samples that the model sees.")
@click.option(
    "--traces", type=Several(COUNT, thousands=True), metavar="N,...", help="Find the slack with these traces."
)
@click.option(
    "--slack", type=Several(click.FLOAT), metavar="BITS,...", help="Find the traces for this slack."
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="Repeatable: pooled, diagonal, gaussian, lr1, lr2, lrK, mlp, histogram.  [default: all]",
)
@click.option(
    "--prior",
    type=click.Choice(["uniform", "binomial"]),
    default="uniform",
    show_default=True,
    help="The law of the classes; binomial for Hamming weights.",
)
@click.option("--confidence", type=float, default=0.95, show_default=True, help="Level of the limits.")
@click.option("--logit-bound", type=float, default=5.0, show_default=True, metavar="V", help="For Theorem 5.")
@click.option("--trace-norm", type=float, metavar="R", help="Largest l2 norm of a trace, for the fast rates.")
@click.option("--weight-norm", type=float, metavar="S", help="Largest norm of a class's or layer's weights.")
@click.option("--pseudo-dimension", type=COUNT, help="Of one MLP output, for Theorem 5.")
@click.option("--hidden", type=Several(COUNT), metavar="UNITS,...", help="The MLP's widths.  [default: 100]")
@click.option("--weights", type=COUNT, metavar="W", help="Weights of one class's network, if not as above.")
@click.option("--layers", type=COUNT, metavar="L", help="Its layers, the output included.")
@click.option("--resolution", type=COUNT, metavar="BITS", help="The histogram's bits a sample.  [default: 8]")
@click.option("--bins", type=COUNT, help="The histogram's bins in all, in place of --resolution.")
@click.option("--distance", type=float, help="Mahalanobis distance between two classes, for Theorem 11.")
@click.option("--like", metavar="RESULT.json", help="Vary the device that bounds or evaluate fitted.")
@click.option("--shares", type=Several(COUNT), metavar="D,...", help="With --like.  [default: up to 3 more]")
@click.option(
    "--noise", type=Several(click.FLOAT), metavar="FACTOR,...", help="On its variance.  [default: 1,2,4]"
)
@click.option(
    "--attack-traces", type=COUNT, metavar="N", help="With --like: find the shares that force so many."
)
def command(like: str | None, **options: Any) -> "ib.Result":
    """Work out how many profiling traces each model needs, without data.

    Shows each proven bound of Masure et al., its assumptions, and the practical 1/N estimate beside it. With --like,
    it shows instead what a measured device would leak with more shares or more noise.

    \b
    infobound plan --classes 256 --dimensions 10 --traces 1e6
    infobound plan --classes 9 --prior binomial --dimensions 5 --slack 0.01 --model pooled
    infobound plan --like bounds.json --attack-traces 1e6
    """
    variants = given({name: options.pop(name) for name in ("shares", "noise", "attack_traces")})
    if like is not None:
        source = click.get_current_context().get_parameter_source
        if any(source(name) is not click.core.ParameterSource.DEFAULT for name in options):
            raise click.UsageError("--like goes only with --shares, --noise and --attack-traces.")
        return ib.what_if(like, **variants)
    if variants:
        raise click.UsageError("--shares, --noise and --attack-traces need --like.")
    if options["classes"] is None or options["dimensions"] is None:
        raise click.UsageError("Give --classes and --dimensions, or a saved result with --like.")
    if options["traces"] is None and options["slack"] is None:
        raise click.UsageError("Give --traces to find the slack, or --slack to find the traces.")
    return ib.plan(**given(options))
