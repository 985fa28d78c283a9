"""Wilks' statistic as a confidence limit on the information of Gaussian classes with one covariance."""

import functools
import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, zeta

from infobound.results import LN2

LEAST_SPARE_ROWS = 60


def rows_needed(samples: int, classes: int) -> int:
    """The limit is asymptotic. It is tested down to so many traces."""
    return classes + max(2 * samples, LEAST_SPARE_ROWS)


@dataclass(frozen=True)
class Wilks:
    """I = ln(det of the total covariance / det of the noise's) / 2 in nats, which is at least the MI.

    information: its estimate without bias. It is infinite for a noiseless leak.
    """

    information: float
    rows: int
    samples: int
    classes: int

    @classmethod
    def of(cls, correlations: np.ndarray, rows: int, samples: int, classes: int) -> "Wilks":
        """From the squared canonical correlations of the samples with the classes."""
        null = cls(0.0, rows, samples, classes)
        total, within = null._halves()
        if correlations.max(initial=0) > 1 - 1e-9:
            return replace(null, information=math.inf)
        biased = -np.log1p(-correlations).sum()
        return replace(null, information=float(biased - (digamma(total) - digamma(within)).sum()) / 2)

    def _halves(self) -> tuple[np.ndarray, np.ndarray]:
        """Half the degrees of freedom of each diagonal entry of the two scatters' Cholesky factors."""
        steps = np.arange(self.samples)
        return (self.rows - 1 - steps) / 2, (self.rows - self.classes - steps) / 2

    @functools.cached_property
    def _null_variance(self) -> float:
        total, within = self._halves()
        return float((zeta(2, within) - zeta(2, total)).sum())

    @property
    def rank(self) -> int:
        return max(1, min(self.classes - 1, self.samples))

    def deviation(self, information: float) -> float:
        """That of the estimate, if the truth is `information` and spread over as many directions as it can be."""
        signal = -4 * self.rank * math.expm1(-2 * information / self.rank) / self.rows
        return math.sqrt(self._null_variance + signal) / 2

    def limit(self, miss: float, stretch: float = 1.0) -> float:
        """In bits. `stretch` is the most by which the prior weighs a class above its share of the rows."""
        z, estimate = -NormalDist().inv_cdf(miss), max(self.information, 0.0)
        if estimate == math.inf:
            return math.inf
        furthest = estimate + z * self.deviation(math.inf) + 1e-12
        nats = brentq(
            lambda value: value - z * self.deviation(value) - estimate, estimate, furthest, xtol=1e-12
        )
        return self.rank * math.log1p(stretch * math.expm1(2 * nats / self.rank)) / (2 * LN2)
