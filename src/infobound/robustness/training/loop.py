"""Adversarial training: an optimizer against an attack."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from infobound.errors import DataError, import_extra
from infobound.robustness.networks.contexts import evaluating
from infobound.robustness.networks.losses import (
    adversarial_loss,
    attacked_class,
    loss_at,
    trades_loss,
    trades_loss_at,
)
from infobound.robustness.networks.pgd import advance, at_least_single, random_start, toward_rivals
from infobound.robustness.training.checkpoint import Checkpoint
from infobound.robustness.training.recipe import Recipe
from infobound.robustness.training.watch import Examples, Watch

GRAPH_WARM_UPS = 2
CHALLENGED = 0.25


class Fit:
    """One run of the watched network. Its state changes only in `_step`, and `_save` holds all of it.

    moved: where the persistent attack stands, for each point.
    """

    def __init__(self, watch: Watch, examples: Examples, soft: Tensor | None, recipe: Recipe) -> None:
        network, x = watch.network, examples.x
        self.network, self.x, self.labels = network, x, examples.labels
        self.soft = None if soft is None else soft.to(x)
        self.watch, self.threat, self.recipe = watch, watch.threat, recipe
        self.epochs, self.sizes = recipe.epoch_count(len(x)), recipe.step_sizes(float(watch.threat.epsilon))
        self.moved = random_start(x, self.threat) if recipe.persistent else None
        self.share = torch.ones(
            (), device=x.device
        )  # Of the budget. A tensor can change inside a CUDA graph.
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
        import_extra("torch._dynamo", "torch")  # An optimizer would import it, open to Ctrl-C.
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": recipe.weight_decay}
        fused = (
            True if network.architecture and not self.on_gpu else None
        )  # A GPU batches the updates anyway.
        self.optimizer = (
            torch.optim.SGD(learning, momentum=0.9, **common)
            if recipe.optimizer == "sgd"
            else torch.optim.AdamW(learning, **common, fused=fused)
        )

    def _fresh_loss(self, rows: Tensor) -> Tensor:
        recipe = self.recipe
        batch = self.network, self.x[rows], self.labels[rows], self.threat
        attack: dict[str, Any] = {"steps": recipe.attack_steps, "step_size": recipe.step_size}
        if recipe.method == "trades":
            return trades_loss(*batch, beta=recipe.beta, **attack)
        return adversarial_loss(*batch, soft_labels=None if self.soft is None else self.soft[rows], **attack)

    def _persistent_loss(self, rows: Tensor, moved: Tensor) -> Tensor:
        """The attack always roams the full budget. During the ramp, the network sees only a share of each move."""
        model, x, labels = self.network.unscaled, self.x[rows], self.labels[rows]
        targets, share = labels if self.soft is None else self.soft[rows], self.share.to(x.dtype)
        with evaluating(self.network):
            aim = labels if self.soft is None else attacked_class(targets, labels)
            if self.recipe.method == "trades":
                with torch.no_grad():
                    aim = at_least_single(model(x)).softmax(1)
            worst = self._attack(x, labels, moved[rows], aim, share)
        moved.index_copy_(0, rows, worst)
        if self.recipe.method == "trades":
            return trades_loss_at(model, x, x.lerp(worst, share), labels, self.recipe.beta)
        return loss_at(model, x.lerp(worst, share), targets)

    def _attack(self, x: Tensor, labels: Tensor, moved: Tensor, aim: Tensor, share: Tensor) -> Tensor:
        """Carry on from `moved`. A network learns to beat an attack that stays at one local maximum, so some rows
        also get a challenger that starts toward another class, and keep the worse of the two."""
        model, some = self.network.unscaled, slice(0, math.ceil(CHALLENGED * len(x)))
        starts = torch.cat([moved, toward_rivals(x[some], labels[some], x, labels, self.threat)])
        clean, aims = torch.cat([x, x[some]]), torch.cat([aim, aim[some]])
        ends = advance(
            lambda points: model(clean.lerp(points, share)), clean, starts, aims, self.threat, self.sizes
        )
        worst, challengers = ends[: len(x)], ends[len(x) :]
        with torch.no_grad():
            logits = model(torch.cat([x[some].lerp(points, share) for points in (worst[some], challengers)]))
            held, new = functional.cross_entropy(
                at_least_single(logits), torch.cat([aim[some]] * 2), reduction="none"
            ).chunk(2)
        worst[some] = torch.where((new > held).view(-1, *[1] * (x.ndim - 1)), challengers, worst[some])
        return worst

    def _backpropagate(self, rows: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        with torch.autocast(
            "cuda" if self.on_gpu else "cpu", torch.bfloat16, self.mixed, cache_enabled=False
        ):
            loss = self._fresh_loss(rows) if self.moved is None else self._persistent_loss(rows, self.moved)
        loss.backward()
        return loss.detach()

    def _as_graph(self) -> Callable[[Tensor], Tensor]:
        """Record the attack and the backward pass once: their kernels take longer to launch than to run."""
        rows = torch.arange(self.batch_size, device=self.x.device)
        state = {name: values.clone() for name, values in self.network.state_dict().items()}
        moved = None if self.moved is None else self.moved[rows]
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng(devices=[self.x.device]):
            with torch.cuda.stream(stream):
                for _ in range(GRAPH_WARM_UPS):
                    self._backpropagate(rows)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                loss = self._backpropagate(rows)
        self.network.load_state_dict(state)  # The warm-up moved the batch statistics.
        if self.moved is not None and moved is not None:
            self.moved[rows] = moved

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
        if self.recipe.ramp:
            self.share.fill_(min(1.0, progress / self.recipe.ramp))
        loss = backpropagate(rows)
        self.optimizer.step()
        self.losses.append(float(loss))
        if not math.isfinite(self.losses[-1]):
            raise DataError(
                f"Training diverged: the loss is {self.losses[-1]} at step {len(self.losses):,}. "
                f"Lower the learning rate (now {self.rate:g})."
            )

    def _save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(
            weights=self.network.state_dict(),
            optimizer=self.optimizer.state_dict(),
            losses=torch.tensor(self.losses, dtype=torch.float64),
            soft_labels=self.soft,
            moved=self.moved,
            held_out=self.watch.losses,
            generator=torch.get_rng_state(),
            gpu_generator=torch.cuda.get_rng_state(self.x.device) if self.on_gpu else None,
        )

    def _resume(self, record: dict[str, Any]) -> None:
        self.network.load_weights(record["weights"])
        self.optimizer.load_state_dict(record["optimizer"])
        self.losses = record["losses"].tolist()
        self.resumed_at = len(self.losses)
        self.watch.losses = record.get("held_out", {})
        self.moved = None if record.get("moved") is None else record["moved"].to(self.x.device)
        torch.set_rng_state(record["generator"])
        if self.on_gpu and record["gpu_generator"] is not None:
            torch.cuda.set_rng_state(record["gpu_generator"], self.x.device)

    def run(self, seed: int, checkpoint: Checkpoint | None) -> np.ndarray:
        """Train from the start or from the checkpoint's state, and return the mean loss of each epoch."""
        self.network.train()
        if self.mixed:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if checkpoint and checkpoint.saved:
            self._resume(checkpoint.saved)
        # A caller's module may branch on values, which a graph would freeze.
        graphed = self.on_gpu and self.network.architecture is not None
        total = self.epochs * self.batches
        due = time.monotonic() + checkpoint.pause(0) if checkpoint else math.inf
        with torch.cuda.device(self.x.device if self.on_gpu else -1):
            backpropagate = self._as_graph() if graphed else self._backpropagate
            for step in self.watch.track(range(self.resumed_at, total), total - self.resumed_at):
                epoch, batch = divmod(step, self.batches)
                if batch == 0 or step == self.resumed_at:
                    order = self._order(seed, epoch)
                self._step(backpropagate, order[batch], step / total)
                if batch == self.batches - 1 and self.watch.due(epoch + 1, self.epochs):
                    self.watch.measure(epoch + 1)
                if checkpoint and (started := time.monotonic()) >= due:
                    self._save(checkpoint)
                    due = time.monotonic() + checkpoint.pause(time.monotonic() - started)
        self.optimizer.zero_grad()
        self.network.eval()
        return np.reshape(self.losses, (self.epochs, self.batches)).mean(1)
