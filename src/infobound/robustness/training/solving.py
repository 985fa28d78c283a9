"""Training without an attack, for the models that have a certificate."""

from collections.abc import Callable, Iterable

import numpy as np

from infobound.robustness.certified.max_affine.linear import LinearFit, fit_linear
from infobound.robustness.certified.max_affine.model import MaxAffine
from infobound.robustness.certified.max_affine.modules import adopt
from infobound.robustness.certified.max_affine.pieces import PieceFit
from infobound.robustness.certified.network.training import IntervalFit
from infobound.robustness.points import Points
from infobound.robustness.training.recipe import Recipe
from infobound.robustness.training.watch import Watch


def solve_linear(points: Points, recipe: Recipe, watch: Watch) -> LinearFit:
    """Give the watched network the best weights that a linear model can have."""

    def after_stage(model: MaxAffine, steps: int) -> None:
        adopt(watch.network, model.weights, model.biases, model.centre)
        watch.measure(steps)

    decay = recipe.weight_decay * float(watch.network.spread.square().mean())  # On the network's own weights.
    return fit_linear(points.inputs(), points.labels, watch.threat, decay, after_stage, watch.track)


def solve_pieces(points: Points, recipe: Recipe, watch: Watch, seed: int) -> np.ndarray:
    """Train the watched max-affine network on its certificate, and return the mean loss of each epoch."""
    fit = PieceFit(points.inputs(), points.labels, watch.threat, recipe.pieces or 1, recipe.epochs, seed)
    return _watched(fit.run(), fit.epochs, watch, lambda: adopt(watch.network, *fit.parameters()))


def solve_intervals(fit: IntervalFit, watch: Watch) -> np.ndarray:
    """The same for an "interval" network."""
    return _watched(fit.run(), fit.epochs, watch, lambda: None)


def _watched(run: Iterable[float], epochs: int, watch: Watch, update: Callable[[], None]) -> np.ndarray:
    losses = []
    for loss in watch.track(run, epochs):
        losses.append(loss)
        if watch.due(len(losses), epochs):
            update()
            watch.measure(len(losses))
    update()
    return np.array(losses)
