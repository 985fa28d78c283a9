"""Threats and pieces in the form that the kernels take, and the coordinates in which the models are fitted."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from infobound.robustness.certified.max_affine.kernels import Region, lowest_shifts
from infobound.robustness.threats.threat import Threat

Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]  # A model's weights, biases and centre.

ORDERS = (1, 2, math.inf)


def has_closed_form(threat: Threat) -> bool:
    """Whether the worst case of an affine function is known in this norm."""
    return getattr(threat.norm, "order", None) in ORDERS


def region_of(threat: Threat, centre: np.ndarray, unit: float = 1.0, dtype: Any = np.float64) -> Region:
    """The threat's one budget and its box, for inputs (x - centre) / unit."""
    if not has_closed_form(threat):
        raise threat.norm.lacks("certified model. Use l2, linf or l1")
    low, high = (((bound - centre) / unit).astype(dtype) for bound in threat.bounds)
    if threat.sides:  # An empty box leaves no room to either side.
        low[threat.sides.fixed], high[threat.sides.fixed] = np.inf, -np.inf
    return low, high, float(threat.epsilon) / unit, float(threat.norm.order)  # type: ignore[attr-defined]


def furthest_along(slopes: np.ndarray, x: np.ndarray, threat: Threat) -> np.ndarray:
    """For each flat row of x, the point within the threat at which slope . point is greatest."""
    x, downhill = (np.ascontiguousarray(rows, np.float64) for rows in (x, -np.broadcast_to(slopes, x.shape)))
    downhill /= np.abs(downhill).max(1, keepdims=True).clip(1e-300)  # Squares of tiny slopes would vanish.
    return threat.clip(x + lowest_shifts(downhill, x, region_of(threat, np.zeros(x.shape[1])), 0.0)[1])


def piece_scores(x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Rows x classes x pieces."""
    return (x @ weights.reshape(biases.size, -1).T).reshape(len(x), *biases.shape) + biases


def piece_distances(weights: np.ndarray, order: float) -> np.ndarray:
    """The distance between every two pieces' weights, in the norm that is dual to lp: (classes x pieces) twice."""
    metric: Any = {1: "chebyshev", 2: "euclidean"}.get(order, "cityblock")  # type: ignore[call-overload]
    flat = weights.reshape(-1, weights.shape[2])
    if order == 2 and weights.dtype == np.float32:  # Quick, but it cancels. It only steers training.
        products = flat @ flat.T
        distances = np.sqrt((np.add.outer(products.diagonal(), products.diagonal()) - 2 * products).clip(0))
    else:
        distances = squareform(pdist(flat, metric)).astype(weights.dtype)
    return distances.reshape(weights.shape[:2] * 2)


@dataclass(frozen=True, eq=False)
class Standardised:
    """Training points as (x - centre) / unit, whose mean square length is about 1.

    spreads: each feature's share of that length, budget included. A weight's natural size is its inverse.
    """

    x: np.ndarray
    labels: np.ndarray
    prior: np.ndarray
    centre: np.ndarray
    unit: float
    region: Region
    spreads: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, labels: np.ndarray, threat: Threat, dtype: Any) -> "Standardised":
        centre, variances, epsilon = x.mean(0), x.var(0), float(threat.epsilon)
        unit = math.sqrt(variances.sum()) or epsilon or 1.0
        spreads = np.sqrt(variances + epsilon**2 + np.median(variances)) / unit
        spreads[spreads < 1e-12] = 1
        spreads *= math.sqrt((variances / spreads**2).sum()) / unit or 1
        region = region_of(threat, centre, unit, dtype)
        prior = np.bincount(labels) / len(labels)
        scaled = ((x - centre) / unit).astype(dtype)
        return cls(scaled, labels.astype(np.intp), prior, centre, unit, region, spreads.astype(dtype))
