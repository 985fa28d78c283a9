"""Robust training on hard labels, on the floor's soft labels, or with TRADES."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset
from infobound.errors import DataError, import_extra
from infobound.robustness.ceiling.held_out import HeldOut, held_out
from infobound.robustness.certified.max_affine.pieces import piece_count
from infobound.robustness.findings import Kind, found
from infobound.robustness.points import Points
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.recipe import OPTIMIZERS, SETTINGS, Recipe, make_recipe
from infobound.robustness.training.result import Training
from infobound.robustness.wording import reported
from infobound.runtime.output import PathLike, check_output

HELD_OUT = (200, 1000)  # Between these, half as many points as are trained on.


def train(
    data: Dataset,
    threat: Threat,
    architecture: Any = None,
    *,
    test: Dataset | None = None,
    preset: str | None = None,
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    input_shape: Sequence[int] | None = None,
    output: PathLike | None = None,
    checkpoint_every: float | None = None,
    order: int = 3,
    time_limit: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> Training:
    """Train a classifier against `threat` (Bhagoji et al. 2021).

    data, threat: the points, and one budget.
    architecture: "linear", "max-affine", "interval", "mlp", "cnn", "resnet18", "resnet50", "resnet101", or a
        torch module that maps x / scale to one logit for each class in sorted order, which is trained in place.
        The default is "cnn" for images and "mlp" for other data. The first three need no attack and have a
        certified loss; "interval" is a network for linf.
    test: held-out data, on which the loss under attack is shown; by default `data.test`, then unused rows.
    preset: "paper" for the paper's settings, or "plain" for 10-step PGD. Any setting that is given overrides it.
    classes, per_class: the first `per_class` rows of each of these classes; everything by default.
    input_shape: the shape in which the network takes one point.
    output: where to write the network. The run keeps its state in OUTPUT.checkpoint; the same call resumes
        from it, and removes it at the end.
    checkpoint_every: seconds between checkpoints. By default 1, or more if writing would take over 5%.
    order, time_limit: for the floor behind the soft labels of more than two classes; see `loss_floor`.
        "interval" trains for that many seconds.
    seed: of the first weights, the order of the points and the attack.
    settings: the fields of `Recipe`, such as method ("hard", "soft", "clipped" or "trades") and epochs.

    Returns the network with its losses. Outside the presets it is no worse than a constant on these points.

    >>> data = ib.Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1])
    >>> training = ib.train(data, ib.Threat("l2", 1), "linear")
    >>> training.hopeless, round(training.loss, 4)
    (True, 0.6931)
    """
    torch = import_extra("torch", "torch")
    from infobound.robustness.networks import architectures, contexts, inputs, storage
    from infobound.robustness.training.checkpoint import Checkpoint
    from infobound.robustness.training.run import Run

    seed = whole("seed", seed, 0)
    points, threat = pick_points(data, threat, classes, per_class)
    if not threat.budgets:
        raise DataError("Give the budget to train at (--epsilon), as in Threat('l2', 3).")
    threat = threat.at(threat.epsilon)
    shape = inputs.point_shape(points.item_shape, input_shape)
    own = isinstance(architecture, torch.nn.Module)
    if architecture is not None:
        settings["architecture"] = None if own else architecture
    checkpoint = None if output is None else Checkpoint(output, checkpoint_every)
    if checkpoint and checkpoint.predates_persistence:
        preset = preset or "plain"
    recipe = make_recipe(preset, settings, "cnn" if len(shape) == 3 else "mlp")
    if recipe.architecture == "max-affine":
        recipe = replace(recipe, pieces=recipe.pieces or piece_count(points.counts))
    if recipe.solver == "intervals" and threat.norm != "linf":
        raise DataError(f"The architecture 'interval' is for linf. Under {threat.norm}, use 'max-affine'.")
    record = {
        "threat": threat.describe(),
        "scale": data.scale,
        "classes": points.classes.tolist(),
        "per_class": per_class,
        "points": len(points),
        "input_shape": shape,
        **_described(recipe, points),
        "order": order,
        "seed": seed,
    }
    if output is not None and checkpoint is not None:
        checkpoint.claim(
            record | {"data": storage.digest([points.x, points.labels]), "module": repr(architecture) * own}
        )
        for path in (output, checkpoint.path):
            check_output(path, (*data.files, *getattr(test, "files", ())))
    unseen = _held_out(data, test, points, threat, seed)

    with contexts.seeded(seed, torch.device("cpu")):
        body = recipe.architecture or architecture
        network = architectures.Network(body, shape, record["classes"], recipe.activation, recipe.pieces)
    described = data.describe()
    network.trained_with = record | {"fingerprint": described["fingerprint"], "columns": list(data.columns)}
    run = Run(network, data, points, unseen, threat, recipe)
    outcome = run.perform(checkpoint, order, time_limit, seed)

    if output is not None and checkpoint is not None:
        storage.save_network(network, output, data.files)
        checkpoint.path.unlink(missing_ok=True)
    findings = [*points.findings, *unseen.findings]
    if unused := recipe.unused(settings):
        findings.append(found(Kind.UNUSED_SETTINGS, architecture=recipe.architecture, settings=unused))
    used = {"held_out": unseen.sources, **run.used, "output": None if output is None else str(output)}
    return Training(
        network=network,
        **outcome,
        constant_loss=points.entropy,
        settings={"data": described, **({} if test is None else {"test": test.describe()}), **record, **used},
        **reported([*findings, *run.findings], data.notes),
    )


def _described(recipe: Recipe, points: Points) -> dict[str, Any]:
    """The recipe with its defaults filled in, and without what its solver does not read."""
    settings = {name: getattr(recipe, name) for name in SETTINGS}
    settings |= dict.fromkeys(recipe.unused(settings)) | {"optimizer": recipe.solver}
    if recipe.solver in OPTIMIZERS:
        settings |= {
            "learning_rate": recipe.initial_rate(points.x.shape[1]),
            "epochs": recipe.epoch_count(len(points)),
        }
    return settings


def _held_out(data: Dataset, test: Dataset | None, points: Points, threat: Threat, seed: int) -> HeldOut:
    most = -(-int(np.clip(len(points) // 2, *HELD_OUT)) // len(points.classes))
    try:
        return held_out(data, data.test if test is None else test, points, threat, most, seed)
    except DataError as error:
        if test is not None:
            raise
        # Rows that the caller did not ask for must not stop the run.
        return HeldOut(
            np.empty((0, 0)), np.empty(0), findings=(found(Kind.BAD_SPARE_ROWS, error=str(error)),)
        )
