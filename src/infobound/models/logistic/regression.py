"""Unpenalised multinomial logistic regression of any degree, with a certificate of its optimality."""

import re
from dataclasses import replace
from typing import Self

import numpy as np

from infobound.checks import whole
from infobound.data.transforms import Transformed
from infobound.errors import DataError
from infobound.models.base import Model, ParameterCount
from infobound.models.logistic import newton
from infobound.models.logistic.likelihood import Likelihood
from infobound.models.polynomial import Features, Polynomial, check_feature_count, monomials
from infobound.models.storage import entries
from infobound.models.whitening import Whitening, redundancy_notes, whiten, within_classes
from infobound.results import LN2
from infobound.statistics.class_sums.summation import class_moments
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.scoring import Scores, score

MAX_PARAMETERS = 1 << 22
TAKEUCHI_ROWS = 1 << 19  # Both matrices are means, and by then plain enough.
MAX_TAKEUCHI_PARAMETERS = 1500


class LogisticRegression(Model, stored_as="LogisticRegression"):
    """Logits that are polynomials of `degree` in the samples, fitted by maximum likelihood.

    degree: 1 for linear logits, 2 for quadratic ones, and so on.
    certify: prove how near the fit is to the best.

    After a fit, `gap_` bounds in bits how far the best model of the family can score above this one on the
    training traces. That is what turns TI into an upper limit. With `certify=False` there is neither.

    Where classes are separable the best weights are infinite (`separable_`). TI and `gap_` then still belong
    to the unpenalised fit, but predictions come from a fit with one more trace's worth of labels spread over
    all classes, whose weights are finite. An uncertified model always predicts that way.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> ib.LogisticRegression(degree=2).fit(traces.x, traces.y).gap_ < 1e-4
    True
    """

    stored = Model.stored | entries(
        "parameters_",
        "whitening_",
        "present_",
        "gap_",
        "polynomial_",
        "white_weights_",
        "separable_",
        "optimum_",
    )

    def __init__(self, degree: int = 1, certify: bool = True) -> None:
        self.degree = degree
        self.certify = certify

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        match = re.fullmatch(r"lr([1-9][0-9]{0,3})", name)
        return cls(int(match[1])) if match else None

    @property
    def name(self) -> str:
        return f"lr{self.degree}"

    @property
    def logit_degree(self) -> int:
        return self.degree

    def for_prediction(self) -> Self:
        return self.clone().set_params(certify=False)

    def _features(self, traces: Labelled) -> tuple[Features, Moments, Whitening]:
        """The features, with the moments and the whitening of all but the constant one."""
        degree = whole("The degree", self.degree, 1)
        check_feature_count(traces.x.shape[1], degree)
        moments = class_moments(traces, Wanted("pooled"))
        white = whiten(moments)
        self.notes_ += redundancy_notes(len(white.kept), self.n_features_in_)
        if degree == 1:
            return Features(white.mean, white.scale), moments, white
        features = Features(white.mean, white.scale, white.matrix(), monomials(len(white.kept), degree))
        terms = Transformed(traces.x, lambda x: features(x)[1:].T, len(features) - 1)
        moments = class_moments(replace(traces, x=terms), Wanted("pooled"), np.zeros(len(features) - 1))
        return features, moments, whiten(moments)

    def _learn(self, traces: Labelled) -> None:
        features, moments, white = self._features(traces)
        classes, width = len(self.prior_), 1 + len(white.kept)
        if classes * width > MAX_PARAMETERS:
            raise DataError(
                f"{self.name} would have {classes * width:,} parameters; the limit is {MAX_PARAMETERS:,}. "
                "Choose fewer samples, or a template model."
            )
        self.parameters_ = (classes - 1) * width
        self.whitening_ = np.zeros((width, len(features)))
        self.whitening_[0, 0] = 1
        self.whitening_[1:, 1:] = white.matrix()
        if self.degree > 1:
            self.whitening_[1:, 1:] *= white.scale
            self.whitening_[1:, 0] = -self.whitening_[1:, 1:] @ white.mean
        starts = _starting_points(moments, white, self.prior_)
        self.present_ = np.flatnonzero(moments.counts)
        self.gap_: float | None = None
        if self.certify:
            self._learn_unpenalised(traces, features, starts)
        if self.certify and not self.separable_:
            self.polynomial_ = self.optimum_
            return
        likelihood = Likelihood(traces, features, self.whitening_)
        smoothing = likelihood.label_moments - likelihood.label_moments.mean(axis=0)
        weights = newton.minimise(likelihood, starts, 1e-5, smoothing / (len(traces) + 1)).weights
        self.polynomial_ = Polynomial(features, weights @ self.whitening_, len(traces))

    def _seen(self, traces: Labelled) -> Labelled:
        """The same traces without the classes that have none, which the optimum gives no probability."""
        present = self.present_
        if len(present) == len(self.prior_):
            return traces
        codes = np.searchsorted(present, traces.codes).astype(np.uint16)
        return replace(traces, codes=codes, prior=self.prior_[present], classes=self.classes_[present])

    def _learn_unpenalised(self, traces: Labelled, features: Features, starts: list[np.ndarray]) -> None:
        likelihood = Likelihood(self._seen(traces), features, self.whitening_)
        tolerance = 1e-5 if len(traces) * self.parameters_ > 1e7 else 1e-11  # A small fit is cheap to polish.
        fit = newton.minimise(likelihood, [start[self.present_] for start in starts], tolerance)
        certificate = newton.certify(likelihood, fit, last_try=False)
        if certificate.gap > newton.GOOD_GAP:
            likelihood.stiff = True
            fit = newton.minimise(likelihood, [fit.weights], 1e-11)
            certificate = newton.certify(likelihood, fit)
        self.white_weights_ = fit.weights
        self.gap_ = certificate.gap / LN2
        self.separable_ = not certificate.attained or len(self.present_) < len(self.prior_)
        self.optimum_: Polynomial = Polynomial(features, self.white_weights_ @ self.whitening_, len(traces))
        if certificate.gap > 1e-3:
            self.notes_.append(
                f"The fit of {self.name} is certified only to {self.gap_:.3g} bit, which its upper limit includes."
            )

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.polynomial_.logits(x)

    def certified_gap(self) -> float | None:
        return self.gap_

    def training_scores(self, traces: Labelled) -> Scores:
        if not self.certify:
            return self.scores(traces)
        return score(lambda x, _codes: self.optimum_.logits(x), self._seen(traces))

    def parameter_count(self, traces: Labelled) -> ParameterCount:
        return ParameterCount(self.parameters_, self.effective_parameters(traces))

    def effective_parameters(self, traces: Labelled) -> float:
        """Takeuchi's tr(Hessian^-1 G) on the training traces, which is the parameter count if the model is right.

        That count stands in where the Hessian is too large, or singular because classes are separable.
        """
        if not self.certify or self.separable_ or self.parameters_ > MAX_TAKEUCHI_PARAMETERS:
            return float(self.parameters_)
        if len(traces) > TAKEUCHI_ROWS:
            traces = traces.take(
                np.sort(np.random.default_rng(0).choice(len(traces), TAKEUCHI_ROWS, replace=False))
            )
        likelihood = Likelihood(traces, self.optimum_.features, self.whitening_)
        free = slice(len(self.whitening_), None)  # The first class's weights can be fixed at 0.
        hessian = likelihood.hessian(self.white_weights_)[free, free]
        covariance = likelihood.gradient_covariance(self.white_weights_)[free, free]
        return float(np.trace(np.linalg.lstsq(hessian, covariance)[0]))


def _starting_points(moments: Moments, white: Whitening, prior: np.ndarray) -> list[np.ndarray]:
    """Pooled templates, which are near the optimum whenever the noise is near Gaussian; and the prior alone."""
    blind = np.column_stack([np.log(prior), np.zeros((len(prior), len(white.kept)))])
    freedom = moments.count - moments.classes_seen
    if freedom < 2 * len(white.kept):
        return [blind]
    offsets = moments.class_offsets()
    noise = within_classes(moments, white, offsets, freedom)
    centres = noise.apply(offsets)
    slopes = noise.pull_back(centres)[:, white.kept] @ white.factor
    templates = np.column_stack([np.log(prior) - 0.5 * np.square(centres).sum(axis=1), slopes])
    # Noiseless templates have weights so large that their rounding would swamp the certificate.
    return [templates, blind] if np.abs(templates).max() < 1e4 else [blind]
