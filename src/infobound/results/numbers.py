"""Numbers that say how far they can be trusted."""

import math
from dataclasses import dataclass
from typing import Literal

LN2 = math.log(2)  # Nats per bit.

Guarantee = Literal["exact", "proven", "confidence", "expectation", "estimate"]


@dataclass(frozen=True)
class Estimate:
    """A measured mean and its standard error."""

    value: float
    se: float


@dataclass(frozen=True)
class Limit:
    """A bound, the kind of guarantee behind it, and what it covers. Only "confidence" has a level."""

    value: float
    guarantee: Guarantee
    covers: str
    level: float | None = None
