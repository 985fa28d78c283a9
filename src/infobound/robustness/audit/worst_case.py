"""The worst that any attack has done to each point."""

from collections.abc import Callable

import numpy as np

from infobound.errors import DataError, InfoboundError
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans

BLOCK_ROWS = 1024
ODDS_ROUNDING = 1e-4  # A smaller gain leaves the credit with the earlier attack.
LITTLE = 0.05
BUDGET_ROUNDING = 1e-4
COORDINATE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class AuditError(InfoboundError):
    """An audit measured something impossible, so none of its numbers can be trusted."""


def log_odds(logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's log-odds against its class. Its loss is ln(1 + e^odds), which unlike them may round to 0."""
    rows = np.arange(len(codes))
    rivals = logits.copy()
    rivals[rows, codes] = -np.inf
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(rivals, axis=1) - logits[rows, codes]


class WorstCase:
    """Each point's highest `odds` so far, where and by which attack they were found, and whether it was `wrong`.

    decisions: the output that the model decides on, for inputs and their logits.
    codes: the positions of the points' classes among the model's outputs.
    leads: the most that any other class has led by. With several rivals, that may be elsewhere than at `worst`.
    fooling: by position, an input that is misclassified, for the points whose worst one is not.
    overruled: whether any decision has been for another output than the likeliest.
    settled, safe: where a certificate shows that no attack can raise the loss, or change the label.
    most: each point's certified loss. beaten: points x outputs, where the output is proven never to pass its own.

    What was found stays valid when `threat` is replaced by a larger budget.
    """

    def __init__(
        self, logits: Callable, decisions: Callable, points: Points, codes: np.ndarray, threat: Threat
    ) -> None:
        self.logits, self.decisions, self.overruled = logits, decisions, False
        self.points, self.codes, self.threat = points, codes, threat
        self.odds, self.leads = np.full((2, len(points)), -np.inf)
        self.wrong, self.settled, self.safe, self._worst_is_wrong = np.zeros((4, len(points)), bool)
        self.most, self.beaten = np.full(len(points), np.inf), np.zeros((len(points), 1), bool)
        self.found_by = np.full(len(points), "clean", object)
        self.worst = points.inputs()
        self.fooling: dict[int, np.ndarray] = {}
        for block in spans(len(points), BLOCK_ROWS):
            clean = points.inputs(block)
            self._record("clean", np.arange(len(points))[block], clean, *self._answers(clean))
        self.clean_odds, self.clean_wrong = self.odds.copy(), self.wrong.copy()

    @property
    def losses(self) -> np.ndarray:
        return np.logaddexp(0, self.odds)

    @property
    def standing(self) -> np.ndarray:
        """Whether each point's label holds so far, and yet might be changed."""
        return ~(self.wrong | self.safe)

    @property
    def rising(self) -> np.ndarray:
        """The unsettled points, less those of proven label whose losses together can add little to the sum."""
        room = np.where(self.safe, self.most, np.inf) - self.losses.clip(0, 1e300)
        order, rising = room.argsort(), ~self.settled
        rising[order[room[order].cumsum() < LITTLE * self.losses.sum()]] = False
        return rising

    def offer(self, attack: str, chosen: np.ndarray, candidates: np.ndarray) -> None:
        """Score one candidate for each chosen point."""
        clean = self.points.inputs(chosen)
        self._check(attack, chosen, clean, candidates)
        candidates = self.threat.project(clean, candidates)
        self._record(attack, chosen, candidates, *self._answers(candidates))

    def offer_common(self, candidates: np.ndarray, members: np.ndarray) -> None:
        """Score points that several balls share. Members are padded with -1.

        The model answers once for all members. Their probabilities then sum to at most 1, whatever the
        model does, and that is the constraint from which the floor follows.
        """
        logits, decided = self._answers(candidates)
        for column in members.T:
            real = column >= 0
            if real.any():
                self._check("certificate", column[real], self.points.inputs(column[real]), candidates[real])
                self._record("certificate", column[real], candidates[real], logits[real], decided[real])

    def _answers(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = self.logits(inputs)
        decided = self.decisions(inputs, logits)
        with np.errstate(invalid="ignore"):
            trailing = logits.max(1) - logits[np.arange(len(logits)), decided] > ODDS_ROUNDING
        self.overruled |= bool((trailing | (decided < 0)).any())
        return logits, decided

    def _check(self, attack: str, chosen: np.ndarray, clean: np.ndarray, candidates: np.ndarray) -> None:
        threat, epsilon = self.threat, float(self.threat.epsilon)
        rounding = COORDINATE_ROUNDING * (float(np.abs(clean).max()) + epsilon)
        allowed = epsilon * (1 + BUDGET_ROUNDING) + rounding * threat.norm.size(np.ones_like(clean[:1]))[0]
        distances = threat.norm.distance(candidates, clean)
        low, high = threat.limits(clean)
        boxed = ((candidates >= low - rounding) & (candidates <= high + rounding)).all(1)
        for index in np.flatnonzero(~(boxed & (distances <= allowed)))[:1]:
            fault = f"moved it by {distances[index]:.6g}, beyond the budget of {epsilon:.6g}"
            raise AuditError(
                f"The attack '{attack}' broke the rules at row {self.points.rows[chosen[index]]}: it "
                f"{'left the box' if distances[index] <= allowed else fault}. Please report this fault."
            )

    def _record(
        self, attack: str, chosen: np.ndarray, inputs: np.ndarray, logits: np.ndarray, decided: np.ndarray
    ) -> None:
        for index in np.flatnonzero(~np.isfinite(logits.max(1)))[:1]:
            raise DataError(
                f"The model gives no valid probabilities for row {self.points.rows[chosen[index]]} ({attack} "
                "input): its output holds NaN or infinity. Check its weights and the scale of its inputs."
            )
        codes = self.codes[chosen]
        odds, wrong = log_odds(logits, codes), decided != codes
        own = np.arange(logits.shape[1]) == codes[:, None]
        np.maximum.at(self.leads, chosen, np.where(own, -np.inf, logits).max(1) - logits[own])
        before = self.odds[chosen]
        np.maximum.at(self.odds, chosen, odds)  # A point may be listed several times.
        higher = np.flatnonzero((odds > before) & (odds == self.odds[chosen]))
        higher = higher[np.unique(chosen[higher], return_index=True)[1]]
        raised = chosen[higher]
        credited = odds[higher] - ODDS_ROUNDING > before[higher]
        for point in raised[self._worst_is_wrong[raised] & ~wrong[higher]]:
            self.fooling[point] = self.worst[point].copy()
        self.worst[raised], self._worst_is_wrong[raised] = inputs[higher], wrong[higher]
        self.found_by[raised[credited]] = attack
        for index in np.flatnonzero(wrong & ~self._worst_is_wrong[chosen]):
            self.fooling[chosen[index]] = inputs[index].copy()
        self.wrong[chosen[wrong]] = True
