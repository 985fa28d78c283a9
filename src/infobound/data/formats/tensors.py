"""Tensors in a safetensors file, or in a file of `torch.save` that holds nothing else."""

import pickle
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.data.pictures import is_picture_shape
from infobound.errors import DataError, import_extra

MAX_DEPTH = 8
SAFE_TYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "u2", "I16": "i2", "U32": "u4", "I32": "i4", "U64": "u8",
    "I64": "i8", "F16": "f2", "F32": "f4", "F64": "f8",
}  # fmt: skip


def _contents(kind: str, arrays: Mapping[str, Array], path: Path, passed: Iterable[str]) -> Contents:
    if not arrays:
        raise DataError(f"{path} holds no tensors.")
    pixels = any(array.dtype == np.uint8 and is_picture_shape(array.shape[1:]) for array in arrays.values())
    return Contents(kind, arrays, [path], "images" if pixels else None, not_read("entries", path, passed))


def as_array(tensor: Any) -> np.ndarray:
    """NumPy lacks the short floats, which float32 holds exactly."""
    tensor = tensor.detach().cpu().to_dense()
    return (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()


def _safe_tensor(path: Path, name: str, native: bool) -> np.ndarray:
    safetensors = import_extra("safetensors", "formats")
    if not native:
        import_extra("torch", "torch")
    with (
        reading(path, "safetensors", safetensors.SafetensorError),
        safetensors.safe_open(path, "np" if native else "pt") as file,
    ):
        return file.get_tensor(name) if native else as_array(file.get_tensor(name))


def read_safetensors(path: Path) -> Contents:
    safetensors, arrays = import_extra("safetensors", "formats"), {}
    with reading(path, "safetensors", safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        for name in file.keys():  # noqa: SIM118  It is no dictionary.
            kind, shape = file.get_slice(name).get_dtype(), tuple(file.get_slice(name).get_shape())
            opener = partial(_safe_tensor, path.absolute(), name, kind in SAFE_TYPES)
            arrays[name] = Array(shape, np.dtype(SAFE_TYPES.get(kind, "f4")), opener)
        passed = file.metadata() or ()
    return _contents("safetensors", arrays, path, passed)


class Skipped:
    """Stands in for any class or function that a file names, so that none is imported or run."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def load_tensors(path: Path, skips_objects: bool = False) -> Any:
    """What `torch.save` wrote, if it is only tensors, numbers, text and containers. No object is rebuilt.

    skips_objects: each is a `Skipped`, where it would otherwise be refused.
    """
    torch = import_extra("torch", "torch")
    with reading(path, "a file of torch.save", AssertionError, AttributeError):
        try:
            if is_zip := zipfile.is_zipfile(path):
                _refuse_program(path)
            named = (
                torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip and skips_objects else ()
            )
            with torch.serialization.safe_globals([(Skipped, name) for name in named]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError as error:
            raise DataError(
                f"{path} holds pickled objects, which are never loaded, since they can run code. Save tensors "
                'alone: torch.save({"x": x, "y": y}, FILE) for data, or a module\'s state_dict().'
            ) from error


def _refuse_program(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise DataError(f"{path} is a TorchScript program, which is never loaded. Save tensors alone.")


def _named(value: Any, name: str, depth: int) -> Iterator[tuple[str, np.ndarray | None]]:
    """The arrays by name, and None for whatever else there is."""
    if hasattr(value, "detach"):
        yield name or "x", as_array(value)
    elif depth < MAX_DEPTH and isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _named(inner, f"{name}/{key}".lstrip("/"), depth + 1)
    elif depth < MAX_DEPTH and isinstance(value, list | tuple) and value:
        if len(value) > 2 and all(isinstance(row, list | tuple) and len(row) == 2 for row in value):
            value = tuple(map(list, zip(*value, strict=True)))  # Rows of (input, label).
        if all(isinstance(row, int | float | str) for row in value):
            yield name or "x", np.array(value)
        elif (
            all(hasattr(row, "detach") for row in value)
            and len({row.shape for row in value}) == 1 < len(value) - 1
        ):
            yield name or "x", np.stack(list(map(as_array, value)))
        else:
            keys = ("x", "y") if len(value) == 2 else range(len(value))
            yield from _named(dict(zip(keys, value, strict=True)), name, depth + 1)
    else:
        yield name, None


def read_torch(path: Path) -> Contents:
    with reading(path, "a file of torch.save"):
        held = dict(_named(load_tensors(path), "", 0))
    arrays = {name: Array.of(values) for name, values in held.items() if values is not None}
    return _contents("torch", arrays, path, (name for name in held if name not in arrays))
