"""The worst that any attack has done to each point, and the attacks that need no gradients."""

from collections.abc import Callable, Iterator

import numpy as np

from infobound.errors import DataError, InfoboundError
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans
from infobound.runtime.products import product
from infobound.statistics.loss import log_likelihoods

MOST_TARGETS = 4096
BLOCK_ROWS = 1024
BUDGET_ROUNDING = 1e-4
COORDINATE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class AuditError(InfoboundError):
    """An audit measured something impossible, so none of its numbers can be trusted."""


class WorstCase:
    """Each point's highest loss so far, the attack that found it, and whether any attack changed its label.

    `codes` are the positions of the points' classes among the model's outputs. What was found stays valid
    when `threat` is replaced by a larger budget.
    """

    def __init__(self, logits: Callable, points: Points, codes: np.ndarray, threat: Threat) -> None:
        self.logits, self.points, self.codes, self.threat = logits, points, codes, threat
        self.losses = np.full(len(points), -np.inf)
        self.wrong = np.zeros(len(points), bool)
        self.found_by = np.full(len(points), "", object)
        for block in self.blocks(BLOCK_ROWS):
            self._record("clean", block, logits(points.inputs(block)))

    def blocks(self, size: int, only_unflipped: bool = False) -> list[np.ndarray]:
        chosen = np.flatnonzero(~self.wrong) if only_unflipped else np.arange(len(self.points))
        return [chosen[span] for span in spans(len(chosen), size)]

    def offer(self, attack: str, chosen: np.ndarray, candidates: np.ndarray) -> None:
        """Score one candidate for each chosen point."""
        clean = self.points.inputs(chosen)
        self._check(attack, chosen, clean, candidates)
        self._record(attack, chosen, self.logits(self.threat.project(clean, candidates)))

    def offer_common(self, candidates: np.ndarray, members: np.ndarray) -> None:
        """Score points that several balls share. Members are padded with -1.

        The model answers once for all members. Their probabilities then sum to at most 1, whatever the
        model does, and that is the constraint from which the floor follows.
        """
        logits = self.logits(candidates)
        for column in members.T:
            real = column >= 0
            if real.any():
                self._check("certificate", column[real], self.points.inputs(column[real]), candidates[real])
                self._record("certificate", column[real], logits[real])

    def _check(self, attack: str, chosen: np.ndarray, clean: np.ndarray, candidates: np.ndarray) -> None:
        threat, epsilon = self.threat, float(self.threat.epsilon)
        rounding = COORDINATE_ROUNDING * (float(np.abs(clean).max()) + epsilon)
        allowed = epsilon * (1 + BUDGET_ROUNDING) + rounding * threat.norm.size(np.ones_like(clean[:1]))[0]
        distances = threat.norm.distance(candidates, clean)
        low, high = threat.bounds
        boxed = (candidates.min(1) >= low - rounding) & (candidates.max(1) <= high + rounding)
        for index in np.flatnonzero(~(boxed & (distances <= allowed)))[:1]:
            fault = f"moved it by {distances[index]:.6g}, beyond the budget of {epsilon:.6g}"
            raise AuditError(
                f"The attack '{attack}' broke the rules at row {self.points.rows[chosen[index]]}: it "
                f"{'left the box' if distances[index] <= allowed else fault}. "
                "Leave that attack out (--attack), and report this fault."
            )

    def _record(self, attack: str, chosen: np.ndarray, logits: np.ndarray) -> None:
        for index in np.flatnonzero(~np.isfinite(logits.max(1)))[:1]:
            raise DataError(
                f"The model gives no valid probabilities for row {self.points.rows[chosen[index]]} ({attack} "
                "input): its output holds NaN or infinity. Check its weights and the scale of its inputs."
            )
        codes = self.codes[chosen]
        impossible = np.isneginf(logits)
        finite = np.where(impossible, logits.max(1, keepdims=True) - 1e3, logits)
        losses = -log_likelihoods(finite, codes.astype(np.uint16))
        losses[impossible[np.arange(len(codes)), codes]] = np.inf
        self.found_by[chosen[losses > self.losses[chosen]]] = attack
        np.maximum.at(self.losses, chosen, losses)  # A point may be listed several times.
        self.wrong[chosen[logits.argmax(1) != codes]] = True


def toward_other_classes(
    points: Points, threat: Threat, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each point moved as far as allowed toward the nearest point of another class, in a seeded sample."""
    drawn = np.random.default_rng(seed).permutation(len(points))[:MOST_TARGETS]
    targets = points.inputs(drawn)
    centre = targets.mean(0)  # Without it, the products below would cancel on data with an offset.
    centred = targets - centre
    halves = (centred**2).sum(1) / 2
    for block in spans(len(points), BLOCK_ROWS):
        clean = points.inputs(block)
        remoteness = halves - product(clean - centre, centred.T)
        remoteness[points.labels[block, None] == points.labels[drawn]] = np.inf
        yield np.arange(len(points))[block], threat.project(clean, targets[remoteness.argmin(1)])
