"""The linear map through which alone a model sees its input, if it has one that loses anything."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from infobound.robustness.findings import Kind

LINEAR = ("linear", "conv1d", "conv2d", "conv3d", "convolution", "matmul", "mm", "addmm", "einsum")
MAX_OUTPUTS = 4096
MAX_ENTRIES = 1 << 24
ROWS = 256
AGREEMENT = 1e-3  # Of the change that a visible move makes. Float32 leaves far less.

Model = Callable[[Tensor], Tensor]


class _Reached(BaseException):
    """Ends a forward pass at the first layer. No model's own handler catches it."""


class _FirstOutput(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x, self.output = x, None

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "").strip("_").partition(".")[0]
        if name in LINEAR and result.requires_grad:
            (slope,) = torch.autograd.grad(result.sum(), self.x, retain_graph=True, allow_unused=True)
            if slope is not None:  # Else it multiplies weights alone, as a spectral norm does.
                self.output = result
                raise _Reached
        return result


def _first_output(model: Model, x: Tensor) -> Tensor | None:
    with suppress(_Reached), _FirstOutput(x.requires_grad_()) as mode:
        model(x)
    return None if mode.output is None else mode.output.reshape(len(mode.output), -1)


def first_layer(model: Model, x: Tensor, radius: float) -> np.ndarray | Kind:
    """Outputs x values, with any normalisation before the layer included. `x` holds a few points.

    The result is the reason why there is none, unless the model's answers to them stay the same when they
    move, by `radius` and by more, in directions that the layer cannot see.
    """
    width = x[0].numel()
    with torch.enable_grad():
        output = _first_output(model, x[:1].repeat_interleave(2, 0))
        if output is None:
            return Kind.HIDDEN_FIRST_LAYER
        if output.shape[1] >= width:
            return Kind.WIDE_FIRST_LAYER
        if output.shape[1] > min(MAX_OUTPUTS, MAX_ENTRIES // width):
            return Kind.LARGE_FIRST_LAYER
        matrix = _slopes(model, x[:1], output.shape[1])
    is_all = np.isfinite(matrix).all() and matrix.any() and _is_blind(model, x, matrix, radius)
    return matrix if is_all else Kind.BYPASSED_FIRST_LAYER


def _slopes(model: Model, point: Tensor, outputs: int) -> np.ndarray:
    """One copy of the point for each output, so that one backward pass gives many rows."""
    rows: list[Tensor] = []
    while (done := sum(map(len, rows))) < outputs:
        copies = point.repeat_interleave(ROWS, 0)
        output: Any = _first_output(model, copies)
        own = output[:ROWS, done:].diagonal()  # A program of fixed batch size shows only its first batch.
        rows.append(torch.autograd.grad(own.sum(), copies)[0][: len(own)].flatten(1))
    return torch.cat(rows).cpu().double().numpy()


def _is_blind(model: Model, x: Tensor, matrix: np.ndarray, radius: float) -> bool:
    basis = np.linalg.qr(matrix.T)[0]
    noise = np.random.default_rng(0).normal(size=(len(x), matrix.shape[1]))
    seen = noise @ basis @ basis.T

    def change(shifts: np.ndarray, length: float) -> Tensor:
        """Each output's, since one that swings widely would hide the others'."""
        shifts = shifts * length / np.linalg.norm(shifts, axis=1, keepdims=True)
        return (model(x + torch.tensor(shifts).to(x).reshape(x.shape)) - model(x)).abs().amax(0)

    spread = float((x - x.mean(0)).flatten(1).norm(dim=1).max())
    with torch.no_grad():
        lengths = (max(radius, spread / 10) or 1.0, 4 * max(radius, spread) or 4.0)
        rounding = 4 * torch.finfo(x.dtype).eps * model(x).abs().amax(0)
        return all(
            (change(noise - seen, length) <= AGREEMENT * change(seen, length) + rounding).all()
            for length in lengths
        )
