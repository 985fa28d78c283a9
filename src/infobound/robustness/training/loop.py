"""The training loop, with its checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infobound.errors import DataError
from infobound.results.result import plain
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.losses import adversarial_loss, trades_loss
from infobound.robustness.networks.storage import read_record, write_record
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.recipe import Recipe
from infobound.runtime.progress import track

GRAPH_WARM_UPS = 2


@dataclass(frozen=True)
class Checkpoint:
    """Where a run keeps its state, and how often. It resumes only from a file with the same `identity`."""

    path: Path
    identity: dict[str, Any]
    seconds: float | None

    def pause(self, last_write: float) -> float:
        """The seconds until the next write. By default, writing takes at most a twentieth of the time."""
        return max(1.0, 20 * last_write) if self.seconds is None else self.seconds

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        record, identity = read_record(self.path, "checkpoint"), plain(self.identity)
        changed = [name for name, value in identity.items() if record["about"].get(name) != value]
        if changed:
            raise DataError(
                f"{self.path} is from an unfinished run that differs in: {', '.join(changed)}. Repeat its "
                "settings to resume it, delete it to start again, or choose another output."
            )
        return record


class Fit:
    """One run on the device of `x`. Its state changes only in `_step`, and `_save` holds all of it."""

    def __init__(
        self, network: Network, x: Tensor, labels: Tensor, soft: Tensor | None, threat: Threat, recipe: Recipe
    ) -> None:
        self.network, self.x, self.labels, self.soft = network, x, labels, soft
        self.threat, self.recipe = threat, recipe
        self.on_gpu = x.is_cuda
        self.mixed = recipe.mixed_precision and self.on_gpu and network.convolutional
        self.mixed = self.mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self.batch_size = min(recipe.batch_size, len(x))
        self.batches = math.ceil(len(x) / self.batch_size)
        self.losses: list[float] = []
        self.resumed_at = 0
        self.rate = recipe.initial_rate(x.shape[1])
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not learning:
            raise DataError("The module has no parameters to train.")
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": recipe.weight_decay}
        self.optimizer = (
            torch.optim.SGD(learning, momentum=0.9, **common)
            if recipe.optimizer == "sgd"
            else torch.optim.AdamW(learning, **common)
        )

    def _backpropagate(self, rows: Tensor) -> Tensor:
        recipe = self.recipe
        batch = self.network, self.x[rows], self.labels[rows], self.threat
        attack: dict[str, Any] = {"steps": recipe.attack_steps, "step_size": recipe.step_size}
        self.optimizer.zero_grad()
        device = "cuda" if self.on_gpu else "cpu"
        with torch.autocast(device, torch.bfloat16, self.mixed, cache_enabled=False):
            if recipe.method == "trades":
                loss = trades_loss(*batch, beta=recipe.beta, **attack)
            else:
                soft = None if self.soft is None else self.soft[rows]
                loss = adversarial_loss(*batch, soft_labels=soft, **attack)
        loss.backward()
        return loss.detach()

    def _as_graph(self) -> Callable[[Tensor], Tensor]:
        """Record the attack and the backward pass once: their kernels take longer to launch than to run."""
        rows = torch.arange(self.batch_size, device=self.x.device)
        state = {name: values.clone() for name, values in self.network.state_dict().items()}
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng(devices=[self.x.device]):
            with torch.cuda.stream(stream):
                for _ in range(GRAPH_WARM_UPS):
                    self._backpropagate(rows)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                loss = self._backpropagate(rows)
        self.network.load_state_dict(state)  # The warm-up moved the batch statistics.

        def replay(batch: Tensor) -> Tensor:
            rows.copy_(batch)
            graph.replay()
            return loss

        return replay

    def _order(self, seed: int, epoch: int) -> Tensor:
        """Batches of one size: the last is filled up from the start of the epoch."""
        order = np.random.default_rng([seed, epoch]).permutation(len(self.x))
        return torch.from_numpy(np.resize(order, (self.batches, self.batch_size))).to(self.x.device)

    def _step(self, backpropagate: Callable[[Tensor], Tensor], rows: Tensor, progress: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * (1 + math.cos(math.pi * progress)) / 2
        loss = backpropagate(rows)
        self.optimizer.step()
        self.losses.append(float(loss))
        if not math.isfinite(self.losses[-1]):
            raise DataError(
                f"Training diverged: the loss is {self.losses[-1]} at step {len(self.losses):,}. "
                f"Lower the learning rate (now {self.rate:g})."
            )

    def _save(self, checkpoint: Checkpoint) -> None:
        write_record(
            checkpoint.path,
            "checkpoint",
            checkpoint.identity,
            weights=self.network.state_dict(),
            optimizer=self.optimizer.state_dict(),
            losses=torch.tensor(self.losses, dtype=torch.float64),
            soft_labels=self.soft,
            generator=torch.get_rng_state(),
            gpu_generator=torch.cuda.get_rng_state(self.x.device) if self.on_gpu else None,
        )

    def _resume(self, record: dict[str, Any]) -> None:
        self.network.load_state_dict(record["weights"])
        self.optimizer.load_state_dict(record["optimizer"])
        self.losses = record["losses"].tolist()
        self.resumed_at = len(self.losses)
        torch.set_rng_state(record["generator"])
        if self.on_gpu and record["gpu_generator"] is not None:
            torch.cuda.set_rng_state(record["gpu_generator"], self.x.device)

    def run(self, seed: int, checkpoint: Checkpoint | None, saved: dict[str, Any] | None) -> np.ndarray:
        """Train from the start or from a `saved` state, and return the mean loss of each epoch."""
        self.network.train()
        if self.mixed:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if saved:
            self._resume(saved)
        # A caller's module may branch on values, which a graph would freeze.
        graphed = self.on_gpu and self.network.architecture is not None
        total = self.recipe.epochs * self.batches
        due = time.monotonic() + checkpoint.pause(0) if checkpoint else math.inf
        with torch.cuda.device(self.x.device if self.on_gpu else -1):
            backpropagate = self._as_graph() if graphed else self._backpropagate
            for step in track(range(self.resumed_at, total), "Training", total - self.resumed_at):
                epoch, batch = divmod(step, self.batches)
                if batch == 0 or step == self.resumed_at:
                    order = self._order(seed, epoch)
                self._step(backpropagate, order[batch], step / total)
                if checkpoint and (started := time.monotonic()) >= due:
                    self._save(checkpoint)
                    due = time.monotonic() + checkpoint.pause(time.monotonic() - started)
        self.optimizer.zero_grad()
        self.network.eval()
        return np.reshape(self.losses, (self.recipe.epochs, self.batches)).mean(1)
