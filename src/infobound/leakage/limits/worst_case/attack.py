"""The success of the optimal attack, from simulated posteriors of single traces.

Adding up pairs of a population of attacks gives one of attacks twice as long, so any length takes few steps.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from infobound.runtime.jit import jit

POPULATION = 2048
SURE = 0.999
HOPELESS = 4096  # Nats. Guesses that still tie after so much information always will.


class Success(NamedTuple):
    """The `rates` at which the best guess is right after each of the `counts` of traces."""

    counts: np.ndarray
    rates: np.ndarray

    def after(self, traces: float) -> float:
        """A rate's probit is nearly linear in the root of the count."""
        probits = ndtri(self.rates.clip(1e-12, 1 - 1e-12))
        return float(ndtr(np.interp(math.sqrt(traces), np.sqrt(self.counts), probits, right=np.inf)))


def traces_for(parts: Sequence[Success], rate: float) -> int:
    """The fewest with which all parts are right at once, if they fail independently."""
    too_few, enough = 0, math.ceil(max(part.counts[-1] for part in parts)) + 1
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        reached = math.prod(part.after(middle) for part in parts) >= rate
        too_few, enough = (too_few, middle) if reached else (middle, enough)
    return enough


@jit
def _from_truth(logs: np.ndarray, likelihoods: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Each row by the steps from that guess at which its likelihoods add up to the number `drawn`."""
    moved, guesses = np.empty(logs.shape, np.float32), logs.shape[1]
    for row in range(len(logs)):
        truth, total = 0, np.float64(likelihoods[row, 0])
        while total < drawn[row] and truth < guesses - 1:
            truth += 1
            total += likelihoods[row, truth]
        line, into = logs[row], moved[row]
        if guesses & (guesses - 1):
            for step in range(guesses):
                into[step] = line[(truth + step) % guesses]
        else:
            for step in range(guesses):
                into[step] = line[np.uint64(truth ^ step)]
    return moved


class _Attacks:
    """Attacks x guesses of log-likelihoods, and the chance that each attack's best guess is right.

    Each true key is drawn from its posterior, and moved to the first place. The population is then an exact
    channel, for which the attack is optimal, and the luck of its draws does not add up as it doubles.
    """

    def __init__(self, logs: np.ndarray, rng: np.random.Generator) -> None:
        self._rng, logs = rng, (logs - logs.max(axis=1, keepdims=True)).astype(np.float32, "C", copy=False)
        likelihoods = np.exp(np.maximum(logs, -80))
        totals = likelihoods.sum(axis=1).astype(float)
        self.chances, self.logs = 1 / totals, _from_truth(logs, likelihoods, rng.random(len(logs)) * totals)

    def doubled(self) -> "_Attacks":
        half = len(self.logs) // 2
        if half < POPULATION:
            return self.joined(self)
        return _Attacks(self.logs[:half] + self.logs[half : 2 * half], self._rng)

    def joined(self, other: "_Attacks") -> "_Attacks":
        """No attack meets itself, whose noise would add up."""
        order = self._rng.permutation(min(len(self.logs), len(other.logs)))
        return _Attacks(self.logs[order] + other.logs[np.roll(order, 1)], self._rng)


def simulate(logs: np.ndarray, nats: float, z: float = 0.0, energy: float = 0.0) -> Success | None:
    """From traces x guesses of log-likelihoods, with so many `nats` a trace. None if some guesses tie for ever.

    z: by how many standard errors the rates are raised.
    energy: that of a further leak, which tells all guesses apart equally well.
    """
    rng = np.random.default_rng(0)
    attacks, shorter, traces = _Attacks(logs, rng), None, 1
    if energy:
        logs = attacks.logs + np.float32(energy**0.5) * rng.standard_normal(logs.shape, np.float32)
        logs[:, 0] += energy
        attacks = _Attacks(logs, rng)
    points = [(0, 1 / logs.shape[1])]

    def record(count: int, chances: np.ndarray) -> None:
        # Every attack is part of two longer ones, so these vary as half as many would.
        rate = chances.mean() + z * chances.std() / math.sqrt(len(chances) / 2)
        points.append((count, min(1.0, max(rate, points[-1][1]))))

    while traces * (nats + energy / 2) < HOPELESS and traces < 1 << 50:
        record(traces, attacks.chances)
        if points[-1][1] < SURE and shorter is not None and attacks.chances.mean() > 0.5:
            record(traces * 3 // 2, attacks.joined(shorter).chances)
        if points[-1][1] >= SURE:
            return Success(*np.array(points, float).T)
        attacks, shorter, traces = attacks.doubled(), attacks, 2 * traces
    return None
