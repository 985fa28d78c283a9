"""A model on a few principal or discriminant directions, which are learnt from its own training traces."""

import functools
import re
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from scipy.linalg import eigh

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.labelled import Labelled
from infobound.models.moments import accumulate
from infobound.models.scoring import Scores
from infobound.models.templates import GaussianTemplates
from infobound.models.whitening import inverse_deviations


class Reduced(Model):
    """`model` on the first `components` directions of a PCA or an LDA."""

    def __init__(self, model: Model, method: Literal["pca", "lda"] = "lda", components: int = 4) -> None:
        self.model = model
        self.method = method
        self.components = components

    @property
    def name(self) -> str:
        return f"{self.model.name}+{self.method}{self.components}"

    @property
    def logit_degree(self) -> int | None:
        return self.model.logit_degree

    def for_prediction(self) -> Self:
        return self.clone().set_params(model=self.model.for_prediction())

    def _learn(self, traces: Labelled) -> None:
        if self.method not in ("pca", "lda") or self.components < 1:
            raise DataError("A reduction is 'pca' or 'lda', with at least one component.")
        moments = accumulate(traces, "pooled")
        self.mean_ = moments.origin + moments.mean
        if self.method == "pca":
            width = len(inverse_deviations(moments))
            variances, axes = eigh(
                moments.covariance(), subset_by_index=(max(0, width - self.components), width - 1)
            )
            self.directions_ = axes[:, variances > 1e-12 * variances[-1]]
        else:
            pooled = GaussianTemplates().learn_moments(traces, moments)
            spread = pooled.centres_ * np.sqrt(moments.counts)[:, None]
            axes = np.linalg.svd(spread, full_matrices=False)[2][: min(self.components, len(spread) - 1)]
            self.directions_ = (pooled.whitening_.pull_back(axes) * pooled.whitening_.scale).T
            self.notes_ += pooled.notes_
        self.fitted_ = self.model.clone().learn(self._projected(traces))
        self.notes_ += self.fitted_.notes_

    def _projected(self, traces: Labelled) -> Labelled:
        task = functools.partial(_project, self.mean_, self.directions_)
        return replace(
            traces, x=Matrix(np.concatenate(list(traces.map(task, 8 * self.directions_.size, "Projecting"))))
        )

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.fitted_.logits(Matrix((x - self.mean_) @ self.directions_).read())

    def training_scores(self, traces: Labelled) -> Scores:
        return self.fitted_.training_scores(self._projected(traces))

    def certified_gap(self) -> float | None:
        return self.fitted_.certified_gap()


def _project(mean: np.ndarray, directions: np.ndarray, part: Labelled) -> np.ndarray:
    return np.concatenate([(values - mean) @ directions for values, _ in part.blocks(1024)])


def reduced(model: Model, reduction: str | None) -> Model:
    """`model` behind a reduction such as "pca:10" or "lda:4", or as it is for None."""
    if reduction is None:
        return model
    if not (match := re.fullmatch(r"(pca|lda):([1-9][0-9]{0,4})", reduction.strip().lower())):
        raise DataError(f"A reduction is written as pca:K or lda:K, such as lda:4, not '{reduction}'.")
    return Reduced(model, "pca" if match[1] == "pca" else "lda", int(match[2]))
