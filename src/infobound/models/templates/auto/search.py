"""Ridge discriminants on some groups of rows, and how they fare on others. All follows from sums: no trace is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.models.templates.auto.greedy import greedy_order
from infobound.models.templates.auto.pool import Effects, Pool, Seen
from infobound.statistics.bases import Bases
from infobound.statistics.cholesky import factorise, solve

MAX_RANK = 16
RIDGES = (1.0, 0.1, 0.01, 1e-4)
# Each group of sizes is solved at once, at the cost of its largest. The next is tried while the gain still rises.
DENSE_SIZES = ((1, 4, 16, 32, 64, 128, 256), (384, 512), (768, 1024))
SPARSE_SIZES = (2, 4, 8, 16, 32, 48, 64, 96, 128, 192)
MAX_SAMPLES = DENSE_SIZES[-1][-1]
GREEDY_RIDGE = 1e-3
LEARNING_SAMPLES, LEARNING_RIDGE = 96, 0.01
LEAST_NOISE = 1e-7


class Family(NamedTuple):
    """Discriminants that differ only in their number of samples, and so share one factorisation.

    forward: whether the samples come from forward selection, and not in the order of their own signal.
    """

    basis: str
    forward: bool
    ridge: float
    sizes: tuple[int, ...]


Trials = dict[Family, np.ndarray]  # The judges x the parts of a `Fit` x sizes x directions.


class Fit(NamedTuple):
    """Sums over rows, each for every size and direction. A direction's estimate p aims at a function h of the label.

    squares, cross, spread: the sums of p p, p h and h h, net of what the public input explains.
    trained_noise: the variance of p - h on the training rows, times the rows here.
    """

    rows: np.ndarray
    squares: np.ndarray
    cross: np.ndarray
    spread: np.ndarray
    trained_noise: np.ndarray

    def slope(self) -> np.ndarray:
        return np.divide(self.cross, self.spread, np.zeros_like(self.rows), where=self.spread > 1e-9)

    def noise(self) -> np.ndarray:
        slope = self.slope()
        residual = self.squares - 2 * slope * self.cross + slope**2 * self.spread
        return np.maximum(residual / np.maximum(self.rows, 1), LEAST_NOISE)

    def gains(self) -> np.ndarray:
        """Each direction's information in nats, were its function Gaussian, less twice what chance gives."""
        rows, slope = np.maximum(self.rows, 1), self.slope()
        return np.sign(slope) * np.log1p(slope**2 * self.spread / rows / self.noise()) / 2 - 1 / rows


class Discriminants(NamedTuple):
    """For each of several sizes, directions that each estimate one function of the label with a slope of 1.

    weights: (sizes x directions) x samples. functions: (sizes x directions) x classes.
    noise: the variance of each estimate about its function, on the training rows.
    """

    weights: np.ndarray
    functions: np.ndarray
    noise: np.ndarray

    def fit_to(self, seen: Seen) -> np.ndarray:
        """The parts of a `Fit`, by (sizes x directions)."""
        weights, functions, size = self.weights, self.functions, self.weights.shape[1]
        squares = _dots(weights @ seen.covariance[:size, :size], weights)
        cross, spread = _dots(functions @ seen.means[:, :size], weights), functions**2 @ seen.shares
        public = functions @ seen.public_shares.T
        cross -= _dots(public, weights @ seen.public_samples[:, :size].T)
        return seen.rows * np.array(
            [np.ones(len(weights)), squares, cross, spread - _dots(public, public), self.noise]
        )


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)


def _factor(covariance: np.ndarray, ridge: float) -> np.ndarray:
    factor = covariance.copy()
    factor.flat[:: len(factor) + 1] += ridge
    # Rounding can leave the covariance of float32 products a little short of positive.
    return factor if factorise(factor) else _factor(covariance, 10 * ridge)


def _discriminants(effects: Effects, factor: np.ndarray, ridge: float, sizes: np.ndarray) -> Discriminants:
    """The leading block of a Cholesky factor is the factor of the first samples, so one serves every size."""
    white = solve(factor, effects.slopes[:, : sizes[-1]])
    nested = white * (np.arange(sizes[-1]) < sizes[:, None, None])
    strengths, axes = np.linalg.eigh(nested @ white.T)
    strengths, axes = strengths[:, ::-1].ravel(), axes.transpose(0, 2, 1)[:, ::-1]
    inverse = np.divide(1, strengths, out=np.zeros_like(strengths), where=strengths > 1e-12)
    weights = solve(factor, (axes @ nested).reshape(len(inverse), -1) * inverse[:, None], transposed=True)
    functions = axes.reshape(len(inverse), -1) @ effects.functions.T * (inverse > 0)[:, None]
    noise = np.maximum(inverse - ridge * _dots(weights, weights) - 1, LEAST_NOISE)
    return Discriminants(weights, functions, noise)


def _effects(training: Seen, basis: np.ndarray | None) -> Effects:
    """Many functions are cut to those that the best samples show most clearly."""
    effects = training.effects(basis)
    if len(effects.slopes) <= MAX_RANK:
        return effects
    size = min(LEARNING_SAMPLES, len(training.covariance))
    white = solve(_factor(training.covariance[:size, :size], LEARNING_RIDGE), effects.slopes[:, :size])
    axes = np.linalg.svd(white, full_matrices=False).U[:, :MAX_RANK]
    return Effects(effects.functions @ axes, axes.T @ effects.slopes)


def _forward(training: Seen, effects: Effects, size: int) -> np.ndarray:
    slopes = np.ascontiguousarray(effects.slopes)
    return greedy_order(training.covariance, slopes, GREEDY_RIDGE, min(size, len(training.covariance)))


def stages(most: int) -> list[np.ndarray]:
    """The groups of dense sizes that a pool of `most` samples allows."""
    count = 1 + sum(sizes[-1] < most for sizes in DENSE_SIZES[:-1])
    return [np.unique(np.minimum(sizes, most)) for sizes in DENSE_SIZES[:count]]


def _try(judges: Sequence[Seen], families: dict[Family, tuple[Effects, np.ndarray]]) -> Trials:
    """Each has its effects and its factor. They are judged together, in one pass over each covariance."""
    found = [_discriminants(*each, family.ridge, np.array(family.sizes)) for family, each in families.items()]
    joined = Discriminants(*map(np.concatenate, zip(*found, strict=True)))
    ends = np.cumsum([len(each.noise) for each in found])
    parts = np.split(np.array([joined.fit_to(seen) for seen in judges]), ends[:-1], axis=2)
    return {
        family: own.reshape(*own.shape[:2], len(family.sizes), -1)
        for family, own in zip(families, parts, strict=True)
    }


def dense_trials(pool: Pool, bases: Bases, sizes: np.ndarray) -> Trials:
    training, *judges = pool.seen(np.arange(sizes[-1]))
    effects = {name: _effects(training, basis) for name, basis in bases.items()}
    factors = {ridge: _factor(training.covariance, ridge) for ridge in RIDGES}
    families = {
        Family(name, False, ridge, tuple(sizes.tolist())): (effects[name], factors[ridge])
        for name in bases
        for ridge in RIDGES
    }
    return _try(judges, families)


def forward_trials(pool: Pool, bases: Bases) -> Trials:
    (whole,) = pool.seen(np.arange(pool.size), False)
    sizes, found = tuple(np.unique(np.minimum(SPARSE_SIZES, pool.size)).tolist()), Trials()
    for name, basis in bases.items():
        effects = _effects(whole, basis)
        order = _forward(whole, effects, sizes[-1])
        training, *judges = pool.seen(order)
        families = {
            Family(name, True, ridge, sizes): (effects.take(order), _factor(training.covariance, ridge))
            for ridge in RIDGES[1:]
        }
        found |= _try(judges, families)
    return found


@dataclass(frozen=True, eq=False)
class Setting:
    """The best trial. For each direction kept: its `slopes` on fresh rows, and how many times noisier it was there.

    rising: whether the most samples in the order of their signal did better than any fewer, by more than chance.
    """

    family: Family
    size: int
    slopes: np.ndarray
    inflation: np.ndarray
    rising: bool


def best_setting(fits: dict[Family, np.ndarray], bases: Bases) -> Setting:
    """From the sums of the trials over the groups that may judge."""
    totals = {family: Fit(*parts).gains().cumsum(axis=1) for family, parts in fits.items()}
    # In float32, so that equal families tie, and the simplest wins.
    simplest = sorted(totals, key=lambda family: (list(bases).index(family.basis), family.forward))
    family = max(simplest, key=lambda family: np.float32(totals[family].max()))
    place, last = np.unravel_index(totals[family].astype(np.float32).argmax(), totals[family].shape)
    fit = Fit(*fits[family][:, place, : last + 1])
    dense = sorted(
        (size, gain)
        for each in totals
        if not each.forward
        for size, gain in zip(each.sizes, totals[each].max(axis=1).tolist(), strict=True)
    )
    most, best = dense[-1]
    rising = best > max([0, *(gain for size, gain in dense if size < most)]) + 1 / max(1, fit.rows[0])
    inflation = fit.noise() / np.maximum(fit.trained_noise / np.maximum(fit.rows, 1), LEAST_NOISE)
    return Setting(family, family.sizes[place], fit.slope().clip(0, 1), inflation, rising)


def refit(
    pool: Pool, bases: Bases, setting: Setting, share: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The setting on more rows, of which the trials had only this `share`, so that it overfits less than they did.

    Returns the positions in the pool, and in units of the noise: directions x those samples, x class centres,
    and x what each public bit adds to them.
    """
    family = setting.family
    needed = pool.size if family.forward else min(pool.size, max(setting.size, LEARNING_SAMPLES))
    (training,) = pool.seen(np.arange(needed), False)
    effects = _effects(training, bases[family.basis])
    order = _forward(training, effects, setting.size) if family.forward else np.arange(setting.size)
    (training,), effects = pool.seen(order, False), effects.take(order)
    factor = _factor(training.covariance, family.ridge)
    found = _discriminants(effects, factor, family.ridge, np.array([setting.size]))
    rank = len(setting.slopes)
    slopes = setting.slopes / (setting.slopes + (1 - setting.slopes) * share)
    deviations = np.sqrt(found.noise[:rank] * (1 + (setting.inflation - 1) * share))[:, None]
    weights, centres = (
        found.weights[:rank] / deviations,
        slopes[:, None] * found.functions[:rank] / deviations,
    )
    public = (
        weights @ training.public_samples.T - centres @ training.public_shares.T
    ) @ training.public_terms
    return order, weights, centres, public
