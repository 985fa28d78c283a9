"""Fitted models as .npz files: arrays, and one JSON entry that says how they fit together. No pickle."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from infobound.errors import DataError
from infobound.runtime.output import PathLike, atomic_output

FORMAT = 1

_TYPES: dict[str, type["Storable"]] = {}


def entries(*same: str, **renamed: str) -> dict[str, str]:
    """The entries of a stored state, and the attribute behind each. Entries never change, but attributes may."""
    return {entry: entry for entry in same} | renamed


class Storable:
    """What a model's file can hold, beside arrays, numbers, text and lists.

    A subclass gives its name in the file, as in `class Part(Storable, stored_as="Part")`, and its `stored` entries.
    """

    stored_as: ClassVar[str | None] = None
    stored: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        cls.stored_as = stored_as  # Not inherited: a subclass would come back as its parent.
        if stored_as is not None:
            _TYPES[stored_as] = cls

    def state(self) -> dict[str, Any]:
        """An entry is left out where the fit, or the lack of one, has not set it."""
        return {entry: getattr(self, name) for entry, name in self.stored.items() if hasattr(self, name)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{name: state[entry] for entry, name in cls.stored.items()})


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [_encode(entry, arrays) for entry in value]}
    if isinstance(value, np.generic | str | int | float | None):
        return value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Storable) or value.stored_as is None:
        raise DataError(
            f"A {type(value).__name__} cannot be saved: without pickle, only infobound's own models can."
        )
    return {
        "type": value.stored_as,
        "state": {name: _encode(part, arrays) for name, part in value.state().items()},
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
            if kind not in _TYPES:
                raise DataError(f"it holds a {kind}, which this release does not know")
            return _TYPES[kind].from_state({name: _decode(value, arrays) for name, value in state.items()})
    return entry


def write_model(model: Storable, path: PathLike) -> None:
    arrays: dict[str, Any] = {}
    description = json.dumps({"format": FORMAT, "kind": "model", "model": _encode(model, arrays)})
    with atomic_output(path) as draft, draft.open("wb") as file:
        np.savez(file, description=description, **arrays)


def read_model(path: PathLike) -> Any:
    with np.load(path) as arrays:
        description = json.loads(str(arrays["description"]))
        if description["format"] > FORMAT:
            raise DataError(f"it has format {description['format']}, so it needs a newer infobound")
        return _decode(description["model"], arrays)
