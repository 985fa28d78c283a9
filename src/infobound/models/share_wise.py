"""Masked implementations: profile each Boolean share alone, and combine the posteriors."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.models.adapters import as_model
from infobound.models.base import Model
from infobound.models.storage import entries
from infobound.runtime.jit import jit
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_softmax
from infobound.statistics.snr import significant_samples, snr_table

# The transform is exact to about 1e-16, so probabilities above this keep six digits.
TRUSTED_PROBABILITY = 1e-10
ROWS_FOR_FREE_MEANS = 500


def is_weight(shares: np.ndarray, labels: np.ndarray, name: str = "The target") -> bool:
    """Whether the labels are the Hamming weight of the shares' XOR, and not that value itself."""
    secret = np.bitwise_xor.reduce(shares, axis=1)
    if not (np.array_equal(secret, labels) or np.array_equal(np.bitwise_count(secret), labels)):
        raise DataError(
            f"{name} is neither the XOR of its shares nor the Hamming weight of that. Name every share: "
            "for one mask, --share 'VALUE ^ MASK' --share 'MASK'."
        )
    return not np.array_equal(secret, labels)


@jit
def _walsh_hadamard(by_value: np.ndarray) -> None:
    """Transform values x rows in place along the values, without scaling."""
    half = 1
    while half < len(by_value):
        for value in range(len(by_value)):
            if not value & half:
                low, high = by_value[value], by_value[value + half]
                for row in range(len(low)):
                    low[row], high[row] = low[row] + high[row], low[row] - high[row]
        half *= 2


@jit
def _recompute(first: np.ndarray, second: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Single entries of the convolution, summed directly in the log domain."""
    results = np.empty(len(rows))
    for entry in range(len(rows)):
        left, right, value = first[rows[entry]], second[rows[entry]], values[entry]
        top, total = -np.inf, 0.0
        for share in range(len(left)):
            top = max(top, left[share] + right[share ^ value])
        for share in range(len(left)):
            term = left[share] + right[share ^ value] - top
            if term > -40:
                total += np.exp(term)
        results[entry] = top + np.log(total)
    return results


def xor_convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The log-probabilities of a XOR b, from rows x 2^n log-probabilities of independent a and b."""
    spectra = [np.exp(np.ascontiguousarray(side.T)) for side in (first, second)]
    for spectrum in spectra:
        _walsh_hadamard(spectrum)
    combined, other = spectra
    combined *= other
    combined *= 1 / len(combined)
    _walsh_hadamard(combined)
    values, rows = np.divmod(np.flatnonzero(combined < TRUSTED_PROBABILITY), len(first))
    result = np.log(np.maximum(combined, TRUSTED_PROBABILITY, out=combined), out=combined).T
    doubtful, places = np.unique(rows, return_inverse=True)
    sides = (np.ascontiguousarray(side[doubtful]) for side in (first, second))
    result[rows, values] = _recompute(*sides, places, values)
    return result


class ShareWise(Model, stored_as="ShareWise"):
    """One `model` for each share, on the samples that leak it. Only profiling needs the shares, not the attack.

    That model is anything that `as_model` takes. By default it is bit regression, or pooled templates where each
    value has many traces.
    """

    stored = Model.stored | entries("by_weight_", "values_", "columns_", "models_")

    def __init__(self, model: Any = None) -> None:
        self.model = model

    @property
    def name(self) -> str:
        return "shares" if self.model is None else f"shares({as_model(self.model).name})"

    @property
    def needs_shares(self) -> bool:
        return True

    def _learn(self, traces: Labelled) -> None:
        if traces.shares is None:
            raise DataError(
                "The share-wise model needs the shares. Name each with --share (shares= in Python)."
            )
        self.by_weight_ = is_weight(traces.shares, traces.classes[traces.codes])
        self.values_ = (
            1 << int(max(traces.shares.max(), 0 if self.by_weight_ else traces.classes.max())).bit_length()
        )
        if self.by_weight_:
            self.values_ = max(self.values_, 1 << int(traces.classes.max()))
        few = len(traces) < ROWS_FOR_FREE_MEANS * self.values_
        model = as_model(("bits" if few else "pooled") if self.model is None else self.model)
        codes = list(traces.shares.T.astype(np.uint16, order="C"))
        width = traces.x.shape[1]
        self.columns_, self.models_ = [], []
        for share, snr in zip(codes, snr_table(traces.x, codes)[0], strict=True):
            self.columns_.append(significant_samples(snr, width, len(traces), len(np.unique(share)), width))
            uniform: dict[str, Any] = {
                "prior": np.full(self.values_, 1 / self.values_),
                "classes": np.arange(self.values_),
            }
            own = replace(traces.take_columns(self.columns_[-1]), codes=share, reweighted=False, **uniform)
            self.models_.append(model.for_prediction().learn(own))

    def logits(self, x: np.ndarray) -> np.ndarray:
        posteriors = (
            log_softmax(model.logits(x.take(columns, axis=1)))
            for model, columns in zip(self.models_, self.columns_, strict=True)
        )
        secret = functools.reduce(xor_convolve, posteriors)
        if not self.by_weight_:
            return secret[:, self.classes_] + np.log(self.prior_)
        weights = np.bitwise_count(np.arange(self.values_))
        groups = [secret[:, weights == weight] for weight in self.classes_]
        likelihoods = [np.logaddexp.reduce(group, axis=1) - np.log(group.shape[1]) for group in groups]
        return np.column_stack(likelihoods) + np.log(self.prior_)
