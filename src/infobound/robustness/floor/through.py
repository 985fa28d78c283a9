"""The attack that forces a floor through a frozen map."""

from collections.abc import Iterator

import numpy as np

from infobound.robustness.floor.result import Floor
from infobound.robustness.points import Points
from infobound.runtime.parallel import spans


def colliding_moves(floor: Floor[Points], batch: int = 1024) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For a floor of one budget: moves after which each weighted set's members look the same through its map.

    Yields (positions in the floor's points, flat inputs in units of x / scale).
    """
    points, threat = floor.points, floor.threat
    assert threat is not None and threat.through is not None
    basis = threat.through.basis[0]
    for sets in (optimum.constraints for optimum in floor.certificate.solution.optima):
        for size in (2, 3):
            groups = sets.of_size(size)
            for members in (groups[part] for part in spans(len(groups), batch)):
                seen = (points.inputs(members) - points.inputs(members[:, :1])) @ basis
                centres = threat.norm.centres(seen)
                for place, chosen in enumerate(members.T):
                    yield chosen, points.inputs(chosen) + (centres - seen[:, place]) @ basis.T
        for chosen in (
            sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) > 3].T if len(sets.witnesses) else ()
        ):
            divisor = 1 if sets.denominators is None else sets.denominators[:, None]
            common, inputs = sets.witnesses / divisor / float(points.scale), points.inputs(chosen)
            if (chosen >= 0).any():
                yield chosen[chosen >= 0], (inputs + (common - inputs) @ basis @ basis.T)[chosen >= 0]
