"""Welch's t of each sample, from the sums of its powers (Schneider and Moradi, CHES 2015)."""

from typing import NamedTuple

import numpy as np

from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.runtime.parallel import spans
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.moments import Moments

STAGES = 12
FIRST_STAGE = 20  # Traces of the smaller group.
LARGEST_T = 1e9  # That of groups which differ and have no noise.
ROUNDING = 1e-12
MOST_CANCELLATION = 1e7


def welch(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Welch's t, and the same with the pooled variance where that makes it smaller. The groups are the first axis.

    Skewed values that chance puts low in a small group also vary too little, which inflates Welch's t.
    The pooled t errs on the other side, so the smaller of the two keeps its level.
    """
    difference = means[0] - means[1]
    difference[np.abs(difference) <= 1e-3 * ROUNDING * np.abs(means[0])] = 0
    own = variances[0] / counts[0] + variances[1] / counts[1]
    pooled = variances[0] / counts[1] + variances[1] / counts[0]
    with np.errstate(all="ignore"):
        t = difference / np.sqrt([own, np.maximum(own, pooled)])
    return np.clip(np.where(np.isnan(t), 0, t), -LARGEST_T, LARGEST_T)


def stage_sizes(groups: np.ndarray) -> np.ndarray:
    """2 x stages of the groups' sizes so far. Each stage ends the same share of both: one half, and the last all."""
    sizes = np.array([len(groups) - (second := np.count_nonzero(groups)), second])
    shares = np.geomspace(min(1, max(FIRST_STAGE / sizes.min(), 1e-3)), 1, STAGES)
    shares[np.abs(shares[:-1] - 0.5).argmin()] = 0.5
    return np.unique(np.ceil(np.outer(sizes, shares) - 1e-6).astype(np.int64), axis=1)


def stages_of(groups: np.ndarray) -> np.ndarray:
    stages = np.empty(len(groups), np.uint16)
    for group, own in enumerate(stage_sizes(groups)):
        stages[np.flatnonzero(groups == group)] = np.repeat(
            np.arange(len(own), dtype=np.uint16), np.diff(own, prepend=0)
        )
    return stages


class Univariate(NamedTuple):
    """t: 2 x orders x samples, as `welch` gives it. growth: orders x stages of the largest |t| so far.

    halves: 2 x orders x samples of t, from the first half of each group and from the second.
    means, deviations: groups x samples. lost: the samples whose powers cancelled too far to be trusted.
    """

    t: np.ndarray
    growth: np.ndarray
    halves: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    lost: np.ndarray


def _estimated_spread(central: list[np.ndarray], power: int) -> np.ndarray:
    """At the last stage, the variance of a standardised power with the errors of the mean and deviation (delta method).

    The customary t leaves those out. That is safe for bell-shaped values, but doubles t for those of two levels.
    """
    deviation = np.sqrt(central[2][:, -1])
    m = {k: central[k][:, -1] / deviation**k for k in range(2, 2 * power + 1)}
    a, b = power * m[power - 1], power * m[power] / 2
    own = m[2 * power] - m[power] ** 2 + a**2 + b**2 * (m[4] - 1)
    return own - 2 * a * m[power + 1] - 2 * b * (m[power + 2] - m[power]) + 2 * a * b * m[3]


def _from_sums(sums: np.ndarray, origins: np.ndarray, sizes: np.ndarray) -> Univariate:
    """`sums` is powers x groups x stages x samples, about each group's origin. `sizes` is groups x stages."""
    # The second half goes in front of the stages, to be tested like one of them.
    half, order = int((2 * sizes >= sizes[:, -1:]).all(axis=0).argmax()) + 1, len(sums) // 2
    counts = np.c_[sizes[:, -1] - sizes[:, half - 1], sizes][..., None]
    sums = np.concatenate([sums[:, :, half:].sum(axis=2, keepdims=True), sums], axis=2)
    for stage in range(2, sums.shape[2]):
        sums[:, :, stage] += sums[:, :, stage - 1]
    if not np.isfinite(sums[-1, :, -1]).all():
        raise DataError("The data holds values too large for the powers of a t-test. Scale it down.")
    sums /= counts
    mean, about_origin = sums[0].copy(), sums[1].copy()
    central = [np.ones(()), *sums]
    for last in range(
        1, len(central)
    ):  # Moves every moment to the mean, as Horner's rule shifts a polynomial.
        for power in range(len(sums), last - 1, -1):
            central[power] -= mean * central[power - 1]
    variance = np.where(central[2] > ROUNDING * about_origin, central[2], 0)
    tests = [welch(counts, mean + (origins - origins[0])[:, None], variance)]
    for power in range(2, order + 1):
        spread = central[2 * power] - central[power] ** 2
        spread[(spread <= ROUNDING * central[2 * power]) | (variance == 0)] = 0
        if power == 2:
            tests.append(welch(counts, variance, spread))
            continue
        with np.errstate(all="ignore"):  # A group without noise has no higher moments, which gives t = 0.
            unit = variance * (variance if power == 4 else np.sqrt(variance))
            means, spread = np.where(unit > 0, central[power] / unit, np.nan), spread / unit**2
            tests.append(welch(counts, means, spread))
            true_spread = np.fmax(spread[:, -1], _estimated_spread(central, power))
            tests[-1][1, -1] = welch(counts[:, -1], means[:, -1], true_spread)[1]
    lost = (about_origin[:, -1] > MOST_CANCELLATION ** (1 / order) * variance[:, -1]).any(axis=0)
    growth = np.array([np.abs(t[0, 1:]).max(axis=1, where=~lost, initial=0) for t in tests])
    final = np.stack([t[:, -1] for t in tests], axis=1)
    halves = np.stack([t[0, [half, 0]] for t in tests], axis=1)
    return Univariate(final, growth, halves, origins + mean[:, -1], np.sqrt(variance[:, -1]), lost)


def _powers(moments: Moments) -> np.ndarray:
    return np.array([moments.sums, moments.squares, *moments.higher])


def univariate(x: Matrix, groups: np.ndarray, order: int) -> Univariate:
    """The tests of all orders up to `order`, for growing shares of the rows, from one pass."""
    stages, sizes, wanted = stages_of(groups), stage_sizes(groups), Wanted("diagonal", 2 * order)

    def finish(moments: Moments) -> Univariate:
        sums = _powers(moments).reshape(2 * order, *sizes.shape, -1)
        return _from_sums(sums, np.array([moments.origin] * 2), sizes)

    cells = stages + groups * np.uint16(sizes.shape[1])
    strips = [
        table[0][0] for table in ClassSums(x, [cells], [sizes.size], wanted=wanted).run(finish, "t-test")
    ]
    t, _, halves, means, deviations, lost = (
        np.concatenate(parts, axis=-1) for parts in zip(*strips, strict=True)
    )
    growth = np.max([strip.growth for strip in strips], axis=0)
    # Where the groups lie far apart, no one origin suits both. Each then gets a pass about its own mean.
    for span in spans(int(lost.sum()), 4096):
        columns, sums = np.flatnonzero(lost)[span], []
        for group, origin in enumerate(means[:, columns]):
            rows = np.flatnonzero(groups == group)
            own = x.take(rows).take_columns(columns)
            task = ClassSums(
                own, [stages[rows]], [sizes.shape[1]], None, wanted, origin.copy(), in_strips=False
            )
            sums.append(task.run(_powers, "t-test")[0][0][0])
        again = _from_sums(np.stack(sums, axis=1), means[:, columns], sizes)
        t[..., columns], halves[..., columns] = again.t, again.halves
        deviations[:, columns], growth = again.deviations, np.maximum(growth, again.growth)
    return Univariate(t, growth, halves, means, deviations, lost)
