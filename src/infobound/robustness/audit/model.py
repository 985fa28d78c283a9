"""What an audit asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.ceiling.model import MaxAffine


class AuditedModel(ABC):
    """`classes` names the model's outputs, if it knows them; `fingerprint`, its weights.

    titles: its own words for its outputs, which need not be the data's.
    certified: the same model in a form whose worst case has a proof, if it is known to have one.
    searches_by_scores: whether its own attacks include one that needs no gradients.
    """

    name: str
    classes: Sequence[Any] | None = None
    titles: Sequence[str] = ()
    fingerprint: str | None = None
    device: Any = "cpu"
    certified: MaxAffine | None = None
    searches_by_scores = False
    precision = float(np.finfo(np.float64).eps)

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x outputs, for flat float64 rows in units of x / scale. A probability of 0 is -inf."""

    def first_layer(self, probes: np.ndarray, radius: float) -> np.ndarray | None:
        """A matrix with fewer rows than columns, through which alone it sees its input, if it has one."""
        return None

    def search(self, schedule: Schedule) -> None:  # noqa: B027
        """Run those of the chosen attacks that need more of this model than its `logits`."""


class Predictor(AuditedModel):
    """Anything with scikit-learn's `predict_proba`. It gets flat rows in the data's own units."""

    def __init__(self, model: Any, scale: float | None, probes: np.ndarray) -> None:
        self.model, self.scale = model, scale or 1
        self.name, self.classes = type(model).__name__, getattr(model, "classes_", None)
        if isinstance(model, MaxAffine):
            ratio = self.scale / model.scale
            self.certified = replace(model, weights=model.weights * ratio, centre=model.centre / ratio)
        elif linear := self._linear_form(probes):
            # Its own probabilities round to 0 at a margin of 37, which would make a finite loss infinite.
            self.certified, self.model = linear, replace(linear, scale=self.scale)

    def _linear_form(self, probes: np.ndarray) -> MaxAffine | None:
        """Some models with these attributes give other probabilities, so the form is tried on the model's boundary."""
        weights, biases = (getattr(self.model, name, None) for name in ("coef_", "intercept_"))
        library = type(self.model).__module__.partition(".")[0]
        if library not in ("sklearn", "infobound") or not isinstance(weights, np.ndarray) or biases is None:
            return None
        if weights.shape[1:] != probes.shape[1:] or np.size(biases) not in (1, len(weights)):
            return None
        table = np.column_stack([weights * float(self.scale), np.broadcast_to(biases, len(weights))])
        table = np.vstack([np.zeros_like(table), table]) if len(table) == 1 else table
        linear = MaxAffine(
            table[:, None, :-1], table[:, -1:], np.zeros(probes.shape[1]), np.arange(len(table))
        )
        slope, lead = table[1, :-1] - table[0, :-1], np.diff(linear.logits(probes)[:, :2])
        unsure = probes - (lead - np.linspace(-2, 2, len(probes))[:, None]) * slope / (slope @ slope or 1)
        inputs = np.vstack([probes, unsure])
        own, expected = np.exp(self.logits(inputs)), softmax(linear.logits(inputs), axis=1)
        return linear if own.shape == expected.shape and np.allclose(own, expected, atol=1e-5) else None

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            if hasattr(self.model, "predict_log_proba"):
                return np.asarray(self.model.predict_log_proba(inputs * self.scale), np.float64)
            return np.log(np.asarray(self.model.predict_proba(inputs * self.scale), np.float64))
