"""Drawing a model's logits toward the class proportions, so that it is never worse than a constant answer."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from infobound.robustness.networks.architectures import Network
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.watch import Examples, is_certified

SAMPLE = 1024
QUICK_STEPS, LONG_STEPS = 48, 200
CLEARLY_BELOW = 0.75  # Of the constant's loss. Above it, the attacks are long and take every point.
LEAST_GAIN = 0.003  # In nats. A stronger attack could take a smaller gain away.


def settle(
    network: Network, examples: Examples, threat: Threat, moved: Tensor | None, rescale: bool
) -> float:
    """Attack the training points, give the network its best gain from 0 to 1 if asked, and return its loss.

    moved: where the training's own attack left each point. A gain of 0 is the constant, so the best is no worse.
    """
    prior = np.bincount(examples.labels.cpu().numpy()) / len(examples)
    log_prior, entropy = np.log(prior), float(-prior @ np.log(prior))
    sample = len(examples) if is_certified(network) else SAMPLE
    some = torch.randperm(len(examples))[:sample].to(examples.x.device)
    tried = examples.take(some)
    logits = tried.attacked_logits(network, threat, QUICK_STEPS, None if moved is None else moved[some])

    def loss(gain: float) -> float:
        return float(tried.losses(gain * logits + (1 - gain) * log_prior).mean())

    def best_gain() -> float:
        gain = minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-4}).x
        return float(gain) if rescale and loss(gain) < loss(1) - LEAST_GAIN else 1.0

    def apply(gain: float) -> None:
        network.gain.fill_(gain)
        network.offset.copy_(torch.from_numpy((1 - gain) * log_prior))

    gain = best_gain()
    if rescale and (loss(gain) > CLEARLY_BELOW * entropy or gain < 0.5):
        gain = float(max(gain, 0.01))
        apply(gain)  # With more than two classes, the worst point depends on the gain.
        tried, scaled = examples, examples.attacked_logits(network, threat, LONG_STEPS, moved)
        logits = np.subtract(scaled, (1 - gain) * log_prior) / gain
        gain = best_gain()
        gain = 0.0 if loss(gain) > entropy - min(LEAST_GAIN, entropy / 100) else gain
    apply(gain)
    return loss(gain)
