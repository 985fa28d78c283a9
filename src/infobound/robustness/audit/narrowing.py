"""How much of a model's distance from the floor its first layer forfeits."""

from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.robustness.audit.model import AuditedModel
from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.audit.score import FirstLayer, Score
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.floor.result import Floor
from infobound.robustness.floor.through import colliding_moves
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat, any_threat


class Narrowing:
    """The model's first layer, where it has one through which a floor holds under this threat."""

    def __init__(self, audited: AuditedModel, probes: np.ndarray, threat: Threat) -> None:
        radius = float(threat.budgets[-1])
        matrix = audited.first_layer(probes, radius) if threat.norm == "l2" and radius else None
        self.threat, self.matrix = threat, matrix if threat.box is None else None
        self.findings = []
        if matrix is not None and self.matrix is None:
            self.findings.append(found(Kind.BOXED_FIRST_LAYER, outputs=len(matrix)))

    def floors(self, part: Dataset, order: int, time_limit: float | None) -> Floor[Points] | None:
        if self.matrix is None:
            return None
        return finished_floor(part, self.threat, order, time_limit, self.matrix)


def collide(schedule: Schedule, floor: Floor[Points]) -> None:
    """Move points until the layer cannot tell them apart, which forces its floor on the model."""
    with schedule.attempt("certificate"):
        for chosen, candidates in colliding_moves(floor):
            schedule.worst.offer("certificate", chosen, candidates)


def with_first_layer(score: Score, floor: Floor[Points]) -> Score:
    through = any_threat(floor.threat).through
    assert through is not None
    least = max(floor.cross_entropy, score.floor)  # The plain floor holds for these classifiers too.
    rest = max(score.robust_cross_entropy - least, 0.0)
    return replace(
        score, first_layer=FirstLayer(through.rank, least, floor.guarantee, least - score.floor, rest)
    )
