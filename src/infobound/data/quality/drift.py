"""Drift between two captures, and along one."""

import numpy as np
from scipy.special import chdtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Matrix
from infobound.data.targets.evaluation import Fields

STRETCHES = 8
SOME_ROWS, SOME_COLUMNS = 4096, 256


def drift(train: np.ndarray, test: np.ndarray, keys_differ: bool = False) -> str | None:
    """A sentence if the test rows lie, or spread, plainly otherwise than the training rows."""
    width = min(train.shape[1], test.shape[1])
    train, test = train[:, :width].astype(np.float64), test[:, :width].astype(np.float64)
    varying = train.std(axis=0) > 0
    if min(len(train), len(test)) < 20 or not varying.any():
        return None
    spread = train.std(axis=0)[varying]
    shift = float((np.abs(test.mean(axis=0) - train.mean(axis=0))[varying] / spread).max())
    ratio = float(np.median(test.std(axis=0)[varying] / spread))
    if shift > 0.5 + 5 * (1 / len(train) + 1 / len(test)) ** 0.5:
        change = f"a sample's mean moves by {shift:,.1f} standard deviations"
    elif not 0.4 < ratio < 2.5:
        change = f"their spread is {ratio:.2g} times as large"
    else:
        return None
    if keys_differ:
        return f"The test traces differ from the training traces, as their other keys may explain: {change}."
    return f"The test traces drift from the training traces: {change}. PI then measures the drift as well."


def keys_differ(train: Fields, test: Fields) -> bool:
    """Whether either set has one key that the other has not. A device that leaks its key then has other means."""
    if "key" not in train or "key" not in test:
        return False
    keys = [np.unique(fields["key"][:SOME_ROWS], axis=0) for fields in (train, test)]
    return min(map(len, keys)) == 1 and not np.array_equal(keys[0], keys[1])


def one_kind_of_key(fields: Fields) -> slice:
    """The longest stretch of rows whose keys either all vary or are all one."""
    if "key" not in fields or fields["key"].strides[0] == 0 or len(fields["key"]) < 20 * STRETCHES:
        return slice(None)
    step = len(fields["key"]) // SOME_ROWS + 1
    keys = fields["key"][::step].reshape(-1, fields["key"][0].size)
    same = (keys[1:] == keys[:-1]).all(axis=1)
    # A run of one key counts from three rows on, since short keys repeat by chance.
    fixed = np.convolve(same[1:] & same[:-1], np.ones(2), "full")[: len(same)] > 0
    ends = np.flatnonzero(np.r_[True, fixed[1:] != fixed[:-1], True])
    longest = int(np.diff(ends).argmax())
    return slice((ends[longest] + 1) * step, ends[longest + 1] * step)


def drift_along(x: Matrix) -> str | None:
    """A sentence if a sample's mean, or that of all, moves along the capture by more than chance would."""
    some = x.take(slice(None, None, len(x) // SOME_ROWS + 1)).take_columns(
        slice(None, None, x.shape[1] // SOME_COLUMNS + 1)
    )
    values = some.read().astype(np.float64)[: len(some) // STRETCHES * STRETCHES]
    if (
        len(values) < 20 * STRETCHES
        or not np.isfinite(values).all()
        or not (varying := np.ptp(values, axis=0) > 0).any()
    ):
        return None
    values = values[:, varying] / np.abs(values[:, varying]).max(axis=0)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    values = np.column_stack([values, values.mean(axis=1)])
    means = values.reshape(STRETCHES, -1, values.shape[1]).mean(axis=1)
    statistic = len(values) * means.var(axis=0) / np.maximum(values.var(axis=0), 1e-12)
    if not (moving := statistic > chdtri(STRETCHES - 1, DIAGNOSTIC_LEVEL / len(statistic))).any():
        return None
    shift = np.ptp(means[:, moving], axis=0).max()
    return (
        f"Drift: along the capture, a mean moves by {shift:.2g} standard deviations of its samples."
        if shift > 0.1
        else None
    )
