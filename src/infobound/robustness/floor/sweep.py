"""What the floors share: one entry a budget."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from infobound.errors import DataError
from infobound.results import Result
from infobound.robustness.findings import at_budget
from infobound.robustness.threats.budgets import Number, exact_fraction, format_budget
from infobound.robustness.threats.threat import Threat


def keyed(value: Any, *keys: str) -> dict[str, Any] | None:
    """Attributes for the JSON form. Its keys are spelled out, so that no new or renamed field changes it."""
    return None if value is None else {key: getattr(value, key) for key in keys}


def at_each_budget(name: str) -> Any:
    """A property that gives the entries' attribute: as it is with one budget, and as an array with several."""

    def read(sweep: "Sweep") -> Any:
        values = [getattr(entry, name) for entry in sweep.entries]
        return values[0] if len(values) == 1 else np.array(values)

    return property(read)


def at_one_budget(name: str) -> Any:
    """A property that gives the attribute of the only entry."""
    return property(lambda sweep: getattr(sweep._only_entry(), name))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(Result):
    """A floor with one entry a budget."""

    unit = "nat"

    threat: Threat | None
    entries: tuple[Any, ...]

    cross_entropy = at_each_budget("cross_entropy")
    error_rate = at_each_budget("error_rate")

    @property
    def budgets(self) -> tuple[Fraction, ...]:
        return tuple(entry.epsilon for entry in self.entries if entry.epsilon is not None)

    def at(self, epsilon: Number) -> Self:
        """The result at one of the budgets."""
        wanted = exact_fraction(epsilon)
        if self.threat is None or wanted not in self.budgets:
            known = ", ".join(map(format_budget, self.budgets)) or "none"
            raise DataError(f"This floor has no budget {format_budget(wanted)}. Its budgets are: {known}.")
        threat, entry = self.threat.at(wanted), self.entries[self.budgets.index(wanted)]
        settings, findings = {**self.settings, **threat.describe()}, at_budget(self.diagnostics, wanted)
        return replace(self, threat=threat, entries=(entry,), settings=settings, diagnostics=findings)

    def _only_entry(self) -> Any:
        if len(self.entries) > 1:
            raise DataError(f"This floor has {len(self.entries)} budgets. Choose one with .at(epsilon).")
        return self.entries[0]
