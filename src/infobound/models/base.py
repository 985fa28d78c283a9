"""What every model shares: one way to be fitted and scored, and scikit-learn's conventions."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from infobound.data.labels import Target
from infobound.data.matrix import Matrix
from infobound.data.priors import choose_prior
from infobound.errors import DataError
from infobound.models import conventions
from infobound.models.storage import Storable, entries, write_model
from infobound.results import Estimate
from infobound.runtime.output import PathLike
from infobound.runtime.parallel import single_threaded_blas, spans
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.scoring import Logits, Scores, score
from infobound.statistics.subsets import GROUPS


class NoClosedFormError(Exception):
    """Leave-one-out scores would take a refit, as when a class would be empty without one of its traces."""


class Binning(NamedTuple):
    """The cells that an empirical distribution could fill, and whether every value of a sample has its own bin."""

    cells: int
    lossless: bool


class ParameterCount(NamedTuple):
    """A maximum-likelihood fit's free parameters, and the effective number that sets the gap between TI and PI."""

    free: int
    effective: float


@dataclass(frozen=True)
class Tags:
    """What a model can do. It declares each as an attribute of this name, and the jobs read `Model.tags`.

    logit_degree: that of the smallest logistic regression which contains it.
    order: the highest order of leakage that it can see; by default that degree.
    needs_shares: it profiles with the masks known.
    pretrained: fitting keeps what it learnt elsewhere, so only separate test traces may score it.
    chooses_samples: it is given every sample, and not just the best by SNR.
    """

    logit_degree: int | None = None
    order: int | None = None
    needs_shares: bool = False
    pretrained: bool = False
    chooses_samples: bool = False

    @property
    def whole_first_order(self) -> bool:
        return self.chooses_samples and self.order == 1

    @property
    def only_products(self) -> bool:
        return self.chooses_samples and self.order in (2, 3)


class Model(Storable, ABC):
    """A model of the class given a trace.

    A subclass stores its constructor's arguments unchanged, and supplies `name`, `_learn` and `logits`. What
    it learns goes into attributes that end in "_". `notes_` holds what the user should know about the fit.
    `Tags` and the methods below say what else it can do. Their defaults say that it cannot.
    """

    stored = entries("classes_", "prior_", "n_features_in_", "notes_")

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        """The model that a name in lower case stands for, if it is of this class."""
        return None

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that `--model` takes and that results show."""

    @property
    def tags(self) -> Tags:
        declared = {tag.name: getattr(self, tag.name) for tag in fields(Tags) if hasattr(self, tag.name)}
        return Tags(**{"order": declared.get("logit_degree"), **declared})

    @abstractmethod
    def _learn(self, traces: Labelled) -> None:
        """Fit. `classes_`, `prior_` and `n_features_in_` are set, and `notes_` is empty."""

    @abstractmethod
    def logits(self, x: np.ndarray) -> np.ndarray:
        """Rows x classes of log posteriors in nats, up to a constant in each row, for one block of traces."""

    def _begin(self, traces: Labelled) -> None:
        self.classes_, self.prior_ = traces.classes, traces.prior
        self.n_features_in_ = traces.x.shape[1]
        self.notes_: list[str] = []

    def learn(self, traces: Labelled) -> Self:
        self._begin(traces)
        with single_threaded_blas:  # Idle BLAS threads spin, and would slow the passes in between.
            self._learn(traces)
        return self

    def learn_together(self, targets: Sequence[Labelled], folds: bool) -> list[list[Self]]:
        """Fitted copies for several targets on the same traces, by a model that may share its passes among them.

        For each target: with `folds`, a fit without each of its `groups`; and last the fit to all rows.
        """
        groups = targets[0].groups() if folds else None
        subsets = [] if groups is None else [groups != group for group in range(GROUPS)]
        return [
            [
                *(self.for_prediction().learn(traces.take(rows)) for rows in subsets),
                self.clone().learn(traces),
            ]
            for traces in targets
        ]

    def guarded(self) -> Self:
        """An unfitted copy with the safeguards that depart from the textbook estimator."""
        return self

    def clone(self) -> Self:
        return type(self)(**self.get_params())

    def for_prediction(self) -> Self:
        """An unfitted copy that will only be scored on other traces, and may skip what TI alone needs."""
        return self.clone()

    def plain_logits(self) -> Logits:
        """`logits` in the form that `score` takes."""
        return lambda x, _codes: self.logits(x)

    def applied_to(self, traces: Labelled) -> tuple[Logits, Labelled]:
        """Its logits, and the traces as those take them, which may be net of what the public input leaks."""
        return self.plain_logits(), traces

    def scores(self, traces: Labelled) -> Scores:
        return score(self.plain_logits(), traces)

    def training_scores(self, traces: Labelled) -> Scores:
        """The scores behind TI, on the traces that the model was fitted to."""
        return self.scores(traces)

    def left_out_logits(self) -> Logits:
        """Logits for each training trace from a fit without it. These may raise `NoClosedFormError` too."""
        raise NoClosedFormError

    def own_part(self) -> "Model | None":
        """The fit that gives the target no credit for what a public input leaks, if the traces had one."""
        return None

    def main_terms(self) -> np.ndarray | None:
        """Terms x factors of the samples that it rests on, most important first, if it chose them itself.

        Where a factor is the mean of several samples, those lie along a third axis.
        """
        return None

    def choices(self) -> dict[str, Any]:
        """What it chose for itself."""
        return {}

    def certified_gap(self) -> float | None:
        """How many bits above TI the family's best model can score on the training traces, if that is proven."""
        return None

    def binning(self) -> Binning | None:
        """The bins of a model that is the empirical distribution itself, whose TI is the eHI."""
        return None

    def scope(self, samples: str) -> str:
        """In words, how much of these `samples` its upper limit covers."""
        return samples

    def hypothetical_information(self, seed: int) -> Estimate | None:
        """HI: the mean score on traces drawn from the model itself, if it can draw any."""
        return None

    def parameter_count(self, traces: Labelled) -> ParameterCount | None:
        """On the training traces, where theory gives the gap between TI and PI. Otherwise that is measured."""
        return None

    def nested_fits(
        self, traces: Labelled, stages: np.ndarray, columns: Sequence[np.ndarray | None]
    ) -> Iterator[Callable[[Labelled], Self]]:
        """For each k, the `learn` of a copy that will be given `columns[k]` of the traces with `stages <= k`."""
        return (self.clone().learn for _ in columns)

    def state(self) -> dict[str, Any]:
        """The constructor's arguments, whose names are public and so stay; and the `stored` entries of the fit."""
        return self.get_params() | super().state()

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        model = cls(**{name: state[name] for name in inspect.signature(cls).parameters if name in state})
        vars(model).update({name: state[entry] for entry, name in cls.stored.items() if entry in state})
        return model

    def save(self, path: PathLike) -> None:
        """Write an .npz file, without pickle, which `load_model` reads."""
        conventions.check_fitted(self)
        write_model(self, path)

    def fit(self, X: Any, y: Any, prior: str = "empirical") -> Self:
        """Fit to rows x samples and one label a row. `prior` is "empirical", "uniform" or "binomial"."""
        x = conventions.checked_matrix(X)
        target = Target("y", conventions.checked_labels(y, len(x)))
        chosen = choose_prior(target, prior)
        classes = conventions.like_labels(chosen.classes, y)
        return self.learn(
            Labelled(x, target.codes(chosen.classes), chosen.probabilities, classes, chosen.reweighted)
        )

    def information(self, X: Any, y: Any) -> Estimate:
        """The mean score in bits: PI on fresh traces whose labels follow the prior."""
        x = self._checked(X)
        codes = Target("y", conventions.checked_labels(y, len(x))).codes(self.classes_)
        return self.scores(Labelled(x, codes, self.prior_, self.classes_)).estimate()

    def predict_log_proba(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        blocks = spans(len(x), block_rows(len(self.classes_), x.shape[1]))
        return np.concatenate([log_softmax(self.logits(x.take(block).read_finite())) for block in blocks])

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        codes = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, as for any scikit-learn classifier. See `information` for PI."""
        return float(np.mean(self.predict(X) == np.asarray(y).ravel()))

    def _checked(self, X: Any) -> Matrix:
        conventions.check_fitted(self)
        x = conventions.checked_matrix(X)
        if x.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return x

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise DataError(f"{type(self).__name__} has no parameter {', '.join(sorted(unknown))}.")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({arguments})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags  # Only scikit-learn itself calls this.

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
