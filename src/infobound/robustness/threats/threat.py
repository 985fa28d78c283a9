"""What an attacker may do to an input: a norm, a budget and a box, for all features or for each."""

import copy
import math
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from infobound.checks import one_of
from infobound.errors import DataError
from infobound.robustness.geometry.coordinates.base import Coordinates
from infobound.robustness.geometry.coordinates.projected import LinearMap, Projected
from infobound.robustness.points import Points
from infobound.robustness.threats import features
from infobound.robustness.threats.budgets import Number, format_budget, read_budgets
from infobound.robustness.threats.features import Key
from infobound.robustness.threats.norm import Norm, as_rows
from infobound.robustness.threats.registry import NORMS
from infobound.robustness.threats.sides import Sides

Box = tuple[float, float] | Literal["auto"] | None


@dataclass(frozen=True, init=False, repr=False)
class Threat:
    """Each input may move by at most `epsilon` in `norm`, in units of x / scale, and stays inside `box`.

    norm: "l2", "linf" or "l1"; "l0", whose budget counts features; or "angle", whose budget is in radians.
        The attribute equals that name, and has the norm's geometry as methods.
    epsilon: one budget, several, or None to let `loss_floor` choose a grid. Budgets are exact fractions.
    box: (low, high), or None. "auto" means [0, 1] for images and for data at scale 255, and None otherwise.
        For each feature: {"age": (18, 90)}, or (lows, highs). That sets `feature_boxes`.
    fixed: the features that cannot change: names, positions, or a mask in the shape of a point.
    feature_boxes: the boxes of single features, which `box` sets.
    feature_budgets: {"age": 2}, or one number a feature. A feature's change counts divided by its number,
        which is 1 unless given: under linf it may move by that times epsilon. 0 holds it fixed.

    Only `loss_floor` and `verify` take l0.

    >>> ib.Threat("linf", 8 / 255).epsilon
    Fraction(8, 255)
    >>> ib.Threat("linf", 1, fixed=["height"], feature_budgets={"age": 2, "income": 500}).fixed
    ('height',)
    """

    norm: Norm
    budgets: tuple[Fraction, ...]
    box: Box
    fixed: tuple[Key, ...]
    feature_budgets: tuple[tuple[Key, Fraction], ...]
    feature_boxes: tuple[tuple[Key, tuple[float, float]], ...]
    through: LinearMap | None  # Set by `loss_floor`: all that the classifier sees of an input.
    width: int | None = field(compare=False)  # The number of features, if a mask or an array implies it.
    sides: Sides | None = field(compare=False)  # Set by `PlainForm`, in place of the box.

    def __init__(
        self,
        norm: str = "l2",
        epsilon: Number | Iterable[Number] | None = None,
        box: Any = "auto",
        *,
        fixed: Any = None,
        feature_budgets: Any = None,
        feature_boxes: Any = None,
    ) -> None:
        one_of("The norm", norm, NORMS)
        if features.names_features(box):
            if feature_boxes:
                raise DataError("Give the box of each feature once: as box, or as feature_boxes.")
            box, feature_boxes = None, box
        fixed = list(fixed) if isinstance(fixed, Iterator) else fixed
        vars(self).update(
            norm=pkgutil.resolve_name(NORMS[norm])(norm),
            budgets=read_budgets(epsilon),
            box=_box(box),
            fixed=features.read_fixed(fixed),
            feature_budgets=features.read_feature_budgets(feature_budgets),
            feature_boxes=features.read_feature_boxes(feature_boxes),
            through=None,
            sides=None,
            width=features.implied_width(fixed, feature_budgets, feature_boxes),
        )
        self.norm.check_budgets(self.budgets)

    def __repr__(self) -> str:
        budgets = ",".join(map(format_budget, self.budgets)) or None
        more = "".join(f", {name}={value!r}" for name, value in self._per_feature().items())
        return f"Threat({self.norm!r}, {budgets!r}, box={self.box!r}{more})"

    @property
    def epsilon(self) -> Fraction:
        """The budget, for a job that takes exactly one."""
        if len(self.budgets) != 1:
            raise DataError(f"This takes one budget (--epsilon), not {len(self.budgets)}.")
        return self.budgets[0]

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The box, which is infinite if there is none. So is an "auto" box until a job settles it."""
        if self.sides:
            return self.sides.lows, self.sides.highs
        return self.box if isinstance(self.box, tuple) else (-math.inf, math.inf)

    @property
    def is_boxed(self) -> bool:
        return isinstance(self.box, tuple) or self.sides is not None

    def limits(self, clean: Any) -> tuple[Any, Any]:
        """The box of each of these inputs, which holds its fixed features where they are."""
        return self.sides.around(clean) if self.sides else self.bounds

    def replace(self, **attributes: Any) -> "Threat":
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def at(self, epsilon: Number | Iterable[Number]) -> "Threat":
        """The same threat with other budgets."""
        return self.replace(budgets=read_budgets(epsilon))

    def for_scale(self, scale: float | None) -> "Threat":
        """The threat with an "auto" box settled, for data at this scale."""
        return self.replace(box=(0.0, 1.0) if scale == 255 else None) if self.box == "auto" else self

    def describe(self) -> dict[str, Any]:
        """What a result records, and the arguments that make the threat again."""
        budgets = [str(budget) for budget in self.budgets]
        return {"norm": str(self.norm), "epsilon": budgets, "box": self.box, **self._per_feature()}

    def feature_facts(self) -> list[tuple[str, str]]:
        """What is set for single features, for a view."""
        budgets, boxes = dict(self.feature_budgets), dict(self.feature_boxes)
        worded: dict[str, tuple[Any, Callable[[Key], str]]] = {
            "Fixed": (self.fixed, str),
            "Own budgets": (budgets, lambda key: f"{key} {format_budget(budgets[key])}"),
            "Own boxes": (boxes, lambda key: "{} [{:g}, {:g}]".format(key, *boxes[key])),
        }
        return [(name, features.in_words(list(keys), word)) for name, (keys, word) in worded.items() if keys]

    def _per_feature(self) -> dict[str, Any]:
        budgets = [(key, str(budget)) for key, budget in self.feature_budgets]
        boxes = [
            (key, [end if math.isfinite(end) else None for end in ends]) for key, ends in self.feature_boxes
        ]
        described = {"fixed": list(self.fixed), "feature_budgets": budgets, "feature_boxes": boxes}
        return {name: value for name, value in described.items() if value}

    def _beyond_plain(self) -> list[str]:
        parts = {
            f"the norm {self.norm}": not self.norm.is_length,
            "fixed features": self.fixed,
            "a budget for each feature": self.feature_budgets,
            "a box for each feature": self.feature_boxes,
            "a frozen map": self.through,
        }
        return list(filter(parts.get, parts))

    @property
    def is_plain(self) -> bool:
        """Whether it has one length and one box for all features."""
        return not self._beyond_plain()

    def require_plain(self, job: str = "This job") -> "Threat":
        if not self.is_plain:
            raise DataError(
                f"{job} cannot take {self._beyond_plain()[0]}. "
                "Use l2, linf or l1, with one budget and one box for all features."
            )
        return self

    def budget_of_each(
        self, columns: Sequence[str], width: int, text: Collection[str] = ()
    ) -> list[Fraction]:
        """One number for each value of a point, which is 0 where it cannot change."""
        budgets = [Fraction(1)] * width
        for key, budget in self.feature_budgets:
            for place in features.positions(key, columns, width, "--feature-budgets", text):
                budgets[place] = budget
        for key in self.fixed:
            for place in () if key in text else features.positions(key, columns, width, "--fixed", text):
                budgets[place] = Fraction(0)
        return budgets

    def coordinates(self, points: Points) -> Coordinates:
        """The points where this threat's balls are those of `norm.in_coordinates`."""
        if self.through is not None and self.through.rank < points.x.shape[1]:
            return Projected(points, self.through)
        if points.budgets:
            return self.norm.stretched(points)
        return self.norm.coordinates(points)

    def clip(self, inputs: Any) -> Any:
        return inputs.clip(*self.bounds) if self.is_boxed else inputs

    def project(self, clean: Any, moved: Any) -> Any:
        """Clip `moved` to the box, and then take the nearest point of the ball around `clean`.

        In that order no budget is spent outside the box, and the result stays inside it because `clean` does.
        Both are NumPy arrays or torch tensors whose first axis counts the inputs.
        """
        radius, rows = float(self.epsilon), as_rows(clean)
        limits = self.limits(rows)

        def boxed(inputs: Any) -> Any:
            return inputs.clip(*limits) if self.is_boxed else inputs

        shift = boxed(as_rows(moved)) - rows
        shift = self.norm.project(shift, radius) if radius else shift.clip(0, 0)
        return boxed(rows + shift).reshape(moved.shape)


def any_threat(threat: Any) -> Threat:
    if not isinstance(threat, Threat):
        raise DataError('Give the attack as a Threat, such as infobound.Threat("l2", 3).')
    return threat


def require_threat(threat: Any) -> Threat:
    """The first check of a job that knows no features, and so takes only a plain threat."""
    return any_threat(threat).require_plain()


def _box(box: Any) -> Box:
    if box is None or (isinstance(box, str) and box.lower() == "none"):
        return None
    if isinstance(box, str) and box == "auto":
        return "auto"
    try:
        low, high = map(float, box.split(",") if isinstance(box, str) else box)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise DataError(f"The box (--box) must be LOW,HIGH with LOW below HIGH, or none; not {box!r}.")
    return low, high
