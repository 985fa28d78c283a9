"""The functions of the label in which the class means may be linear, and the samples that they explain best."""

import numpy as np

Bases = dict[str, np.ndarray | None]  # Classes x functions by name. Free means have none.

FREE = "free"
MAX_FREE_CLASSES = 1024  # Beyond this, a mean for each class takes more traces and time than a lab has.
NEIGHBOURED = 8  # One in so many of the best samples brings its neighbours, which share its noise.


def mean_bases(
    classes: np.ndarray,
) -> Bases:
    """Those that suit these labels, simplest first."""
    bases: Bases = {}
    if classes.dtype.kind in "iu" and len(classes) > 2:
        top = int(classes.max())
        # Up to 8 a label is more often a weight itself than a word, unless it fills two or three bits.
        if classes.min() >= 0 and (top > 8 or top in (3, 7)) and top < 1 << 16:
            bits = classes.astype(np.int64)[:, None] >> np.arange(top.bit_length()) & 1
            bases = {"weight": bits.sum(axis=1, keepdims=True).astype(float), "bits": bits.astype(float)}
        bases = {"value": classes[:, None].astype(float)} | bases
    return bases | {FREE: None} if len(classes) <= MAX_FREE_CLASSES or not bases else bases


def class_weights(classes: np.ndarray) -> np.ndarray:
    """Each class's Hamming weight, or its value where it is a weight already."""
    bases = mean_bases(classes)
    basis = bases.get("weight", bases.get("value"))
    return np.arange(len(classes), dtype=float) if basis is None else basis[:, 0]


def inverse_root(covariance: np.ndarray, least: float = 1e-9) -> np.ndarray:
    """Columns that whiten the covariance, and are 0 for the directions in which it has under `least`."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.where(values > least, 1 / np.sqrt(np.maximum(values, least)), 0)


def orthonormal(basis: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The same functions, with no mean, unit variance and no correlation, where classes have these `shares`."""
    centred = basis - shares @ basis
    return centred @ inverse_root(centred.T @ (centred * shares[:, None]))


def surprise(explained: np.ndarray, freedom: int, rows: int) -> np.ndarray:
    """A share of variance as a normal score, so that bases of any size compare (Wilson and Hilferty)."""
    freedom = max(freedom, 1)
    statistic = -max(rows - freedom / 2, 1) * np.log1p(-np.clip(explained, 0, 1 - 1e-12))
    return (np.cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom)


def best_with_neighbours(scores: np.ndarray, numbers: np.ndarray, size: int) -> np.ndarray:
    """The positions of `size` samples by falling score. `numbers` are their places in the trace."""
    costs = -scores.astype(np.float32)  # Rounding noise breaks no ties.
    if len(costs) <= size:
        return np.argsort(costs, kind="stable")
    top = np.flatnonzero(costs <= np.partition(costs, size)[size])
    best = numbers[top[np.argsort(costs[top], kind="stable")[: size // NEIGHBOURED]]]
    beside = np.isin(numbers, (best[:, None] + np.arange(-1, 2)).ravel()) & np.isfinite(scores)
    order = np.union1d(top, np.flatnonzero(beside))
    order = order[np.argsort(costs[order], kind="stable")]
    wanted = beside[order]
    wanted[np.flatnonzero(~wanted)[: max(0, size - np.count_nonzero(wanted))]] = True
    return order[wanted][:size]
