"""Regression on the bits of each guess's word, for bits that leak with unequal signs and so cancel in its weight."""

import copy
from collections.abc import Sequence

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.targets.tree import Operation
from infobound.leakage.attacks.cpa.correlation import Attack
from infobound.leakage.keys.hypotheses import Hypotheses
from infobound.runtime.parallel import ordered_map
from infobound.statistics.class_sums.summation import class_moments
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.snr import snr_table

SAMPLES = 256  # No guess explains more of a sample than its input does, so those of the best SNR will do.
MOST_BITS, MOST_PREDICTIONS = 8, 1 << 20


def _bits(points: Hypotheses) -> np.ndarray | None:
    """Guesses x bits x points. A target that takes only some bits of its word has none."""
    node = points.aim.part.node
    if len(points) * points.guesses > MOST_PREDICTIONS or (isinstance(node, Operation) and node.name == "&"):
        return None
    words = points.words(np.arange(points.guesses)).T
    width = int(words.max()).bit_length()
    if words.min() < 0 or not 1 < width <= min(MOST_BITS, len(points) // 3):
        return None
    return np.ascontiguousarray(words, np.uint8)[:, None] >> np.arange(width, dtype=np.uint8)[:, None] & 1


def _correlations(x: Matrix, cells: tuple[np.ndarray, Hypotheses] | None) -> tuple[np.ndarray, int] | None:
    """Guesses x samples of the multiple ones, and the number of bits."""
    if cells is None or (bits := _bits(cells[1])) is None:
        return None
    codes, points = cells
    moments = class_moments(Labelled(x, codes, np.ones(len(points)), np.arange(len(points))), Wanted())
    shares, variances = moments.counts / moments.count, moments.variances()
    scale = np.divide(1, np.sqrt(np.abs(variances)), out=np.zeros_like(variances), where=variances > 0)
    means = (moments.class_offsets() * np.sqrt(shares)[:, None] * scale).astype(np.float32)
    design = bits.astype(np.float32)
    design -= (design @ shares.astype(np.float32))[..., None]
    design *= np.sqrt(shares, dtype=np.float32)
    factors = np.linalg.cholesky(design @ design.mT + 1e-6 * np.eye(bits.shape[1]))
    bases = np.linalg.inv(factors).astype(np.float32) @ design
    fits = (bases.reshape(-1, len(points)) @ means).reshape(*bits.shape[:2], -1)
    return np.sqrt(np.einsum("gbs,gbs->gs", fits, fits)), bits.shape[1]


def _regress(attack: Attack, x: Matrix, samples: np.ndarray) -> Attack | None:
    """`x` holds only these `samples`."""
    if (fitted := _correlations(x, attack.cells)) is None:
        return None
    found = copy.copy(attack)
    (correlations, found.bits), found.regressed_samples, found.strips = fitted, samples, {}
    found.peaks = np.vstack([attack.peaks[:-1], correlations.max(axis=1)])
    found.places, found.envelope = samples[correlations.argmax(axis=1)], np.zeros_like(attack.envelope)
    found.envelope[samples] = correlations.max(axis=0)
    return found


def regression_peaks(x: Matrix, attack: Attack, rows: slice, counts: np.ndarray) -> np.ndarray:
    """Counts x guesses, from the first of these rows. With too few inputs for a regression, all guesses tie."""
    x, hypotheses = x.take(rows).take_columns(attack.regressed_samples), attack.hypotheses.take(rows)

    def after(count: int) -> np.ndarray:
        fitted = _correlations(x.take(slice(count)), hypotheses.take(slice(count)).in_cells())
        return np.zeros(attack.guesses, np.float32) if fitted is None else fitted[0].max(axis=1)

    return np.array(list(ordered_map(after, counts.tolist(), local=True))).reshape(
        len(counts), attack.guesses
    )


def regressed(x: Matrix, attacks: Sequence[Attack]) -> dict[Attack, Attack]:
    """For those that allow it, a copy that has the multiple correlations at its last count."""
    codes = {attack: attack.cells[0] for attack in attacks if attack.cells is not None}
    if not codes:
        return {}
    best = [
        np.sort(np.argsort(-snr, kind="stable")[:SAMPLES]) for snr in snr_table(x, list(codes.values()))[0]
    ]
    used = np.unique(best)
    x = (x if len(used) == x.shape[1] else x.take_columns(used)).gathered(local=True)
    each = ordered_map(
        lambda job: _regress(job[0], x.take_columns(used.searchsorted(job[1])), job[1]),
        list(zip(codes, best, strict=True)),
        local=True,
    )
    return {attack: found for attack, found in zip(codes, each, strict=True) if found is not None}
