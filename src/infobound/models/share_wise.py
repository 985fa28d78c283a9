"""Masked implementations: profile each share alone, and combine the posteriors."""

from dataclasses import replace
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.models.adapters import as_model
from infobound.models.base import Model, Tags
from infobound.models.sharing import Sharing, sharing_of
from infobound.models.storage import entries
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_softmax
from infobound.statistics.snr import significant_samples, snr_table

IMPOSSIBLE = -700.0


class ShareWise(Model, stored_as="ShareWise"):
    """One `model` for each share, on the samples that leak it. Only profiling needs the shares, not the attack.

    The shares are Boolean, or add up modulo some number. Which of these is told from their values.

    That model is anything that `as_model` takes. By default it is `auto`, which chooses its own samples.

    >>> device = ib.Simulation(bits=2, shares=2, snr=10)
    >>> bounds = ib.information_bounds(device.sample(3000), ib.ShareWise(), shares=["shares"])
    >>> abs(bounds.pi.value - device.mutual_information()) < 0.05
    True
    """

    stored = Model.stored | entries("by_weight_", "modulus_", "signs_", "values_", "columns_", "models_")

    modulus_ = 0  # Boolean shares, as in every file of 0.2.0.
    signs_: tuple[int, ...] = ()

    def __init__(self, model: Any = None) -> None:
        self.model = model

    @property
    def name(self) -> str:
        return "shares" if self.model is None else f"shares({as_model(self.model).name})"

    def _model(self) -> Model:
        return as_model("auto" if self.model is None else self.model)

    @property
    def tags(self) -> Tags:
        return Tags(needs_shares=True, chooses_samples=self._model().tags.chooses_samples)

    def _learn(self, traces: Labelled) -> None:
        if traces.shares is None:
            raise DataError(
                "The share-wise model needs the shares. Name each with --share (shares= in Python)."
            )
        sharing = sharing_of(traces.shares, traces.classes[traces.codes])
        self.by_weight_ = sharing.by_weight
        self.values_ = (
            1 << int(max(traces.shares.max(), 0 if self.by_weight_ else traces.classes.max())).bit_length()
        )
        if self.by_weight_:
            self.values_ = max(self.values_, 1 << int(traces.classes.max()))
        self.values_, self.modulus_, self.signs_ = (
            sharing.modulus or self.values_,
            sharing.modulus,
            sharing.signs,
        )
        uniform, width = np.full(self.values_, 1 / self.values_), traces.x.shape[1]
        shares = [
            replace(
                traces,
                codes=codes,
                prior=uniform,
                classes=np.arange(self.values_),
                reweighted=False,
                public=None,
            )
            for codes in traces.shares.T.astype(np.uint16, order="C")
        ]
        if (model := self._model()).tags.chooses_samples:
            self.columns_ = [np.arange(width)] * len(shares)
            self.models_ = [fits[-1] for fits in model.learn_together(shares, folds=False)]
            return
        self.columns_ = [
            significant_samples(snr, width, len(traces), len(np.unique(share.codes)), width)
            for share, snr in zip(
                shares, snr_table(traces.x, [share.codes for share in shares])[0], strict=True
            )
        ]
        self.models_ = [
            model.for_prediction().learn(share.take_columns(columns))
            for share, columns in zip(shares, self.columns_, strict=True)
        ]

    def main_terms(self) -> np.ndarray | None:
        each = [terms for model in self.models_ if (terms := model.main_terms()) is not None]
        return np.unique(np.concatenate([terms.ravel() for terms in each]))[:, None] if each else None

    def choices(self) -> dict[str, Any]:
        terms = self.main_terms()
        return (
            {}
            if terms is None
            else {"samples": len(terms), "shares": [model.choices() for model in self.models_]}
        )

    def logits(self, x: np.ndarray) -> np.ndarray:
        posteriors = (
            log_softmax(model.logits(x if len(columns) == x.shape[1] else x.take(columns, axis=1)))
            for model, columns in zip(self.models_, self.columns_, strict=True)
        )
        secret = Sharing(self.by_weight_, self.modulus_, self.signs_).combine(posteriors)
        if self.modulus_:  # A prior may hold classes that no residue has.
            secret = np.column_stack([secret, np.full(len(secret), IMPOSSIBLE)])
        if not self.by_weight_:
            return secret[:, np.minimum(self.classes_, self.values_)] + np.log(self.prior_)
        weights = np.bitwise_count(np.arange(self.values_))
        groups = [
            secret[:, np.flatnonzero(weights == weight) if weight in weights else [-1]]
            for weight in self.classes_
        ]
        likelihoods = [np.logaddexp.reduce(group, axis=1) - np.log(group.shape[1]) for group in groups]
        return np.column_stack(likelihoods) + np.log(self.prior_)
