"""Reference values, and slow and obvious versions of the exact calculations.

The values come from 25-digit arithmetic, or from trapezoid rules checked at two step sizes. `bhagoji_d2` is
the two-dimensional Gaussian case that Bhagoji et al. published with their code.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

VALUES = json.loads(Path(__file__).with_name("theory_values.json").read_text())


def cases(name):
    return pytest.mark.parametrize("case", VALUES[name])


def close_to(value):
    return pytest.approx(value, abs=1e-12, rel=1e-9)


def table_information(joint):
    """The MI, in bits, of a table of classes x outcomes."""
    return float(special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum() / np.log(2))


def quantised_information(bits, shares, snr, summed, resolution):
    """Enumerate every sharing of every secret, and every tuple of codes."""
    sigma, top = np.sqrt(bits / 4 / snr), bits * shares if summed else bits
    edges = np.linspace(-3 * sigma, top + 3 * sigma, 2**resolution + 1)
    edges[[0, -1]] = -np.inf, np.inf
    joint = np.zeros((2**bits, 2 ** (resolution * (1 if summed else shares))))
    for sharing in itertools.product(range(2**bits), repeat=shares):
        weights = [share.bit_count() for share in sharing]
        masses = np.ones(1)
        for signal in [sum(weights)] if summed else weights:
            masses = np.kron(masses, np.diff(stats.norm.cdf(edges, signal, sigma)))
        joint[np.bitwise_xor.reduce(sharing)] += masses
    return table_information(joint / joint.sum())


def enumerated_ehi(joint, traces, known_entropy):
    """Average the eHI over every possible sample."""
    total = 0.0
    for cells in itertools.product(range(joint.size), repeat=traces):
        sample = np.bincount(cells, minlength=joint.size).reshape(joint.shape) / traces
        ehi = table_information(sample)
        if known_entropy:
            ehi += stats.entropy(joint.sum(1), base=2) - stats.entropy(sample.sum(1), base=2)
        total += joint.ravel()[list(cells)].prod() * ehi
    return total


def convex_margin(mean, factor, norm, epsilon):
    """The least |u| with |mean - factor u| <= epsilon, by a generic solver; infinite when there is none."""
    import cvxpy

    u = cvxpy.Variable(factor.shape[1])
    order = {"l2": 2, "linf": "inf", "l1": 1}[norm]
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.norm(u)), [cvxpy.norm(mean - factor @ u, order) <= epsilon])
    return problem.solve(solver=cvxpy.CLARABEL)


def linear_robust_loss(pair, classifier, norm, epsilon):
    """The cross-entropy and error rate of a linear classifier when every point is attacked at its worst."""
    weights = classifier.weights
    covariance = pair.covariance if pair.covariance.ndim == 2 else np.diag(pair.covariance)
    deviation = np.sqrt(weights @ covariance @ weights)
    lost = epsilon * np.linalg.norm(weights, {"l2": 2, "linf": 1, "l1": np.inf}[norm])
    loss = error = 0.0
    for sign, mean, prior in ((1, pair.mean, pair.probability), (-1, pair.other_mean, 1 - pair.probability)):
        logit = stats.norm(sign * (weights @ mean + classifier.bias) - lost, deviation)
        centre = logit.mean()
        loss += (
            prior
            * integrate.quad(
                lambda z, centre=centre: np.logaddexp(0, -centre - deviation * z) * np.exp(-z * z / 2),
                -12,
                12,
            )[0]
            / np.sqrt(2 * np.pi)
        )
        error += prior * logit.cdf(0)
    return loss, error
