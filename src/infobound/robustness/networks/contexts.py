"""Using torch's global state and a caller's module, and leaving both as they were."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn

from infobound.errors import DataError
from infobound.runtime.parallel import resources
from infobound.runtime.products import torch_device

# Torch has one random generator a process, so seeded jobs from several threads take turns.
_locks = {"generator": threading.RLock()}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _locks.update(generator=threading.RLock()))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Run on a seeded generator, with gradients on, within the thread limit of the `computing` block."""
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else ()
    threads = torch.get_num_threads()
    with (
        _locks["generator"],
        torch.random.fork_rng(devices=gpus),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        torch.set_num_threads(min(threads, resources().threads))
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Hold a module in eval mode, then give each of its parts its own mode back."""
    modes = [(part, part.training) for part in model.modules()] if isinstance(model, nn.Module) else []
    switch = any(training for _, training in modes)
    try:
        if switch:
            with suppress(NotImplementedError):  # An exported graph keeps the mode it was traced in.
                modes[0][0].eval()
        yield
    finally:
        if switch:
            with suppress(NotImplementedError):
                modes[0][0].train(modes[0][1])
            for part, training in modes:
                part.training = training


@contextmanager
def on_device(module: nn.Module, seed: int) -> Iterator[torch.device]:
    """Run `seeded`, with the module on the device of the `computing` block."""
    device, first = torch_device(), next(itertools.chain(module.parameters(), module.buffers()), None)
    home = device if first is None else first.device
    with seeded(seed, device):
        try:
            module.to(device)
            yield device
        except torch.OutOfMemoryError as error:
            raise DataError(f"The device {device} is out of memory. Lower --batch-size.") from error
        finally:
            module.to(home)


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Keep attacks that call `backward` from filling the parameters' gradients."""
    learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
    try:
        for parameter in learning:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
