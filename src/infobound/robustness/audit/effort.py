"""The searching attacks, and how hard they try."""

from dataclasses import dataclass

GRADIENT_ATTACKS = ("frank-wolfe", "pgd", "apgd-ce", "apgd-dlr", "apgd-t", "fab-t")
ATTACKS = (*GRADIENT_ATTACKS, "square", "trees", "transfer", "scores")


@dataclass(frozen=True)
class Effort:
    attacks: tuple[str, ...]
    steps: int
    restarts: int
    queries: int
    batch_size: int
    thorough: bool
