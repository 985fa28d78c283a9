"""The one treatment of drift: a difference between classes counts only if it holds within stretches of the capture.

Where a class's share changes along the capture, anything that drifts differs between the classes too.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, ndtri

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.data.quality.runs import STRETCHES
from infobound.leakage.budget import Budget
from infobound.leakage.capture.dependence import Dependence
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.moments import Moments
from infobound.statistics.scoring import Logits
from infobound.statistics.subsets import Subsets

PARTS = 5  # Of a stretch. Where traces depend on each other, errors come from the spread of these.
MOST_SUMS = 1 << 22
FIRST_LOOK = 1000


def stretch_means(x: Matrix, codes: np.ndarray, dependence: Dependence) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell of a stretch and a class, and cells x columns of the means that add one effect of each."""
    stretches, classes = dependence.stretches, int(codes.max()) + 1
    cells = dependence.batches(stretches, 0).astype(np.uint16) * classes + codes
    sums = ClassSums(x, [cells], [stretches * classes], in_strips=False).run(lambda sums: sums, None)[0][0][0]
    design = np.hstack(
        [np.repeat(np.eye(stretches), classes, axis=0), np.tile(np.eye(classes), (stretches, 1))]
    )
    effects = np.linalg.lstsq(design.T * sums.counts @ design, design.T @ sums.sums, 1e-10)[0]
    return cells, sums.origin + design @ effects


def differs_within(x: Matrix, codes: np.ndarray, dependence: Dependence, budget: Budget) -> np.ndarray:
    """For each column, whether the classes' means differ once each stretch's own mean is taken off."""
    count = dependence.stretches if dependence.units is None else PARTS * STRETCHES
    batches, classes = Subsets(dependence.batches(count, 0), np.eye(count, dtype=bool)), int(codes.max()) + 1
    stretches = np.eye(dependence.stretches)[np.arange(count) * dependence.stretches // count]
    chances = []
    for columns in spans(x.shape[1], max(1, MOST_SUMS // (count * classes))):
        sums = ClassSums(x.take_columns(columns), [codes], [classes], batches, in_strips=False)
        (by_batch,) = sums.run(lambda moments: moments, None)
        chances.append(_chances([each for (each,) in by_batch], stretches, dependence.units is not None))
    return np.concatenate(chances) < budget.miss


def _chances(batches: Sequence[Moments], stretches: np.ndarray, dependent: bool) -> np.ndarray:
    """Those of an analysis of variance. `stretches` is batches x stretches, and says which lies in which."""
    counts = np.array([each.counts for each in batches], float)
    sums = np.array([each.sums for each in batches], float)
    rows, together = counts.sum(), stretches @ stretches.T
    sizes = np.maximum(together @ counts.sum(axis=1), 1)[:, None]
    shares, means = together @ counts / sizes, together @ sums.sum(axis=1) / sizes
    scatter = sum(each.squares for each in batches) - (sums.sum(axis=1) * means).sum(axis=0)
    sums -= counts[..., None] * means[:, None]
    # A class tells nothing in a stretch that it has to itself.
    compared = (counts * (1 - shares)).sum(axis=0)
    weights = np.divide(
        1 - counts.sum(axis=0) / rows, compared, np.zeros_like(compared), where=compared > 1e-9
    )
    effects, freedom = sums.sum(axis=0), max(1, int(np.count_nonzero(weights)) - 1)
    between, spare = weights @ effects**2, max(1, rows - stretches.shape[1] - freedom)
    chances = fdtrc(freedom, spare, between / freedom / np.maximum((scatter - between) / spare, 1e-300))
    if not dependent:
        return chances
    offsets = weights[:, None] * effects
    sums -= counts[..., None] * (offsets - (shares @ offsets)[:, None])
    errors = sums - shares[..., None] * sums.sum(axis=1, keepdims=True)
    used = counts.any(axis=1)
    spare = max(1, used.sum() - (used @ stretches).astype(bool).sum() - 1)
    noise = weights @ np.square(errors).sum(axis=0) * used.sum() / spare
    return np.maximum(chances, fdtrc(freedom, freedom * spare, between / np.maximum(noise, 1e-300)))


def tells_labels_within(
    pieces: Sequence[tuple[Logits, Labelled]], dependence: Dependence, budget: Budget
) -> bool:
    """Whether a model scores held-out traces higher with their own labels than with others from their stretch.

    That gain has the mean 0 without a leak, whatever the model's bias, and whatever it has learnt of the drift.
    A clear leak shows in a few of the traces, so a first look at those has a tenth of the budget.
    """
    pieces = [(logits, traces) for logits, traces in pieces if len(traces)]
    logits, first = pieces[0]
    if sum(len(traces) for _, traces in pieces) < 4 * FIRST_LOOK:
        return _gains_stand_out(pieces, dependence, budget)
    few = [(logits, first.take(slice(None, None, max(1, len(first) // FIRST_LOOK))))]
    return _gains_stand_out(few, dependence, budget.split(10)) or _gains_stand_out(
        pieces, dependence, budget.split(10 / 9)
    )


def _gains_stand_out(
    pieces: Sequence[tuple[Logits, Labelled]], dependence: Dependence, budget: Budget
) -> bool:
    gains = [_gains(logits, traces, dependence.stretches) for logits, traces in pieces]
    joined = np.concatenate(gains)
    if dependence.units is not None:
        batches = [traces.batches for _, traces in pieces if traces.batches is not None]
        joined = np.bincount(np.concatenate(batches), joined)
    # The root of the squares, since the deviation of a few skewed values would overstate their mean.
    return bool(joined.sum() > -ndtri(budget.miss) * np.linalg.norm(joined) + 1e-5 * len(joined) ** 0.5)


def _gains(logits: Logits, traces: Labelled, count: int) -> np.ndarray:
    assert traces.batches is not None
    stretches, classes = traces.batches.astype(np.uint32) * count // STRETCHES, len(traces.prior)
    counts = count_codes(stretches * classes + traces.codes, count * classes).reshape(count, classes)
    sizes = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shares, gains = counts / sizes, np.empty(len(traces))

    def fill(span: slice) -> np.ndarray:
        codes, own = traces.codes[span], stretches[span]
        ratios = log_softmax(logits(traces.x.take(span).read_finite(), codes)) - np.log(traces.prior)
        ratios = np.maximum(ratios, -np.log(len(traces) * classes))  # So that no one disaster decides.
        gains[span] = ratios[np.arange(len(codes)), codes] - (ratios * shares[own]).sum(axis=1)
        return np.eye(count)[own].T @ ratios

    blocks = spans(len(traces), block_rows(classes, traces.x.shape[1]))
    usual = sum(ordered_map(fill, blocks, local=True)) / sizes
    return gains - (usual - (usual * shares).sum(axis=1, keepdims=True))[stretches, traces.codes]
