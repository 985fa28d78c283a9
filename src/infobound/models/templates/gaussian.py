"""Gaussian templates: pooled, per class, diagonal, and with means that are linear in the label's bits."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from infobound.checks import one_of
from infobound.data.labels import name_classes
from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.models.base import Model, NoClosedFormError
from infobound.models.polynomial import Features, Polynomial, check_feature_count, monomials
from infobound.models.storage import entries
from infobound.models.templates.left_out import own_class_logits, pooled_logits
from infobound.models.whitening import (
    REDUNDANT,
    inverse_deviations,
    redundancy_notes,
    whiten,
    within_classes,
)
from infobound.results import Estimate
from infobound.runtime.parallel import single_threaded_blas
from infobound.statistics.class_sums.summation import class_moments, typical_row, worth_float32
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.scoring import Logits

SAFE_POOL_BELOW = 4
LEAST_FOR_VARIANCE = 5  # A variance alone needs as many traces as the covariance of so many samples.


class GaussianTemplates(Model, stored_as="GaussianTemplates"):
    """A Gaussian for each class, with unbiased covariances, turned into posteriors by Bayes' rule.

    covariance: "pooled" (one for all classes), "full" (one a class) or "diagonal" (one diagonal a class).
    means: "free", or "bits" for Schindler's stochastic model, whose means are linear in the label's bits.
        That needs far fewer traces, and a pooled covariance.
    pool_below: a class needs more than so many traces for each sample to get a covariance of its own. 1 is the
        textbook estimator, which is wildly overconfident near that limit.

    A class without traces gets the mean of all traces, and one with too few gets the pooled covariance.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> model = ib.GaussianTemplates("full").fit(traces.x, traces.y)
    >>> model.information(traces.x, traces.y).value > 0.5
    True
    """

    stored = Model.stored | entries(
        "counts_",
        "means_",
        "freedom_",
        "centres_",
        "polynomial_",
        "whitening_",
        "axes_",
        "variances_",
        borrowed_="singular_",
    )

    def __init__(
        self,
        covariance: Literal["pooled", "full", "diagonal"] = "pooled",
        means: Literal["free", "bits"] = "free",
        pool_below: float = 1,
    ) -> None:
        self.covariance = covariance
        self.means = means
        self.pool_below = pool_below

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        templates = cls("pooled"), cls("full"), cls("diagonal"), cls("pooled", "bits")
        return next((model for model in templates if model.name == name), None)

    @property
    def name(self) -> str:
        return (
            "bits" if self.means == "bits" else "gaussian" if self.covariance == "full" else self.covariance
        )

    @property
    def logit_degree(self) -> int:
        return 1 if self.covariance == "pooled" else 2

    def state(self) -> dict[str, Any]:
        """The textbook estimator's file has no entry for `pool_below`."""
        return {name: value for name, value in super().state().items() if name != "pool_below" or value != 1}

    def guarded(self) -> Self:
        own_covariances = self.covariance != "pooled" and self.pool_below == 1
        return self.clone().set_params(pool_below=SAFE_POOL_BELOW) if own_covariances else self

    def _moments(self, traces: Labelled, origin: np.ndarray | None = None) -> Moments:
        one_of("covariance", self.covariance, ("pooled", "full", "diagonal"))
        if self.means != "free" and (self.means, self.covariance) != ("bits", "pooled"):
            raise DataError("means must be 'free', or 'bits' with a pooled covariance.")
        if self.covariance == "full":
            check_feature_count(traces.x.shape[1], 2)
        return class_moments(traces, Wanted(self.covariance), origin)

    def nested_fits(
        self, traces: Labelled, stages: np.ndarray, columns: Sequence[np.ndarray | None]
    ) -> Iterator[Callable[[Labelled], Self]]:
        """Moments merge, so each trace is read once, however many fits it belongs to."""
        origin = typical_row(traces.x)
        parts = (self._moments(traces.take(stages == stage), origin) for stage in range(len(columns)))
        for own, moments in zip(columns, itertools.accumulate(parts), strict=True):
            yield functools.partial(
                self.clone()._learn_from, moments if own is None else moments.take_columns(own)
            )

    def _learn_from(self, moments: Moments, traces: Labelled) -> Self:
        self._begin(traces)
        with single_threaded_blas:
            self._solve(moments)
        return self

    def _learn(self, traces: Labelled) -> None:
        if not self._learn_in_float32(traces):
            self._solve(self._moments(traces))

    def _learn_in_float32(self, traces: Labelled) -> bool:
        """Halve the cost of a wide pooled covariance. Its rounding is harmless only if it is well conditioned."""
        if self.name != "pooled" or not worth_float32(traces.x):
            return False
        with np.errstate(all="ignore"), contextlib.suppress(DataError):
            self._solve(class_moments(traces, Wanted("pooled", dtype=np.float32)))
            white = self.whitening_
            if (
                len(white.kept) == len(white.mean)
                and white.scale.max() < 1e12
                and white.factor.diagonal().min() > 0.1
            ):
                return True
        self.notes_.clear()
        return False

    def _solve(self, moments: Moments) -> None:
        self.counts_ = moments.counts
        offsets, free_means = moments.class_offsets(), moments.classes_seen
        if self.means == "bits":
            offsets, free_means = _regress_on_bits(offsets, moments.counts, self.classes_)
        self.means_ = moments.origin + moments.mean + offsets
        self.freedom_ = moments.count - free_means
        solve = {"pooled": self._solve_pooled, "full": self._solve_full, "diagonal": self._solve_diagonal}
        features, weights = solve[self.covariance](moments, offsets)
        weights[:, 0] += np.log(self.prior_)
        self.polynomial_ = Polynomial(features, weights, moments.count)

    def _check_freedom(self, moments: Moments, kept: int, needed: int) -> None:
        if self.freedom_ < needed:
            raise DataError(
                f"{moments.count:,} training traces in {moments.classes_seen:,} classes are too few "
                f"to estimate the noise in {self.n_features_in_:,} samples. Use more traces, or fewer samples "
                "(--poi or --samples)."
            )
        self.notes_ += redundancy_notes(kept, self.n_features_in_)

    def _solve_pooled(self, moments: Moments, offsets: np.ndarray) -> tuple[Features, np.ndarray]:
        total = whiten(moments)
        self._check_freedom(moments, len(total.kept), len(total.kept))
        self.whitening_ = within_classes(moments, total, offsets, self.freedom_)
        self.centres_ = self.whitening_.apply(offsets)
        bias = -0.5 * np.square(self.centres_).sum(axis=1)
        return Features(total.mean, total.scale), np.column_stack(
            [bias, self.whitening_.pull_back(self.centres_)]
        )

    def _solve_full(self, moments: Moments, offsets: np.ndarray) -> tuple[Features, np.ndarray]:
        self.whitening_ = whiten(moments)
        mean, scale, rotation = self.whitening_.mean, self.whitening_.scale, self.whitening_.matrix()
        size = len(rotation)
        self._check_freedom(moments, size, size)
        scatters = (rotation * scale) @ moments.class_scatters() @ (rotation * scale).T
        variances, self.axes_ = np.linalg.eigh(scatters / np.maximum(moments.counts - 1, 1)[:, None, None])
        pooled, pooled_axes = np.linalg.eigh(scatters.sum(axis=0) / self.freedom_)
        self._keep_variances(
            variances, pooled, self._too_few(moments, size) | (variances[:, 0] < 100 * REDUNDANT)
        )
        self.axes_[self.singular_] = pooled_axes
        precisions = self.axes_ / self.variances_[:, None, :] @ self.axes_.transpose(0, 2, 1)
        self.centres_ = self.whitening_.apply(offsets)
        linear = np.einsum("kij,kj->ki", precisions, self.centres_)
        first, second = np.triu_indices(size)
        quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1)
        return Features(mean, scale, rotation, monomials(size, 2)), self._quadratic_weights(linear, quadratic)

    def _solve_diagonal(self, moments: Moments, offsets: np.ndarray) -> tuple[Features, np.ndarray]:
        scale = inverse_deviations(moments)
        varying = scale > 0
        self._check_freedom(moments, int(varying.sum()), 1)
        scatters = moments.class_scatters() * scale**2
        variances = np.where(varying, scatters / np.maximum(moments.counts - 1, 1)[:, None], 1)
        pooled = np.where(varying, scatters.sum(axis=0) / self.freedom_, 1)
        self._keep_variances(
            variances, pooled, self._too_few(moments, 1) | (variances.min(axis=1) < 100 * REDUNDANT)
        )
        self.centres_ = offsets * scale
        squares = np.repeat(np.arange(1, len(scale) + 1), 2).reshape(-1, 2)
        features = Features(moments.origin + moments.mean, scale, None, squares)
        return features, self._quadratic_weights(self.centres_ / self.variances_, -0.5 / self.variances_)

    def _too_few(self, moments: Moments, size: int) -> np.ndarray:
        return moments.counts <= size + (self.pool_below - 1) * max(size, LEAST_FOR_VARIANCE)

    def _keep_variances(self, variances: np.ndarray, pooled: np.ndarray, singular: np.ndarray) -> None:
        """Keep each class's variances along its axes, or the pooled ones where its own are singular."""
        self.singular_ = singular
        self.variances_ = np.where(singular[:, None], np.maximum(pooled, REDUNDANT), variances)
        if singular.any():
            self.notes_.append(
                f"The {self.name} model uses the pooled covariance for {name_classes(self.classes_[singular])}, "
                "with too few distinct traces for a covariance of its own."
            )

    def _quadratic_weights(self, linear: np.ndarray, quadratic: np.ndarray) -> np.ndarray:
        bias = -0.5 * ((linear * self.centres_).sum(axis=1) + np.log(self.variances_).sum(axis=1))
        return np.column_stack([bias, linear, quadratic])

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.polynomial_.logits(x)

    def left_out_logits(self) -> Logits:
        present = self.counts_ > 0
        if self.covariance == "pooled":
            if self.means == "bits" or self.counts_[present].min() < 2:
                raise NoClosedFormError
            white = replace(self.polynomial_.features, rotation=self.whitening_.matrix())
            dtype = self.polynomial_.working_weights.dtype.type
            return pooled_logits(white, self.centres_, self.counts_, self.prior_, dtype)
        if self.singular_[present].any():
            raise NoClosedFormError
        diagonal = self.covariance == "diagonal"
        return own_class_logits(
            self.polynomial_, self.centres_, self.variances_, self.counts_, self.prior_, diagonal
        )

    def hypothetical_information(self, seed: int) -> Estimate:
        rng, classes = np.random.default_rng(seed), len(self.prior_)
        rows = int(np.clip((1 << 23) // max(self.n_features_in_, classes // 16), 2000, 200_000))
        codes = rng.choice(classes, rows, p=self.prior_).astype(np.uint16)
        return self.scores(
            Labelled(Matrix(self.draw(codes, rng)), codes, self.prior_, self.classes_)
        ).estimate()

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Traces that follow the templates of these classes."""
        noise = rng.standard_normal((len(codes), self.centres_.shape[1]))
        if self.covariance != "pooled":
            noise *= np.sqrt(self.variances_[codes])
        if self.covariance == "full":
            for code in np.unique(codes):
                noise[codes == code] = noise[codes == code] @ self.axes_[code].T
        scale = self.polynomial_.features.scale
        traces = self.means_[codes]
        if self.covariance == "diagonal":
            traces[:, scale > 0] += noise[:, scale > 0] / scale[scale > 0]
        else:
            traces[:, self.whitening_.kept] += noise @ self.whitening_.factor.T / scale[self.whitening_.kept]
        return traces


def _regress_on_bits(offsets: np.ndarray, counts: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, int]:
    """The least-squares class means that are linear in the label's bits, and how many vectors they take."""
    if classes.dtype.kind == "U" or classes.min() < 0:
        raise DataError(
            "The bits model needs labels that are non-negative whole numbers, such as a byte's value."
        )
    values = classes.astype(np.uint64)
    bits = values[:, None] >> np.arange(int(values.max()).bit_length(), dtype=np.uint64) & 1
    design = np.column_stack([np.ones(len(values)), bits - 0.5])
    weights = np.sqrt(counts)[:, None]
    coefficients, _, rank, _ = np.linalg.lstsq(design * weights, offsets * weights)
    return design @ coefficients, int(rank)
