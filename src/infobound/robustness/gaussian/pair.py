"""Two Gaussian classes with one covariance: from parameters, or fitted to points."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infobound.checks import proper_fraction, whole
from infobound.data.dataset import Dataset
from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.robustness.geometry.covariance import Covariance, check_dense_size
from infobound.robustness.points import Points

LARGEST = 1e100  # Leaves room to square and divide.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GaussianPair:
    """One class is N(mean, covariance), with this `probability`. The other is N(other_mean, covariance).

    mean: one number for each dimension.
    covariance: a matrix, which may be singular; one variance for each dimension; or one for all.
    other_mean: -mean by default, as in Bhagoji et al.
    classes: the labels of the other class and of the one at `mean`, in that order.

    Each array may also be text such as "1, 0.3; 0.3, 2", or the path of a .npy or text file.

    >>> pair = ib.GaussianPair([1, 0], covariance=[1, 4])
    >>> round(ib.gaussian_floor(pair, ib.Threat("l2", 0.5)).error_rate, 4)
    0.3085
    """

    mean: np.ndarray
    other_mean: np.ndarray
    covariance: np.ndarray
    probability: float
    classes: tuple[Any, Any]
    files: tuple[str, ...]

    def __init__(
        self,
        mean: Any,
        covariance: Any = 1.0,
        *,
        other_mean: Any = None,
        probability: float = 0.5,
        classes: tuple[Any, Any] = (-1, 1),
    ) -> None:
        files = tuple(os.fspath(given) for given in (mean, covariance, other_mean) if _is_file(given))
        first = _vector(mean, "mean")
        second = -first if other_mean is None else _vector(other_mean, "other mean")
        if len(first) != len(second):
            raise DataError(f"The mean has {len(first):,} values, but the other mean has {len(second):,}.")
        proper_fraction("The probability of a class", probability)
        spread = _numbers(covariance, "covariance").squeeze()
        if spread.shape not in ((), first.shape, first.shape * 2):
            raise DataError(
                f"The mean has {len(first):,} values, but the covariance has the shape {spread.shape}. Give "
                f"a {len(first)} x {len(first)} matrix, a variance for each value, or one variance for all."
            )
        spread = spread if spread.ndim else np.full(first.shape, spread)
        for array in (first, second, spread):
            array.flags.writeable = False
        vars(self).update(mean=first, other_mean=second, covariance=spread, files=files)
        vars(self).update(probability=float(probability), classes=tuple(classes))

    def __repr__(self) -> str:
        return f"<GaussianPair in {len(self.mean):,} dimensions, with probability {self.probability:g}>"

    @property
    def centre(self) -> np.ndarray:
        return (self.mean + self.other_mean) / 2

    @property
    def half_difference(self) -> np.ndarray:
        """The mu of a pair that is centred on 0."""
        return (self.mean - self.other_mean) / 2

    @functools.cached_property
    def spread(self) -> Covariance:
        """The covariance, checked and factored."""
        return Covariance(self.covariance, self.half_difference)

    def sample(self, rows: int, seed: int = 0) -> Dataset:
        """Independent points, each with a random class."""
        rows, random = whole("rows", rows, 1), np.random.default_rng(seed)
        first = random.random(rows) < self.probability
        noise = self.spread.draw(random, rows)
        noise += np.where(first[:, None], self.mean, self.other_mean)
        return Dataset(noise, np.array(self.classes)[first.astype(np.intp)])


def fit_pair(points: Points, diagonal: bool, shrinkage: float) -> GaussianPair:
    """The class means, their frequencies and the unbiased pooled covariance, in units of x / scale."""
    from infobound.statistics.class_sums.summation import class_moments
    from infobound.statistics.class_sums.tasks import Wanted
    from infobound.statistics.labelled import Labelled

    if len(points.classes) != 2:
        raise DataError(
            f"A Gaussian pair has 2 classes, but the data has {len(points.classes):,}. "
            "Choose two with --classes."
        )
    if not 0 <= shrinkage <= 1:
        raise DataError(f"The shrinkage must lie from 0 to 1, not {shrinkage}.")
    if len(points) < 3:
        raise DataError("A covariance needs at least 3 points.")
    if not diagonal:
        check_dense_size(points.x.shape[1])
    means, scatters = [], []
    # Each class is summed about its own origin, so that nothing cancels.
    for members in np.split(points.x, points.counts[:1]):
        alone = Labelled(Matrix(members), np.zeros(len(members), np.uint16), np.ones(1), np.zeros(1))
        moments = class_moments(alone, Wanted("diagonal" if diagonal else "pooled"))
        means.append((moments.origin + moments.mean) / float(points.scale))
        scatters.append(moments.count * (moments.variances() if diagonal else moments.covariance()))
    covariance = (scatters[0] + scatters[1]) / (len(points) - 2) / float(points.scale) ** 2
    variances = covariance if diagonal else np.diag(covariance)
    varying = np.count_nonzero(variances)
    if not (diagonal or shrinkage) and len(points) - 2 < varying:
        raise DataError(
            f"{len(points):,} points cannot fix a covariance in {varying:,} dimensions: the fitted classes "
            "would separate by chance. Use more points, --shrinkage 0.1 or --diagonal."
        )
    identity = 1.0 if diagonal else np.eye(len(variances))
    shrunk = (1 - shrinkage) * covariance + shrinkage * variances.mean() * identity
    share, classes = points.counts[1] / len(points), tuple(points.classes.tolist())
    return GaussianPair(means[1], shrunk, other_mean=means[0], probability=share, classes=classes)


def _is_file(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given))  # noqa: PTH113


def _vector(given: Any, name: str) -> np.ndarray:
    values = _numbers(given, name)
    if values.squeeze().ndim > 1:
        raise DataError(f"The {name} must be one vector, but it has the shape {values.shape}.")
    return values.ravel()


def _numbers(given: Any, name: str) -> np.ndarray:
    source = f" in {given}" if _is_file(given) else ""
    try:
        if source:
            path = Path(given)
            given = np.load(path) if path.suffix.lower() == ".npy" else path.read_text(encoding="utf-8-sig")
        if isinstance(given, str):
            lines = (line.strip("[], \t\r") for line in re.split(r"[;\n]|\]\s*,?\s*\[", given))
            given = [re.split(r"\s*,\s*|\s+", line) for line in lines if line]
        values = np.asarray(given).astype(np.float64, casting="unsafe" if np.isrealobj(given) else "safe")
    except (ValueError, TypeError, OSError, EOFError) as error:
        raise DataError(
            f"Cannot read the {name}{source}. Give numbers in rows of equal length, such as 1,0.3 or "
            "'1,0.3;0.3,2', or an existing .npy or text file that holds only them."
        ) from error
    if values.size == 0 or not (np.abs(values) <= LARGEST).all():
        raise DataError(f"The {name}{source} must hold finite numbers, of size at most {LARGEST:g}.")
    return values
