"""One sample as a channel: a whole-number signal, Gaussian noise and perhaps a converter."""

import math
from dataclasses import dataclass

import numpy as np

REACH = 8.0  # In noise deviations. The mass beyond it is 1e-15.
CONVERTER_MARGIN = 3.0
STEP_EXPONENT = 25.0  # The trapezoid rule's error is about exp(-STEP_EXPONENT).


@dataclass(frozen=True)
class Channel:
    """A signal from 0 to `top`, plus N(0, sigma^2), rounded to 2^resolution codes if that is given.

    margin: the noise deviations between the extreme signals and the converter's ends.
    """

    top: int
    sigma: float
    resolution: int | None = None
    margin: float = CONVERTER_MARGIN

    @property
    def _code_width(self) -> float:
        return (self.top + 2 * self.margin * self.sigma) / 2 ** (self.resolution or 0)

    def convert(self, values: np.ndarray) -> np.ndarray:
        """What is recorded of noisy signals. The converter clips at both ends."""
        if self.resolution is None:
            return values
        codes = (values + np.float64(self.margin * self.sigma)) / self._code_width
        np.clip(codes, 0, 2**self.resolution - 1, out=codes)
        return codes.astype(np.uint8 if self.resolution <= 8 else np.uint16)

    def likelihoods(self, recorded: np.ndarray) -> np.ndarray:
        """The density or probability of each recorded value (rows) under each signal (columns)."""
        signals = np.arange(self.top + 1)
        if self.resolution is None:
            offsets = (recorded[:, None] - signals) / self.sigma
            return np.exp(-0.5 * offsets**2) / (self.sigma * math.sqrt(2 * math.pi))
        from scipy.special import ndtr

        starts = recorded * self._code_width - self.margin * self.sigma
        low = np.where(recorded == 0, -np.inf, starts)
        high = np.where(recorded == 2**self.resolution - 1, np.inf, starts + self._code_width)
        low, high = ((edge[:, None] - signals) / self.sigma for edge in (low, high))
        return np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))  # Small tails stay exact.

    def _step(self) -> float:
        """A trapezoid step for functions of the posterior.

        Between two signals the posterior has poles pi sigma^2 off the real line, where the density is
        exp(-1 / (8 sigma^2)) of its peak. Together they set the rule's error.
        """
        if self.sigma > 1:  # The poles are too far away to matter.
            return self.sigma / 2
        variance = self.sigma**2
        missing = STEP_EXPONENT - 1 / (8 * variance) + math.pi**2 * variance / 2
        return min(self.sigma / 2, 2 * math.pi**2 * variance / max(missing, 1e-9))

    def outcomes(self, refine: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Recorded values, and their masses under each signal: all codes, or the nodes of a trapezoid rule.

        The second half of the values mirrors the first about the centre of the signals.
        """
        if self.resolution is not None:
            codes = np.arange(2**self.resolution)
            return codes, self.likelihoods(codes)
        step, centre = self._step() / refine, self.top / 2
        reach = math.ceil(REACH * self.sigma / step)
        nearest = np.round((np.arange(self.top + 1) - centre) / step)
        places = np.unique(nearest[:, None] + np.arange(-reach, reach))
        nodes = centre + (places + 0.5) * step
        return nodes, self.likelihoods(nodes) * step
