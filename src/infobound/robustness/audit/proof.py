"""The upper end of an audit: what a model's certificate proves, set against what the attacks reach."""

from fractions import Fraction

import numpy as np

from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.audit.score import meets
from infobound.robustness.audit.worst_case import AuditError
from infobound.robustness.certified.base import CertifiedModel


class Proven:
    """Each point's certified loss at one budget, and whether it may be misclassified.

    The attacked inputs that come with the proof are offered, and the points that it settles are marked.
    stretch: the model's inputs over the audit's, which differ if it was made at another scale.
    """

    def __init__(self, schedule: Schedule, model: CertifiedModel, stretch: float) -> None:
        self.worst, self.model, self.stretch = schedule.worst, model, stretch
        worst, threat, parts = self.worst, self.worst.threat, []
        low, high = threat.bounds
        threat = threat.replace(
            budgets=(threat.epsilon * Fraction(stretch),), box=threat.box and (low * stretch, high * stretch)
        )
        for rows, margins, attacked in model.proofs(stretch * worst.points.inputs(), worst.codes, threat):
            parts.append(margins)
            for inputs in attacked:
                worst.offer("exact", np.arange(len(worst.points))[rows], inputs / stretch)
                schedule.searched["exact"] = len(worst.points)
        margins = np.concatenate(parts)
        self._losses, self._may_err = (
            model.certified_losses(margins, worst.codes),
            model.may_err(margins, worst.codes),
        )
        worst.settled, worst.safe = meets(worst.losses, self._losses), ~self._may_err

    def checked(self, precision: float) -> tuple[np.ndarray, np.ndarray]:
        """The certified figures, raised to any that the model's own rounding has let an attack reach."""
        worst, losses, may_err = self.worst, self._losses, self._may_err
        rounding = self.model.rounding(self.stretch * worst.worst, precision) + 1e-9 * (1 + losses)
        passed = (worst.losses > losses + rounding) | (worst.wrong & ~may_err & (worst.leads > rounding))
        for point in np.flatnonzero(passed)[:1]:
            raise AuditError(
                f"An attack passed the certificate of row {worst.points.rows[point]}: its loss is "
                f"{worst.losses[point]:.7g}, against a certified {losses[point]:.7g}. No attack can do that: the "
                "certificate or the audit is at fault. Please report it."
            )
        return np.maximum(losses, worst.losses), may_err | worst.wrong
