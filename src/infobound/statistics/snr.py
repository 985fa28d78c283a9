"""The signal-to-noise ratio of each sample, and the samples that it singles out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtri

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.runtime.parallel import ordered_map
from infobound.statistics.class_sums.kernels import STEP
from infobound.statistics.class_sums.summation import ClassSums, origin_for
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.moments import Moments
from infobound.statistics.subsets import Subsets

RANGE_BITS = 10


def snr_table(x: Matrix, codes: Sequence[np.ndarray], subsets: Subsets | None = None) -> np.ndarray:
    """Subsets x targets x samples of SNR, given each target's class codes."""
    classes = [int(target.max()) + 1 for target in codes]
    if x.resident and x.shape[1] > STEP and min(classes) > 8 << RANGE_BITS:
        return np.stack(
            [_by_class_ranges(x, target, subsets or Subsets.whole(len(x))) for target in codes], axis=1
        )
    return np.concatenate(ClassSums(x, codes, classes, subsets).run(Moments.snr, "SNR"), axis=-1)


def _as_one_class(moments: Moments) -> np.ndarray:
    """The count, the sums and the squares of all classes together, and the scatter between them."""
    between = moments.between_classes() if moments.count else np.zeros(len(moments.origin))
    return np.stack([np.full(len(between), moments.count), moments.total, moments.squares, between])


def _by_class_ranges(x: Matrix, codes: np.ndarray, subsets: Subsets) -> np.ndarray:
    """Subsets x samples of SNR where the sums of all classes would overflow the cache.

    Each task fetches the rows of a few classes. The scatter between all classes is that within these ranges
    of classes, plus that between the ranges.
    """
    ranges, origin = (codes >> RANGE_BITS).astype(np.uint8), origin_for(x, Wanted())
    order, ends = np.argsort(ranges, kind="stable"), np.cumsum(count_codes(ranges, 256))

    def collapse(rows: np.ndarray) -> np.ndarray:
        own = None if subsets.members.size == 1 else Subsets(subsets.groups.take(rows), subsets.members)
        within = codes.take(rows) & (1 << RANGE_BITS) - 1
        sums = ClassSums(x.take(rows), [within], [1 << RANGE_BITS], own, origin=origin)
        return np.concatenate(sums.run(_as_one_class, None), axis=-1)[:, 0]

    pieces = [rows for rows in np.split(order, ends) if len(rows)]
    parts = np.array(list(ordered_map(collapse, pieces, "SNR", local=True)))
    return np.array(
        [
            Moments("total", origin, counts[:, 0].astype(np.int64), sums, squares).snr(between.sum(axis=0))
            for counts, sums, squares, between in np.ascontiguousarray(parts.transpose(1, 2, 0, 3))
        ]
    )


def best_samples(snr: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` highest values, in rising order. Rounding noise breaks no ties."""
    costs = -snr.astype(np.float32)
    last = min(count, len(costs) - 1)
    top = np.flatnonzero(~(costs > np.partition(costs, last)[last]))
    return np.sort(top[np.argsort(costs[top], kind="stable")[:count]])


def noise_level(rows: int, classes: int, tests: int, level: float = 0.05) -> float:
    """The SNR that Gaussian noise exceeds, in any of `tests` samples, with probability at most `level`."""
    if not 1 < classes < rows:
        return np.inf
    return float(fdtri(classes - 1, rows - classes, 1 - level / tests)) * (classes - 1) / (rows - classes)


def significant_samples(snr: np.ndarray, count: int, rows: int, classes: int, tests: int) -> np.ndarray:
    """The best samples that stand out from noise, and at least one. For shares, whose errors multiply."""
    return best_samples(
        snr, int(np.clip(np.count_nonzero(snr > noise_level(rows, classes, tests)), 1, count))
    )
