"""A model that the user's own code builds, as `package.module:factory`, with weights from a file of tensors."""

import ast
import contextlib
import importlib
import inspect
import operator
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from infobound.data.formats.contents import reading
from infobound.data.formats.downloads import checked_head
from infobound.data.formats.tensors import Skipped, load_tensors
from infobound.errors import DataError, import_extra
from infobound.runtime.output import PathLike

_FACTORY = re.compile(r"(?P<module>[\w.]+|.+?\.py):(?P<name>[^\W\d][\w.]*)(?P<call>\(.*\))?", re.DOTALL)
NESTS = ("state_dict", "model_state_dict", "model", "net")  # Where training scripts keep the weights.
PREFIXES = ("module.", "_orig_mod.", "model.")  # What DataParallel, torch.compile and Lightning add.


def is_factory(model: Any) -> bool:
    return isinstance(model, str) and bool(_FACTORY.fullmatch(model)) and not Path(model).is_file()


def build(factory: str, weights: PathLike | None = None) -> Any:
    """Run the code that `factory` names: a class or a function without arguments, or with literal ones.

    The module is sought in the working folder first, and may be given as FILE.py. The name may also be that of
    a model itself, or of a function from inputs to logits.
    """
    parts = _FACTORY.fullmatch(factory)
    assert parts is not None
    arguments, keywords = _literals(parts["call"] or "()")
    file = Path(parts["module"]) if parts["module"].endswith(".py") else None
    with _searching(Path.cwd() if file is None else file.absolute().parent):
        try:
            model = operator.attrgetter(parts["name"])(
                importlib.import_module(file.stem if file else parts["module"])
            )
            if parts["call"] or not _is_model(model):
                with torch.random.fork_rng(devices=()):
                    torch.manual_seed(0)  # Whatever the weights leave unset is then the same in every run.
                    model = model(*arguments, **keywords)
        except Exception as error:  # It is the user's code, and may raise anything.
            raise DataError(f"Cannot build the model {factory}: {type(error).__name__}: {error}") from error
    if not (callable(model) or hasattr(model, "predict_proba")):
        raise DataError(f"{factory} gives a {type(model).__name__}, which is no model. Return the module.")
    return model if weights is None else with_weights(model, weights)


def _literals(call: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        node: Any = ast.parse(f"factory{call}", mode="eval").body
        return list(map(ast.literal_eval, node.args)), {
            one.arg: ast.literal_eval(one.value) for one in node.keywords
        }
    except (SyntaxError, ValueError, AttributeError) as error:
        raise DataError(
            f"A factory's arguments must be plain values, as in (classes=10), not {call}."
        ) from error


@contextlib.contextmanager
def _searching(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _is_model(found: Any) -> bool:
    if not (inspect.isclass(found) or inspect.isroutine(found)):
        return isinstance(found, nn.Module) or hasattr(found, "predict_proba") or not callable(found)
    parameters = inspect.signature(found).parameters.values()
    required = [
        one for one in parameters if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD
    ]
    return inspect.isroutine(found) and len(required) == 1


def with_weights(model: Any, path: PathLike) -> nn.Module:
    """Load every tensor of a state dict or a safetensors file into the module, or refuse."""
    if not isinstance(model, nn.Module):
        raise DataError(f"Weights (--weights) need a torch module, not a {type(model).__name__}.")
    state, own = _state(Path(path)), model.state_dict(keep_vars=True)
    for prefix in PREFIXES * 2:
        if all(name.startswith(prefix) for name in state) and not state.keys() <= own.keys():
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    given = {id(own[name]) for name in state if name in own}  # A safetensors file holds tied weights once.
    faults = {
        "lacks": [
            name for name in own if id(own[name]) not in given and not name.endswith("num_batches_tracked")
        ],
        "has no place for": [name for name in state if name not in own],
    }
    try:
        for fault in filter(faults.get, faults):
            subject = "the file" if fault == "lacks" else "the model"
            raise RuntimeError(
                f"{subject} {fault} {', '.join(faults[fault][:4])} ({len(faults[fault]):,} in all)"
            )
        model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise DataError(f"The weights in {path} do not fit {type(model).__name__}: {cause}.") from error
    return model


def _state(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        raise DataError(f"There is no file {path} with the weights.")
    checked_head(path)
    if path.suffix.lower() == ".safetensors":
        with reading(path, "safetensors", import_extra("safetensors", "torch").SafetensorError):
            return import_extra("safetensors.torch", "torch").load_file(path)
    state = load_tensors(path, skips_objects=True)  # Checkpoints keep settings and scores beside the weights.
    if isinstance(state, Skipped):
        raise DataError(
            f"{path} holds pickled objects, which are never loaded, since they can run code. "
            "Save the module's state_dict()."
        )
    if isinstance(state, Mapping):
        state = next((state[name] for name in NESTS if isinstance(state.get(name), Mapping)), state)
    if not (isinstance(state, Mapping) and all(isinstance(name, str) for name in state)):
        raise DataError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), FILE).")
    return state
