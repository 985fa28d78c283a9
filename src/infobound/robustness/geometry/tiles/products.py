"""Ruling out far pairs in l2 by their distance along a few principal directions."""

from dataclasses import replace

import numpy as np

from infobound.robustness.geometry.tiles.compiled import Frame
from infobound.robustness.points import Points
from infobound.runtime.parallel import single_threaded_blas

DIRECTIONS = 48
WIDTHS = range(6 * DIRECTIONS, 100_000)
PILOT_POINTS = 384
MIN_PAIRS = 1 << 22
# A pair that is not ruled out is measured alone, at some 20 times its cost in a matrix product.
MAX_OPEN_SHARE = 0.025


def projected(frame: Frame, points: Points, limit: float) -> Frame:
    """The frame with a basis, if a pilot shows that it rules out nearly all pairs beyond `limit`."""
    if frame.norm != "l2" or points.x.shape[1] not in WIDTHS or points.rival_pairs < MIN_PAIRS:
        return frame
    step = len(points) // PILOT_POINTS + 1
    pilot, labels = ((points.x[::step] - frame.centre) * frame.unit).astype(np.float32), points.labels[::step]
    with single_threaded_blas:
        # One step of the power method, from half the pilot. The other half judges it without bias.
        learning, judging, labels = pilot[::2], pilot[1::2], labels[1::2]
        start = learning[np.linspace(0, len(learning) - 1, DIRECTIONS).astype(int)]
        basis = np.linalg.qr((learning.T @ (learning @ start.T)).astype(np.float64))[0].astype(np.float32)
        rivals = labels[:, None] < labels
        if not rivals.any():
            return frame
        near, full = (_squared_distances(side)[rivals] for side in (judging @ basis, judging))
    # The search for the nearest pair measures all that may be nearer, however small the budget.
    still_open = np.mean(near <= max(limit, full.min()))
    return replace(frame, basis=np.ascontiguousarray(basis)) if still_open <= MAX_OPEN_SHARE else frame


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    products = rows @ rows.T
    return products.diagonal() + products.diagonal()[:, None] - 2 * products
