"""Fitted models as .npz files: arrays, and one JSON entry that says how they fit together. No pickle."""

import dataclasses
import json
import zipfile
import zlib
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.histogram.empirical import Histogram
from infobound.models.logistic.regression import LogisticRegression
from infobound.models.mlp import MLP
from infobound.models.polynomial import Features, Polynomial
from infobound.models.reduction import Reduced
from infobound.models.templates.gaussian import GaussianTemplates
from infobound.models.whitening import Whitening
from infobound.runtime.output import PathLike, atomic_output

FORMAT = 1
_TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        GaussianTemplates,
        LogisticRegression,
        MLP,
        Histogram,
        Reduced,
        Features,
        Polynomial,
        Whitening,
    )
}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [_encode(entry, arrays) for entry in value]}
    if isinstance(value, np.generic | str | int | float | None):
        return value.item() if isinstance(value, np.generic) else value
    if _TYPES.get(type(value).__name__) is not type(value):
        raise DataError(
            f"A {type(value).__name__} cannot be saved: only templates, regressions, MLPs and histograms can."
        )
    names = (
        [field.name for field in dataclasses.fields(value)]
        if dataclasses.is_dataclass(value)
        else [name for name in vars(value) if not name.startswith("_")]  # Those follow from the rest.
    )
    return {
        "type": type(value).__name__,
        "state": {name: _encode(getattr(value, name), arrays) for name in names},
    }


def _decode(entry: Any, arrays: Any) -> Any:
    match entry:
        case {"array": name}:
            return arrays[name]
        case {"list": values}:
            return [_decode(value, arrays) for value in values]
        case {"tuple": values}:
            return tuple(_decode(value, arrays) for value in values)
        case {"type": kind, "state": state}:
            restored: Any = object.__new__(_TYPES[kind])
            vars(restored).update({name: _decode(value, arrays) for name, value in state.items()})
            if isinstance(restored, Features):
                restored.check()
            return restored
    return entry


def save_model(model: Model, path: PathLike) -> None:
    arrays: dict[str, Any] = {}
    description = json.dumps({"format": FORMAT, "kind": "model", "model": _encode(model, arrays)})
    with atomic_output(path) as draft, draft.open("wb") as file:
        np.savez(file, description=description, **arrays)


def load_model(path: PathLike) -> Model:
    """Read a model that `model.save` wrote."""
    try:
        with np.load(path) as arrays:
            description = json.loads(str(arrays["description"]))
            if description["format"] > FORMAT:
                raise DataError(f"it has format {description['format']}, so it needs a newer infobound")
            return _decode(description["model"], arrays)
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(f"{path} cannot be read as an infobound model: {error}") from error
