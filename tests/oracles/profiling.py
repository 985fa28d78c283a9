"""Side-channel models and metrics, straight from their definitions, in float64."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def snr(x, y):
    x = np.asarray(x, np.float64)
    groups = [x[y == label] for label in np.unique(y)]
    between = sum(len(group) * (group.mean(axis=0) - x.mean(axis=0)) ** 2 for group in groups)
    return between / sum(len(group) * group.var(axis=0) for group in groups)


def template_log_posteriors(x, y, prior, covariance, at):
    x, at = np.asarray(x, np.float64), np.asarray(at, np.float64)
    groups = [x[y == label] for label in range(len(prior))]
    covariances = [np.atleast_2d(np.cov(group.T)) for group in groups]
    if covariance == "pooled":
        scatter = sum((len(group) - 1) * own for group, own in zip(groups, covariances, strict=True))
        covariances = [scatter / (len(x) - len(prior))] * len(prior)
    if covariance == "diagonal":
        covariances = [np.diag(np.diag(own)) for own in covariances]
    densities = [
        np.atleast_1d(multivariate_normal(group.mean(axis=0), own).logpdf(at))
        for group, own in zip(groups, covariances, strict=True)
    ]
    joint = np.column_stack(densities) + np.log(prior)
    return joint - logsumexp(joint, axis=1, keepdims=True)


def scores(log_posteriors, y, prior):
    return (log_posteriors[np.arange(len(y)), y] - np.log(prior)[y]) / np.log(2)


def left_out_scores(x, y, prior, covariance):
    refits = [
        template_log_posteriors(np.delete(x, row, axis=0), np.delete(y, row), prior, covariance, x[row])[0]
        for row in range(len(x))
    ]
    return scores(np.array(refits), y, prior)


def gaussian_classes(rng, rows, samples, classes, separation=1.0):
    """Balanced classes with correlated noise."""
    y = rng.permutation(np.arange(rows) % classes)
    mixing = np.eye(samples) + 0.5 * rng.normal(size=(samples, samples)) / np.sqrt(samples)
    return (
        rng.normal(size=(rows, samples)) + separation * rng.normal(size=(classes, samples))[y]
    ) @ mixing, y
