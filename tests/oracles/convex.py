"""Worst cases and best linear models from a generic convex solver."""

import cvxpy as cp
import numpy as np

from oracles.attacks import DUAL_ORDER, ORDER


def least_margin(x, own, own_biases, rival, rival_bias, threat):
    """The least of max(own pieces) - the rival piece, within the threat around x."""
    point = cp.Variable(len(x))
    limits = [cp.norm(point - x, ORDER[threat.norm]) <= float(threat.epsilon)]
    if isinstance(threat.box, tuple):
        limits += [point >= threat.box[0], point <= threat.box[1]]
    margin = cp.max(own @ point + own_biases) - rival @ point - rival_bias
    return cp.Problem(cp.Minimize(margin), limits).solve(cp.CLARABEL)


def best_linear_loss(x, y, threat):
    """The least worst-case logistic loss. By duality, the box takes over the part `walls` of each row's weights."""
    weights, bias, signs = cp.Variable((1, x.shape[1])), cp.Variable(), 2.0 * y[:, None] - 1
    slopes, walls, cost = signs @ weights, np.zeros(x.shape), 0
    if isinstance(threat.box, tuple):
        walls = cp.Variable(x.shape)
        down, up = cp.multiply(walls, x - threat.box[0]), cp.multiply(walls, x - threat.box[1])
        cost = cp.sum(cp.maximum(down, up), axis=1)
    cost += float(threat.epsilon) * cp.norm(slopes - walls, DUAL_ORDER[threat.norm], axis=1)
    margins = cp.sum(cp.multiply(slopes, x), axis=1) + signs[:, 0] * bias - cost
    return cp.Problem(cp.Minimize(cp.sum(cp.logistic(-margins)) / len(x))).solve(cp.CLARABEL)
