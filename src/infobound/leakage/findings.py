"""What a leakage job can find wrong with its data, and which claims that voids. `wording.py` has the sentences."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any

from infobound.results.findings import Finding


class Claim(StrEnum):
    LEAK = auto()  # That the target leaks, and a lower limit above 0.
    LIMIT = auto()  # An upper limit below the entropy, and the least traces.


class Kind(StrEnum):
    # The campaign.
    FEW_BLOCKS = auto()
    FEW_INPUTS = auto()
    DRIFT = auto()
    ALTERNATING = auto()
    # The key test.
    WRONG_KEY = auto()
    ONLY_PUBLIC = auto()
    KEY_ITSELF = auto()
    # Why no upper limit can be computed.
    TOO_FEW_TRACES = auto()
    TOO_LONG = auto()
    TOO_MANY_SAMPLES = auto()
    TOO_MANY_CLASSES = auto()
    CONSTANT = auto()
    SHUFFLED = auto()
    TANGLED = auto()
    UNSEEN_VALUES = auto()
    NOT_UNIFORM = auto()
    SILENT_SHARE = auto()
    NO_LEAK = auto()
    OUT_OF_LINE = auto()
    WIDE_WORD = auto()
    # What refutes the assumption of one.
    HEAVY_TAILS = auto()
    LIGHT_TAILS = auto()
    SKEWED = auto()
    UNEQUAL_NOISE = auto()
    FEW_LEVELS = auto()
    SECOND_ORDER = auto()
    LOWER_ORDER = auto()
    BIASED_MASK = auto()
    UNNAMED_LEAK = auto()
    EXCEEDED = auto()
    # The test traces show no leak, but the training traces do.
    SMALL_TEST = auto()
    TEST_DEFEATS = auto()
    # A field of masks that no model read.
    UNUSED_MASK = auto()


_BOTH = Kind.FEW_BLOCKS, Kind.FEW_INPUTS, Kind.WRONG_KEY  # The labels may not mean what they say.
OBSTACLES = (
    Kind.TOO_FEW_TRACES,
    Kind.TOO_LONG,
    Kind.TOO_MANY_SAMPLES,
    Kind.TOO_MANY_CLASSES,
    Kind.CONSTANT,
    Kind.SHUFFLED,
    Kind.TANGLED,
    Kind.UNSEEN_VALUES,
    Kind.NOT_UNIFORM,
    Kind.SILENT_SHARE,
    Kind.NO_LEAK,
    Kind.OUT_OF_LINE,
)
TAILS = Kind.HEAVY_TAILS, Kind.LIGHT_TAILS, Kind.SKEWED
_VOIDS: dict[Kind, tuple[Claim, ...]] = {
    **dict.fromkeys(_BOTH, (Claim.LEAK, Claim.LIMIT)),
    **dict.fromkeys((Kind.DRIFT, Kind.ALTERNATING, Kind.ONLY_PUBLIC), (Claim.LEAK,)),
    **dict.fromkeys((Kind.SMALL_TEST, Kind.TEST_DEFEATS, Kind.UNUSED_MASK), ()),
}


def found(kind: Kind, target: str | None = None, **numbers: Any) -> Finding:
    return Finding(kind, target, numbers, _VOIDS.get(kind, (Claim.LIMIT,)))


def voiding(claim: Claim, findings: Iterable[Finding | None]) -> Finding | None:
    """The gravest of those that void the claim."""
    against = [each for each in findings if each is not None and claim in each.voids]
    return max(against, key=lambda each: len(each.voids), default=None)


def any_of(kind: Kind, findings: Iterable[Finding]) -> bool:
    return any(each.kind == kind for each in findings)
