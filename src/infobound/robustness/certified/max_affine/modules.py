"""The torch modules that are max-affine, and their weights."""

import numpy as np
import torch
from torch import nn

from infobound.robustness.certified.max_affine.region import Parameters
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.foreign.adapted import Adapted
from infobound.robustness.networks.inputs import input_dtype

AFFINE_LAYERS = (
    nn.Linear, nn.Conv1d, nn.Conv2d, nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d,
    nn.Flatten, nn.Unflatten, nn.Identity, nn.Dropout, nn.Dropout2d, nn.BatchNorm1d, nn.BatchNorm2d,
)  # fmt: skip


def is_affine(module: nn.Module) -> bool:
    """Whether its structure proves that a module in eval mode is affine. Code of the caller's proves nothing."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if getattr(module, "directional", False):
        return False
    if type(module) is Adapted:
        return isinstance(module.model, nn.Module) and is_affine(module.model)
    if type(module) in (Network, nn.Sequential):
        return all(map(is_affine, module.children()))
    return type(module) in AFFINE_LAYERS and getattr(module, "track_running_stats", True)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def parameters_of(module: nn.Module, centre: torch.Tensor) -> Parameters | None:
    """Those of the module, if it is known to be max-affine. `centre` is a batch of one typical input."""
    if isinstance(module, Network) and module.architecture == "max-affine" and not module.directional:
        layer, classes, gain = _only_layer(module), len(module.classes), float(module.gain)
        weights = (
            gain
            * _array(layer.weight).reshape(classes, -1, layer.in_features)
            / _array(module.spread).ravel()
        )
        biases = gain * _array(layer.bias).reshape(classes, -1) + _array(module.offset)[:, None]
        return weights, biases, _array(module.centre).ravel()
    if not is_affine(module) and not (isinstance(module, Network) and module.gain == 0):
        return None
    centre = centre.detach().to(input_dtype(module))
    with torch.no_grad():
        biases = _array(module(centre)).T
    weights = _array(torch.autograd.functional.jacobian(module, centre)).reshape(len(biases), 1, -1)
    return weights, biases, _array(centre).ravel()


def adopt(network: Network, weights: np.ndarray, biases: np.ndarray, centre: np.ndarray) -> None:
    """Give a "linear" or "max-affine" network these parameters."""
    layer, weights = _only_layer(network), weights.reshape(biases.size, -1)
    biases = biases.ravel() + weights @ (_array(network.centre).ravel() - centre)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(weights * _array(network.spread).ravel()))
        layer.bias.copy_(torch.from_numpy(biases))


def _only_layer(network: Network) -> nn.Linear:
    return next(part for part in network.modules() if isinstance(part, nn.Linear))
