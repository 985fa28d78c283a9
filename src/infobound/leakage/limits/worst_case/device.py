"""A fitted device: the most information that it can leak, and the most success that an attack on it can have."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from infobound.leakage.budget import Budget
from infobound.leakage.limits.noise.whitened import most_held
from infobound.leakage.limits.worst_case import attack
from infobound.leakage.limits.worst_case.channel import BATCH, Channel, Simulated, log_likelihoods
from infobound.leakage.limits.worst_case.leaks import Estimate, Leak, set_apart
from infobound.leakage.limits.worst_case.regression import characters
from infobound.models.combined.messages import from_logs
from infobound.results import LN2


def spectra(leaks: Sequence[np.ndarray], traces: int) -> list[np.ndarray]:
    """How much each character of a value is known after a trace: the mean square of its expectation."""
    rng = np.random.default_rng(0)
    posteriors = (
        from_logs(log_likelihoods(means, rng.integers(len(means), size=traces), rng)) for means in leaks
    )
    return [np.square(characters(len(each)).T @ each).mean(axis=1) for each in posteriors]


@dataclass(frozen=True)
class Together:
    """The test for a leak of several shares at once: its largest `score`, on as good as so many `rows`."""

    score: float
    rows: float

    def energy(self, z: float) -> float:
        """The most that a leak of one weight in one sample could have, and yet score no higher."""
        return (self.score + z) ** 2 / self.rows


@dataclass(frozen=True, eq=False)
class Device:
    """The `estimates` of the channel's leaks, from so many `rows`.

    gain: the factor on their energy that allows for noise which is not quite Gaussian, or partly known.
    together: None where there is no mask.
    """

    channel: Channel
    estimates: Sequence[Estimate]
    rows: float
    gain: float = 1.0
    together: Together | None = None
    _limits: dict[Budget, tuple[float, list[attack.Success] | None]] = field(default_factory=dict, init=False)

    def worst_cases(self, z: float) -> list[list[np.ndarray]]:
        """Each value's means, for each way of placing the energy that noise may hide.

        Spread evenly, that tells most of one value. It tells most of a secret where all its shares have it in the
        same few characters, those that are best known already.
        """
        shown = set_apart([each.raised(z) for each in self.estimates], self.rows)

        def placed(harms: Sequence[np.ndarray | None]) -> list[np.ndarray]:
            parts = zip(self.estimates, shown, harms, strict=True)
            return [
                self.gain**0.5 * Leak(each.unit, own, each.hidden(z, harm)).means for each, own, harm in parts
            ]

        evenly = placed([None] * len(shown))
        if self.together is None:
            return [evenly]
        known = spectra(evenly, BATCH // 2)
        return [
            evenly,
            placed([np.prod([each for each in known if len(each) == len(own)], 0) for own in known]),
        ]

    def bits(self, budget: Budget) -> float:
        return self._at(budget)[0]

    def success(self, budget: Budget) -> attack.Success | None:
        """None without a key part of at most a byte, or where its guesses tie."""
        curves = self._at(budget)[1]
        return (curves and min(curves, key=lambda each: attack.traces_for([each], 0.9))) or None

    def _at(self, budget: Budget) -> tuple[float, list[attack.Success] | None]:
        if budget not in self._limits:
            z = -NormalDist().inv_cdf(budget.miss)
            energy = self.together.energy(z) if self.together else 0.0
            each = [_limits(self.channel.simulate(leaks), z, energy) for leaks in self.worst_cases(z)]
            curves = [curve for _, curve in each if curve]
            self._limits[budget] = max(bits for bits, _ in each), curves if len(curves) == len(each) else None
        return self._limits[budget]

    def grown(self, factor: float) -> "Device":
        """As it would be with so many times the profiling traces."""
        together, most = self.together, most_held(self.estimates[0].noise.samples)
        return replace(
            self,
            estimates=[each.grown(factor) for each in self.estimates],
            rows=self.rows * factor,
            together=together and replace(together, rows=min(together.rows * factor, most)),
        )


def _limits(simulated: Simulated, z: float, energy: float) -> tuple[float, attack.Success | None]:
    """Each allows for the simulation's own error."""
    luck, curve = 1 + z * simulated.error, None
    if simulated.guesses is not None:
        curve = attack.simulate(simulated.guesses, simulated.nats, z, energy / luck)
    return (simulated.nats * luck + energy / 2) / LN2, curve and curve._replace(counts=curve.counts / luck)
