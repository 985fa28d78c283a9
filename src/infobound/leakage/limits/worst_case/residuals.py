"""The noise that a fitted device leaves, and what in it refutes the device."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import with_weights
from infobound.leakage.findings import Kind, found
from infobound.leakage.limits.noise.shape import Shape, fisher_gain, leakiest_columns, noise_shape, tails
from infobound.leakage.limits.noise.whitened import Whitened
from infobound.leakage.limits.worst_case import checks
from infobound.leakage.limits.worst_case.leaks import Estimate, Leak
from infobound.leakage.limits.worst_case.regression import Design, Fit, Value
from infobound.results import LN2
from infobound.results.findings import Finding

Z = 1.96
LEAST_UNKNOWN = 1e-4


class Residuals:
    """Those of the held rows: `along` each value's leak and, if all are tested, in each sample and whitened."""

    def __init__(
        self,
        held: Whitened,
        design: Design,
        fit: Fit,
        leaks: Sequence[Estimate],
        standard: np.ndarray,
        white: np.ndarray,
        thorough: bool,
    ) -> None:
        self._held, self._design, self._leaks = held, design, leaks
        # Where no direction stands out, the likeliest one is tested.
        main = [
            each.directions[:1]
            if len(each.directions)
            else np.linalg.svd(own.values, full_matrices=False)[2][:1]
            for each, own in zip(leaks, fit.coefficients, strict=True)
        ]
        axes = np.vstack(main) @ fit.axes
        spaces = [
            (held.white @ axes.T, white @ axes.T),
            *[(held.standard, standard), (held.white, white)] * thorough,
        ]
        values, sums = zip(*spaces, strict=True)
        residuals = np.hstack(values, dtype=np.float32)
        design.subtract(residuals, held.some, np.hstack(sums))
        self.along, *self._spaces = np.split(
            residuals, np.cumsum([each.shape[1] for each in values[:-1]]), axis=1
        )
        self._signal = np.square(standard[: sum(len(value.classes) - 1 for value in design.own)]).sum(axis=0)

    def _on_rows(self, value: Value) -> Value:
        return replace(value, codes=value.codes[self._held.some])

    def lower_order(self, secret: np.ndarray) -> tuple[float, bool]:
        """Of the secret itself, and of the distance between each two values."""
        values = [value.classes[value.codes[self._held.some]] for value in self._design.own]
        words = [
            secret[self._held.some],
            *(first ^ second for first, second in itertools.combinations(values, 2)),
        ]
        words = list({word.tobytes(): word for word in (each.astype(np.uint8) for each in words)}.values())
        return checks.lower_order(words, [self.along, *self._spaces])

    @functools.cached_property
    def _shapes(self) -> list[tuple[Shape, np.ndarray]]:
        """With the weights of their columns: along each leak, in the leakiest samples, and in all whitened ones."""
        spaces = [(column[:, None], np.ones(1)) for column in self.along.T]
        if self._spaces:
            (plain, white), weights = self._spaces, leakiest_columns(self._signal)
            spaces += [(plain[:, weights > 0], weights[weights > 0]), (white, np.ones(len(weights)))]
        codes, counts = np.zeros(len(self.along), np.uint16), np.array([len(self.along)])
        return [
            (noise_shape(each.astype(float, "C"), codes, np.zeros((1, len(weights))), counts), weights)
            for each, weights in spaces
        ]

    def gain(self) -> float:
        """By which an attacker can beat this noise: by its shape, and by what the public inputs explain of it."""
        shape = max(itertools.starmap(fisher_gain, self._shapes))
        # A fitted direction also takes in noise from all other samples, which dilutes the known share.
        samples, energy = (
            self._leaks[0].noise.samples,
            min(np.square(each.shown).sum() for each in self._leaks),
        )
        diluted = 1 + float(chdtri(samples, DIAGNOSTIC_LEVEL)) / max(float(energy), 1)
        return shape / max(1 - self._held.known.explained(self.along) * diluted, LEAST_UNKNOWN)

    def refutation(self, target: Value) -> Finding | None:
        """The tails come last, so that a finding on them says that all else holds."""
        own, held = [self._on_rows(value) for value in self._design.own], self._held
        if checks.unequal_noise(self.along, self._spaces, [*own, self._on_rows(target)]):
            return found(Kind.UNEQUAL_NOISE)
        leakiest = held.standard[:, np.argsort(self._signal)[-1:]]
        for value, leak in zip(own, self._leaks, strict=True) if self._spaces else ():
            means = Leak(leak.unit, leak.raised(Z), leak.hidden(Z, None)).means
            capacity = np.log1p(np.linalg.svdvals(means) ** 2 / len(means)).sum() / (2 * LN2)
            if (fine := held.fine_information(leakiest, with_weights(value.codes, value.classes))) > capacity:
                return found(Kind.FEW_LEVELS, bits=fine)
        return next(filter(None, itertools.starmap(tails, self._shapes)), None)
