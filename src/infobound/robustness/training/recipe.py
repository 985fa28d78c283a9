"""The settings of a training run, and the named presets."""

import math
from dataclasses import dataclass
from typing import Any

from infobound.checks import at_least, one_of, positive, whole
from infobound.errors import DataError

ARCHITECTURES = ("linear", "max-affine", "interval", "mlp", "cnn", "resnet18", "resnet50", "resnet101")
ACTIVATIONS = ("relu", "elu", "tanh", "leaky-relu", "selu")
METHODS = ("hard", "soft", "clipped", "trades")
OPTIMIZERS = ("adam", "sgd")
# The keys under which networks and checkpoints record a recipe. A checkpoint resumes only if all are equal.
SETTINGS = (
    "architecture", "activation", "pieces", "method", "beta", "epochs", "batch_size", "optimizer",
    "learning_rate", "weight_decay", "attack_steps", "step_size", "persistent", "ramp", "rescale",
    "mixed_precision",
)  # fmt: skip
# The models that need no attack, the solver of each, and the settings that it reads.
SOLVERS = {
    "linear": ("l-bfgs", ("weight_decay",)),
    "max-affine": ("certificate", ("pieces", "epochs", "rescale")),
    "interval": ("intervals", ("epochs", "rescale")),
}
EPOCHS, POINTS_SEEN = (20, 80), 400_000
PERSISTENT_STEP = 0.6

_PLAIN_PGD = {"persistent": False, "ramp": 0.0, "rescale": False}
PRESETS: dict[str, dict[str, Any]] = {
    # Bhagoji et al. (2021). The step of 0.4 is meant for l2 budgets on images in [0, 1].
    "paper": {
        "architecture": "resnet18",
        "epochs": 100,
        "batch_size": 128,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "weight_decay": 2e-4,
        "attack_steps": 40,
        "step_size": 0.4,
        **_PLAIN_PGD,
    },
    # Madry et al. (2018), as the releases before 0.3 trained by default.
    "plain": {"epochs": 20, "optimizer": "adam", "attack_steps": 10, **_PLAIN_PGD},
}


@dataclass(frozen=True)
class Recipe:
    """How to train. The learning rate falls to 0 on a cosine, and SGD has momentum 0.9.

    architecture: a name, or None for the caller's own module.
    pieces: of each class of "max-affine"; by default up to 64, by the number of points.
    beta: the weight of TRADES' robustness term.
    epochs: by default 80, and down to 20 above 5,000 points; for "max-affine" and "interval", a fixed amount of work.
    optimizer: by default Adam. Without one, "linear", "max-affine" and "interval" on hard labels have solvers.
    learning_rate: by default 0.01 for SGD. For Adam 0.003 for "mlp" and "cnn" under the persistent attack,
        0.2 / sqrt(inputs) if linear, and else 0.001.
    persistent: each point's attack goes on from where it ended in the last epoch, and ignores gradient that
        the box blocks. Otherwise it starts from a random point each time.
    attack_steps, step_size: of the attack in each epoch. A step is by default 2.5 epsilon / attack_steps long,
        and at most 0.6 epsilon if persistent.
    ramp: the share of the run over which a persistent attack grows to the full budget.
    rescale: in the end, draw the logits toward the class proportions as far as that lowers the loss under attack.
    mixed_precision: run the built-in convolutional networks in bfloat16 on a GPU.
    """

    architecture: str | None = "mlp"
    activation: str = "relu"
    pieces: int | None = None
    method: str = "hard"
    beta: float = 6.0
    epochs: int | None = None
    batch_size: int = 128
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.0
    attack_steps: int = 2
    step_size: float | None = None
    persistent: bool = True
    ramp: float = 0.3
    rescale: bool = True
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        if self.architecture is not None:
            one_of("The architecture", self.architecture, ARCHITECTURES)
        one_of("The activation", self.activation, ACTIVATIONS)
        one_of("The method", self.method, METHODS)
        one_of("The optimizer", self.optimizer or "adam", OPTIMIZERS)
        for name in ("epochs", "batch_size", "attack_steps", "pieces"):
            if getattr(self, name) is not None or name in ("batch_size", "attack_steps"):
                object.__setattr__(self, name, whole(name, getattr(self, name), 1))
        optional = {"learning_rate": self.learning_rate, "step_size": self.step_size}
        positive(**{name: value for name, value in optional.items() if value is not None})
        at_least(0, beta=self.beta, weight_decay=self.weight_decay, ramp=self.ramp)
        if self.ramp >= 1:
            raise DataError(f"The ramp is a share of the run, so it must be below 1, not {self.ramp}.")
        if self.pieces is not None and self.architecture != "max-affine":
            raise DataError("Only the architecture 'max-affine' has pieces (--pieces).")

    @property
    def solver(self) -> str:
        """What fits the weights: the model's own solver, or an optimizer against an attack."""
        own = self.architecture in SOLVERS and self.method == "hard" and self.optimizer is None
        return SOLVERS[str(self.architecture)][0] if own else self.optimizer or "adam"

    def unused(self, given: dict[str, Any]) -> list[str]:
        """Those of the caller's settings that the solver has no use for."""
        if self.solver in OPTIMIZERS:
            return []
        read = ("architecture", "method", "mixed_precision", *SOLVERS[str(self.architecture)][1])
        return [name for name in given if name not in read]

    def initial_rate(self, inputs: int) -> float:
        adam = 0.003 if self.persistent and self.architecture in ("mlp", "cnn") else 0.001
        if self.architecture in ("linear", "max-affine"):  # Adam moves every weight by about the rate.
            adam = 0.2 / math.sqrt(inputs)
        return float(self.learning_rate or (0.01 if self.optimizer == "sgd" else adam))

    def epoch_count(self, points: int) -> int:
        return self.epochs or min(max(POINTS_SEEN // points, EPOCHS[0]), EPOCHS[1])

    def step_sizes(self, epsilon: float) -> list[float]:
        share = min(2.5 / self.attack_steps, PERSISTENT_STEP if self.persistent else math.inf)
        return [float(self.step_size or share * epsilon)] * self.attack_steps


def make_recipe(preset: str | None, settings: dict[str, Any], architecture: str | None) -> Recipe:
    """The defaults with this `architecture`, then the preset, then the caller's own settings."""
    for name in settings:
        one_of("The name of a training setting", name, SETTINGS)
    if preset is not None:
        one_of("The preset", preset, PRESETS)
    chosen = {"architecture": architecture, **(PRESETS[preset] if preset else {}), **settings}
    if not chosen.get("persistent", True):  # Two steps from a random start would be no attack.
        chosen.setdefault("attack_steps", PRESETS["plain"]["attack_steps"])
    return Recipe(**chosen)
