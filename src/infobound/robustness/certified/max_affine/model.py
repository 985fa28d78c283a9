"""The certified model that needs no torch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from infobound.robustness.certified.base import CertifiedModel, Proof, TrainingSet
from infobound.robustness.certified.max_affine.kernels import certified_margins
from infobound.robustness.certified.max_affine.pieces import PieceFit, piece_count
from infobound.robustness.certified.max_affine.region import (
    has_closed_form,
    piece_distances,
    piece_scores,
    region_of,
)
from infobound.robustness.certified.max_affine.replies import LONG_EFFORT, worst_replies
from infobound.robustness.certified.predictors import as_fitted, behind_scalers, transformed
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import ordered_map, spans
from infobound.runtime.progress import track

MOST_RIVALS = 9
ROUNDINGS = 16
MIXING_STEPS = 30
BLOCK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class MaxAffine(CertifiedModel):
    """A classifier whose logit for each class is the largest of several affine functions, its pieces.

    weights: classes x pieces x features. biases: classes x pieces. They act on x / scale - centre.
    classes_: the label of each class. With one piece a class, the model is linear.
    hedge: one share a class. The probabilities are (1 - sum of the hedge) softmax + hedge, so no loss is
        above -ln hedge.

    >>> model = MaxAffine(np.array([[[-1.0]], [[1.0]]]), np.zeros((2, 1)), np.zeros(1), np.array([0, 1]))
    >>> model.margins(np.array([[3.0]]), np.array([1]), Threat("l2", 1)).tolist()
    [[4.0, inf]]
    """

    weights: np.ndarray
    biases: np.ndarray
    centre: np.ndarray
    classes_: np.ndarray
    scale: float = 1.0
    hedge: np.ndarray | None = None

    def __repr__(self) -> str:
        return "<MaxAffine of {} classes x {} pieces x {:,} features>".format(*self.weights.shape)

    @classmethod
    def of(cls, weights: np.ndarray, biases: np.ndarray, centre: np.ndarray) -> Self:
        """The model whose classes are the positions of its outputs."""
        return cls(weights, biases, centre, np.arange(len(biases)))

    @classmethod
    def covers(cls, threat: Threat) -> bool:
        return has_closed_form(threat)

    @classmethod
    def trained(cls, points: TrainingSet, threat: Threat, seed: int) -> Iterator[Self]:
        # Every point then reaches all the others, in any norm, and nothing beats a constant.
        if threat.epsilon > np.ptp(points.x, axis=0).sum():
            shape = len(points.counts), 1, points.x.shape[1]
            yield cls.of(
                np.zeros(shape), np.log(points.counts / points.counts.sum())[:, None], points.x.mean(0)
            )
            return
        most = piece_count(points.counts)
        for pieces in sorted({1, max(1, most // 8), most}):
            fit = PieceFit(points.x, points.labels, threat, pieces, None, seed)
            for _ in track(
                fit.run(), f"Ceiling at {format_budget(threat.epsilon)}, {pieces} pieces", fit.epochs
            ):
                if time.monotonic() > points.deadline:
                    break
            yield cls.of(*fit.parameters())
            if time.monotonic() > points.deadline:
                return

    @classmethod
    def from_module(cls, module: Any, probes: Any) -> Self | None:
        from infobound.robustness.certified.max_affine.modules import parameters_of

        parameters = parameters_of(module, probes.mean(0, keepdim=True))
        return None if parameters is None else cls.of(*parameters)

    @classmethod
    def from_predictor(cls, model: Any, probes: np.ndarray, scale: float) -> Self | None:
        """Some models with coefficients give other answers, so the linear form is tried on their boundary."""
        scalers, inner = behind_scalers(model)
        weights, biases = (getattr(inner, name, None) for name in ("coef_", "intercept_"))
        library = type(inner).__module__.partition(".")[0]
        if library not in ("sklearn", "infobound") or not isinstance(weights, np.ndarray) or biases is None:
            return None
        if weights.shape[1:] != probes.shape[1:] or np.size(biases) not in (1, len(weights)):
            return None
        reach = 1 + scale * np.abs(probes).max(0)
        at_zero, at_reach = np.asarray(transformed(scalers, np.outer([0, 1], reach)))
        biases, weights = biases + weights @ at_zero, weights * ((at_reach - at_zero) / reach)
        table = np.column_stack([weights * scale, biases])
        table = np.vstack([np.zeros_like(table), table]) if len(table) == 1 else table
        linear = cls(table[:, None, :-1], table[:, -1:], np.zeros(probes.shape[1]), model.classes_, scale)
        slope, lead = table[1, :-1] - table[0, :-1], np.diff(linear.logits(probes)[:, :2])
        wanted = np.linspace(-1.1, 1.1, len(probes))[:, None] ** 5
        unsure = scale * (probes - (lead - wanted) * slope / (slope @ slope or 1))
        own, expected = (
            each.predict_proba(as_fitted(each, np.vstack([scale * probes, unsure])))
            for each in (model, linear)
        )
        if own.shape != expected.shape or not np.allclose(own, expected, atol=1e-5):
            return None
        return (
            linear
            if np.array_equal(model.predict(as_fitted(model, unsure)), linear.predict(unsure))
            else None
        )

    @property
    def pieces(self) -> int:
        return self.weights.shape[1]

    @property
    def description(self) -> str:
        return "linear" if self.pieces == 1 else f"max-affine, {self.pieces} pieces a class"

    @property
    def features(self) -> int:
        return len(self.centre)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return piece_scores(inputs - self.centre, self.weights, self.biases).max(2)

    def sharpened(self, factor: float) -> Self:
        return self.replace(weights=factor * self.weights, biases=factor * self.biases)

    def rescaled(self, units: np.ndarray) -> Self:
        return self.replace(weights=self.weights * units, centre=self.centre / units)

    def rounding(self, inputs: np.ndarray, precision: float) -> np.ndarray:
        sums = np.abs(inputs) @ np.abs(self.weights).max((0, 1)) + np.abs(self.biases).max()
        return ROUNDINGS * precision * sums

    def worst_cases(
        self, inputs: np.ndarray, labels: np.ndarray, threat: Threat
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Blocks of (rows, their `margins`, rows x classes x features shifts that come nearest to those)."""
        weights = np.ascontiguousarray(self.weights, np.float64)
        region = region_of(threat, self.centre)
        reach = region[2] * piece_distances(weights, region[3])

        def block(rows: slice) -> Any:
            x, own = (
                np.ascontiguousarray(inputs[rows] - self.centre, np.float64),
                labels[rows].astype(np.intp),
            )
            scores = piece_scores(x, weights, self.biases)
            return rows, *certified_margins(x, own, weights, scores, reach, region, MIXING_STEPS)

        size = np.clip(BLOCK_VALUES // weights[:, 0].size, 1, 256)
        return ordered_map(block, spans(len(inputs), int(size)), local=True)

    def margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """Proven lower bounds on how far each row's own logit stays above each other one under attack.

        inputs: rows x features, in units of x / scale. labels: the position of each row's class.
        Returns rows x classes, with infinity for the row's own class. For a linear model they are exact.
        """
        return np.concatenate([margins for _, margins, _ in self.worst_cases(inputs, labels, threat)])

    def proofs(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> Iterator[Proof]:
        rivals = min(MOST_RIVALS, len(self.biases) - 1)
        for rows, margins, shifts in self.worst_cases(inputs, labels, threat):
            x = inputs[rows]
            moved = [
                threat.clip(x + shifts[np.arange(len(x)), rival]) for rival in margins.argsort(1).T[:rivals]
            ]
            if self.pieces == 1 and rivals > 1:  # The loss may be highest between two rivals.
                moved.append(self.worst_inputs(x, labels[rows], threat))
            yield rows, margins, moved

    def worst_inputs(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """Where a linear model's loss is highest, as far as a long search finds. For two classes that is exact."""
        region, weights, biases = region_of(threat, self.centre), self.weights[:, 0], self.biases[:, 0]
        moved = worst_replies(inputs - self.centre, labels, weights, biases, region, 0.0, LONG_EFFORT)[0]
        return threat.clip(moved + self.centre)
