"""What an audit asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from infobound.results.findings import Finding
from infobound.robustness.audit.attacks.trees import TreeSearch
from infobound.robustness.audit.outputs import positions_in
from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.certified.base import CertifiedModel, UncoveredError
from infobound.robustness.certified.max_affine.region import has_closed_form
from infobound.robustness.certified.opening import proof_of_predictor
from infobound.robustness.certified.predictors import as_fitted
from infobound.robustness.certified.trees.nodes import Nodes
from infobound.robustness.certified.trees.reading import trees_of
from infobound.robustness.findings import Kind, found
from infobound.robustness.threats.plain import PlainForm

SCALER_PROBES = 16


class AuditedModel(ABC):
    """`classes` names the model's outputs, if it knows them; `fingerprint`, its weights.

    titles: its own words for its outputs, which need not be the data's.
    form: the coordinates in which it is attacked, and in which its methods take their inputs.
    certified: the same model in a form whose worst case has a proof. uncovered: the layer that prevents that.
    decision_scores: functions like `logits`, which its decisions may follow instead.
    searches_by_scores: whether its own attacks include one that needs no gradients.
    is_random: whether it answers one input differently each time.
    """

    name: str
    classes: Sequence[Any] | None = None
    titles: Sequence[str] = ()
    fingerprint: str | None = None
    device: Any = "cpu"
    form: PlainForm
    certified: CertifiedModel | None = None
    uncovered = ""
    decision_scores: Sequence[Callable[[np.ndarray], np.ndarray]] = ()
    searches_by_scores = False
    is_random = False
    precision = float(np.finfo(np.float64).eps)

    @abstractmethod
    def own_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x outputs, for flat float64 rows in units of x / scale. A probability of 0 is -inf."""

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return self.own_logits(self.form.back(inputs))

    def decisions(self, inputs: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """The output that it decides on for each row, or -1 for none."""
        return logits.argmax(1)

    def name_outputs(self, outputs: Sequence[str], probes: np.ndarray) -> list[Finding]:
        """Tell it the class of each output, before any decision is asked for."""
        return []

    def first_layer(self, probes: np.ndarray, radius: float) -> np.ndarray | Kind:
        """A matrix with fewer rows than columns, through which alone it sees its input, or why there is none."""
        return Kind.HIDDEN_FIRST_LAYER

    def search(self, schedule: Schedule) -> None:  # noqa: B027
        """Run those of the chosen attacks that need more of this model than its `logits`."""


class Predictor(AuditedModel):
    """Anything with scikit-learn's `predict_proba`. It gets flat rows in the data's own units.

    Its `predict`, if it has one, makes the decisions.
    """

    def __init__(self, model: Any, scale: float | None, probes: np.ndarray, form: PlainForm) -> None:
        self.model, self.scale, self.form = model, scale or 1, form
        self._labels: Sequence[Any] | None = None  # What `predict` calls each output.
        self.name, self.classes = type(model).__name__, getattr(model, "classes_", None)
        with suppress(UncoveredError):
            self.certified = proof_of_predictor(model, form.back(probes), float(self.scale), form)

    def _rows(self, inputs: np.ndarray) -> Any:
        return as_fitted(self.model, self.form.back(inputs) * self.scale)

    def _predict(self, inputs: np.ndarray) -> np.ndarray:
        labels = np.asarray(self.model.predict(self._rows(inputs)))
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
        x, units = schedule.pool.x, self.scale * self.form.units
        if trees := trees_of(self.model, np.vstack([x.min(0), x.max(0), x[:SCALER_PROBES]]) * units):
            attack = TreeSearch(Nodes(trees), units, worst, schedule.pool, schedule.effort.queries)
            schedule.run("trees", attack, np.flatnonzero(~worst.settled))
            schedule.trust("trees")

    def _margins(self, inputs: np.ndarray) -> np.ndarray:
        margins = np.asarray(self.model.decision_function(self._rows(inputs)), np.float64).reshape(
            len(inputs), -1
        )
        return margins * [0, 1] if margins.shape[1] == 1 else margins

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        if self.certified is None or isinstance(self.model, CertifiedModel):
            return super().logits(inputs)
        # Its own probabilities round to 0 at a margin of 37 or less, and would make a loss infinite.
        return self.certified.logits(self.form.back(inputs) if self.form.is_angular else inputs)

    def own_logits(self, inputs: np.ndarray) -> np.ndarray:
        rows = as_fitted(self.model, inputs * self.scale)
        with np.errstate(divide="ignore", invalid="ignore"):
            if hasattr(self.model, "predict_log_proba"):
                return np.asarray(self.model.predict_log_proba(rows), np.float64)
            return np.log(np.asarray(self.model.predict_proba(rows), np.float64))
