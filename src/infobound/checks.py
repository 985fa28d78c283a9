"""The conditions on arguments that every job shares."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from infobound.errors import DataError

# The level of each test that can only void a claim, or name a fault in the data. A run makes dozens of them.
DIAGNOSTIC_LEVEL = 1e-4


def at_least(least: float, **arguments: float) -> None:
    for name, value in arguments.items():
        if not least <= value < math.inf:
            raise DataError(f"{name} must be at least {least:g} and finite, not {value}.")


def positive(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 < value < math.inf:
            raise DataError(f"{name} must be a positive number, not {value}.")


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise DataError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def proper_fraction(name: str, value: float, least: float = 0) -> None:
    if not (0 < value < 1 and value >= least):
        raise DataError(f"{name} must lie between {least:g} and 1, not {value}.")


def check_confidence(confidence: float, least: float = 0) -> None:
    proper_fraction("The confidence, such as 0.95,", confidence, least)


def surprise(delta: float) -> float:
    """ln(1 / delta), for a failure probability."""
    proper_fraction("delta, the failure probability,", delta)
    return -math.log(delta)


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """The value as an int. A float such as 1e6 is accepted."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value % 1 == 0):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise DataError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)
