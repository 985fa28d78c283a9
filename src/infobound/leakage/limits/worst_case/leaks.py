"""What each value leaks: an estimate, and the worst case that the fit allows.

A leak is a table of means in white noise. One whose Gram matrix is larger can simulate the smaller one
(Blackwell's order), so the worst case has more energy in every direction, and each value has samples of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from infobound.leakage.limits.worst_case.regression import Coefficients, Fit, linear

TRACY_WIDOM = 3.27  # What the largest root of pure noise exceeds once in 1,000 fits, in its own deviations.


class Leak(NamedTuple):
    """The means are `unit @ shown`, and beside those each character has its `hidden` energy in a sample of its own."""

    unit: np.ndarray
    shown: np.ndarray
    hidden: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """Classes x dimensions."""
        return np.hstack([self.unit @ self.shown, (self.unit * self.hidden**0.5)[:, self.hidden > 0]])


class Noise(NamedTuple):
    """That of a `Fit`. An energy is a sum of squared coefficients."""

    samples: int
    freedom: float

    def deviation(self, energy: float, characters: int) -> float:
        """That of the estimate of so many characters' energy, at worst: Hotelling's trace, less its mean."""
        spare, null = self.freedom - self.samples, 2 * characters * self.samples
        widened = (1 + self.samples / spare) * (1 + characters / spare)
        return math.sqrt((null + 4 * energy) * widened + 2 * energy**2 / spare)

    def raised(self, estimate: float, characters: int, z: float) -> float:
        """The energy from which the estimate lies z deviations below."""
        energy = estimate = max(estimate, 0.0)
        for _ in range(20):
            energy = estimate + z * self.deviation(energy, characters)
        return energy

    def edge(self, characters: int) -> float:
        """The most energy that noise puts in one direction (Johnstone 2008)."""
        total = self.freedom + characters - 1
        small, large = (
            2 * math.asin(math.sqrt((n - 0.5) / total)) for n in sorted((characters, self.samples))
        )
        scale = (16 / (total**2 * math.sin(small + large) ** 2 * math.sin(small) * math.sin(large))) ** (
            1 / 3
        )
        root = math.tan((small + large) / 2) ** 2 * math.exp(TRACY_WIDOM * scale)
        return root * (self.freedom - self.samples - 1)


class Block(NamedTuple):
    """Some characters: the estimated `energy` that their shown leak leaves, and the most that any one has of it."""

    rows: slice
    energy: float
    peak: float


@dataclass(frozen=True, eq=False)
class Estimate:
    """One value's leak: characters x the `directions` that stand out from the noise, and what may hide in that."""

    unit: np.ndarray
    shown: np.ndarray
    directions: np.ndarray
    blocks: Sequence[Block]
    noise: Noise

    @classmethod
    def of(cls, coefficients: Coefficients, noise: Noise) -> "Estimate":
        """The bits are searched apart from the other characters, among which a weak leak of theirs would drown."""
        values, bits = coefficients.values, linear(len(coefficients.unit))
        parts = [part for part in (slice(0, bits), slice(bits, len(values))) if part.start < part.stop]
        directions, finders = np.empty((0, values.shape[1])), list[int]()
        for number, rows in enumerate(parts):
            left = values[rows] - values[rows] @ directions.T @ directions
            _, sizes, axes = np.linalg.svd(left, full_matrices=False)
            found = axes[sizes**2 > noise.edge(len(left))]
            directions, finders = np.vstack([directions, found]), finders + [number] * len(found)
        shown, blocks, rest = values @ directions.T, [], noise.samples - len(directions)
        outside = np.square(values).sum(axis=1) - np.square(shown).sum(axis=1) - rest
        for number, rows in enumerate(parts):
            count, seen = rows.stop - rows.start, np.square(shown[rows]).sum(axis=0)
            # A direction that was chosen for its energy has gathered noise from all samples.
            energies = np.maximum(seen - count - rest * np.equal(finders, number), 0)
            shown[rows] *= np.sqrt(energies / np.maximum(seen, 1e-300))
            left_over = np.square(values[rows]).sum() - count * noise.samples - energies.sum()
            blocks.append(Block(rows, left_over, outside[rows].max()))
        return cls(coefficients.unit, shown, directions, blocks, noise)

    def likeliest(self) -> Leak:
        """With only so much hidden energy as stands out from its error."""
        hidden = np.zeros(len(self.shown))
        for rows, energy, _ in self.blocks:
            count = rows.stop - rows.start
            hidden[rows] = max(energy - self.noise.deviation(0, count), 0) / count
        return Leak(self.unit, self.shown, hidden)

    def grown(self, factor: float) -> "Estimate":
        """As it would be with so many times the traces, if the likeliest leak is the true one."""
        hidden = self.likeliest().hidden * factor
        return replace(
            self,
            unit=self.unit / factor**0.5,
            shown=self.shown * factor**0.5,
            blocks=[
                Block(rows, hidden[rows].sum(), max(peak, hidden[rows][0])) for rows, _, peak in self.blocks
            ],
            noise=self.noise._replace(freedom=self.noise.freedom * factor),
        )

    def raised(self, z: float) -> np.ndarray:
        """The shown leak as characters x dimensions, with each of its singular values at its upper limit."""
        left, sizes, right = np.linalg.svd(self.shown, full_matrices=False)
        return left * np.sqrt([self.noise.raised(size**2, 1, z) for size in sizes]) @ right @ self.directions

    def hidden(self, z: float, harm: np.ndarray | None) -> np.ndarray:
        """Each block's limit: spread evenly, or else filled into the characters by their `harm`."""
        hidden = np.zeros(len(self.shown))
        for rows, energy, peak in self.blocks:
            count = rows.stop - rows.start
            total = self.noise.raised(energy, count, z)
            most = max(self.noise.raised(peak, 1, z), total / count)
            before = None if harm is None else most * np.argsort(np.argsort(-harm[rows]))
            hidden[rows] = total / count if before is None else np.clip(total - before, 0, most)
        return hidden


def estimates(fit: Fit) -> list[Estimate]:
    return [Estimate.of(each, Noise(fit.samples, fit.freedom)) for each in fit.coefficients]


def set_apart(leaks: Sequence[np.ndarray], traces: float) -> list[np.ndarray]:
    """Leaks in common samples, as stronger ones in samples of their own. The energies are of so many `traces`.

    A cross term B of two Gram matrices is covered by adding |B'| to one and |B| to the other, in any scaling. This
    one adds little where a leak is too strong to gain, and doubles two leaks that share their one direction.
    """
    parts = []
    for leak in leaks:
        left, sizes, right = np.linalg.svd(leak, full_matrices=False)
        kept = sizes > 1e-9 * sizes.max(initial=0)
        scale = np.sqrt(sizes[kept] ** 2 + min(traces, sizes.max(initial=0) ** 2))
        parts.append((left[:, kept] * scale, (sizes[kept] / scale)[:, None] * right[kept]))
    apart = []
    for place, (outer, inner) in enumerate(parts):
        gram = inner @ inner.T
        for _, other in parts[:place] + parts[place + 1 :]:
            axes, sizes, _ = np.linalg.svd(inner @ other.T, full_matrices=False)
            gram += axes * sizes @ axes.T
        values, vectors = np.linalg.eigh(gram)
        apart.append(outer @ vectors * np.sqrt(values.clip(0)))
    return apart
