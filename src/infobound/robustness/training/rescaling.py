"""Drawing a model's logits toward the class proportions, so that it is never worse than a constant answer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from infobound.robustness.networks.architectures import Network
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.watch import Examples, is_certified
from infobound.statistics.loss import log_likelihoods

SAMPLE = 384
QUICK_STEPS, LONG_STEPS = 48, 200
STRONGER = 1.05  # The quick attack is enough if the model would beat a constant against one so much stronger.
LEAST_GAIN = 0.003  # In nats. A stronger attack could take a smaller gain away.


def settle(
    network: Network, examples: Examples, threat: Threat, moved: Tensor | None, rescale: bool
) -> float:
    """Attack the training points, give the network its best gain from 0 to 1 if asked, and return its loss.

    moved: where the training's own attack left each point. A gain of 0 is the constant, so the best is no worse.
    """
    labels = examples.labels.cpu().numpy()
    prior = np.bincount(labels) / len(labels)
    log_prior, entropy = np.log(prior), float(-prior @ np.log(prior))

    def losses(logits: np.ndarray, gain: float, rows: Any = ...) -> np.ndarray:
        return -log_likelihoods(gain * logits + (1 - gain) * log_prior, labels[rows])

    def best_gain(loss: Callable[[float], float]) -> float:
        gain = minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-4}).x
        return float(gain) if rescale and loss(gain) < loss(1) - LEAST_GAIN else 1.0

    def apply(gain: float) -> None:
        network.gain.fill_(gain)
        network.offset.copy_(torch.from_numpy((1 - gain) * log_prior))

    # Every point's loss where the training left it is cheap. A sample shows what a fresh attack adds to that.
    known = Examples(examples.x if moved is None else moved, examples.labels, examples.rows).clean_logits(
        network
    )
    some = torch.randperm(len(labels))[: len(labels) if is_certified(network) else SAMPLE].numpy()
    tried = examples.take(some)
    found = tried.attacked_logits(network, threat, QUICK_STEPS, None if moved is None else moved[some])

    def estimates(gain: float, logits: np.ndarray = found) -> np.ndarray:
        return losses(known, gain).mean() + losses(logits, gain, some) - losses(known[some], gain, some)

    gain, clean = best_gain(lambda gain: estimates(gain).mean()), tried.clean_logits(network)
    feared = estimates(gain, clean + STRONGER * (found - clean))
    chance = 3 * feared.std() * math.sqrt(1 / len(some) - 1 / len(labels))
    if not rescale or (feared.mean() + chance < entropy - LEAST_GAIN and gain >= 0.5):
        apply(gain)
        return float(estimates(gain).mean())

    gain = float(max(gain, 0.01))
    apply(gain)  # With more than two classes, the worst point depends on the gain.
    worst = (
        np.subtract(examples.attacked_logits(network, threat, LONG_STEPS, moved), (1 - gain) * log_prior)
        / gain
    )
    gain = best_gain(lambda gain: losses(worst, gain).mean())
    gain = 0.0 if losses(worst, gain).mean() > entropy - min(LEAST_GAIN, entropy / 100) else gain
    apply(gain)
    return float(losses(worst, gain).mean())
