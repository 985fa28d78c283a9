"""Robust training on hard labels, on the floor's soft labels, or with TRADES."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.data.dataset import Dataset
from infobound.errors import DataError, import_extra
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.recipe import SETTINGS, make_recipe
from infobound.robustness.training.result import Training
from infobound.runtime.output import PathLike, check_output


def train(
    data: Dataset,
    threat: Threat,
    architecture: Any = None,
    *,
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

    architecture: "linear", "mlp", "cnn", "resnet18", "resnet50", "resnet101", or a torch module that maps
        x / scale to one logit for each class in sorted order, which is trained in place. The default is
        "cnn" for images and "mlp" for other data.
    preset: "paper" for the paper's settings. Any setting that is given overrides it.
    input_shape: the shape in which the network takes one point.
    output: where to write the network. The run keeps its state in OUTPUT.checkpoint; the same call resumes
        from it, and removes it at the end.
    checkpoint_every: seconds between checkpoints. By default 1, or more if writing would take over 5%.
    order, time_limit: for the floor behind the soft labels of more than two classes; see `loss_floor`.
    settings: the fields of `Recipe`, such as method ("hard", "soft", "clipped" or "trades") and epochs.
    """
    torch = import_extra("torch", "torch")
    from infobound.robustness.networks import architectures, contexts, inputs, storage
    from infobound.robustness.training.loop import Checkpoint, Fit

    seed = whole("seed", seed, 0)
    points, threat = pick_points(data, threat, classes, per_class)
    if not threat.budgets:
        raise DataError("Give the budget to train at (--epsilon), as in Threat('l2', 3).")
    threat = threat.at(threat.epsilon)
    shape = inputs.point_shape(points.item_shape, input_shape)
    own = isinstance(architecture, torch.nn.Module)
    if architecture is not None or preset is None:
        settings["architecture"] = None if own else architecture or ("cnn" if len(shape) == 3 else "mlp")
    recipe = make_recipe(preset, settings)
    record = {
        "threat": threat.describe(),
        "scale": data.scale,
        "classes": points.classes.tolist(),
        "per_class": per_class,
        "points": len(points),
        "input_shape": shape,
        **{name: getattr(recipe, name) for name in SETTINGS},
        "learning_rate": recipe.initial_rate(points.x.shape[1]),
        "order": order,
        "seed": seed,
    }
    checkpoint = None
    if output is not None:
        digest = storage.digest([points.x, points.labels])
        identity = record | {"data": digest, "module": repr(architecture) * own}
        checkpoint = Checkpoint(Path(f"{output}.checkpoint"), identity, checkpoint_every)
        for path in (output, checkpoint.path):
            check_output(path, data.files)

    with contexts.seeded(seed, torch.device("cpu")):
        body = recipe.architecture or architecture
        network = architectures.Network(body, shape, record["classes"], recipe.activation)
    described = data.describe()
    network.trained_with = record | {"fingerprint": described["fingerprint"]}
    x = torch.from_numpy(points.inputs()).to(inputs.input_dtype(network.body))
    network.standardise_on(x)
    with contexts.on_device(network, seed) as device:
        x, labels = x.to(device), torch.tensor(points.labels, device=device).long()
        with contexts.evaluating(network), torch.no_grad():
            outputs = inputs.checked_logits(network, x[:2]).shape[1]
        if outputs != len(points.classes):
            raise DataError(f"The module has {outputs} outputs, but there are {len(points.classes)} classes.")
        saved = checkpoint.read() if checkpoint else None
        # A floor that ran against the clock may not come out the same again, so a checkpoint keeps its labels.
        soft = saved["soft_labels"] if saved else None
        if not saved and recipe.method in ("soft", "clipped"):
            chosen = data.take(np.sort(points.positions))
            targets = finished_floor(chosen, threat, order, time_limit).soft_labels
            soft = torch.tensor(targets.probabilities if recipe.method == "soft" else targets.clipped)
        fit = Fit(network, x, labels, None if soft is None else soft.to(x), threat, recipe)
        objective = fit.run(seed, checkpoint, saved)

    if output is not None and checkpoint is not None:
        storage.save_network(network, output, data.files)
        checkpoint.path.unlink(missing_ok=True)
    notes = [f"Resumed from the checkpoint at step {fit.resumed_at:,}."] if saved else []
    where = {"device": str(device), "bfloat16": fit.mixed, "output": None if output is None else str(output)}
    return Training(
        network=network,
        objective=objective,
        settings={"data": described, **record, **where},
        notes=(*data.notes, *points.notes, *notes),
    )
