"""What an attacker may do to an input: a norm, a budget and a box."""

import math
import numbers
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from infobound.errors import DataError

NORMS = ("l2", "linf", "l1")
MAX_BUDGETS = 1000
_DUAL = {"l2": "l2", "linf": "l1", "l1": "linf"}

Number = float | Fraction | str
Box = tuple[float, float] | Literal["auto"] | None


def exact_fraction(value: Any, name: str = "epsilon") -> Fraction:
    """Text such as "8/255" or "0.3" as written; a float as the simplest fraction that rounds to it."""
    try:
        if isinstance(value, str):
            top, slash, bottom = value.partition("/")
            return _decimal(top) / _decimal(bottom) if slash else _decimal(top)
        if isinstance(value, numbers.Rational):
            return Fraction(int(value.numerator), int(value.denominator))
        number = value if isinstance(value, np.floating) else np.float64(value)
        exact = Fraction(*number.as_integer_ratio())
        if exact.denominator == 1:
            return exact
        below, above = (np.nextafter(number, number.dtype.type(end)) for end in (-np.inf, np.inf))
        return _simplest_between(*((exact + Fraction(*end.as_integer_ratio())) / 2 for end in (below, above)))
    except (ValueError, TypeError, OverflowError, ZeroDivisionError) as error:
        raise DataError(f"{name} must be a finite number such as 3, 0.5 or 8/255, not {value!r}.") from error


def _decimal(text: str) -> Fraction:
    if not math.isfinite(float(text)) or len(text.lower().partition("e")[2].strip()) > 4:
        raise ValueError(text)  # A huge exponent would be expanded digit by digit.
    return Fraction(text)


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """The fraction of least denominator in [low, high], from their common continued fraction."""
    terms = []
    while math.ceil(low) > high:
        terms.append(math.floor(low))
        low, high = 1 / (high - terms[-1]), 1 / (low - terms[-1])
    value = Fraction(math.ceil(low))
    for term in reversed(terms):
        value = term + 1 / value
    return value


def format_budget(epsilon: Fraction) -> str:
    """A budget as people write it: 3, 0.25 or 8/255."""
    decimal = f"{float(epsilon):.10g}"
    if Fraction(decimal) == epsilon:
        return decimal
    for denominator in (255, 510, epsilon.denominator):
        if denominator <= 10_000 and (epsilon * denominator).denominator == 1:
            return f"{epsilon * denominator}/{denominator}"
    return decimal


@dataclass(frozen=True, init=False, repr=False)
class Threat:
    """Each input may move by at most `epsilon` in `norm`, in units of x / scale, and stays inside `box`.

    norm: "l2", "linf" or "l1".
    epsilon: one budget, several, or None to let `loss_floor` choose a grid. Budgets are exact fractions.
    box: (low, high), or None. "auto" means [0, 1] for data at scale 255, and None otherwise.

    The geometric methods take NumPy arrays or torch tensors whose first axis counts the inputs.

    >>> Threat("linf", 8 / 255).epsilon
    Fraction(8, 255)
    """

    norm: str
    budgets: tuple[Fraction, ...]
    box: Box

    def __init__(
        self, norm: str = "l2", epsilon: Number | Iterable[Number] | None = None, box: Box = "auto"
    ) -> None:
        if norm not in NORMS:
            raise DataError(f"The norm must be one of {', '.join(NORMS)}, not {norm!r}.")
        object.__setattr__(self, "norm", norm)
        object.__setattr__(self, "budgets", _budgets(epsilon))
        object.__setattr__(self, "box", _box(box))

    def __repr__(self) -> str:
        return (
            f"Threat({self.norm!r}, {','.join(map(format_budget, self.budgets)) or None!r}, box={self.box!r})"
        )

    @property
    def epsilon(self) -> Fraction:
        """The budget, for a job that takes exactly one."""
        if len(self.budgets) != 1:
            raise DataError(f"This takes one budget (--epsilon), not {len(self.budgets)}.")
        return self.budgets[0]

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
        return {"norm": self.norm, "epsilon": [str(budget) for budget in self.budgets], "box": self.box}

    def size(self, vectors: Any) -> Any:
        """The norm of each row."""
        return _norms(self.norm, vectors)

    def distance(self, first: Any, second: Any) -> Any:
        """The distance between corresponding rows, in floating point."""
        return _norms(self.norm, _real(first) - _real(second))

    def dual_norm(self, vectors: Any) -> Any:
        """For each row w, the most that w . z can be when z has norm 1."""
        return _norms(_DUAL[self.norm], vectors)

    def project(self, clean: Any, moved: Any) -> Any:
        """Clip `moved` to the box, and then take the nearest point of the ball around `clean`.

        In that order no budget is spent outside the box, and the result stays inside it because `clean` does.
        An "auto" box does not clip: settle it first with `for_scale`.
        """
        radius, clean = float(self.epsilon), _real(clean)
        shift = _flat(self._clip(_real(moved)) - clean)
        if self.norm == "linf" or radius == 0:
            shift = shift.clip(-radius, radius)
        elif self.norm == "l2":
            shift = shift * (radius / self.size(shift).clip(radius, None))[:, None]
        else:
            shift = _shrink_to_l1_ball(shift, radius)
        return self._clip(clean + shift.reshape(moved.shape))

    def _clip(self, inputs: Any) -> Any:
        return inputs.clip(*self.box) if isinstance(self.box, tuple) else inputs

    def reach(self, scale: Fraction | int = 1) -> Fraction:
        """The conflict rule: two balls meet when their centres are at most 2 epsilon apart.

        This is that limit in units of x, and squared for l2, so that whole numbers compare exactly.
        """
        return (2 * self.epsilon * scale) ** (2 if self.norm == "l2" else 1)

    def separation(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        """The exact distance between two points, squared for l2, to compare with `reach`. It is slow."""
        with np.errstate(over="ignore"):
            rough = np.abs(np.subtract(first, second, dtype=np.float64)).ravel()
        # Rounding keeps order, so the largest difference is among the largest rounded ones.
        counted = (rough > 0) & (rough == rough.max() if self.norm == "linf" else True)
        ends = zip(np.ravel(first)[counted].tolist(), np.ravel(second)[counted].tolist(), strict=True)
        gaps = [Fraction(0), *(abs(Fraction(one) - Fraction(other)) for one, other in ends)]
        if self.norm == "linf":
            return max(gaps)
        return sum((gap * gap if self.norm == "l2" else gap for gap in gaps), Fraction(0))

    def conflicts(self, first: np.ndarray, second: np.ndarray, scale: Fraction | int = 1) -> bool:
        """Whether the attacker can move two points to the same place, decided exactly."""
        return self.separation(first, second) <= self.reach(scale)


def _budgets(epsilon: Any) -> tuple[Fraction, ...]:
    if epsilon is None:
        return ()
    if isinstance(epsilon, str):
        given = epsilon.strip().rstrip(",").split(",")
    elif getattr(epsilon, "ndim", None) == 0:
        given = [epsilon[()]]
    else:
        given = list(epsilon) if isinstance(epsilon, Iterable) else [epsilon]
    if not 1 <= len(given) <= MAX_BUDGETS:
        raise DataError(f"Give from 1 to {MAX_BUDGETS:,} budgets (--epsilon), not {len(given):,}.")
    budgets = sorted({exact_fraction(value, "The budget (--epsilon)") for value in given})
    if max(-budgets[0], budgets[-1]) > 10**300:
        raise DataError("The budget (--epsilon) must be from 0 to 1e300.")
    if budgets[0] < 0:
        raise DataError(
            f"The budget (--epsilon) must not be negative, but it is {format_budget(budgets[0])}."
        )
    return tuple(budgets)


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


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def _real(values: Any) -> Any:
    """Floats, because differences of unsigned pixels would wrap."""
    if hasattr(values, "is_floating_point"):
        return values if values.is_floating_point() else values.double()
    array = np.asarray(values)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _flat(vectors: Any) -> Any:
    return vectors if vectors.ndim == 1 else vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))


def _norms(norm: str, vectors: Any) -> Any:
    vectors = _flat(_real(vectors))
    order = {"l2": 2, "linf": math.inf, "l1": 1}[norm]
    return _library(vectors).linalg.norm(vectors, order, -1)


def _shrink_to_l1_ball(shift: Any, radius: float) -> Any:
    """Soft thresholding. The threshold is the largest (sum of the k largest sizes - radius) / k."""
    library, sizes = _library(shift), abs(shift)
    ascending = library.sort(-sizes)
    descending = -(ascending if library is np else ascending.values)
    thresholds = (descending.cumsum(-1) - radius) / library.ones_like(sizes).cumsum(-1)
    return library.sign(shift) * (sizes - library.amax(thresholds, -1).clip(0, None)[:, None]).clip(0, None)
