"""What every model shares: scikit-learn's conventions, and one way to be fitted and scored."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from infobound.data.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Labelled:
    """Traces as a model sees them. `x` may be far larger than memory, so it is read by `x.chunks()`.

    codes: each row's class, as uint16 positions in `prior`. A class may have no rows.
    prior: the probability of each class, which serves in Bayes' rule and in the score.
    class_weights: what a row of each class weighs in a fit, with mean 1 over rows; None when all weigh 1.
    """

    x: Matrix
    codes: np.ndarray
    prior: np.ndarray
    class_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Any) -> "Labelled":
        return replace(self, x=self.x.take(rows), codes=self.codes[rows])


class Model(ABC):
    """A model of the class given a trace.

    A subclass stores its constructor's arguments unchanged, and supplies `name`, `_learn` and `logits`. What
    it learns goes into attributes that end in "_" and hold arrays, lists of arrays or JSON values, which is
    all that saving needs. `notes_` holds what the user should know about the fit.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that `--model` takes and that results show."""

    @abstractmethod
    def _learn(self, traces: Labelled) -> None:
        """Fit to finite traces. `prior_` and `n_features_in_` are set, and `notes_` is empty."""

    @abstractmethod
    def logits(self, x: np.ndarray) -> np.ndarray:
        """Finite log posteriors in nats, up to a constant in each row, for a block of a few hundred rows.

        `x` is rows x samples of any real dtype. The result is rows x classes, C-ordered, float32 or float64.
        Several threads call this at once.
        """

    def learn(self, traces: Labelled) -> Self:
        self.prior_ = traces.prior
        self.n_features_in_ = traces.x.shape[1]
        self.notes_: list[str] = []
        self._learn(traces)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
