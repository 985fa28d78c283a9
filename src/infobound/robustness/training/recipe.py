"""The settings of a training run, the named presets, and the names of the attacks."""

import math
import numbers
from dataclasses import dataclass, fields
from typing import Any

from infobound.errors import DataError

ARCHITECTURES = ("linear", "mlp", "cnn", "resnet18", "resnet50", "resnet101")
ACTIVATIONS = ("relu", "elu", "tanh", "leaky-relu", "selu")
METHODS = ("hard", "soft", "clipped", "trades")
OPTIMIZERS = ("adam", "sgd")
ATTACKS = ("pgd", "apgd-ce", "apgd-dlr", "apgd-t", "fab-t", "square")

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


def require_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"The {name} must be one of {', '.join(choices)}, not {value!r}.")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number of at least {least}, not {value!r}.")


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
            require_choice("architecture", self.architecture, ARCHITECTURES)
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("method", self.method, METHODS)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        for name in ("epochs", "batch_size", "attack_steps"):
            require_count(name, getattr(self, name))
        for name in ("learning_rate", "step_size"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise DataError(f"{name} must be a positive number, not {value}.")
        for name in ("beta", "weight_decay"):
            if not 0 <= getattr(self, name) < math.inf:
                raise DataError(f"{name} must be 0 or a positive number, not {getattr(self, name)}.")

    def initial_rate(self, inputs: int) -> float:
        # Adam moves every weight by about the rate, and a linear model with few weights needs large ones.
        adam = 0.2 / math.sqrt(inputs) if self.architecture == "linear" else 0.001
        return float(self.learning_rate or (0.01 if self.optimizer == "sgd" else adam))


def make_recipe(preset: str | None, settings: dict[str, Any]) -> Recipe:
    """The defaults, then the preset, then the caller's own settings."""
    known = [entry.name for entry in fields(Recipe)]
    for name in settings:
        require_choice("name of a training setting", name, known)
    if preset is not None:
        require_choice("preset", preset, PRESETS)
    return Recipe(**(PRESETS[preset] if preset else {}) | settings)
