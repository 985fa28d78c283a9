"""An upper limit on the best robust loss of a population: a certified model, scored on held-out points."""

import math
import time
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError, MissingExtraError
from infobound.results import Estimate, Limit
from infobound.robustness.ceiling.copies import copies
from infobound.robustness.ceiling.held_out import HeldOut, held_out, redrawn, test_points
from infobound.robustness.ceiling.limits import upper_mean
from infobound.robustness.ceiling.own_model import certified_form
from infobound.robustness.certified.base import CertifiedModel, TrainingSet
from infobound.robustness.certified.registry import certified_kinds
from infobound.robustness.findings import Kind, found, of_kind
from infobound.robustness.points import Points
from infobound.robustness.threats.plain import PlainForm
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


class Candidate(NamedTuple):
    """A tuned model, its likely limit, and its margins and weighted losses on the tuning points."""

    likely: float
    model: CertifiedModel
    margins: np.ndarray
    losses: np.ndarray

    def clearly_beats(self, other: "Candidate") -> bool:
        """A few points may hide a rare large loss, so the error allows for one more that differs by a nat."""
        count = len(self.losses)
        noise = math.sqrt(((self.losses - other.losses).var() + 1 / count) / count)
        return self.likely + 2 * noise < other.likely


class Ceilings:
    """Divides the points once, into those that fit a model, tune it and score it, and then serves every budget.

    Each limit fails with probability at most (1 - confidence) / 2, which leaves as much for a lower limit.
    model: the user's own, in place of those that would be trained.
    """

    def __init__(
        self,
        data: Dataset,
        points: Points,
        threat: Threat,
        confidence: float,
        seed: int,
        independent: bool,
        model: Any,
    ) -> None:
        if points.weighted:
            raise DataError(
                "A ceiling needs independent draws, which weighted points are not. Drop --weights."
            )
        threat = threat.replace(fixed=tuple(key for key in threat.fixed if key not in data.text))
        points, self.form = redrawn(data, points, threat, seed), PlainForm.of(threat, points)
        self.kinds = [kind for kind in certified_kinds() if kind.trains(self.form.plain)]
        if not self.kinds:
            raise threat.norm.lacks("certified model. Use l2, linf or l1")
        if points.counts.min() < FEWEST_POINTS:
            raise DataError(
                f"A ceiling needs at least {FEWEST_POINTS} points of each class, but the class "
                f"{points.classes[points.counts.argmin()]} has {points.counts.min()}. Leave it out (--classes)."
            )
        self.points, self.confidence, self.seed = points, confidence, seed
        self.prior, self.miss = points.counts / len(points), (1 - confidence) / 2
        self.own_model = None if model is None else certified_form(model, points, self.form)
        most, random = max(ENOUGH_HELD_OUT, MOST_HELD_OUT // len(points.classes)), np.random.default_rng(seed)
        if model is None:
            parts = _divided(
                HeldOut(points.inputs(), points.labels),
                held_out(data, data.test, points, threat, most, seed),
                random,
            )
        else:
            parts = _divided_test(points, test_points(data, data.test, points, threat, most, seed), random)
        self.fitting, self.tuning, self.held_out = fitting, tuning, held = [
            part.into(self.form) for part in parts
        ]
        self.copied = {part: np.zeros(len(part), bool) for part in (held, tuning)}
        if not independent:  # The tuning points lose their copies too, so that the hedge allows for them.
            for part, seen in (held, fitting.plus(tuning.x, tuning.labels, "")), (tuning, fitting):
                self.copied[part] = copies(part.x, part.labels, seen.x, seen.labels, random)
        self.findings = [*held.findings, *[found(Kind.OWN_CEILING_MODEL)] * (model is not None)]
        if lost := int(self.copied[held].sum()):
            self.findings.append(found(Kind.COPIES, points=lost, held_out=len(held)))

    @single_threaded_blas
    def at(self, epsilon: Fraction, deadline: float = math.inf) -> Ceiling:
        threat, scored = self.form.at(epsilon), self.held_out
        if self.own_model is None:
            _, model, margins, _ = self._best_trained(threat, deadline)
        else:
            seconds = None if deadline == math.inf else deadline - time.monotonic()
            _, model, margins, _ = self._tuned(
                self.own_model.replace(seconds=seconds and TUNING_SHARE * seconds), threat
            )
            model = model.replace(seconds=seconds and deadline - time.monotonic())
        own, labels, proven = self.tuning.labels, scored.labels, self._margins(model, scored, threat)
        # The error rate is that of the largest logit, which a hedge would only blur.
        plain, most_loss = model.replace(hedge=None), -np.log(model.hedge)  # type: ignore[arg-type]
        losses = model.certified_losses(proven, labels), model.certified_losses(margins, own)
        errors = plain.may_err(proven, labels), plain.may_err(margins, own)
        loss_limit, loss = self._limit(*losses, most_loss, self.points.entropy)
        error_limit, error = self._limit(*errors, np.ones_like(most_loss), 1 - self.prior.max())
        model = model.rescaled(1 / self.form.units) if self.form.is_stretched else model
        model = model.replace(
            classes_=self.points.classes,
            scale=self.points.data_scale,
            directional=self.form.is_angular,
            seconds=None,
        )
        return Ceiling(loss_limit, error_limit, model, loss, error, len(scored), scored.sources)

    def _margins(self, model: CertifiedModel, points: HeldOut, threat: Threat) -> np.ndarray:
        """A model that was trained on its margins gains little from costlier ones."""
        centres = self.form.centres(points.x, threat)
        margins = model.margins(centres, points.labels, threat)
        if self.own_model is not None:
            nearest = (-margins.min(1)).argsort()
            unproven = nearest[margins.min(1)[nearest] <= 0]
            margins = model.tightened(margins, centres, points.labels, threat, unproven)
        return np.where(self.copied[points][:, None], -math.inf, margins)

    def _best_trained(self, threat: Threat, deadline: float) -> Candidate:
        """The tuning points are few, so a later kind has to beat the earlier ones by two standard errors."""
        x, best = self.form.centres(self.fitting.x, threat), None
        for place, kind in enumerate(self.kinds):
            end = time.monotonic() + (deadline - time.monotonic()) / (len(self.kinds) - place)
            fitting = TrainingSet(x, self.fitting.labels, self.points.item_shape, self.points.counts, end)
            try:
                tuned = [self._tuned(model, threat) for model in kind.trained(fitting, threat, self.seed)]
            except MissingExtraError:
                self.findings += [found(Kind.NO_TORCH)] * (not of_kind(self.findings, Kind.NO_TORCH))
                continue
            new = min(tuned, key=lambda candidate: candidate.likely, default=None)
            best = new if best is None or (new and new.clearly_beats(best)) else best
        assert best is not None
        return best

    def _tuned(self, model: CertifiedModel, threat: Threat) -> Candidate:
        """With the factor on the logits and the hedge for which the tuning points predict the least limit."""
        own, surprise = self.tuning.labels, -math.log(self.miss) / len(self.held_out)
        margins, shares, choices = self._margins(model, self.tuning, threat), self._shares(own)[own], []
        for sharpness in SHARPNESSES:
            right = np.exp(-model.certified_losses(sharpness * margins, own))
            for hedge in HEDGES:
                losses = -shares * np.log((1 - hedge) * right + hedge * self.prior[own])
                width = math.sqrt(2 * losses.var() * surprise) - surprise * math.log(hedge * self.prior.min())
                choices.append((losses.mean() + width, sharpness, hedge, losses))
        likely, sharpness, hedge, losses = min(choices, key=lambda choice: choice[0])
        return Candidate(
            likely, model.sharpened(sharpness).replace(hedge=hedge * self.prior), sharpness * margins, losses
        )

    def _shares(self, labels: np.ndarray) -> np.ndarray:
        """The weight for each class that gives these labels the class proportions of the job's points."""
        return self.prior * len(labels) / np.bincount(labels)

    def _limit(
        self, values: np.ndarray, tuning: np.ndarray, most: np.ndarray, constant: float
    ) -> tuple[Limit, Estimate]:
        """From held-out `values`, the same on the tuning points, each class's largest value, and a constant's mean."""
        labels, own = self.held_out.labels, self.tuning.labels
        shares = self._shares(labels)
        values, largest = shares[labels] * values, float((shares * most).max())
        chances = self._shares(own)[own] / shares[own]  # How much more often a class is among the held-out.
        guess = np.cov(shares[own] * tuning, aweights=chances, bias=True) + 1 / len(own)
        limit = upper_mean(values, largest, float(guess), self.miss)
        estimate = Estimate(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))
        if limit >= constant:
            return Limit(float(constant), "proven", f"{COVERS}; a constant answer reaches it"), estimate
        return Limit(limit, "confidence", COVERS, self.confidence), estimate


def _split(points: HeldOut, lent: np.ndarray, random: np.random.Generator) -> list[HeldOut]:
    """At random: so many `lent` points of each class, those that tune, and the rest."""
    tuning = np.minimum(np.ceil(TUNING_SHARE * (np.bincount(points.labels) - lent)), ENOUGH_TUNING).astype(
        int
    )
    parts = [
        np.split(random.permutation(np.flatnonzero(points.labels == label)), [first, first + second])
        for label, (first, second) in enumerate(zip(lent, tuning, strict=True))
    ]
    return [points.take(np.concatenate(rows)) for rows in zip(*parts, strict=True)]


def _divided(points: HeldOut, outside: HeldOut, random: np.random.Generator) -> list[HeldOut]:
    """The points that fit a model, tune it and score it. Where too few are `outside`, the job's own help out."""
    counts = np.bincount(points.labels)
    wanted = np.minimum(np.ceil(HELD_OUT_SHARE * counts), ENOUGH_HELD_OUT)
    lent = (wanted - np.bincount(outside.labels, minlength=len(counts))).clip(0).astype(int)
    scoring, tuning, fitting = _split(points, lent, random)
    return [fitting, tuning, outside.plus(scoring.x, scoring.labels, "of these points")]


def _divided_test(points: Points, test: HeldOut, random: np.random.Generator) -> list[HeldOut]:
    """The same for a user's model, which may have been fitted on any row of the data."""
    if np.bincount(test.labels, minlength=len(points.classes)).min() < FEWEST_POINTS:
        raise DataError(
            f"Your own model (--ceiling-model) is scored on test data that it has never seen, with at least "
            f"{FEWEST_POINTS} points of each class, and no copies of the data. Give it as --test or --test-rows."
        )
    _, tuning, scoring = _split(test, np.zeros(len(points.classes), int), random)
    return [
        HeldOut(points.inputs(), points.labels),
        tuning,
        replace(scoring, sources=(f"{len(scoring):,} test points",)),
    ]
