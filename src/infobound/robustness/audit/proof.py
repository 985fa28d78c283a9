"""The upper end of an audit: what a model's certificate proves, set against what the attacks reach."""

import numpy as np

from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.audit.score import meets
from infobound.robustness.audit.worst_case import AuditError
from infobound.robustness.certified.base import CertifiedModel
from infobound.robustness.threats.plain import PlainForm


class Proven:
    """Each point's certified loss at one budget, and whether it may be misclassified.

    The attacked inputs that come with the proof are offered, and the points that it settles are marked.
    """

    def __init__(self, schedule: Schedule, model: CertifiedModel, form: PlainForm) -> None:
        self.worst, self.model, self.thorough = schedule.worst, model, schedule.effort.thorough
        worst, clean, parts = self.worst, self.worst.points.inputs(), []
        self.centres, self.is_tightened = form.centres(clean, worst.threat), False
        for rows, margins, attacked in model.proofs(self.centres, worst.codes, worst.threat):
            parts.append(margins)
            for inputs in attacked:
                worst.offer(
                    "exact", np.arange(len(clean))[rows], form.in_ball(clean[rows], inputs, worst.threat)
                )
                schedule.searched["exact"] = len(clean)
        self._adopt(np.concatenate(parts))

    def _adopt(self, margins: np.ndarray) -> None:
        worst, self.margins = self.worst, margins
        worst.most, worst.beaten = self.model.certified_losses(margins, worst.codes), margins > 0
        worst.settled, worst.safe = (
            meets(worst.losses, worst.most),
            ~self.model.may_err(margins, worst.codes),
        )

    def tighten(self) -> None:
        """Spend the costlier bounds, once, on the points that the first attacks have left standing."""
        worst, standing = self.worst, np.flatnonzero(self.worst.standing)
        if not self.is_tightened:
            self.is_tightened, waiting = True, standing[worst.leads[standing].argsort()]
            self._adopt(
                self.model.tightened(
                    self.margins, self.centres, worst.codes, worst.threat, waiting, self.thorough
                )
            )

    def checked(self, precision: float) -> tuple[np.ndarray, np.ndarray]:
        """The certified figures, raised to any that the model's own rounding has let an attack reach."""
        worst, losses, may_err = self.worst, self.worst.most, ~self.worst.safe
        rounding = self.model.rounding(worst.worst, precision) + 1e-9 * (1 + losses)
        passed = (worst.losses > losses + rounding) | (worst.wrong & ~may_err & (worst.leads > rounding))
        for point in np.flatnonzero(passed)[:1]:
            raise AuditError(
                f"An attack passed the certificate of row {worst.points.rows[point]}: its loss is "
                f"{worst.losses[point]:.7g}, against a certified {losses[point]:.7g}. No attack can do that: the "
                "certificate or the audit is at fault. Please report it."
            )
        return np.maximum(losses, worst.losses), may_err | worst.wrong
