"""What the data showed, as data. Code decides on findings, and one file in each field puts them into words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """kind: a member of the field's own enumeration. target: what it is about, or None for all the data.

    numbers: what its sentence quotes. voids: the claims that can no longer be made.
    """

    kind: str
    target: str | None = None
    numbers: Mapping[str, Any] = field(default_factory=dict)
    voids: tuple[str, ...] = ()
