"""One form for every model: a module from a batch of points, as they are stored, to a tensor of logits."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from infobound.errors import DataError
from infobound.robustness.networks.contexts import evaluating, seeded
from infobound.robustness.networks.inputs import WITHOUT_OPACITY, has_channels_last, input_dtype, point_shape

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Feeding:
    """How a model takes its input: the order of a point's axes, then its shape, and in which kind of array."""

    axes: Shape | None = None
    shape: Shape | None = None
    dtype: torch.dtype = torch.float32
    numpy: bool = False


class Adapted(nn.Module):
    """`model` behind a normalisation and a `Feeding`. `classes` is how many logits to look for among its outputs."""

    def __init__(
        self, model: Callable, input_shape: Shape, mean: Tensor, std: Tensor, feeding: Feeding, classes: int
    ) -> None:
        super().__init__()
        self.model, self.input_shape, self.feeding, self.classes = model, input_shape, feeding, classes
        self.mean, self.std = (nn.Buffer(values.to(feeding.dtype)) for values in (mean, std))

    def forward(self, x: Tensor) -> Any:
        x = (x - self.mean.to(x.device)) / self.std.to(x.device)
        if self.feeding.axes is not None:
            x = x.permute(0, *self.feeding.axes).contiguous()
        if self.feeding.shape is not None:
            x = x.reshape(len(x), *self.feeding.shape)
        logits = _logits_of(self.model(x.detach().cpu().numpy() if self.feeding.numpy else x), self.classes)
        return torch.tensor(logits, device=x.device) if isinstance(logits, np.ndarray) else logits


def _logits_of(output: Any, classes: int) -> Any:
    """Hugging Face's models name their logits. Of other outputs, the first with one for each class, or the first."""
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    parts = (
        output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    )
    tables = [part for part in parts if getattr(part, "ndim", None) == 2]
    return next((table for table in tables if table.shape[1] == classes), tables[0]) if tables else output


def adapt(
    model: Callable,
    item_shape: Sequence[int],
    input_shape: Sequence[int] | None = None,
    mean: Any = None,
    std: Any = None,
    classes: int = 0,
) -> nn.Module:
    """A module or a function, as a module that takes points in the shape of its `input_shape` attribute, if any.

    A module that already does comes back as it is. Otherwise the first way of feeding it that works is kept:
    the axes as stored or with the channels moved, float32 or float64, tensors or NumPy arrays.
    """
    wanted = input_shape or getattr(model, "input_shape", None)
    stored, feedings = _layouts(point_shape(item_shape, None), None if wanted is None else tuple(wanted))
    centre, spread = _per_feature(mean, 0, stored, "--mean"), _per_feature(std, 1, stored, "--std")
    if not (spread > 0).all():
        raise DataError("The deviations (--std) must be positive.")
    candidates = [
        Adapted(model, stored, centre, spread, one, classes) for one in _with_types(model, feedings)
    ]
    unchanged = mean is None and std is None and feedings[0].axes is None
    if isinstance(model, nn.Module) and unchanged and _works(model, feedings[0].shape or stored):
        return model
    return next((one for one in candidates if _works(one, stored)), candidates[0])


def unadapted(module: nn.Module) -> Any:
    return module.model if isinstance(module, Adapted) else module


def output_titles(model: Any) -> list[str]:
    """What a Hugging Face model calls its outputs."""
    titles = getattr(getattr(model, "config", None), "id2label", None)
    return [str(titles[place]) for place in sorted(titles)] if isinstance(titles, Mapping) else []


def numbers(given: Any, option: str) -> list[float] | None:
    """A mean or a deviation as a flat list, also from text such as "0.5,0.4"."""
    try:
        values = np.asarray(given.split(",") if isinstance(given, str) else given, np.float64).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if given is not None and not (values.size and np.isfinite(values).all()):
        raise DataError(f"{option} must be numbers, as in 0.485,0.456,0.406, not {given!r}.")
    return None if given is None else values.tolist()


def _layouts(stored: Shape, wanted: Shape | None) -> tuple[Shape, list[Feeding]]:
    """The shape in which points are attacked, and the ways to get from it to the model's."""
    moved = (3, 1, 2) if has_channels_last(stored) or _is_rgba(stored) else (2, 3, 1)
    if wanted is None:
        return stored, [Feeding(), *[Feeding(moved)] * (len(stored) == 3 and moved == (3, 1, 2))]
    if len(stored) == 3 and stored != wanted == tuple(stored[axis - 1] for axis in moved):
        return stored, [Feeding(moved)]
    shape = point_shape(stored, wanted)
    return (stored, [Feeding(shape=shape)]) if len(stored) == 3 > len(shape) else (shape, [Feeding()])


def _is_rgba(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] == 4 < shape[0]


def _with_types(model: Callable, feedings: list[Feeding]) -> Iterator[Feeding]:
    kinds = [(torch.float32, False), (torch.float64, False), (torch.float64, True)]
    for dtype, numpy in [(input_dtype(model), False)] if isinstance(model, nn.Module) else kinds:
        yield from (replace(feeding, dtype=dtype, numpy=numpy) for feeding in feedings)


def _works(module: nn.Module, shape: Shape) -> bool:
    """Whether it gives a tensor for an input that needs gradients, which NumPy would refuse."""
    inner = unadapted(module)
    device = next(inner.parameters(), torch.empty(0)).device if isinstance(inner, nn.Module) else "cpu"
    with seeded(0, torch.device(device)), evaluating(module):
        x = torch.rand(2, *shape, dtype=input_dtype(module), device=device, requires_grad=True)
        try:
            return isinstance(module(x), Tensor)
        except Exception:  # A foreign model may raise anything. The audit's first call reports it.
            return False


def _per_feature(given: Any, default: float, shape: Shape, option: str) -> Tensor:
    """One number, one a channel or one a feature, shaped to broadcast. Three make grey images colour."""
    values = torch.tensor(numbers(given, option) or [default], dtype=torch.float64)
    if len(values) in (1, math.prod(shape)):
        return values.reshape(shape if len(values) > 1 else ())
    is_last = has_channels_last(shape) or _is_rgba(shape)
    channels = shape[2] if is_last else shape[0]
    if len(shape) != 3 or (len(values) != channels and (channels, len(values)) != (1, 3)):
        raise DataError(
            f"{option} has {len(values):,} numbers, but a point has the shape {shape}. "
            f"Give one, one for each channel, or one for each feature.{WITHOUT_OPACITY * _is_rgba(shape)}"
        )
    return values if is_last else values.reshape(-1, 1, 1)
