"""A model on a few principal or discriminant directions, which are learnt from its own training traces."""

import contextlib
import functools
import re
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from scipy.linalg import eigh

from infobound.checks import one_of, positive
from infobound.data.matrix import Matrix
from infobound.data.spool import collect
from infobound.errors import DataError
from infobound.models.adapters import as_model
from infobound.models.base import Binning, Model, Tags
from infobound.models.polynomial import Features
from infobound.models.storage import entries
from infobound.models.templates.gaussian import GaussianTemplates
from infobound.models.whitening import inverse_deviations
from infobound.results import Estimate
from infobound.runtime.jit import read_only
from infobound.statistics.class_sums.summation import class_moments, worth_float32
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Scores


class Reduced(Model, stored_as="Reduced"):
    """`model` on the first `components` directions of a PCA or an LDA. It is anything that `as_model` takes.

    method: "pca" or "lda".

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> model = ib.Reduced("pooled", "lda", 1).fit(traces.x, traces.y)
    >>> model.information(traces.x, traces.y).value > 0.5
    True
    """

    stored = Model.stored | entries("mean_", "directions_", "fitted_")

    def __init__(self, model: Any, method: Literal["pca", "lda"] = "lda", components: int = 4) -> None:
        self.model = model
        self.method = method
        self.components = components

    @property
    def name(self) -> str:
        return f"{as_model(self.model).name}+{self.method}{self.components}"

    @property
    def tags(self) -> Tags:
        inner = as_model(self.model).tags
        return replace(inner, order=inner.logit_degree, chooses_samples=False)

    def for_prediction(self) -> Self:
        return self.clone().set_params(model=as_model(self.model).for_prediction())

    def guarded(self) -> Self:
        return self.clone().set_params(model=as_model(self.model).guarded())

    def _learn(self, traces: Labelled) -> None:
        one_of("method", self.method, ("pca", "lda"))
        positive(components=self.components)
        if self.method == "pca":
            self._learn_principal_axes(traces)
        else:
            pooled = GaussianTemplates().learn(traces)
            spread = pooled.centres_ * np.sqrt(pooled.counts_)[:, None]
            axes = np.linalg.svd(spread, full_matrices=False)[2][: min(self.components, len(spread) - 1)]
            self.mean_ = pooled.whitening_.mean
            self.directions_ = (pooled.whitening_.pull_back(axes) * pooled.whitening_.scale).T
            self.notes_ += pooled.notes_
        self.fitted_ = as_model(self.model).clone().learn(self._projected(traces))
        self.notes_ += self.fitted_.notes_

    def _learn_principal_axes(self, traces: Labelled) -> None:
        def learn(dtype: type) -> np.ndarray:
            moments = class_moments(traces, Wanted("pooled", dtype=dtype))
            width = len(inverse_deviations(moments))
            variances, axes = eigh(
                moments.covariance(), subset_by_index=(max(0, width - self.components), width - 1)
            )
            self.mean_, self.directions_ = (
                moments.origin + moments.mean,
                axes[:, variances > 1e-12 * variances[-1]],
            )
            return variances

        if worth_float32(traces.x):  # Its rounding is harmless only if no chosen axis is dwarfed by another.
            with np.errstate(all="ignore"), contextlib.suppress(DataError):
                variances = learn(np.float32)
                if variances[0] > max(0.01 * variances[-1], 1e-24):
                    return
        learn(np.float64)

    def _projected(self, traces: Labelled) -> Labelled:
        task = functools.partial(_project_part, self.mean_, self.directions_)
        parts = traces.map(task, 8 * self.directions_.size, "Projecting")
        return replace(traces, x=Matrix(collect(parts, (len(traces), self.directions_.shape[1]), np.float64)))

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.fitted_.logits(read_only(_project(self.mean_, self.directions_, x)))

    def training_scores(self, traces: Labelled) -> Scores:
        return self.fitted_.training_scores(self._projected(traces))

    def certified_gap(self) -> float | None:
        return self.fitted_.certified_gap()

    def binning(self) -> Binning | None:
        return self.fitted_.binning()

    def scope(self, samples: str) -> str:
        return self.fitted_.scope(f"this {self.method.upper()} projection of {samples}")

    def hypothetical_information(self, seed: int) -> Estimate | None:
        return self.fitted_.hypothetical_information(seed)


def _project(mean: np.ndarray, directions: np.ndarray, x: np.ndarray) -> np.ndarray:
    return Features(mean, np.ones(len(mean)))(x)[1:].T @ directions


def _project_part(mean: np.ndarray, directions: np.ndarray, part: Labelled) -> np.ndarray:
    return np.concatenate([_project(mean, directions, values) for values, _ in part.blocks(512)])


def reduced(model: Model, reduction: str | None) -> Model:
    """`model` behind a reduction such as "pca:10" or "lda:4", or as it is for None."""
    if reduction is None:
        return model
    if not (match := re.fullmatch(r"(pca|lda):([1-9][0-9]{0,4})", reduction.strip().lower())):
        raise DataError(f"A reduction is written as pca:K or lda:K, such as lda:4, not '{reduction}'.")
    return Reduced(model, "pca" if match[1] == "pca" else "lda", int(match[2]))
