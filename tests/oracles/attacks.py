"""Worst cases that are known in closed form, and small data to attack."""

import numpy as np
import torch

import infobound as ib

DUAL_ORDER = {"l2": 2, "linf": 1, "l1": np.inf}
ORDER = {"l2": 2, "linf": np.inf, "l1": 1}


def blobs(per_class=40, classes=2, shape=(5,), spread=1.0, seed=0):
    """Gaussian classes, in class order, with no box."""
    generator = np.random.default_rng(seed)
    y = np.repeat(np.arange(classes), per_class)
    means = spread * generator.normal(size=(classes, *shape))
    return ib.Dataset(means[y] + generator.normal(size=(len(y), *shape)), y)


def linear_model(inputs, outputs=2, gain=1.0, seed=0):
    generator = np.random.default_rng(seed)
    layer = torch.nn.Linear(inputs, outputs)
    layer.weight.data = torch.tensor(gain * generator.normal(size=(outputs, inputs))).float()
    layer.bias.data = torch.tensor(generator.normal(size=outputs)).float()
    return layer


def worst_margins(layer, x, y, norm, epsilon):
    """Without a box, a linear model's margin falls by epsilon times the dual norm of its weights."""
    weights, bias = (
        np.diff(part.detach().double().numpy(), axis=0)[0] for part in (layer.weight, layer.bias)
    )
    return (2.0 * y - 1) * (np.asarray(x) @ weights + bias) - epsilon * np.linalg.norm(
        weights, DUAL_ORDER[norm]
    )


def margin_losses(margins):
    return np.logaddexp(0, -margins)
