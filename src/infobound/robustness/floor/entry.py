"""The floor at one budget."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from infobound.results import LN2, Guarantee, Limit
from infobound.results.slack import sample_optimum_slack
from infobound.robustness.ceiling.job import Ceiling
from infobound.robustness.ceiling.limits import lower_rate
from infobound.robustness.certificates.certificate import Certificate

POPULATION = (
    "every classifier under this attack, on the population from which these points were drawn "
    "independently, with these class proportions"
)


@dataclass(frozen=True, eq=False)
class Subsamples:
    """The floors of repeated draws of `size` points a class, one value a draw."""

    size: int
    cross_entropy: np.ndarray
    error_rate: np.ndarray
    collision_probability: np.ndarray


@dataclass(frozen=True, eq=False)
class Growth:
    """How far, in nats, a floor lies above that of a quarter of its points, and whether that is a clear rise."""

    rise: float
    rising: bool


@dataclass(frozen=True, eq=False)
class ClassPairs:
    """The exact two-class floors of each pair of classes: classes x classes, with NaN on the diagonal."""

    cross_entropy: np.ndarray
    error_rate: np.ndarray


@dataclass(frozen=True, eq=False)
class BudgetFloor:
    """The floor at one `epsilon`, which is None for a user's own graph."""

    conflicts: int
    certificate: Certificate
    one_against_one: ClassPairs | None = None
    subsamples: tuple[Subsamples, ...] = ()
    growth: Growth | None = None
    ceiling: Ceiling | None = None

    @property
    def epsilon(self) -> Fraction | None:
        return self.certificate.epsilon

    @property
    def collision_probability(self) -> float:
        return self.conflicts / self.certificate.sample.cross_pairs

    @property
    def cross_entropy(self) -> float:
        return self.certificate.cross_entropy.lower

    @property
    def error_rate(self) -> float:
        return self.certificate.error_rate.lower

    @property
    def errors(self) -> float:
        """The error rate times the number of points, which whole weights count as repeats."""
        weights = self.certificate.sample.weights
        points = weights.sum() if (weights == np.rint(weights)).all() else len(weights)
        count = round(self.error_rate * float(points), 6)
        return int(count) if count.is_integer() else count

    @property
    def order(self) -> int:
        return self.certificate.solution.order

    @property
    def guarantee(self) -> Guarantee:
        """A floor that larger sets might raise is proven, but may not be attained."""
        return "exact" if self.certificate.solution.exact else "proven"

    @property
    def capped(self) -> bool:
        """Whether the order is what holds the floor down: sets of k points never force a loss over ln k."""
        sample, solution = self.certificate.sample, self.certificate.solution
        if solution.exact or solution.stopped or self.order >= len(sample.classes):
            return False
        stuck = np.average(np.abs(solution.cross_entropy.q * self.order - 1) < 1e-3, weights=sample.weights)
        return bool(stuck >= 0.5 or self.cross_entropy >= 0.95 * math.log(self.order))

    def population_limits(self, confidence: float) -> tuple[Limit, Limit] | tuple[None, None]:
        """The least loss and the most PI on the population. They hold given the class counts, which may be chosen."""
        sample = self.certificate.sample
        if sample.weighted:
            return None, None
        slack = sample_optimum_slack(len(sample.classes), len(sample), self._miss(confidence))
        loss = Limit(max(0.0, self.cross_entropy - slack), "confidence", self._population, confidence)
        return loss, replace(loss, value=(sample.entropy - loss.value) / LN2)

    def population_error(self, confidence: float) -> Limit | None:
        """The least error rate on the population, whose best classifier errs on these points as often as the floor."""
        sample = self.certificate.sample
        if sample.weighted:
            return None
        rate = lower_rate(self.error_rate, len(sample), self._miss(confidence))
        return Limit(rate, "confidence", self._population, confidence)

    def ends(self, confidence: float) -> tuple[Limit, Limit, Limit, Limit] | None:
        """Beside a ceiling: the population's lower and upper limits of the loss, and then of the error rate."""
        loss, error = self.population_limits(confidence)[0], self.population_error(confidence)
        if self.ceiling is None or loss is None or error is None:
            return None
        return loss, self.ceiling.cross_entropy, error, self.ceiling.error_rate

    @property
    def _population(self) -> str:
        threat = self.certificate.threat
        covers = POPULATION.replace("classifier", self.certificate.classifiers, 1)
        return covers + ", if the map was made without them" * bool(threat and threat.through)

    def _miss(self, confidence: float) -> float:
        """Beside a ceiling, the two ends hold together."""
        return (1 - confidence) / (2 if self.ceiling else 1)
