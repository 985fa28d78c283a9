"""What an audit asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from infobound.results.findings import Finding
from infobound.robustness.audit.attacks.trees import TreeSearch
from infobound.robustness.audit.ensemble import trees_of
from infobound.robustness.audit.outputs import positions_in
from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.certified.base import CertifiedModel
from infobound.robustness.certified.max_affine.region import has_closed_form
from infobound.robustness.certified.registry import certified_kinds
from infobound.robustness.findings import Kind, found

SCALER_PROBES = 16


class AuditedModel(ABC):
    """`classes` names the model's outputs, if it knows them; `fingerprint`, its weights.

    titles: its own words for its outputs, which need not be the data's.
    certified: the same model in each form whose worst case has a proof. Their inputs are `stretch` times its own.
    decision_scores: functions like `logits`, which its decisions may follow instead.
    searches_by_scores: whether its own attacks include one that needs no gradients.
    is_random: whether it answers one input differently each time.
    """

    name: str
    classes: Sequence[Any] | None = None
    titles: Sequence[str] = ()
    fingerprint: str | None = None
    device: Any = "cpu"
    certified: Sequence[CertifiedModel] = ()
    stretch = 1.0
    decision_scores: Sequence[Callable[[np.ndarray], np.ndarray]] = ()
    searches_by_scores = False
    is_random = False
    precision = float(np.finfo(np.float64).eps)

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x outputs, for flat float64 rows in units of x / scale. A probability of 0 is -inf."""

    def decisions(self, inputs: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """The output that it decides on for each row, or -1 for none."""
        return logits.argmax(1)

    def name_outputs(self, outputs: Sequence[str], probes: np.ndarray) -> list[Finding]:
        """Tell it the class of each output, before any decision is asked for."""
        return []

    def first_layer(self, probes: np.ndarray, radius: float) -> np.ndarray | None:
        """A matrix with fewer rows than columns, through which alone it sees its input, if it has one."""
        return None

    def search(self, schedule: Schedule) -> None:  # noqa: B027
        """Run those of the chosen attacks that need more of this model than its `logits`."""


class Predictor(AuditedModel):
    """Anything with scikit-learn's `predict_proba`. It gets flat rows in the data's own units.

    Its `predict`, if it has one, makes the decisions.
    """

    def __init__(self, model: Any, scale: float | None, probes: np.ndarray) -> None:
        self.model = self._scorer = model
        self.scale = scale or 1
        self._labels: Sequence[Any] | None = None  # What `predict` calls each output.
        self.name, self.classes = type(model).__name__, getattr(model, "classes_", None)
        if isinstance(model, CertifiedModel):
            self.certified, self.stretch = [model], float(self.scale / model.scale)
            return
        forms = (kind.from_predictor(model, probes, float(self.scale)) for kind in certified_kinds())
        self.certified = [form.replace(scale=self.scale) for form in forms if form is not None]
        if (
            self.certified
        ):  # Its own probabilities round to 0 at a margin of 37, and would make a loss infinite.
            self._scorer = self.certified[0]

    def _predict(self, inputs: np.ndarray) -> np.ndarray:
        labels = np.asarray(self.model.predict(inputs * self.scale))
        return labels[:, 0] if labels.shape[1:] == (1,) else labels

    def name_outputs(self, outputs: Sequence[str], probes: np.ndarray) -> list[Finding]:
        """Without `classes_`, `predict` may give classes or positions. The reading nearer the probabilities holds."""
        if not hasattr(self.model, "predict"):
            return []
        labels, likeliest = self._predict(probes), self.logits(probes).argmax(1)
        readings = (
            [self.classes]
            if self.classes is not None and len(self.classes) == len(outputs)
            else [outputs, range(len(outputs))]
        )
        if labels.shape == likeliest.shape:
            readings = [names for names in readings if (positions_in(names, labels) >= 0).any()]
            self._labels = max(
                readings, key=lambda names: (positions_in(names, labels) == likeliest).sum(), default=None
            )
        if self._labels is None:
            return [found(Kind.UNKNOWN_DECISIONS)]
        if hasattr(self.model, "decision_function") and self._margins(probes).shape[1] == len(outputs):
            self.decision_scores = [self._margins]
        return []

    def decisions(self, inputs: np.ndarray, logits: np.ndarray) -> np.ndarray:
        if self._labels is None:
            return super().decisions(inputs, logits)
        return positions_in(self._labels, self._predict(inputs))

    def search(self, schedule: Schedule) -> None:
        worst = schedule.worst
        if "trees" not in schedule.effort.attacks or worst.settled.all() or not has_closed_form(worst.threat):
            return
        x = schedule.pool.x
        if trees := trees_of(self.model, np.vstack([x.min(0), x.max(0), x[:SCALER_PROBES]]) * self.scale):
            attack = TreeSearch(trees, self.scale, worst, schedule.pool, schedule.effort.queries)
            schedule.run("trees", attack, np.arange(len(worst.points)))
            schedule.trust("trees")

    def _margins(self, inputs: np.ndarray) -> np.ndarray:
        margins = np.asarray(self.model.decision_function(inputs * self.scale), np.float64).reshape(
            len(inputs), -1
        )
        return margins * [0, 1] if margins.shape[1] == 1 else margins

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            if hasattr(self._scorer, "predict_log_proba"):
                return np.asarray(self._scorer.predict_log_proba(inputs * self.scale), np.float64)
            return np.log(np.asarray(self._scorer.predict_proba(inputs * self.scale), np.float64))
