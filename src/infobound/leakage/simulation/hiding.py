"""How a simulated device hides its work in time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from infobound.leakage.simulation.channel import Channel

SLOTS, INDEX_BITS = 16, 4
CYCLE = 4
OVERSHOOT = 2  # Noise deviations by which the shared shape passes the extreme signals.


def shuffled_levels(weights: np.ndarray, order: np.ndarray, bits: int) -> np.ndarray:
    """From rows x values x shares: each slot's weights, then the bits of its index, which vary as much as those."""
    index = math.sqrt(bits) * (order[:, :, None] >> np.arange(INDEX_BITS) & 1)
    slots = np.concatenate([np.take_along_axis(weights, order[:, :, None], axis=1), index], axis=2)
    return slots.reshape(len(order), SLOTS * slots.shape[2])


@dataclass(frozen=True)
class Timing:
    """Idle samples among the `work`: one a clock cycle by chance, and up to `delays` ahead of a `leaking` one."""

    work: int
    leaking: np.ndarray
    jitter: float
    delays: int

    @property
    def samples(self) -> int:
        return (
            self.work
            + self.delays * len(self.leaking)
            + math.ceil(min(1, 2 * self.jitter) * self.work / CYCLE)
        )

    def program(self, channel: Channel) -> np.ndarray:
        """The shape that all traces share, by which they can be aligned."""
        swing = channel.top / 2 + OVERSHOOT * channel.sigma
        shape = np.random.default_rng(0).uniform(-swing, swing, self.work).astype(np.float32)
        shape[self.leaking] = 0
        return shape

    def stretched(
        self, traces: np.ndarray, channel: Channel, streams: Iterator[np.random.Generator]
    ) -> np.ndarray:
        rows, last = len(traces), self.samples
        idle = np.zeros(traces.shape, np.int64)
        idle[:, ::CYCLE] = next(streams).random(idle[:, ::CYCLE].shape) < self.jitter
        between = (self.leaking + np.append(0, self.leaking[:-1] + 1)) // 2
        idle[:, between] += next(streams).integers(self.delays + 1, size=(rows, len(self.leaking)))
        longer = next(streams).normal(-channel.sigma, channel.sigma, (rows, last + 1)).astype(np.float32)
        places = np.minimum(np.arange(self.work) + idle.cumsum(axis=1), last)
        np.put_along_axis(longer, places, traces + self.program(channel), axis=1)
        return np.ascontiguousarray(longer[:, :last])
