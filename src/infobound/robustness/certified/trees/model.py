"""Ensembles of trees as certified models."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from infobound.robustness.certified.base import CertifiedModel, Proof
from infobound.robustness.certified.max_affine.region import has_closed_form, region_of
from infobound.robustness.certified.predictors import as_fitted
from infobound.robustness.certified.trees.nodes import Nodes
from infobound.robustness.certified.trees.program import Lowest, Program
from infobound.robustness.certified.trees.reading import MEANS, SUMS, deciding_class, trees_of
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans
from infobound.runtime.progress import track

LARGEST_SHARE = (
    4  # Most points are quick, so one may take this many times its share of the time that is left.
)
TRIALS, BLOCK_ROWS = 512, 1024
SOLVER_GAP, TIE_DIGITS = 1e-6, 9
VOTE_GAIN = 8.0  # The logits that all of a forest's votes are worth.


@dataclass(frozen=True, eq=False, repr=False)
class BoostedTrees(CertifiedModel):
    """Its logits are `gain` times the sum of `biases` and of the leaves that inputs times `units` reach."""

    nodes: Nodes
    units: np.ndarray
    biases: np.ndarray
    classes_: np.ndarray
    gain: float = 1.0

    @classmethod
    def covers(cls, threat: Threat) -> bool:
        return has_closed_form(threat)

    @classmethod
    def trains(cls, threat: Threat) -> bool:
        return False

    @classmethod
    def from_predictor(cls, model: Any, probes: np.ndarray, scale: float) -> "BoostedTrees | None":
        """An option may change how the leaves add up, so the reading is tried on both sides of many splits."""
        name, x = deciding_class(model), probes * scale
        trees = trees_of(model, np.vstack([x, x + 1 + np.abs(x)])) if name in SUMS + MEANS else []
        if not trees or np.ndim(model.predict_proba(as_fitted(model, x))) != 2:
            return None
        nodes, kind = Nodes(trees), Forest if name in MEANS else BoostedTrees
        x = np.vstack([x, _near_splits(nodes, x)])
        own = model.predict_proba(as_fitted(model, x))
        unsure = [own.min(1).argmax()]
        biases = np.log(own[unsure].clip(1e-300), dtype=float) - nodes.sums(x[unsure])
        read = kind(nodes, np.full(x.shape[1], scale), biases[0] * (name in SUMS), model.classes_)
        return read if np.allclose(softmax(read.logits(x / scale), axis=1), own, rtol=0, atol=1e-5) else None

    @property
    def description(self) -> str:
        return f"{len(self.nodes.roots):,} trees"

    @property
    def features(self) -> int:
        return len(self.units)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        sums = [self.nodes.sums(inputs[rows] * self.units) for rows in spans(len(inputs), BLOCK_ROWS)]
        return self.gain * (np.concatenate(sums) + self.biases)

    def sharpened(self, factor: float) -> "BoostedTrees":
        return self.replace(gain=factor * self.gain)

    def rescaled(self, units: np.ndarray) -> Self:
        return self.replace(units=self.units * units)

    def rounding(self, inputs: np.ndarray, precision: float) -> np.ndarray:
        return np.full(len(inputs), self.gain * SOLVER_GAP)

    def margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        return np.concatenate([margins for _, margins, _ in self.proofs(inputs, labels, threat)])

    def proofs(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> Iterator[Proof]:
        """Where time runs out, the margins are the solver's dual bounds."""
        end, region = self.deadline(len(inputs)), region_of(threat, np.zeros(self.features))
        for row in track(range(len(inputs)), f"Trees at {format_budget(threat.epsilon)}", len(inputs)):
            program = Program(self.nodes, self.units, inputs[row], region)
            deadline = _share(end, (len(inputs) - row) / LARGEST_SHARE)
            margins, points = zip(*self._solved(program, labels[row], deadline), strict=True)
            yield slice(row, row + 1), np.round([margins], TIE_DIGITS), np.unique(points, axis=0)[:, None]

    def _solved(self, program: Program, label: int, deadline: float) -> Iterator[Lowest]:
        """The margin against each class."""
        each = np.eye(len(self.classes_))
        for rival, aim in enumerate(each[label] - each):
            bound, point = program.lowest(aim, _share(deadline, len(each) - rival - (rival < label)))
            yield Lowest(np.inf if rival == label else self.gain * (bound + aim @ self.biases), point)


class Forest(BoostedTrees):
    """Its probabilities are the mean of its leaves.

    So its margins are differences of probabilities, and a row's own column holds its least probability.
    """

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(super().logits(inputs) / len(self.nodes.roots))

    def sharpened(self, factor: float) -> Any:
        """The same decisions, with the votes as logits."""
        gain = factor * VOTE_GAIN / len(self.nodes.roots)
        return BoostedTrees(self.nodes, self.units, self.biases, self.classes_, gain).replace(
            seconds=self.seconds
        )

    def certified_losses(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return -np.log(margins[np.arange(len(labels)), labels])

    def _solved(self, program: Program, label: int, deadline: float) -> Iterator[Lowest]:
        each, count = np.eye(len(self.classes_)), len(self.nodes.roots)
        own = program.lowest(each[label], deadline if len(each) == 2 else _share(deadline, 2))
        has_fallen = self.logits(own.point[None]).argmax() != label
        for rival, aim in enumerate(each[label] - each):
            bound, point = own.bound if rival == label else 2 * own.bound - count, own.point
            if rival != label and len(each) > 2 and bound <= 0 and not has_fallen:
                bound, point = program.lowest(aim, _share(deadline, len(each) - rival))
                has_fallen = self.logits(point[None]).argmax() != label
            yield Lowest(bound / count, point)


def _share(deadline: float, parts: float) -> float:
    now = time.monotonic()
    return now + (deadline - now) / max(parts, 1)


def _near_splits(nodes: Nodes, x: np.ndarray) -> np.ndarray:
    """Rows of x, with features moved to just beside thresholds that are drawn at random."""
    random, inner = (
        np.random.default_rng(0),
        np.flatnonzero(~nodes.is_leaf & (np.abs(nodes.thresholds) < 1e38)),
    )
    rows = x[random.integers(len(x), size=TRIALS)]
    for row in rows:
        chosen = random.permutation(inner)[: random.integers(x.shape[1]) + 1]
        splits = nodes.thresholds[chosen]
        row[nodes.features[chosen]] = splits + random.choice([-1e-6, 1e-6], len(chosen)) * (
            1e-3 + np.abs(splits)
        )
    return rows
