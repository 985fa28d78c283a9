"""What every upper limit has: its value at a level, what it covers, and what refutes it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from infobound.leakage.budget import Budget
from infobound.leakage.findings import Kind
from infobound.leakage.limits.worst_case.fitting import Fitted
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.models.base import Tags
from infobound.results.findings import Finding


@dataclass(frozen=True, kw_only=True)
class Cap:
    """One target's limit. A plain `Cap` is none, for the reason in its `finding`.

    known_noise: the share of the noise at the leak that the public inputs and the other targets explain.
    fitted: gives a device on which to simulate the best attack, if the limit has one.
    """

    finding: Finding | None = None
    known_noise: float = 0.0
    fitted: Callable[[], Fitted] = Fitted

    def bits(self, budget: Budget) -> float:
        """What the information exceeds with at most the budget's chance."""
        return math.inf


class UpperLimit(ABC):
    """A way to limit what any model learns from all the samples of a campaign.

    assumption: as a clause that can follow "If". scope: what it then covers, as a noun.
    blind_to: in a lab's words, what can hide a leak from it.
    combines: it is for runs with shares, intermediates or a shuffle, and for no others.
    """

    assumption: ClassVar[str]
    scope: ClassVar[str]
    blind_to: ClassVar[str] = "departures from its assumption"
    combines: ClassVar[bool] = False

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign

    @abstractmethod
    def caps(self, studies: Sequence[Study]) -> Sequence[Cap]:
        """For some labels of the campaign's traces."""

    def refuted_by(self, model: Tags) -> Kind | None:
        """Why any leak that such a model shows contradicts the assumption. One above the limit always does."""
        return None
