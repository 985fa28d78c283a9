"""The information in Hamming-weight leakage of a Boolean sharing.

Permuting the bits of all shares alike changes no weight, so a trace tells only the secret's weight h. Every
sum below is over those bits + 1 classes, and is written in the lift t = p(h | trace) / p(h) - 1, which keeps
its digits when the MI is tiny.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from infobound.data.labels import binomial_law
from infobound.errors import DataError
from infobound.leakage.simulation.channel import REACH, Channel
from infobound.results import LN2, Estimate
from infobound.runtime.parallel import ordered_map, spans

MAX_TERMS = 120_000_000  # Grid points times classes: a few seconds.
CHUNK = 1 << 13
FINE = 8  # A single sample can afford this many times the nodes.


class QuadratureTooLarge(DataError):
    """The exact answer would take too long."""


@dataclass(frozen=True)
class TemplateLimits:
    """The perceived and the hypothetical information of Gaussian templates with exact moments, in bits."""

    pi: float
    hi: float


def summed_law(bits: int, shares: int) -> np.ndarray:
    """P(total weight of the shares | h), as classes x signals. Each bit adds an even or an odd count."""
    counts = 2 * binomial_law(shares).probabilities
    odd = counts * (np.arange(shares + 1) % 2)
    return _products_by_weight(bits, counts - odd, odd)


def _krawtchouk(bits: int) -> np.ndarray:
    """Entry [k, w] is the sum, over all sets of k bits, of the parity sign of a word of weight w."""
    return _products_by_weight(bits, np.array([1.0, 1.0]), np.array([1.0, -1.0])).T


def _products_by_weight(bits: int, clear: np.ndarray, set_bit: np.ndarray) -> np.ndarray:
    """For a word of each weight, the product of one polynomial for each clear and one for each set bit."""
    factors = ([set_bit] * weight + [clear] * (bits - weight) for weight in range(bits + 1))
    return np.array([functools.reduce(np.convolve, polynomials) for polynomials in factors])


def _parity_biases(bits: int, likelihoods: np.ndarray) -> np.ndarray:
    """The posterior mean sign of a parity of k = 1..bits bits of one share. XOR multiplies these."""
    sums = likelihoods @ _krawtchouk(bits)
    return sums[:, 1:] / sums[:, :1]


def _divergences(lifts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """KL(posterior || prior) in bits for each row of lifts, as a sum of terms that are never negative."""
    lifts = np.maximum(lifts, -1 + 1e-16)
    terms = (1 + lifts) * np.log1p(lifts) - lifts
    return np.where(np.abs(lifts) < 1e-6, lifts**2 * (0.5 - lifts / 6), terms) @ prior / LN2


def _summed_divergences(bits: int, shares: int, likelihoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mass of each outcome of the single leaking sample, and the information that it gives."""
    prior, given = binomial_law(bits).probabilities, summed_law(bits, shares)
    marginal = prior @ given
    masses = likelihoods @ marginal
    lifts = likelihoods @ (given - marginal).T / np.maximum(masses, 1e-300)[:, None]
    return masses, _divergences(lifts, prior)


def _share_outcomes(bits: int, channel: Channel) -> tuple[np.ndarray, np.ndarray]:
    """The masses and parity biases of the distinct things that one share's sample can say."""
    likelihoods = channel.outcomes()[1]
    likelihoods = 2 * likelihoods[len(likelihoods) // 2 :]  # Complementing a share changes no entropy.
    masses = likelihoods @ binomial_law(bits).probabilities
    kept = masses > 1e-15
    masses, biases = masses[kept], _parity_biases(bits, likelihoods[kept])
    # With little noise most outcomes leave no doubt about the weight, and are all alike.
    _, first, groups = np.unique(biases.round(14), axis=0, return_index=True, return_inverse=True)
    return np.bincount(groups.ravel(), masses), biases[first]


def _multisets(masses: np.ndarray, biases: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Chunks of all unordered choices of `size` outcomes.

    Each choice has its probability, its product of biases, its last outcome and how often that repeats.
    """
    if size == 1:
        yield masses, biases, np.arange(len(masses)), np.ones(len(masses))
        return
    for mass, product, last, repeats in _multisets(masses, biases, size - 1):
        ends = np.cumsum(last + 1)
        for span in spans(int(ends[-1]), CHUNK):
            places = np.arange(span.start, span.stop)
            parent = np.searchsorted(ends, places, side="right")
            added = ends[parent] - 1 - places
            runs = np.where(added == last[parent], repeats[parent] + 1, 1)
            yield mass[parent] * masses[added] * (size / runs), product[parent] * biases[added], added, runs


def mutual_information(bits: int, shares: int, summed: bool, channel: Channel) -> float:
    """MI(secret; trace) in bits."""
    if summed or shares == 1:
        masses, divergences = _summed_divergences(bits, shares, channel.outcomes(FINE)[1])
        return float(masses @ divergences)
    masses, biases = _share_outcomes(bits, channel)
    points = math.comb(len(masses) + shares - 1, shares)
    if points * (bits + 1) > MAX_TERMS:
        raise QuadratureTooLarge(
            f"The exact MI of {shares} separate shares needs {points:.1e} grid points here, and the limit is "
            f"{MAX_TERMS // (bits + 1):.1e}. estimate_information() gives it with a standard error."
        )
    prior, signs = binomial_law(bits).probabilities, _krawtchouk(bits)[1:]

    def total(chunk: tuple[np.ndarray, ...]) -> float:
        return float(chunk[0] @ _divergences(chunk[1] @ signs, prior))

    return math.fsum(ordered_map(total, _multisets(masses, biases, shares), local=True))


def sampled_information(
    bits: int, shares: int, summed: bool, channel: Channel, rows: int, seed: int
) -> Estimate:
    """The mean of KL(true posterior || prior) over random traces, which is unbiased for the MI."""
    prior, signs = binomial_law(bits).probabilities, _krawtchouk(bits)[1:]

    def sums(span: slice) -> tuple[float, float]:
        random = np.random.default_rng([seed, span.start])

        def observe() -> np.ndarray:
            signal = random.binomial(channel.top, 0.5, span.stop - span.start)
            return channel.likelihoods(channel.convert(random.normal(signal, channel.sigma)))

        if summed:
            divergences = _summed_divergences(bits, shares, observe())[1]
        else:
            biases = functools.reduce(np.multiply, (_parity_biases(bits, observe()) for _ in range(shares)))
            divergences = _divergences(biases @ signs, prior)
        return divergences.sum(), divergences @ divergences

    mean, square = (
        np.sum(list(ordered_map(sums, spans(rows, CHUNK), "Estimating the MI", local=True)), 0) / rows
    )
    return Estimate(float(mean), math.sqrt(max(square - mean**2, 0) / (rows - 1)))


def template_limits(bits: int, shares: int, channel: Channel) -> TemplateLimits:
    """Score the Gaussians with each class's true moments against the true law (PI) and themselves (HI)."""
    from scipy.special import log_softmax

    prior = binomial_law(bits).probabilities
    values, likelihoods = channel.outcomes(FINE)
    masses = likelihoods @ summed_law(bits, shares).T
    means = values @ masses
    deviations = np.sqrt(((values[:, None] - means) ** 2 * masses).sum(axis=0))
    if deviations.min() < 1e-6 * max(np.ptp(means), 1):
        raise DataError("A class has no spread at this SNR and resolution, so its template does not exist.")

    def log_densities(points: np.ndarray) -> np.ndarray:
        return -0.5 * ((points[:, None] - means) / deviations) ** 2 - np.log(
            deviations * math.sqrt(2 * math.pi)
        )

    def score(points: np.ndarray, weights: np.ndarray) -> float:
        log_lifts = log_softmax(log_densities(points) + np.log(prior), axis=1) - np.log(prior)
        return float((weights * log_lifts).sum(axis=0) @ prior / LN2)

    # Gauss-Legendre panels, each a small part of the narrowest template that reaches it.
    edges = np.unique(means + deviations * np.linspace(-REACH, REACH, 257)[:, None])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    halves = np.diff(edges)[:, None] / 2
    points = (edges[:-1, None] + halves * (nodes + 1)).ravel()
    own_masses = np.exp(log_densities(points)) * (halves * weights).reshape(-1, 1)
    return TemplateLimits(score(values, masses), score(points, own_masses))
