"""infobound floor"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import infobound as ib
from infobound.cli.files import OutputFile, names_a_path
from infobound.cli.options.counts import COUNT, Several
from infobound.cli.options.data import data_options, load_from_options
from infobound.cli.options.threat import takes_any_threat, takes_classes, takes_graph, takes_order
from infobound.cli.output import seed_option, shows_result

ONLY_FOR_POINTS = (
    "norm", "epsilon", "box", "fixed", "feature_budgets", "through", "order", "time_limit", "tolerance", "sizes",
    "repeats", "rows", "ceiling", "ceiling_model", "independent",
)  # fmt: skip


@click.command("floor")
@shows_result
@data_options(required=False, test=True)
@takes_classes
@takes_any_threat
@click.option(
    "--through",
    metavar="FILE[:NAME]",
    help="A matrix of outputs x values: the floor of classifiers that see only its outputs. Needs l2 and no box.",
)
@takes_order
@click.option(
    "--tolerance", type=float, default=1e-3, show_default=True, help="The gap at which that search may stop."
)
@click.option("--ceiling", is_flag=True, help="Also bound the best loss from above, with a certified model.")
@click.option(
    "--ceiling-model",
    metavar="MODEL",
    help="Your own model for the ceiling, as for audit. It is scored on --test.",
)
@click.option("--independent", is_flag=True, help="For a ceiling: close points are no copies of each other.")
@click.option("--weights", metavar="FIELD|FILE", help="One weight a row.")
@takes_graph
@click.option(
    "--sizes",
    metavar="200,500",
    type=Several(COUNT),
    default=(),
    help="Also solve subsamples of these sizes a class.",
)
@click.option(
    "--repeats", type=click.IntRange(1, 1000), default=5, show_default=True, help="Draws of each size."
)
@click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The level of the limits on the population.",
)
@click.option("--soft-labels", type=OutputFile(".npz", ".csv"), help="Save the soft labels as .npz or .csv.")
@click.option("--certificate", type=OutputFile(".npz"), help="Save the proof, for infobound verify.")
@seed_option
def command(
    threat: "ib.Threat",
    graph: str | None,
    labels: str | None,
    weights: str | None,
    soft_labels: Path | None,
    certificate: Path | None,
    **options: Any,
) -> "ib.Floor":
    """The least loss that any classifier can have under attack.

    Gives the optimal cross-entropy and error rate on the points of DATA, with a proof. Without --epsilon it
    sweeps the budgets from the first conflict to saturation.

    \b
    infobound floor mnist --classes 3,7 --per-class 1000 --epsilon 3,4,5
    infobound floor loans.csv --y repaid --norm linf --epsilon 1 --fixed age --feature-budgets income=500
    infobound floor --graph edges.csv --labels labels.csv
    """
    _check_usage(bool(options["paths"]), graph, labels)
    if soft_labels and graph is None and len(threat.budgets) != 1:
        raise click.UsageError("--soft-labels needs exactly one --epsilon.")
    if weights is not None and graph is None and names_a_path(weights):
        options["fields"], weights = {**(options["fields"] or {}), "weights": weights}, "weights"
    data = load_from_options(options)
    if data is not None and graph is None:
        floor: ib.Floor = ib.loss_floor(data, threat, weights=weights, **options)
    else:
        shared = {name: options[name] for name in ("classes", "per_class", "confidence")}
        masses = weights if data is None else data.fields.get(weights or "", weights)
        floor = ib.graph_floor(graph, labels if data is None else data, weights=masses, **shared)
    if certificate:
        floor.save_certificate(certificate)
    if soft_labels:
        floor.soft_labels.save(soft_labels, floor.input_files())
        if floor.soft_labels.are_hard:
            floor = floor.noting_hard_labels()
    return floor


def _check_usage(has_data: bool, graph: str | None, labels: str | None) -> None:
    if not has_data and graph is None:
        raise click.UsageError("Give DATA, or a conflict graph with --graph.")
    if labels is not None and has_data:
        raise click.UsageError("--labels is for --graph without DATA. Name the labels of DATA with --y.")
    context = click.get_current_context()
    for name in ONLY_FOR_POINTS if graph is not None else ():
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to --graph.")
