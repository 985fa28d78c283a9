"""Training without an attack, for the models whose worst case has a closed form."""

import numpy as np

from infobound.robustness.certified.max_affine.linear import LinearFit, fit_linear
from infobound.robustness.certified.max_affine.model import MaxAffine
from infobound.robustness.certified.max_affine.modules import adopt
from infobound.robustness.certified.max_affine.pieces import PieceFit
from infobound.robustness.points import Points
from infobound.robustness.training.recipe import Recipe
from infobound.robustness.training.watch import Watch


def solve_linear(points: Points, recipe: Recipe, watch: Watch) -> LinearFit:
    """Give the watched network the best weights that a linear model can have."""

    def after_stage(model: MaxAffine, steps: int) -> None:
        adopt(watch.network, model.weights, model.biases, model.centre)
        watch.measure(steps)

    decay = recipe.weight_decay * float(watch.network.spread) ** 2  # On the network's own weights.
    return fit_linear(points.inputs(), points.labels, watch.threat, decay, after_stage, watch.track)


def solve_pieces(points: Points, recipe: Recipe, watch: Watch, seed: int) -> np.ndarray:
    """Train the watched max-affine network on its certificate, and return the mean loss of each epoch."""
    fit = PieceFit(points.inputs(), points.labels, watch.threat, recipe.pieces or 1, recipe.epochs, seed)
    losses = []
    for loss in watch.track(fit.run(), fit.epochs):
        losses.append(loss)
        if watch.due(len(losses), fit.epochs):
            adopt(watch.network, *fit.parameters())
            watch.measure(len(losses))
    adopt(watch.network, *fit.parameters())
    return np.array(losses)
