"""What ceilings and audits ask of a model whose loss under attack has a proof."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from infobound.data.matrix import as_matrix
from infobound.errors import DataError
from infobound.robustness.threats.plain import directions
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans
from infobound.runtime.progress import track

Proof = tuple[slice, np.ndarray, Sequence[np.ndarray] | np.ndarray]

SECONDS, SECONDS_A_POINT = 60.0, 0.1  # By default, for the costly part of a proof.
TIGHTENED_ROWS = 16


class UncoveredError(DataError):
    """No proof covers a model. The message, if any, names the part of it that is to blame."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """x: points x features, in units of x / scale. labels: from 0, with every class present.

    item_shape: of one point. counts: the job's points of each class, with those that tune and score the model.
    deadline: the `time.monotonic()` at which training is to end with what it has.
    """

    x: np.ndarray
    labels: np.ndarray
    item_shape: tuple[int, ...]
    counts: np.ndarray
    deadline: float = np.inf


class CertifiedModel(ABC):
    """A classifier that proves lower bounds on its margins under attack.

    `inputs` are flat float64 rows in units of x / scale, and `labels` the positions of their classes.

    classes_: the label of each class.
    hedge: one share a class. The probabilities are (1 - sum of the hedge) softmax + hedge, so no loss is
        above -ln hedge.
    directional: whether it scales each input to length 1 first. Its `logits` and `margins` do not.
    seconds: what the costly part of one proof may take.
    """

    classes_: np.ndarray
    scale: float = 1.0
    hedge: np.ndarray | None = None
    directional = False
    seconds: float | None = None

    @classmethod
    @abstractmethod
    def covers(cls, threat: Threat) -> bool:
        """Whether it proves margins under this threat, at any budget."""

    @classmethod
    def trains(cls, threat: Threat) -> bool:
        """Whether a ceiling under this threat should give it a share of the time."""
        return cls.covers(threat)

    @classmethod
    def trained(cls, points: TrainingSet, threat: Threat, seed: int) -> Iterator[Self]:
        """Models for a ceiling to choose among."""
        return iter(())

    @classmethod
    def from_module(cls, module: Any, probes: Any) -> Self | None:
        """The same function as a torch module in eval mode, if it is known to be one of this kind.

        probes: a tensor of some inputs, as the module takes them. An `UncoveredError` may say why it is not.
        """
        return None

    @classmethod
    def from_predictor(cls, model: Any, probes: np.ndarray, scale: float) -> Self | None:
        """The same for an object with `predict_proba`, which takes `scale` times the inputs."""
        return None

    @property
    @abstractmethod
    def description(self) -> str:
        """Its kind and size, in a few words."""

    @property
    @abstractmethod
    def features(self) -> int:
        """The number of values in an input."""

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x classes, before the hedge."""

    @abstractmethod
    def sharpened(self, factor: float) -> Self:
        """The model whose logits and margins are this many times as large."""

    @abstractmethod
    def margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """Proven lower bounds on how far each row's own logit stays above each other one under attack.

        Returns rows x classes, with infinity for the row's own class.
        """

    @abstractmethod
    def rounding(self, inputs: np.ndarray, precision: float) -> np.ndarray:
        """For each row, the most that floats with this machine epsilon can move the difference of two logits."""

    def proofs(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> Iterator[Proof]:
        """Blocks of (rows, their `margins`, attacked inputs like those rows that come near the margins).

        A model that gives such inputs spares an audit its searches by scores.
        """
        yield slice(None), self.margins(inputs, labels, threat), ()

    def tighter_margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray | None:
        """Margins that cost more to prove, if it has any."""
        return None

    def rescaled(self, units: np.ndarray) -> Self:
        """The model that answers an input as this one answers it times `units`, one for each feature."""
        raise UncoveredError(f"{self.description}, which takes no other units")

    def deadline(self, rows: int) -> float:
        """The `time.monotonic()` at which a proof for so many rows, if begun now, is to end with what it has."""
        return time.monotonic() + (SECONDS + SECONDS_A_POINT * rows if self.seconds is None else self.seconds)

    def tightened(
        self,
        margins: np.ndarray,
        inputs: np.ndarray,
        labels: np.ndarray,
        threat: Threat,
        waiting: np.ndarray,
        thorough: bool = False,
    ) -> np.ndarray:
        """The `margins`, raised for the `waiting` rows in their order, for as long as that proves more labels."""
        margins, blocks, deadline = (
            margins.copy(),
            spans(len(waiting), TIGHTENED_ROWS),
            self.deadline(len(inputs)),
        )
        for block in track(blocks, "Linear bounds", len(blocks)):
            rows = waiting[block]
            if (
                time.monotonic() > deadline
                or (new := self.tighter_margins(inputs[rows], labels[rows], threat)) is None
            ):
                break
            margins[rows] = np.maximum(margins[rows], new)
            if not thorough and self.may_err(margins[rows], labels[rows]).all():
                break
        return margins

    def replace(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def predict_log_proba(self, x: Any) -> np.ndarray:
        """Rows x classes, for rows in the data's own units."""
        values = as_matrix(x).read_finite()
        if values.shape[1] != self.features:
            raise DataError(f"Each input must have {self.features:,} values, not {values.shape[1]:,}.")
        inputs = values.astype(np.float64) / self.scale
        return self._hedged(
            log_softmax(self.logits(directions(inputs) if self.directional else inputs), axis=1), ...
        )

    def predict_proba(self, x: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(x))

    def predict(self, x: Any) -> np.ndarray:
        return self.classes_[self.predict_log_proba(x).argmax(1)]

    def _hedged(self, log_probabilities: np.ndarray, labels: Any) -> np.ndarray:
        if self.hedge is None:
            return log_probabilities
        return np.logaddexp(np.log1p(-self.hedge.sum()) + log_probabilities, np.log(self.hedge[labels]))

    def certified_losses(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The cross-entropy, in nats, that no attack on a row with these margins can pass."""
        return -self._hedged(-np.logaddexp(0, logsumexp(-margins, axis=1)), labels)

    def may_err(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether the margins leave room for a wrong prediction. A tie goes to the first class."""
        needed = np.zeros_like(margins)
        if self.hedge is not None:  # A class with a larger hedge wins unless it trails by enough.
            own = np.exp(-np.logaddexp(0, logsumexp(-margins, axis=1)))[:, None] * (1 - self.hedge.sum())
            ahead = (self.hedge - self.hedge[labels, None]).clip(0)
            with np.errstate(divide="ignore"):
                needed = -np.log1p(-ahead / np.maximum(own, ahead).clip(1e-300))
        earlier = np.arange(margins.shape[1]) < labels[:, None]
        return np.logical_or.reduce(np.where(earlier, margins <= needed, margins < needed), axis=1)
