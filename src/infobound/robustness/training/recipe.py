"""The settings of a training run, and the named presets."""

import math
from dataclasses import dataclass
from typing import Any

from infobound.checks import at_least, one_of, positive, whole

ARCHITECTURES = ("linear", "mlp", "cnn", "resnet18", "resnet50", "resnet101")
ACTIVATIONS = ("relu", "elu", "tanh", "leaky-relu", "selu")
METHODS = ("hard", "soft", "clipped", "trades")
OPTIMIZERS = ("adam", "sgd")
# The keys under which networks and checkpoints record a recipe. A checkpoint resumes only if all are equal.
SETTINGS = (
    "architecture", "activation", "method", "beta", "epochs", "batch_size", "optimizer", "learning_rate",
    "weight_decay", "attack_steps", "step_size", "mixed_precision",
)  # fmt: skip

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
    },
}


@dataclass(frozen=True)
class Recipe:
    """How to train. The learning rate falls to 0 on a cosine, and SGD has momentum 0.9.

    architecture: a name, or None for the caller's own module.
    beta: the weight of TRADES' robustness term.
    learning_rate: by default 0.01 for SGD, and for Adam 0.001, or 0.2 / sqrt(inputs) if linear.
    step_size: of the inner attack, in units of the budget's norm; by default 2.5 epsilon / attack_steps.
    mixed_precision: run the built-in convolutional networks in bfloat16 on a GPU.
    """

    architecture: str | None = "mlp"
    activation: str = "relu"
    method: str = "hard"
    beta: float = 6.0
    epochs: int = 20
    batch_size: int = 128
    optimizer: str = "adam"
    learning_rate: float | None = None
    weight_decay: float = 0.0
    attack_steps: int = 10
    step_size: float | None = None
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        if self.architecture is not None:
            one_of("The architecture", self.architecture, ARCHITECTURES)
        one_of("The activation", self.activation, ACTIVATIONS)
        one_of("The method", self.method, METHODS)
        one_of("The optimizer", self.optimizer, OPTIMIZERS)
        for name in ("epochs", "batch_size", "attack_steps"):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1))
        optional = {"learning_rate": self.learning_rate, "step_size": self.step_size}
        positive(**{name: value for name, value in optional.items() if value is not None})
        at_least(0, beta=self.beta, weight_decay=self.weight_decay)

    def initial_rate(self, inputs: int) -> float:
        # Adam moves every weight by about the rate, and a linear model with few weights needs large ones.
        adam = 0.2 / math.sqrt(inputs) if self.architecture == "linear" else 0.001
        return float(self.learning_rate or (0.01 if self.optimizer == "sgd" else adam))


def make_recipe(preset: str | None, settings: dict[str, Any]) -> Recipe:
    """The defaults, then the preset, then the caller's own settings."""
    for name in settings:
        one_of("The name of a training setting", name, SETTINGS)
    if preset is not None:
        one_of("The preset", preset, PRESETS)
    return Recipe(**(PRESETS[preset] if preset else {}) | settings)
