"""How much of a model's distance from the floor its first layer forfeits."""

from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.results.findings import Finding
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
    """The model's first layer, where it has one through which a floor holds under this threat. Else, why not."""

    def __init__(self, audited: AuditedModel, probes: np.ndarray, threat: Threat) -> None:
        self.threat, radius = threat, float(threat.budgets[-1])
        self.matrix: np.ndarray | None = None
        self.findings: list[Finding] = []
        if threat.norm != "l2" or not threat.is_plain or not radius:
            self.findings.append(found(Kind.FIRST_LAYER_NEEDS_L2))
        elif isinstance(layer := audited.first_layer(probes, radius), Kind):
            self.findings.append(found(layer))
        elif threat.box is not None:
            self.findings.append(found(Kind.BOXED_FIRST_LAYER, outputs=len(layer)))
        else:
            self.matrix = layer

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
