"""The upper limit of a target whose shares or intermediates are named."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from infobound.leakage.budget import Budget
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.leakage.limits.worst_case.fitting import Devices
from infobound.leakage.profiling.gathering import Study


@dataclass(frozen=True, kw_only=True)
class WorstCase(Cap):
    """The information of the worst device that the fit allows."""

    def bits(self, budget: Budget) -> float:
        device = self.fitted().device
        return super().bits(budget) if device is None else device.bits(budget)


class NamedValues(UpperLimit):
    assumption = "only the named values leak, each by itself, in Gaussian noise that all share"
    scope = "the named values, each leaking by itself in Gaussian noise that all share"
    combines = True
    blind_to = "glitches, delays or jitter"

    def caps(self, studies: Sequence[Study]) -> list[Cap]:
        devices = Devices(self.campaign, studies)
        return [
            WorstCase(finding=devices.of(study).finding, fitted=functools.partial(devices.of, study))
            for study in studies
        ]
