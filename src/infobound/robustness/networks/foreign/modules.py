"""Any form of a torch model, as something to call."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from infobound.data.formats.downloads import checked_head
from infobound.errors import DataError
from infobound.robustness.networks.exported import adopt_program, is_exported, load_program
from infobound.robustness.networks.storage import load_network


def as_module(model: Any) -> Callable[..., Any]:
    if isinstance(model, str | os.PathLike):
        if Path(model).is_file():
            checked_head(Path(model))
        return load_program(model) if is_exported(model) else load_network(model)
    if isinstance(model, torch.export.ExportedProgram):
        return adopt_program(model)
    if callable(model) and not isinstance(model, type):
        return model
    raise DataError(
        f"A {type(model).__name__} cannot be audited. Give a torch module or a function that returns logits, "
        "an exported program, a model file, or an object with predict_proba."
    )
