"""Fitting the data to a module: the shape and type of its inputs, and a check of its outputs."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from infobound.errors import DataError

WITHOUT_OPACITY = " A folder of partly transparent images gives their colours alone with --x rgb."


def has_channels_last(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3) and shape[0] not in (1, 3)


def point_shape(item_shape: Sequence[int], wanted: Sequence[int] | None) -> tuple[int, ...]:
    """The shape in which a model gets each point. It must keep the order of the values."""
    # A grey image gains a channel axis.
    stored = (1, *item_shape) if len(item_shape) == 2 else tuple(item_shape) or (1,)
    if wanted is None:
        return stored
    if math.prod(wanted) != math.prod(stored) or min(wanted, default=0) < 1:
        raise DataError(f"The model takes the shape {tuple(wanted)}, but a point of the data has {stored}.")
    if len(wanted) == len(stored) == 3 and tuple(wanted) != stored and 1 not in stored:
        raise DataError(
            f"The model takes images of the shape {tuple(wanted)}, but the data's are {stored}. "
            "Transpose the data to match."
        )
    return tuple(wanted)


def input_dtype(module: nn.Module) -> torch.dtype:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)


def checked_logits(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A first call, with a message when the module and the data do not fit each other."""
    try:
        logits = module(x)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        raise DataError(
            f"The model fails on a batch of the shape {tuple(x.shape)}: {error}\n"
            "Name the shape of one input (--input-shape)"
            + (", or run it on the CPU (--device cpu)." if x.is_cuda else ".")
            + WITHOUT_OPACITY * (x.shape[3:] == (4,))
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(x) or logits.shape[1] < 2:
        found = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise DataError(
            f"The model must return rows x classes logits, but for {len(x)} rows it returned {found}. "
            "For a single logit z, return the pair (0, z)."
        )
    return logits
