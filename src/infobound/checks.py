"""The conditions on arguments that every job shares."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from infobound.errors import DataError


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


def check_confidence(confidence: float, least: float = 0) -> None:
    if not (0 < confidence < 1 and confidence >= least):
        raise DataError(f"The confidence must lie between {least:g} and 1, such as 0.95, not {confidence}.")


def surprise(delta: float) -> float:
    """ln(1 / delta), for a failure probability."""
    if not 0 < delta < 1:
        raise DataError(f"delta, the failure probability, must lie between 0 and 1, not {delta}.")
    return -math.log(delta)


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """The value as an int. A float such as 1e6 is accepted."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value % 1 == 0):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise DataError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)
