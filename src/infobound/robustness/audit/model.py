"""What an audit asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.robustness.audit.effort import Effort
from infobound.robustness.audit.worst_case import WorstCase


class AuditedModel(ABC):
    """`classes` names the model's outputs, if it knows them; `fingerprint`, its weights."""

    name: str
    classes: Sequence[Any] | None = None
    fingerprint: str | None = None
    device: Any = "cpu"

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x outputs, for flat float64 rows in units of x / scale. A probability of 0 is -inf."""

    def search(self, worst: WorstCase, effort: Effort) -> list[str]:
        """Run the attacks of `effort` that suit this model, and return their names."""
        return []


class Predictor(AuditedModel):
    """Anything with scikit-learn's `predict_proba`. It gets flat rows in the data's own units."""

    def __init__(self, model: Any, scale: float | None) -> None:
        self.model, self.scale = model, scale or 1
        self.name, self.classes = type(model).__name__, getattr(model, "classes_", None)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            if hasattr(self.model, "predict_log_proba"):
                return np.asarray(self.model.predict_log_proba(inputs * self.scale), np.float64)
            return np.log(np.asarray(self.model.predict_proba(inputs * self.scale), np.float64))
