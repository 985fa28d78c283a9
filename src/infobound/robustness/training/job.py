"""Robust training on hard labels, on the floor's soft labels, or with TRADES."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError, import_extra
from infobound.results import Result
from infobound.results.views import Column, LineChart, Series, Table, View
from infobound.robustness.floor.job import loss_floor
from infobound.robustness.points import pick_points
from infobound.robustness.threats.threat import Threat, format_budget
from infobound.robustness.training.recipe import Recipe, make_recipe, require_count
from infobound.runtime.output import PathLike, check_output

if TYPE_CHECKING:
    from infobound.robustness.networks.architectures import Network


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Training(Result):
    """A trained `network`, and the mean of the training objective in each epoch.

    The objective is no robust loss: the inner attack is short, and soft labels and TRADES change the target.
    """

    kind: ClassVar[str] = "train"
    unit: ClassVar[str] = "nat"

    network: "Network"
    objective: np.ndarray

    def records(self) -> list[dict[str, Any]]:
        return [{"epoch": epoch, "objective": value} for epoch, value in enumerate(self.objective, 1)]

    def view(self) -> View:
        settings, epochs = self.settings, np.arange(1, len(self.objective) + 1)
        threat = Threat(**settings["threat"])
        method = (
            f"trades, beta {settings['beta']:g}" if settings["method"] == "trades" else settings["method"]
        )
        shown = np.unique(np.linspace(0, len(epochs) - 1, 6).astype(int))
        return View(
            title="Robust training",
            conclusion=(
                f"The training objective ended at {self.objective[-1]:.4f} nat. That is no robust loss: "
                "audit the model to measure one and set it beside the floor."
            ),
            facts=[
                ("Model", settings["architecture"] or "your own module"),
                ("Method", method),
                ("Threat", f"{threat.norm}, epsilon {format_budget(threat.epsilon)}"),
                (
                    "Points",
                    f"{settings['points']:,} of the classes {', '.join(map(str, settings['classes']))}",
                ),
                ("Device", settings["device"] + (", bfloat16" if settings["bfloat16"] else "")),
                *([("Saved as", settings["output"])] if settings["output"] else []),
            ],
            tables=[
                Table(
                    "Progress",
                    [Column("Epoch"), Column("Objective (nat)", 4)],
                    [(int(epochs[index]), float(self.objective[index])) for index in shown],
                )
            ],
            charts=[
                LineChart(
                    "Training objective", "Epoch", "Objective (nat)", [Series(method, epochs, self.objective)]
                )
            ],
        )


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
    from infobound.robustness.audit import torch_model as subject
    from infobound.robustness.networks import architectures, storage
    from infobound.robustness.networks import contexts as borrowing
    from infobound.robustness.training import loop as fitting

    require_count("seed", seed, 0)
    if not threat.budgets:
        raise DataError("Give the budget to train at (--epsilon), as in Threat('l2', 3).")
    threat = threat.at(threat.epsilon)
    points, threat = pick_points(data, threat, classes, per_class)
    shape = subject.point_shape(points.item_shape, input_shape)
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
        **dataclasses.asdict(recipe),
        "learning_rate": recipe.initial_rate(points.x.shape[1]),
        "order": order,
        "seed": seed,
    }
    checkpoint = None
    if output is not None:
        identity = record | {
            "data": storage.digest([points.x, points.labels]),
            "module": repr(architecture) * own,
        }
        checkpoint = fitting.Checkpoint(Path(f"{output}.checkpoint"), identity, checkpoint_every)
        for path in (output, checkpoint.path):
            check_output(path, data.files)

    with borrowing.seeded(seed, torch.device("cpu")):
        body = recipe.architecture or architecture
        network = architectures.Network(body, shape, record["classes"], recipe.activation)
    described = data.describe()
    network.trained_with = record | {"fingerprint": described["fingerprint"]}
    x = torch.from_numpy(points.inputs()).to(borrowing.input_dtype(network.body))
    network.standardise_on(x)
    with subject.on_device(network, seed) as device:
        x, labels = x.to(device), torch.tensor(points.labels, device=device).long()
        with borrowing.evaluating(network), torch.no_grad():
            outputs = subject.checked_logits(network, x[:2]).shape[1]
        if outputs != len(points.classes):
            raise DataError(f"The module has {outputs} outputs, but there are {len(points.classes)} classes.")
        saved = checkpoint.read() if checkpoint else None
        if saved:
            soft = saved["soft_labels"]  # A floor that ran against the clock may not come out the same again.
        else:
            soft = _soft_labels(data, threat, recipe, classes, per_class, order, time_limit)
        fit = fitting.Fit(network, x, labels, None if soft is None else soft.to(x), threat, recipe)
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


def _soft_labels(
    data: Dataset, threat: Threat, recipe: Recipe, classes: Any, per_class: Any, order: int, time_limit: Any
) -> Any:
    if recipe.method not in ("soft", "clipped"):
        return None
    floor = loss_floor(data, threat, classes=classes, per_class=per_class, order=order, time_limit=time_limit)
    if floor.settings.get("interrupted"):
        raise KeyboardInterrupt
    labels = floor.soft_labels
    return import_extra("torch", "torch").tensor(
        labels.probabilities if recipe.method == "soft" else labels.clipped
    )
