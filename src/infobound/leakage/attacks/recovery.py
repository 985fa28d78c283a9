"""What an attack found, for a summary."""

from collections.abc import Mapping
from typing import NamedTuple

from infobound.leakage.attacks.full_key import FullKey


class Recovery(NamedTuple):
    """So many `traces` were enough to find `what`. `how` says in which attacks, as a phrase that can follow."""

    traces: int
    what: str
    how: str

    @classmethod
    def of_key(cls, key: FullKey, how: str) -> "Recovery":
        assert key.traces_measured is not None
        return cls(key.traces_measured, key.what, how)

    @classmethod
    def of_parts(cls, found: Mapping[str, int], attacked: int, how: str) -> "Recovery | None":
        """`found` has the traces for each part that was."""
        if not found:
            return None
        several = f"{len(found)} of the {attacked} key parts" + ", one at a time" * (len(found) == attacked)
        only = next(iter(found))
        return cls(
            max(found.values()), several if attacked > 1 else only if "[" in only else f"the {only}", how
        )
