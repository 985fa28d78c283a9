"""The default attacker."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from infobound.data.transforms import Computed
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.storage import entries
from infobound.models.templates.auto.tuning import Tuned, tune_all
from infobound.models.templates.self_tuning import SelfTuning
from infobound.runtime.parallel import spans
from infobound.statistics.grams import centred_bits
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_likelihoods, softmax_in_place
from infobound.statistics.scoring import Logits


class AutoTemplates(SelfTuning, stored_as="AutoTemplates"):
    """Pooled templates that tune themselves on their training traces. Give them every sample.

    By inner cross-validation they choose the basis of the class means (the label's value, its weight, its bits, or
    free), up to 1,024 samples, a ridge on the covariance, the rank of the discriminant, and how far to trust each
    of its directions. The posterior is mixed with one trace's worth of the prior. `choices()` says what they chose.

    >>> traces = ib.Simulation(snr=0.5, noise_samples=99, label="hw").sample(2000)
    >>> ib.AutoTemplates().fit(traces.x, traces.y).choices()["rank"]
    1
    """

    order = 1
    stored = Model.stored | entries(
        "samples_", "mean_", "weights_", "centres_", "rows_", "basis_", "ridge_", "own_part_", "public_"
    )

    samples_: np.ndarray
    mean_: np.ndarray
    weights_: np.ndarray
    centres_: np.ndarray
    rows_: int
    basis_: str
    ridge_: float
    own_part_: "AutoTemplates | None"
    public_ = np.empty((0, 1))

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        return cls() if name == "auto" else None

    @property
    def name(self) -> str:
        return "auto"

    def learn_together(self, targets: Sequence[Labelled], folds: bool) -> list[list[Self]]:
        tuned = tune_all(targets, folds)
        return [
            [self._of(traces, *fits) for fits in zip(*lists, strict=True)]
            for traces, lists in zip(targets, tuned, strict=True)
        ]

    def _of(self, traces: Labelled, tuned: Tuned, own: Tuned | None = None) -> Self:
        model = self.clone()
        model._begin(traces)
        model.samples_, model.mean_, model.weights_ = tuned.samples, tuned.mean, tuned.weights
        model.centres_, model.public_, model.rows_ = tuned.centres, tuned.public, tuned.rows
        model.basis_, model.ridge_ = tuned.family.basis, tuned.family.ridge
        model.own_part_ = None if own is None else self._of(traces, own)
        return model

    def moved(self, window: np.ndarray, origin: np.ndarray, scale: np.ndarray) -> Self:
        """A fit to `((x - origin) * scale)[:, window]`, as a model of x."""
        model, samples = copy.copy(self), window[self.samples_]
        model.samples_, model.n_features_in_ = samples, len(origin)
        model.mean_, model.weights_ = (
            origin[samples] + self.mean_ / scale[samples],
            self.weights_ * scale[samples],
        )
        model.own_part_ = self.own_part_ and self.own_part_.moved(window, origin, scale)
        return model

    def given(self, word: np.ndarray) -> "AutoTemplates":
        """For traces whose public input is known to be this one."""
        model = copy.copy(self.own_part_ or self)
        model.centres_ = model.centres_ + model.public_ @ np.append(centred_bits(word[None]), 1)[:, None]
        model.public_ = AutoTemplates.public_
        return model

    def state(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().state().items() if name != "public_" or value.shape[1] > 1
        }

    def own_part(self) -> Model | None:
        return self.own_part_

    def main_terms(self) -> np.ndarray:
        return self.samples_[:, None]

    def choices(self) -> dict[str, Any]:
        return {
            "basis": self.basis_,
            "samples": len(self.samples_),
            "ridge": self.ridge_,
            "rank": len(self.centres_),
        }

    def project(self, x: np.ndarray, words: np.ndarray | None = None) -> np.ndarray:
        """Rows x directions, less what the public input's `words` leak, where those are given."""
        if x.shape[1] != self.n_features_in_:
            raise DataError(f"The model takes {self.n_features_in_:,} samples, not {x.shape[1]:,}.")
        projected = self.weights_ @ (x.take(self.samples_, axis=1) - self.mean_).T
        if words is not None:
            projected -= self.public_[:, :-1] @ centred_bits(words).T + self.public_[:, -1:]
        return projected.T

    def applied_to(self, traces: Labelled) -> tuple[Logits, Labelled]:
        if traces.public is None or self.public_.shape[1] == 1:
            return super().applied_to(traces)
        x = Computed(traces.x, traces.public.words, self.project, len(self.centres_))
        return _Posterior(self, projected=True), replace(traces, x=x)

    def plain_logits(self) -> "_Posterior":
        return _Posterior(self)

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.plain_logits()(x)


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Mixes only the own class's probability with the prior, where that is all that a score needs."""

    model: AutoTemplates
    projected: bool = False

    def _logits(self, x: np.ndarray) -> np.ndarray:
        model = self.model
        projected = (x if self.projected else model.project(x)).T
        bias = np.log(model.prior_) - 0.5 * np.square(model.centres_).sum(axis=0)
        return (np.column_stack([model.centres_.T, bias]) @ np.vstack([projected, np.ones(len(x))])).T

    def _mixed(self, chances: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """In place, to logarithms."""
        chances *= self.model.rows_ / (self.model.rows_ + 1)
        chances += prior / (self.model.rows_ + 1)
        return np.log(chances, out=chances)

    def __call__(self, x: np.ndarray, _codes: np.ndarray | None = None) -> np.ndarray:
        softmax_in_place(by_class := np.ascontiguousarray(self._logits(x).T), np.zeros(len(x), np.uint16))
        return self._mixed(by_class.T, self.model.prior_)

    def log_likelihoods(self, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        size = max(32, (1 << 17) // len(self.model.prior_))
        logs = [log_likelihoods(self._logits(x[span]), codes[span]) for span in spans(len(x), size)]
        return self._mixed(np.exp(np.concatenate(logs)), self.model.prior_[codes])
