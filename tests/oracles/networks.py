"""The exact worst case of a tiny ReLU network, by integer programming (Tjeng, Xiao and Tedrake 2019)."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

LARGE = 50.0  # Above any value inside these networks.


def least_margin(layers, x, label, rival, epsilon, norm, box=(-np.inf, np.inf)):
    """`layers` are (weights, biases), with a ReLU between each two. The norm is linf or l1."""
    features, units = len(x), sum(len(biases) for _, biases in layers[:-1])
    variables = np.eye(
        2 * features + 2 * units
    )  # Moves up and down, the units' outputs, and which are active.
    moves, outputs, active = np.split(variables, [2 * features, 2 * features + units])
    slopes, offsets, first = moves[:features] - moves[features:], x, 0
    constraints = [LinearConstraint(slopes, box[0] - x, box[1] - x)]
    constraints.append(LinearConstraint(moves if norm == "linf" else moves.sum(0), ub=epsilon))
    for weights, biases in layers[:-1]:
        own = slice(first, first := first + len(biases))
        rise, constant = outputs[own] - weights @ slopes, weights @ offsets + biases
        constraints += [
            LinearConstraint(rise, lb=constant),
            LinearConstraint(rise + LARGE * active[own], ub=constant + LARGE),
            LinearConstraint(outputs[own] - LARGE * active[own], ub=0),
        ]
        slopes, offsets = outputs[own], np.zeros(len(biases))
    weights, bias = (part[label] - part[rival] for part in layers[-1])
    is_binary = active.sum(0)
    found = milp(
        weights @ slopes,
        integrality=is_binary,
        bounds=Bounds(0, np.where(is_binary, 1, np.inf)),
        constraints=constraints,
        options={"mip_rel_gap": 0},
    )
    return found.fun + bias
