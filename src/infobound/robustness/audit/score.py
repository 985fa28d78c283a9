"""A model's figures on one part of the data at one budget."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.results import Guarantee, Limit

NEAR_CHANCE = 0.8
TIGHT = 1e-5  # The largest distance from the certified loss that counts as rounding.


def meets(measured: Any, certified: Any) -> Any:
    """Whether a measured loss is the certified one, so that no attack can raise it."""
    return measured >= certified * (1 - TIGHT) - TIGHT


@dataclass(frozen=True)
class ClassScore:
    """The figures of the points of one class."""

    label: Any
    points: int
    clean_cross_entropy: float
    clean_error_rate: float
    robust_cross_entropy: float
    robust_error_rate: float


@dataclass(frozen=True)
class FirstLayer:
    """The `floor` of all classifiers that start with the model's first layer, which splits its gap, in nats.

    forfeited: that floor's rise over the plain one. rest: the measured loss above it.
    """

    rank: int
    floor: float
    guarantee: Guarantee
    forfeited: float
    rest: float


@dataclass(frozen=True, eq=False)
class Score:
    """The model beside the floor and beside a constant answer. Cross-entropies are in nats.

    The robust figures are what the attacks reached, and the certified ones, if the model has them, what no
    attack can pass. `guarantee` is the floor's.

    searched, worst_found_by: by attack, the number of points that it ran on, and at which it found the worst loss.
    failed: by attack, the error that stopped it.
    rows, labels, losses, wrong: each point's row in the source, class, worst loss, and whether its label fell.
    adversarial: points x their shape, in the data's own units: the inputs that have those losses.
    fooling: the same, except that each `wrong` point's input is misclassified. With two classes they are equal.
    first_layer: under l2 without a box, for a model whose first layer has fewer outputs than inputs.
    """

    split: str
    epsilon: Fraction
    clean_cross_entropy: float
    clean_error_rate: float
    robust_cross_entropy: float
    robust_error_rate: float
    certified_cross_entropy: float | None
    certified_error_rate: float | None
    constant_cross_entropy: float
    constant_error_rate: float
    floor: float
    floor_error_rate: float
    guarantee: Guarantee
    by_class: tuple[ClassScore, ...]
    searched: Mapping[str, int]
    failed: Mapping[str, str]
    worst_found_by: Mapping[str, int]
    rows: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    losses: np.ndarray = field(repr=False)
    wrong: np.ndarray = field(repr=False)
    adversarial: np.ndarray = field(repr=False)
    fooling: np.ndarray = field(repr=False)
    first_layer: FirstLayer | None = None

    @property
    def attacks(self) -> tuple[str, ...]:
        return tuple(self.searched)

    @property
    def measured(self) -> str:
        """Whether the robust cross-entropy is "exact", since it meets the certified one, or a "lower estimate"."""
        certified = self.certified_cross_entropy
        exact = certified is not None and meets(self.robust_cross_entropy, certified)
        return "exact" if exact or not self.epsilon else "lower estimate"

    @property
    def near_chance(self) -> bool:
        """Whether the model errs on clean points nearly as often as a constant answer, or on most of them."""
        return self.clean_error_rate > min(0.5, NEAR_CHANCE * self.constant_error_rate)

    @property
    def gap(self) -> float:
        """The model's distance to the floor is at least this. It is not what better training would gain."""
        return max(self.robust_cross_entropy - self.floor, 0.0)

    @property
    def limit(self) -> Limit:
        covers = f"every classifier, on the {len(self.rows):,} audited {self.split} points"
        if self.guarantee != "exact":
            covers += "; a proven lower bound that larger conflict sets may raise"
        return Limit(self.floor, self.guarantee, covers)
