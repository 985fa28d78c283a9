"""Sums of squares by a matrix product, of the points or of a few of their principal directions."""

import copy
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.geometry.tiles.compiled import ROUNDING, CompiledFrame, fill_in_parts
from infobound.robustness.geometry.tiles.frame import Frame, Tile
from infobound.robustness.points import Points
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.products import large_product

DIRECTIONS = 48
WIDTHS = range(6 * DIRECTIONS, 100_000)
PILOT_POINTS = 384
MIN_PAIRS = 1 << 22
# A pair that is not ruled out is measured alone, at some 20 times its cost in a matrix product.
MAX_OPEN_SHARE = 0.025


class ProductFrame(CompiledFrame):
    """With a `basis` of a few orthonormal columns, tiles hold projections, whose distances only rule pairs out."""

    reduction, power = kernels.SQUARES, 2

    def projected(self, points: Points, reaches: Sequence[Fraction]) -> Frame:
        if points.x.shape[1] not in WIDTHS or points.cross_pairs < MIN_PAIRS:
            return self
        step, frame = len(points) // PILOT_POINTS + 1, copy.copy(self)
        pilot = ((points.x[::step] - self.centre) * self.unit).astype(np.float32)
        # One step of the power method, from half the pilot. The other half judges it without bias.
        learning, judging, labels = pilot[::2], pilot[1::2], points.labels[::step][1::2]
        crossing = labels[:, None] < labels
        if not crossing.any():
            return self
        with single_threaded_blas:
            start = learning[np.linspace(0, len(learning) - 1, DIRECTIONS).astype(int)]
            basis = np.linalg.qr((learning.T @ (learning @ start.T)).astype(np.float64))[0]
            frame.basis = np.ascontiguousarray(basis, np.float32)
            near, full = (_squared_distances(side)[crossing] for side in (judging @ frame.basis, judging))
        # The search for the nearest pair measures all that may be nearer, however small the budget.
        still_open = np.mean(near <= max([full.min(), *self.limits(reaches)[0]]))
        return frame if still_open <= MAX_OPEN_SHARE else self

    def lay_out(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.empty(x.shape if self.basis is None else (len(x), DIRECTIONS), np.float32)
        bounds = np.full((2, len(x)), np.inf, np.float32)

        def fill(part: slice) -> None:
            centred = values[part] if self.basis is None else np.empty(x[part].shape, np.float32)
            squares = kernels.centre_rows(x[part], self.centre, self.unit, centred)
            if self.basis is None:
                slack = self.slack(squares)
                bounds[:, part] = squares - slack, squares + slack
                return
            np.matmul(centred, self.basis, out=values[part])
            # Rounding moves a projection by less than this share of the point's length.
            error = math.sqrt(DIRECTIONS) * (x.shape[1] + 4) * ROUNDING
            kept = np.square(values[part], dtype=np.float64).sum(axis=1)
            bounds[0, part] = kept - 6 * error * squares - 2.0**-100

        fill_in_parts(fill, x)
        return values, bounds, np.empty(0)

    def rough(self, tile: Tile, limits: np.ndarray) -> np.ndarray:
        return large_product(tile.left.values, tile.right.values.T)


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    products = rows @ rows.T
    return products.diagonal() + products.diagonal()[:, None] - 2 * products
