"""The options that describe an attacker, and those that choose the points."""

import functools
from collections.abc import Callable
from typing import Any

import click

import infobound as ib
from infobound.robustness.threats.registry import FLOOR_ONLY, NO_LENGTHS, NORMS

Command = Callable[..., Any]


def takes_threat(job: Command, by_feature: bool = True, every_norm: bool = False) -> Command:
    """Add --norm, --epsilon and --box, and call the command with `threat`.

    Only a command that works `by_feature` shows the options for single features. The others refuse them.
    """
    norms = [norm for norm in NORMS if every_norm or norm not in (FLOOR_ONLY if by_feature else NO_LENGTHS)]
    boxes = " Or age=18:90,ratio=0:1 for each feature." * by_feature

    @click.option(
        "--norm",
        type=click.Choice(list(NORMS)),
        metavar=f"[{'|'.join(norms)}]",
        default="l2",
        show_default=True,
    )
    @click.option(
        "--epsilon",
        metavar="3,4,8/255",
        multiple=True,
        help="The attacker's budgets in units of x / scale, read as exact fractions."
        + " An angle is in radians." * by_feature
        + " Under l0 they count features." * every_norm,
    )
    @click.option(
        "--box",
        metavar="LOW,HIGH|none",
        default="auto",
        help=f"Where attacked inputs must stay.{boxes}  [default: 0,1 for pixels, else none]",
    )
    @click.option(
        "--fixed",
        metavar="a,b",
        multiple=True,
        hidden=not by_feature,
        help="Features that cannot change: names, positions or A:B.  [default: the columns of text]",
    )
    @click.option(
        "--feature-budgets",
        metavar="age=2,income=500",
        multiple=True,
        hidden=not by_feature,
        help="How far each of these features may move, as a multiple of epsilon.  [default: 1]",
    )
    @functools.wraps(job)
    def run(norm: str, box: str, **options: Any) -> Any:
        listed = {
            name: ",".join(options.pop(name)) or None for name in ("epsilon", "fixed", "feature_budgets")
        }
        threat = ib.Threat(norm, box=box, **listed)
        command = click.get_current_context().command.name or "This command"
        return job(threat=threat if by_feature else threat.require_plain(command), **options)

    return run


takes_any_threat = functools.partial(takes_threat, every_norm=True)
takes_plain_threat = functools.partial(takes_threat, by_feature=False)


def takes_classes(job: Command) -> Command:
    """Add --classes and --per-class, and call the command with `classes` and `per_class`."""

    @click.option("--classes", metavar="3,7", help="The classes to use.  [default: all]")
    @click.option(
        "--per-class",
        type=click.IntRange(min=1),
        metavar="N",
        help="Use the first N points of each class.  [default: all]",
    )
    @functools.wraps(job)
    def run(classes: str | None, **options: Any) -> Any:
        return job(classes=None if classes is None else tuple(classes.split(",")), **options)

    return run


def takes_order(job: Command) -> Command:
    """Add --order and --time-limit, and call the command with `order` and `time_limit`."""
    order = click.option(
        "--order",
        type=click.IntRange(min=2),
        default=3,
        show_default=True,
        metavar="K",
        help="The largest conflict set in a floor of more than two classes.",
    )
    time_limit = click.option(
        "--time-limit",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="For the search for larger sets, for costly proofs, and for training a certified network.",
    )
    return order(time_limit(job))


def takes_graph(job: Command) -> Command:
    """Add --graph and --labels, and call the command with `graph` and `labels`."""
    graph = click.option(
        "--graph",
        metavar="FILE",
        help="Your own conflicts: two vertex numbers a line, a .npy of pairs, or a sparse .npz or .mtx.",
    )
    labels = click.option("--labels", metavar="FILE", help="The label of each vertex of --graph.")
    return graph(labels(job))
