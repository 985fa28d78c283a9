"""What an attacker may do to an input: a norm, a budget and a box."""

import math
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from infobound.checks import one_of
from infobound.errors import DataError
from infobound.robustness.threats.budgets import Number, format_budget, read_budgets
from infobound.robustness.threats.norm import Norm, as_rows
from infobound.robustness.threats.registry import NORMS

Box = tuple[float, float] | Literal["auto"] | None


@dataclass(frozen=True, init=False, repr=False)
class Threat:
    """Each input may move by at most `epsilon` in `norm`, in units of x / scale, and stays inside `box`.

    norm: "l2", "linf" or "l1". The attribute equals that name, and has the norm's geometry as methods.
    epsilon: one budget, several, or None to let `loss_floor` choose a grid. Budgets are exact fractions.
    box: (low, high), or None. "auto" means [0, 1] for data at scale 255, and None otherwise.

    >>> Threat("linf", 8 / 255).epsilon
    Fraction(8, 255)
    """

    norm: Norm
    budgets: tuple[Fraction, ...]
    box: Box

    def __init__(
        self, norm: str = "l2", epsilon: Number | Iterable[Number] | None = None, box: Box = "auto"
    ) -> None:
        one_of("The norm", norm, NORMS)
        object.__setattr__(self, "norm", pkgutil.resolve_name(NORMS[norm])(norm))
        object.__setattr__(self, "budgets", read_budgets(epsilon))
        object.__setattr__(self, "box", _box(box))

    def __repr__(self) -> str:
        budgets = ",".join(map(format_budget, self.budgets)) or None
        return f"Threat({self.norm!r}, {budgets!r}, box={self.box!r})"

    @property
    def epsilon(self) -> Fraction:
        """The budget, for a job that takes exactly one."""
        if len(self.budgets) != 1:
            raise DataError(f"This takes one budget (--epsilon), not {len(self.budgets)}.")
        return self.budgets[0]

    @property
    def bounds(self) -> tuple[float, float]:
        """The box, which is infinite if there is none. So is an "auto" box until `for_scale` settles it."""
        return self.box if isinstance(self.box, tuple) else (-math.inf, math.inf)

    def at(self, epsilon: Number | Iterable[Number]) -> "Threat":
        """The same norm and box with other budgets."""
        return Threat(self.norm, epsilon, self.box)

    def for_scale(self, scale: float | None) -> "Threat":
        """The threat with an "auto" box settled, for data at this scale."""
        if self.box != "auto":
            return self
        return Threat(self.norm, self.budgets or None, (0, 1) if scale == 255 else None)

    def describe(self) -> dict[str, Any]:
        """What a result records."""
        return {"norm": str(self.norm), "epsilon": [str(budget) for budget in self.budgets], "box": self.box}

    def clip(self, inputs: Any) -> Any:
        return inputs.clip(*self.box) if isinstance(self.box, tuple) else inputs

    def project(self, clean: Any, moved: Any) -> Any:
        """Clip `moved` to the box, and then take the nearest point of the ball around `clean`.

        In that order no budget is spent outside the box, and the result stays inside it because `clean` does.
        Both are NumPy arrays or torch tensors whose first axis counts the inputs.
        """
        radius, rows = float(self.epsilon), as_rows(clean)
        shift = self.clip(as_rows(moved)) - rows
        shift = self.norm.project(shift, radius) if radius else shift.clip(0, 0)
        return self.clip(rows + shift).reshape(moved.shape)


def require_threat(threat: Any) -> Threat:
    if not isinstance(threat, Threat):
        raise DataError('Give the attack as a Threat, such as infobound.Threat("l2", 3).')
    return threat


def _box(box: Any) -> Box:
    if box is None or (isinstance(box, str) and box.lower() == "none"):
        return None
    if isinstance(box, str) and box == "auto":
        return "auto"
    try:
        low, high = map(float, box.split(",") if isinstance(box, str) else box)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise DataError(f"The box (--box) must be LOW,HIGH with LOW below HIGH, or none; not {box!r}.")
    return low, high
