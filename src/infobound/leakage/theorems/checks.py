"""The conditions that the theorems put on their arguments."""

import math

from infobound.errors import DataError


def at_least(least: float, **arguments: float) -> None:
    for name, value in arguments.items():
        if not least <= value < math.inf:
            raise DataError(f"{name} must be at least {least:g} and finite, not {value}.")


def positive(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 < value < math.inf:
            raise DataError(f"{name} must be a positive number, not {value}.")


def surprise(delta: float) -> float:
    """ln(1 / delta), for a failure probability."""
    if not 0 < delta < 1:
        raise DataError(f"delta, the failure probability, must lie between 0 and 1, not {delta}.")
    return -math.log(delta)
