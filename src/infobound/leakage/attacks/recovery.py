"""What an attack found, for a summary."""

from collections.abc import Mapping
from typing import NamedTuple

from infobound.leakage.attacks.full_key import FullKey


class Recovery(NamedTuple):
    """So many `traces` were enough to find `what`."""

    traces: int
    what: str

    @classmethod
    def of(cls, found: Mapping[str, int], attacked: int, key: FullKey | None) -> "Recovery | None":
        """`found` has the traces for each part that was. `key` is the full key, if it counts as found."""
        if key is not None and key.traces_measured is not None:
            return cls(key.traces_measured, "the key" if key.bits >= 128 else key.name)
        if not found:
            return None
        several = f"{len(found)} of the {attacked} key parts" + ", one at a time" * (len(found) == attacked)
        return cls(max(found.values()), next(iter(found)) if attacked == 1 else several)
