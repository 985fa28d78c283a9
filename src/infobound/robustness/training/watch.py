"""A model's loss under attack, measured while it trains and when it is done."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infobound.robustness.certified.max_affine.model import MaxAffine
from infobound.robustness.certified.network.model import TracedNetwork
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.contexts import evaluating
from infobound.robustness.networks.pgd import explore, toward_rivals
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.recipe import SOLVERS
from infobound.runtime.parallel import spans
from infobound.runtime.progress import track
from infobound.statistics.loss import log_likelihoods

CHECKS = 5
CHECK_STEPS = 16
POOL = 2048


def is_certified(network: Network) -> bool:
    """Whether its certificate stands in for an attack. That of a linear model is tight only for two classes."""
    return network.architecture in ("max-affine", "interval") or (
        network.architecture == "linear" and len(network.classes) == 2
    )


@dataclass(frozen=True, eq=False)
class Examples:
    """Points on the network's device, with their int64 labels. An attack takes `rows` of them at a time."""

    x: Tensor
    labels: Tensor
    rows: int

    def __len__(self) -> int:
        return len(self.x)

    def take(self, chosen: Any) -> "Examples":
        return Examples(self.x[chosen], self.labels[chosen], self.rows)

    def losses(self, logits: np.ndarray) -> np.ndarray:
        return -log_likelihoods(logits, self.labels.cpu().numpy())

    def clean_logits(self, network: Network) -> np.ndarray:
        with evaluating(network), torch.no_grad():
            return (
                torch.cat([network(self.x[rows]) for rows in spans(len(self), self.rows)])
                .cpu()
                .double()
                .numpy()
            )

    def attacked_logits(
        self, network: Network, threat: Threat, steps: int, start: Tensor | None = None
    ) -> np.ndarray:
        """The logits at the worst points that PGD finds, from `start` and from moves toward other classes.

        A certified network gets logits that no attack can make worse.
        """
        with evaluating(network):
            if network.architecture in SOLVERS:
                x = self.x[:2]
                model: Any = MaxAffine.from_module(network, x) or TracedNetwork.from_module(network, x)
                inputs, codes = self.x.cpu().double().numpy(), self.labels.cpu().numpy()
                if not is_certified(network):
                    return model.logits(model.worst_inputs(inputs, codes, threat))
                margins = model.margins(inputs, codes, threat)
                return np.where(margins == np.inf, 0, -margins)
            parts, generator = [], torch.Generator(self.x.device).manual_seed(steps)
            for rows in spans(len(self), self.rows):
                x, labels = self.x[rows], self.labels[rows]
                pool = self.take(slice(None, None, -(-len(self) // POOL)))
                rivals = (
                    toward_rivals(x, labels, pool.x, pool.labels, threat, generator)
                    for _ in itertools.count()
                )
                starts = itertools.chain([] if start is None else [start[rows]], rivals)
                parts.append(explore(network, x, starts, labels, threat, steps) if threat.epsilon else x)
        return Examples(torch.cat(parts), self.labels, self.rows).clean_logits(network)


class Watch:
    """Measures the held-out loss a few times in a run, and shows the latest beside the run's progress bar.

    It leaves torch's generator alone, so a run with held-out points trains the same weights as one without.
    """

    def __init__(self, network: Network, held_out: Examples | None, threat: Threat) -> None:
        self.network, self.held_out, self.threat = network, held_out, threat
        self.losses: dict[int, float] = {}
        self.status = ""
        self._steps: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._steps)

    def track(self, steps: Iterable[Any], total: int) -> Iterable[Any]:
        self._steps = steps
        return track(self, "Training", total)

    def due(self, epoch: int, epochs: int) -> bool:
        """Whether to measure after this epoch, counted from 1. The last is measured once the model is final."""
        return self.held_out is not None and epoch < epochs and epoch * CHECKS % epochs < CHECKS

    def measure(self, epoch: int, steps: int = CHECK_STEPS) -> None:
        if self.held_out is not None:
            logits = self.held_out.attacked_logits(self.network, self.threat, steps)
            self.losses[epoch] = float(self.held_out.losses(logits).mean())
            self.status = f"held-out loss {self.losses[epoch]:.3f} nat at epoch {epoch}"
