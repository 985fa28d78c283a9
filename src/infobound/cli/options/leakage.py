"""The options that choose samples, models and priors."""

import functools
from collections.abc import Callable
from typing import Any

import click

from infobound.models.registry import model_names

samples_option = click.option("--samples", metavar="A:B,C", help="Use these samples, such as 1940:1960,3156.")


def takes_profiling(job: Callable[..., Any]) -> Callable[..., Any]:
    """Add --samples, --poi, --prior, --share and --reduce, as the library's keywords."""

    @samples_option
    @click.option(
        "--poi",
        type=click.IntRange(min=1),
        metavar="K",
        help="Use the K best samples by SNR, chosen on training traces only.  [default: 10 without --samples]",
    )
    @click.option(
        "--prior",
        type=click.Choice(["auto", "uniform", "binomial", "empirical"], case_sensitive=False),
        default="auto",
        help="The law of the labels.  [default: what the target implies, if the labels agree]",
    )
    @click.option(
        "--share",
        "shares",
        multiple=True,
        metavar="EXPR",
        help="A Boolean share of the target. Repeat it for each.",
    )
    @click.option("--reduce", metavar="pca:K|lda:K", help="Project the samples onto K directions first.")
    @functools.wraps(job)
    def run(samples: str | None, poi: int | None, **options: Any) -> Any:
        return job(samples=samples, poi="auto" if samples is None and poi is None else poi, **options)

    return run


def models_option(default: str) -> Callable[..., Any]:
    return click.option(
        "--model",
        "models",
        multiple=True,
        metavar="NAME",
        help=f"{model_names()}. Repeatable.  [default: {default}]",
    )
