"""Budgets as exact fractions, so that a tie stays a tie."""

import math
import numbers
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.errors import DataError

MAX_BUDGETS = 1000

Number = float | Fraction | str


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
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    term = math.floor(low)
    return term + 1 / _simplest_between(1 / (high - term), 1 / (low - term))


def format_budget(epsilon: Fraction) -> str:
    """A budget as people write it: 3, 0.25 or 8/255."""
    decimal = f"{float(epsilon):.10g}"
    if Fraction(decimal) == epsilon:
        return decimal
    for denominator in (255, 510, epsilon.denominator):
        if denominator <= 10_000 and (epsilon * denominator).denominator == 1:
            return f"{epsilon * denominator}/{denominator}"
    return decimal


def read_budgets(epsilon: Any) -> tuple[Fraction, ...]:
    """None, one budget or several, as sorted fractions."""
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
    if max(-budgets[0], budgets[-1]) > 1e300:
        raise DataError("The budget (--epsilon) must be from 0 to 1e300.")
    if budgets[0] < 0:
        raise DataError(
            f"The budget (--epsilon) must not be negative, but it is {format_budget(budgets[0])}."
        )
    return tuple(budgets)
