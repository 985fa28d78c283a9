"""What a robustness job can find beside its figures, and which claims that voids. `wording.py` has the sentences."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any

from infobound.results.findings import Finding


class Claim(StrEnum):
    POPULATION = auto()  # Every limit on the population, from below and from above.
    MEASURED_LOSS = auto()  # That the model's loss under attack is at least what an audit measured.


class Kind(StrEnum):
    # The points and the threat.
    ON_A_GRID = auto()
    PIXEL_BOX = auto()
    TEXT_FIXED = auto()
    TEXT_NAMES_ROWS = auto()
    TEXT_LEFT_OUT = auto()
    EDGES_IN_A_CLASS = auto()
    UNCHECKED_NORM = auto()
    WEIGHTED = auto()
    DIRECTIONS = auto()
    # Held-out points.
    TEST_REPEATS_DATA = auto()
    COPIES = auto()
    BAD_SPARE_ROWS = auto()
    # Floors and ceilings.
    NEVER_CONFLICT = auto()
    NO_CONFLICTS = auto()
    LOW_ORDER = auto()
    ENDED_EARLY = auto()
    CAPPED = auto()
    STILL_RISING = auto()
    ENDS_CROSS = auto()
    CONSTANT_CEILING = auto()
    TEXT_UNREAD = auto()
    NO_TORCH = auto()
    OWN_CEILING_MODEL = auto()
    HARD_LABELS = auto()
    NO_CLASS_PAIRS = auto()
    INTERRUPTED = auto()
    NO_SUBSAMPLES = auto()
    # Certificates.
    SOME_ROWS = auto()
    UNEQUAL_WEIGHTS = auto()
    TEXT_UNSEEN = auto()
    # Gaussian floors.
    FITTED_GAUSSIANS = auto()
    SINGULAR = auto()
    LEFT_OPEN = auto()
    # Audits.
    OTHER_OUTPUTS = auto()
    TEXT_ORDER = auto()
    UNKNOWN_DECISIONS = auto()
    BOXED_FIRST_LAYER = auto()
    FIRST_LAYER_NEEDS_L2 = auto()
    HIDDEN_FIRST_LAYER = auto()
    WIDE_FIRST_LAYER = auto()
    LARGE_FIRST_LAYER = auto()
    BYPASSED_FIRST_LAYER = auto()
    UNCOVERED_LAYER = auto()
    RANDOM_MODEL = auto()
    ATTACK_FAILED = auto()
    NO_GRADIENTS = auto()
    MASKED_GRADIENTS = auto()
    NEAR_CHANCE = auto()
    INFINITE_LOSS = auto()
    # Training.
    UNUSED_SETTINGS = auto()
    NOT_CONVERGED = auto()
    RESUMED = auto()
    HOPELESS = auto()
    CONSTANT_MODEL = auto()
    WORSE_THAN_CONSTANT = auto()
    NOTHING_HELD_OUT = auto()
    OVERFITTED = auto()


_VOIDS = {
    Kind.WEIGHTED: (Claim.POPULATION,),
    Kind.ENDS_CROSS: (Claim.POPULATION,),
    Kind.RANDOM_MODEL: (Claim.MEASURED_LOSS,),
}


def found(kind: Kind, target: str | None = None, **numbers: Any) -> Finding:
    """A finding about one budget has it as `epsilon`. One about a part of the data has that as its target."""
    return Finding(kind, target, numbers, _VOIDS.get(kind, ()))


def of_kind(findings: Iterable[Finding], *kinds: Kind) -> list[Finding]:
    return [finding for finding in findings if finding.kind in kinds]


def at_budget(findings: Iterable[Finding], epsilon: Any) -> tuple[Finding, ...]:
    """Those about this budget, or about all."""
    return tuple(finding for finding in findings if finding.numbers.get("epsilon", epsilon) == epsilon)


def is_void(claim: Claim, findings: Iterable[Finding]) -> bool:
    return any(claim in finding.voids for finding in findings)
