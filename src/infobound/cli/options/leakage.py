"""The options that choose samples, models and priors."""

import functools
from collections.abc import Callable
from typing import Any

import click

from infobound.models.registry import model_names

samples_option = click.option("--samples", metavar="A:B,C", help="Use these samples, such as 1940:1960,3156.")
align_option = click.option(
    "--align",
    default="auto",
    metavar="auto|none|shift|warp|A:B",
    help="Undo shifts, also jitter and delays, or the shifts of a window.  [default: auto, what the traces call for]",
)
independent_option = click.option(
    "--independent",
    is_flag=True,
    help="The rows are not in the order of their capture, so blocks of one label are no sign of drift.",
)
_SCHEME_OPTIONS = (
    click.option(
        "--share",
        "shares",
        multiple=True,
        metavar="EXPR",
        help="A share of the target, Boolean or modular. Repeat it for each.",
    ),
    click.option(
        "--intermediate",
        "intermediates",
        multiple=True,
        metavar="EXPR",
        help="A value that leaks, to profile and combine with the others. Repeatable.",
    ),
    click.option(
        "--public",
        multiple=True,
        metavar="FIELD",
        help="A field that the attacker knows, beside plaintexts, ciphertexts and nonces. Repeatable.",
    ),
    click.option(
        "--shuffled-by", metavar="FIELD", help="The order of the operations, which only profiling reads."
    ),
)
predictions_option = click.option(
    "--predictions",
    metavar="FILE",
    help="Score your own model's probabilities or logits for the test traces, in place of our models.",
)
posteriors_option = click.option(
    "--posteriors", metavar="FILE.npz", help="Save the held-out posteriors, as for a factor-graph tool."
)


def scheme_options(job: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SCHEME_OPTIONS):
        job = option(job)
    return job


def takes_profiling(job: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of `Profiling`, as the library's keywords."""

    @samples_option
    @click.option(
        "--poi",
        type=click.IntRange(min=1),
        metavar="K",
        help="Give the K best samples by SNR to the models that do not choose their own.  [default: 10]",
    )
    @click.option(
        "--prior",
        type=click.Choice(["auto", "uniform", "binomial", "empirical"], case_sensitive=False),
        default="auto",
        help="The law of the labels.  [default: what the target implies, if the labels agree]",
    )
    @scheme_options
    @click.option("--reduce", metavar="pca:K|lda:K", help="Project the samples onto K directions first.")
    @align_option
    @independent_option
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
