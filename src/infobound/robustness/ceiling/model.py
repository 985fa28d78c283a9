"""The classifier whose loss under attack has a proof."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.special import log_softmax, logsumexp

from infobound.data.matrix import as_matrix
from infobound.errors import DataError
from infobound.robustness.ceiling.kernels import certified_margins
from infobound.robustness.ceiling.region import region_of
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import ordered_map, spans

MIXING_STEPS = 30
BLOCK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class MaxAffine:
    """A classifier whose logit for each class is the largest of several affine functions, its pieces.

    weights: classes x pieces x features. biases: classes x pieces. They act on x / scale - centre.
    classes_: the label of each class. With one piece a class, the model is linear.
    hedge: one share a class. The probabilities are (1 - sum of the hedge) softmax + hedge, so no loss is
        above -ln hedge.

    >>> model = MaxAffine(np.array([[[-1.0]], [[1.0]]]), np.zeros((2, 1)), np.zeros(1), np.array([0, 1]))
    >>> model.margins(np.array([[3.0]]), np.array([1]), Threat("l2", 1)).tolist()
    [[4.0, inf]]
    """

    weights: np.ndarray
    biases: np.ndarray
    centre: np.ndarray
    classes_: np.ndarray
    scale: float = 1.0
    hedge: np.ndarray | None = None

    def __repr__(self) -> str:
        return "<MaxAffine of {} classes x {} pieces x {:,} features>".format(*self.weights.shape)

    @property
    def pieces(self) -> int:
        return self.weights.shape[1]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x classes before the hedge, for flat rows in units of x / scale."""
        return piece_scores(inputs - self.centre, self.weights, self.biases).max(2)

    def predict_log_proba(self, x: Any) -> np.ndarray:
        """Rows x classes, for rows in the data's own units."""
        values = as_matrix(x).read_finite()
        if values.shape[1] != len(self.centre):
            raise DataError(f"Each input must have {len(self.centre):,} values, not {values.shape[1]:,}.")
        return self._hedged(log_softmax(self.logits(values.astype(np.float64) / self.scale), axis=1), ...)

    def predict_proba(self, x: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(x))

    def predict(self, x: Any) -> np.ndarray:
        return self.classes_[self.predict_log_proba(x).argmax(1)]

    def _hedged(self, log_probabilities: np.ndarray, labels: Any) -> np.ndarray:
        if self.hedge is None:
            return log_probabilities
        return np.logaddexp(np.log1p(-self.hedge.sum()) + log_probabilities, np.log(self.hedge[labels]))

    def worst_cases(
        self, inputs: np.ndarray, labels: np.ndarray, threat: Threat
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Blocks of (rows, their `margins`, rows x classes x features shifts that come nearest to those)."""
        weights = np.ascontiguousarray(self.weights, np.float64)
        region = region_of(threat, self.centre)
        reach = region[2] * piece_distances(weights, region[3])

        def block(rows: slice) -> Any:
            x, own = (
                np.ascontiguousarray(inputs[rows] - self.centre, np.float64),
                labels[rows].astype(np.intp),
            )
            scores = piece_scores(x, weights, self.biases)
            return rows, *certified_margins(x, own, weights, scores, reach, region, MIXING_STEPS)

        size = np.clip(BLOCK_VALUES // weights[:, 0].size, 1, 256)
        return ordered_map(block, spans(len(inputs), int(size)), local=True)

    def margins(self, inputs: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """Proven lower bounds on how far each row's own logit stays above each other one under attack.

        inputs: rows x features, in units of x / scale. labels: the position of each row's class.
        Returns rows x classes, with infinity for the row's own class. For a linear model they are exact.
        """
        return np.concatenate([margins for _, margins, _ in self.worst_cases(inputs, labels, threat)])

    def certified_losses(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The cross-entropy, in nats, that no attack on a row with these margins can pass."""
        return -self._hedged(-np.logaddexp(0, logsumexp(-margins, axis=1)), labels)

    def may_err(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether the margins leave room for a wrong prediction. A tie goes to the first class."""
        needed = np.zeros_like(margins)
        if self.hedge is not None:  # A class with a larger hedge wins unless it trails by enough.
            own = np.exp(-np.logaddexp(0, logsumexp(-margins, axis=1)))[:, None] * (1 - self.hedge.sum())
            ahead = (self.hedge - self.hedge[labels, None]).clip(0)
            with np.errstate(divide="ignore"):
                needed = -np.log1p(-ahead / np.maximum(own, ahead).clip(1e-300))
        earlier = np.arange(margins.shape[1]) < labels[:, None]
        return np.logical_or.reduce(np.where(earlier, margins <= needed, margins < needed), axis=1)


def piece_scores(x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Rows x classes x pieces."""
    return (x @ weights.reshape(biases.size, -1).T).reshape(len(x), *biases.shape) + biases


def piece_distances(weights: np.ndarray, order: float) -> np.ndarray:
    """The distance between every two pieces' weights, in the norm that is dual to lp: (classes x pieces) twice."""
    metric: Any = {1: "chebyshev", 2: "euclidean"}.get(order, "cityblock")  # type: ignore[call-overload]
    flat = weights.reshape(-1, weights.shape[2])
    if order == 2 and weights.dtype == np.float32:  # Quick, but it cancels. It only steers training.
        products = flat @ flat.T
        distances = np.sqrt((np.add.outer(products.diagonal(), products.diagonal()) - 2 * products).clip(0))
    else:
        distances = squareform(pdist(flat, metric)).astype(weights.dtype)
    return distances.reshape(weights.shape[:2] * 2)
