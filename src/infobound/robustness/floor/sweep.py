"""What the floors share: one entry a budget, and figures that are rounded down."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from infobound.errors import DataError
from infobound.results import Result
from infobound.robustness.threats.threat import Number, Threat, exact_fraction, format_budget


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(Result):
    """A floor with one entry a budget. Its figures are numbers with one budget, and arrays with several."""

    unit = "nat"

    threat: Threat | None
    entries: tuple[Any, ...]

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
        return replace(self, threat=threat, entries=(entry,), settings={**self.settings, **threat.describe()})

    def _require_one_budget(self) -> None:
        if len(self.entries) > 1:
            raise DataError(f"This floor has {len(self.entries)} budgets. Choose one with .at(epsilon).")

    def _each(self, name: str) -> Any:
        values = [getattr(entry, name) for entry in self.entries]
        return values[0] if len(values) == 1 else np.array(values)

    @property
    def cross_entropy(self) -> Any:
        return self._each("cross_entropy")

    @property
    def error_rate(self) -> Any:
        return self._each("error_rate")
