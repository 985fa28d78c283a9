"""What makes a certificate hold.

A floor is proven by weights on sets of differently labelled points whose balls share a point. No classifier
can give the members of such a set probabilities that sum to over 1, and weak duality does the rest.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from infobound.errors import DataError

SLACK = 1e-9  # How far over 1 a pair's probabilities may sum by rounding.


class CertificateError(DataError):
    """A certificate does not prove what it claims."""


def rejection(reason: str) -> CertificateError:
    return CertificateError(f"The certificate is rejected: {reason}.")


class Bracket(NamedTuple):
    """The proven floor, and the loss of the certificate's own probabilities."""

    lower: float
    upper: float


def require(holds: Any, reason: str, sets: np.ndarray | None = None) -> None:
    if not np.all(holds):
        members = [] if sets is None else sets[np.argmin(holds)].tolist()
        raise rejection(reason.format(", ".join(str(member) for member in members if member >= 0)))


class Relation:
    """Which points conflict, as the checker sees it."""

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def check_larger(self, sets: Any, rows: np.ndarray) -> None:
        """Reject `Constraints` unless each hyperedge, whose members meet in pairs, has a common point."""
        raise rejection("a graph proves no conflict of more than two points")

    def check_all_pairs(self, answers: list[np.ndarray], labels: np.ndarray, rows: np.ndarray) -> None:
        """`check_edges` on every conflict of two classes."""
        raise NotImplementedError


class EdgeList(Relation):
    """The conflicts of a given graph, in either direction."""

    def __init__(self, edges: np.ndarray, size: int) -> None:
        self.edges, self.size = edges, size
        self._known = np.sort(np.append(self._keys(edges), size * size))

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return np.minimum(*pairs.T).astype(np.int64) * self.size + np.maximum(*pairs.T)

    def meet(self, pairs: np.ndarray) -> np.ndarray:
        return self._known[np.searchsorted(self._known, self._keys(pairs))] == self._keys(pairs)

    def check_all_pairs(self, answers: list[np.ndarray], labels: np.ndarray, rows: np.ndarray) -> None:
        check_edges(answers, self.edges, rows)


def check_sets(sets: Any, labels: np.ndarray, rows: np.ndarray, relation: Relation) -> None:
    """Reject `Constraints` unless each set's members differ in label and can be moved to one point."""
    pairs, larger = sets.pairs, sets.hyperedges
    require(pairs.ndim == larger.ndim == 2 and pairs.shape[1] == 2, "its sets are malformed")
    require(larger.shape[1] <= max(3, labels.max() + 1), "a set is wider than the number of classes")
    require(pairs.dtype.kind == larger.dtype.kind == "i", "its sets are malformed")
    require((pairs >= 0) & (pairs < len(labels)), "a set names a point that does not exist")
    require((larger >= -1) & (larger < len(labels)), "a set names a point that does not exist")
    sizes = (larger >= 0).sum(axis=1)
    padded = np.arange(larger.shape[1]) >= sizes[:, None]
    require(((larger < 0) == padded).all() and (sizes >= 3).all(), "its sets are malformed")
    columns = itertools.combinations(range(sizes.max(initial=0)), 2)
    inner = np.concatenate([pairs, *(larger[sizes > last][:, [first, last]] for first, last in columns)])
    require(labels[inner[:, 0]] != labels[inner[:, 1]], "the rows {} have the same label", rows[inner])
    require(relation.meet(inner), "the rows {} do not conflict", rows[inner])
    if len(larger):
        relation.check_larger(sets, rows)


def bracket(optimum: Any, weights: np.ndarray, logarithmic: bool) -> Bracket:
    """The dual value of an `Optimum` whose sets are checked, and its q's cross-entropy or error rate."""
    sets, q, p = optimum.constraints, optimum.q, weights / weights.sum()
    require(q.shape == p.shape and ((q >= 0) & (q <= 1 + SLACK)).all(), "its q are not probabilities")
    load, spent = np.zeros(len(p)), 0.0
    for members, z in ((sets.pairs, sets.pair_weights), (sets.hyperedges, sets.hyperedge_weights)):
        require(z.shape == (len(members),) and ((z >= 0) & (z <= 1e3)).all(), "a dual weight is out of range")
        spent += z.sum()
        for column in members.T:
            load += np.bincount(column + 1, z, len(p) + 1)[1:]
    with np.errstate(divide="ignore", invalid="ignore"):
        surplus = np.where((load > p) & (p > 0), p * (np.log(load) - np.log(p)), 0) if logarithmic else 0
        upper = np.sum(p * (-np.log(q) if logarithmic else 1 - q), where=p > 0)
    lower = np.sum(np.minimum(load, p) + surplus) - spent
    return Bracket(max(0.0, float(lower)), max(0.0, float(upper)))


def check_edges(answers: list[np.ndarray], edges: np.ndarray, rows: np.ndarray) -> None:
    """Reject the certificate if one of the `answers` sums to over 1 on one of these conflicts."""
    for q in answers:
        reason = "the rows {} conflict, but their probabilities sum to over 1"
        require(q[edges].sum(axis=1) <= 1 + SLACK, reason, rows[edges])
