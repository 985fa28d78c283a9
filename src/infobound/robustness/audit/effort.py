"""The searching attacks, and how hard they try."""

from dataclasses import dataclass

ATTACKS = ("pgd", "apgd-ce", "apgd-dlr", "apgd-t", "fab-t", "square")


@dataclass(frozen=True)
class Effort:
    attacks: tuple[str, ...]
    steps: int
    restarts: int
    queries: int
    batch_size: int
