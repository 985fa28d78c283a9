"""A user's own predictions for the scored traces, in place of a model."""

import functools
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.loading.load import load
from infobound.data.matrix import Matrix, as_positions
from infobound.data.priors import Prior
from infobound.data.transforms import Transformed
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_softmax

SUM_TOLERANCE = 0.02  # Half-precision and printed probabilities sum to 1 only so well.
LOWEST_LOGIT = -1e30


class Given(Model):
    """The model whose inputs are its log-probabilities."""

    @property
    def name(self) -> str:
        return "predictions"

    def _learn(self, traces: Labelled) -> None:
        pass

    def logits(self, x: np.ndarray) -> np.ndarray:
        return x


class _LogPosteriors(Transformed):
    """Unlike a trace, a logit may be minus infinity."""

    def _read(self, inputs: Matrix) -> np.ndarray:
        return np.maximum(inputs.read(), LOWEST_LOGIT, dtype=np.float64)


def _mixed(are_probabilities: bool, columns: np.ndarray, floor: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Log-probabilities of the classes in these `columns`, with the `floor` added so that none is 0."""
    probabilities = (
        values / values.sum(axis=1, keepdims=True) if are_probabilities else np.exp(log_softmax(values))
    )
    mixed = probabilities[:, columns] + floor
    return np.log(mixed / mixed.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Predictions:
    """`values` has a row for each of the `scored` traces, and for each of their targets a column a class."""

    values: Matrix
    scored: Dataset
    are_probabilities: bool
    files: tuple[str, ...]

    @classmethod
    def read(cls, source: Any, scored: Dataset) -> "Predictions":
        """From a file or an array: rows x classes, or rows x targets x classes."""
        loaded = load(source) if isinstance(source, str | os.PathLike) else Dataset(source)
        values = loaded.x
        targets = len(scored.require_targets())
        if len(values) != len(scored):
            raise DataError(
                f"The predictions have {len(values):,} rows, but there are {len(scored):,} traces to score. "
                "Give one row for each test trace, in their order."
            )
        if values.shape[1] < 2 * targets or (targets > 1 and values.item_shape[:-1] != (targets,)):
            wanted = "rows x classes" if targets == 1 else f"rows x {targets} targets x classes"
            raise DataError(f"The predictions must be {wanted}, not {(len(values), *values.item_shape)}.")
        lowest, worst_sum = np.inf, 1.0
        for span in values.chunks():
            block = values.take(span).read().reshape(span.stop - span.start, targets, -1)
            if not (usable := np.isfinite(block.max(axis=2)).all(axis=1)).all():
                raise DataError(
                    f"The predictions hold NaN or infinity at row {span.start + usable.argmin()}."
                )
            sums = block.sum(axis=2, dtype=np.float64)
            lowest = min(lowest, float(block.min()))
            worst_sum = max(worst_sum, sums.min(), sums.max(), key=lambda total: abs(total - 1))
        are_probabilities = lowest >= 0
        if are_probabilities and abs(worst_sum - 1) > SUM_TOLERANCE:  # As logits they would hide a leak.
            raise DataError(
                f"No prediction is negative, yet a row sums to {worst_sum:.4g}, not 1. Divide probabilities by "
                "each row's sum; or, if these are logits, subtract each row's largest."
            )
        return cls(values, scored, are_probabilities, loaded.files)

    @property
    def note(self) -> str:
        kind = "probabilities" if self.are_probabilities else "logits, since they are not probabilities"
        return (
            f"The predictions are read as {kind}. They must come from a model that has not seen these traces."
        )

    def describe(self) -> dict[str, Any]:
        return Dataset(self.values, files=self.files).describe()

    def labelled(self, kept: Dataset, target: int, prior: Prior) -> Labelled:
        """One target's log-posteriors for the traces that screening has `kept`, as `Given` takes them."""
        width, classes = self.values.shape[1] // len(self.scored.targets), prior.classes
        are_positions = classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < width
        if width != len(classes) and not are_positions:
            raise DataError(
                f"The predictions have {width:,} columns, but '{kept.targets[target].name}' has {len(classes):,} "
                f"classes, from {classes[0]} to {classes[-1]}. Give one column for each, in rising order."
            )
        values = self.values.take_columns(slice(target * width, (target + 1) * width))
        if len(kept) < len(self.scored):
            numbers = as_positions(self.scored.x.row_numbers)
            order = np.argsort(numbers, kind="stable")
            values = values.take(order[numbers[order].searchsorted(as_positions(kept.x.row_numbers))])
        columns = classes if are_positions else np.arange(width)
        transform = functools.partial(
            _mixed, self.are_probabilities, columns, prior.probabilities / len(kept)
        )
        x, codes = _LogPosteriors(values, transform, len(classes)), kept.targets[target].codes(classes)
        return Labelled(x, codes, prior.probabilities, classes, prior.test_reweighted)
