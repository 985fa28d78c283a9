"""An upper limit on the best robust loss of a population: a certified model, scored on held-out points."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.results import Estimate, Limit
from infobound.robustness.ceiling.copies import copies
from infobound.robustness.ceiling.held_out import HeldOut, held_out, redrawn
from infobound.robustness.ceiling.limits import upper_mean
from infobound.robustness.certified.base import CertifiedModel, TrainingSet
from infobound.robustness.certified.registry import certified_kinds
from infobound.robustness.findings import Kind, found
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import single_threaded_blas

HELD_OUT_SHARE, ENOUGH_HELD_OUT, MOST_HELD_OUT = 0.25, 1000, 20_000
TUNING_SHARE, ENOUGH_TUNING = 0.15, 400
FEWEST_POINTS = 8
SHARPNESSES = 2.0 ** (np.arange(-12, 4) / 3)
HEDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
COVERS = (
    "the best classifier under this attack, on the population from which these points and the held-out ones "
    "were drawn independently, with these class proportions"
)


@dataclass(frozen=True, eq=False)
class Ceiling:
    """At one budget: limits that the best classifier's loss (nats) and error rate on the population do not pass.

    model: the classifier that shows it. held_out_loss, held_out_error: its certified figures on `held_out`
    points, which played no part in making it. A limit that is no better than a constant's is the constant's.
    """

    cross_entropy: Limit
    error_rate: Limit
    model: CertifiedModel
    held_out_loss: Estimate
    held_out_error: Estimate
    held_out: int
    sources: tuple[str, ...]


class Ceilings:
    """Divides the points once, into those that fit a model, tune it and score it, and then serves every budget.

    Each limit fails with probability at most (1 - confidence) / 2, which leaves as much for a lower limit.
    """

    def __init__(
        self, data: Dataset, points: Points, threat: Threat, confidence: float, seed: int, independent: bool
    ) -> None:
        if points.weighted:
            raise DataError(
                "A ceiling needs independent draws, which weighted points are not. Drop --weights."
            )
        self.kinds = [kind for kind in certified_kinds() if kind.covers(threat)]
        if not self.kinds:
            raise threat.norm.lacks("certified model. Use l2, linf or l1")
        if points.counts.min() < FEWEST_POINTS:
            raise DataError(
                f"A ceiling needs at least {FEWEST_POINTS} points of each class, but the class "
                f"{points.classes[points.counts.argmin()]} has {points.counts.min()}. Leave it out (--classes)."
            )
        points = redrawn(data, points, threat, seed)
        self.points, self.threat, self.confidence, self.seed = points, threat, confidence, seed
        self.prior, self.miss = points.counts / len(points), (1 - confidence) / 2
        classes = len(points.classes)
        most = max(ENOUGH_HELD_OUT, MOST_HELD_OUT // classes)
        outside = held_out(data, data.test, points, threat, most, seed)
        wanted = np.minimum(np.ceil(HELD_OUT_SHARE * points.counts), ENOUGH_HELD_OUT)
        lent = (wanted - np.bincount(outside.labels, minlength=classes)).clip(0).astype(int)
        tuning = np.minimum(np.ceil(TUNING_SHARE * (points.counts - lent)), ENOUGH_TUNING).astype(int)
        random = np.random.default_rng(seed)
        parts = [
            np.split(random.permutation(rows), [first, first + second])
            for rows, first, second in zip(points.by_class(), lent, tuning, strict=True)
        ]
        scoring, self.tuning, self.fitting = map(np.concatenate, zip(*parts, strict=True))
        self.held_out: HeldOut = outside.plus(
            points.inputs(scoring), points.labels[scoring], "of these points"
        )
        seen, held = np.r_[self.fitting, self.tuning], self.held_out
        self.copied = np.zeros(len(held), bool)
        if not independent:
            self.copied = copies(held.x, held.labels, points.inputs(seen), points.labels[seen], random)
        self.findings = list(outside.findings)
        if self.copied.any():
            self.findings.append(found(Kind.COPIES, points=int(self.copied.sum()), held_out=len(held)))

    @single_threaded_blas
    def at(self, epsilon: Fraction, deadline: float = math.inf) -> Ceiling:
        threat, scored = self.threat.at(epsilon), self.held_out
        _, model, margins = min(self._candidates(threat, deadline), key=lambda candidate: candidate[0])
        own, labels = self.points.labels[self.tuning], scored.labels
        proven = model.margins(scored.x, labels, threat)
        # The error rate is that of the largest logit, which a hedge would only blur.
        plain, most_loss = model.replace(hedge=None), -np.log(model.hedge)  # type: ignore[arg-type]
        certified = np.where(self.copied, most_loss[labels], model.certified_losses(proven, labels))
        losses = certified, model.certified_losses(margins, own)
        errors = np.maximum(plain.may_err(proven, labels), self.copied), plain.may_err(margins, own)
        loss_limit, loss = self._limit(*losses, most_loss, self.points.entropy)
        error_limit, error = self._limit(*errors, np.ones_like(most_loss), 1 - self.prior.max())
        model = model.replace(classes_=self.points.classes, scale=self.points.data_scale)
        return Ceiling(loss_limit, error_limit, model, loss, error, len(scored), scored.sources)

    def _candidates(
        self, threat: Threat, deadline: float
    ) -> Iterator[tuple[float, CertifiedModel, np.ndarray]]:
        """Each model that any kind trains, tuned, with its likely limit and its margins on the tuning points."""
        points, own = self.points, self.points.labels[self.tuning]
        fitting = TrainingSet(
            points.inputs(self.fitting),
            points.labels[self.fitting],
            points.item_shape,
            points.counts,
            deadline,
        )
        for kind in self.kinds:
            for model in kind.trained(fitting, threat, self.seed):
                margins = model.margins(points.inputs(self.tuning), own, threat)
                likely, sharpness, hedge = self._tune(model, margins)
                yield (
                    likely,
                    model.sharpened(sharpness).replace(hedge=hedge * self.prior),
                    sharpness * margins,
                )

    def _tune(self, model: CertifiedModel, margins: np.ndarray) -> tuple[float, float, float]:
        """The least limit that the tuning points predict, with the factor on the logits and the hedge that give it."""
        own, surprise = self.points.labels[self.tuning], -math.log(self.miss) / len(self.held_out)
        shares, choices = self._shares(own)[own], []
        for sharpness in SHARPNESSES:
            right = np.exp(-model.certified_losses(sharpness * margins, own))
            for hedge in HEDGES:
                losses = -shares * np.log((1 - hedge) * right + hedge * self.prior[own])
                width = math.sqrt(2 * losses.var() * surprise) - surprise * math.log(hedge * self.prior.min())
                choices.append((losses.mean() + width, sharpness, hedge))
        return min(choices)

    def _shares(self, labels: np.ndarray) -> np.ndarray:
        """The weight for each class that gives these labels the class proportions of the job's points."""
        return self.prior * len(labels) / np.bincount(labels)

    def _limit(
        self, values: np.ndarray, tuning: np.ndarray, most: np.ndarray, constant: float
    ) -> tuple[Limit, Estimate]:
        """From held-out `values`, the same on the tuning points, each class's largest value, and a constant's mean."""
        labels, own = self.held_out.labels, self.points.labels[self.tuning]
        shares = self._shares(labels)
        values, largest = shares[labels] * values, float((shares * most).max())
        chances = self._shares(own)[own] / shares[own]  # How much more often a class is among the held-out.
        guess = np.cov(shares[own] * tuning, aweights=chances, bias=True) + 1 / len(own)
        limit = upper_mean(values, largest, float(guess), self.miss)
        estimate = Estimate(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))
        if limit >= constant:
            return Limit(float(constant), "proven", f"{COVERS}; a constant answer reaches it"), estimate
        return Limit(limit, "confidence", COVERS, self.confidence), estimate
