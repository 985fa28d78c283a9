"""Limits in words, rounded outwards so that they still hold."""

import math
from decimal import Decimal
from fractions import Fraction

NOISE = Fraction(
    1, 10**7
)  # In units of the last digit. No float is exactly 0.3, which must not read as 0.2999.


def rounded_down(value: float, digits: int = 4, decimals: int = 4) -> str:
    """A lower limit that is not negative, with so many significant `digits`, and at least so many `decimals`."""
    return _rounded(value, digits, decimals, -1)


def rounded_up(value: float, digits: int = 4, decimals: int = 4) -> str:
    """The same for an upper limit."""
    return _rounded(value, digits, decimals, 1)


def _rounded(value: float, digits: int, decimals: int, direction: int) -> str:
    if value <= 0:
        return "0"
    places = max(decimals, digits - 1 - math.floor(math.log10(value)))
    return f"{outwards(value, places, direction):f}"


def outwards(value: float, places: int, direction: int) -> Decimal:
    """The value to so many decimal `places`: up for the `direction` 1, and down for -1."""
    units = direction * math.ceil(direction * Fraction(float(value)) * Fraction(10) ** places - NOISE)
    return Decimal(f"{units}e{-places}")
