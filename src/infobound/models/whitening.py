"""Coordinates in which the data has unit covariance, without its redundant directions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from infobound.errors import DataError
from infobound.models.storage import Storable, entries
from infobound.statistics.moments import Moments

# A sample is redundant when the others explain all but this share of its variance.
REDUNDANT = 1e-12


@dataclass(frozen=True, eq=False)
class Whitening(Storable, stored_as="Whitening"):
    """`factor` is the lower Cholesky factor of the covariance of the `kept` samples, each times its `scale`."""

    mean: np.ndarray
    scale: np.ndarray
    kept: np.ndarray
    factor: np.ndarray

    stored = entries("mean", "scale", "kept", "factor")

    def apply(self, offsets: np.ndarray) -> np.ndarray:
        """Whiten rows x samples of differences from the mean."""
        return self._solve((offsets * self.scale)[:, self.kept].T, "N").T

    def pull_back(self, weights: np.ndarray) -> np.ndarray:
        """Turn rows of weights on the white coordinates into weights on (x - mean) * scale."""
        scaled = np.zeros((len(weights), len(self.mean)))
        scaled[:, self.kept] = self._solve(weights.T, "T").T
        return scaled

    def matrix(self) -> np.ndarray:
        """The map from (x - mean) * scale to the white coordinates."""
        return self.pull_back(np.eye(len(self.kept)))

    def _solve(self, right: np.ndarray, transpose: str) -> np.ndarray:
        return solve_triangular(self.factor, right, lower=True, trans=transpose, check_finite=False)


def inverse_deviations(moments: Moments) -> np.ndarray:
    """One over each sample's standard deviation; 0 for a constant sample."""
    variances = moments.variances()
    if not variances.any():
        raise DataError(
            f"Every chosen sample is constant over the training traces (n_samples={moments.count}), "
            "so there is nothing to learn from. Check the traces and the choice of samples."
        )
    return np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=variances > 0)


def whiten(moments: Moments) -> Whitening:
    """Whiten the covariance of all rows. Pivoting leaves out constant and linearly dependent samples."""
    scale = inverse_deviations(moments)
    correlation = moments.covariance() * scale * scale[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(correlation.T, tol=REDUNDANT, lower=True, overwrite_a=True)
    kept = pivots[:rank].astype(np.intp) - 1
    return Whitening(moments.origin + moments.mean, scale, kept, np.tril(factor[:rank, :rank]))


def within_classes(moments: Moments, total: Whitening, offsets: np.ndarray, freedom: int) -> Whitening:
    """The whitening of the pooled noise about class means that lie at `offsets`."""
    between = (offsets * total.scale)[:, total.kept] * np.sqrt(moments.counts / moments.count)[:, None]
    scale = total.scale[total.kept]
    noise = moments.covariance().take(total.kept, axis=0).take(total.kept, axis=1) * scale * scale[:, None]
    noise -= between.T @ between
    return replace(total, factor=_floored_cholesky(noise * (moments.count / freedom)))


def _floored_cholesky(covariance: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the noise in standardised samples.

    A direction without noise separates the classes perfectly. It must stay, so it gets a trace of noise.
    """
    factor, failed = lapack.dpotrf(covariance, lower=True)
    ridge = REDUNDANT
    while failed or factor.diagonal().min() ** 2 < REDUNDANT / 10:
        factor, failed = lapack.dpotrf(covariance + ridge * np.eye(len(covariance)), lower=True)
        ridge *= 10
    return factor


def redundancy_notes(kept: int, total: int) -> list[str]:
    if kept == total:
        return []
    return [
        f"Dropped {total - kept} of {total} samples that are constant or follow linearly from the others."
    ]
