"""Sums, maxima and counts of gaps, from one point to a panel of 64 at a time."""

from collections.abc import Callable

import numpy as np

from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.geometry.tiles.compiled import CompiledFrame, fill_in_parts
from infobound.robustness.geometry.tiles.frame import LANES, Tile
from infobound.robustness.points import Points
from infobound.runtime.jit import aligned_zeros


class PanelFrame(CompiledFrame):
    """Bytes stay bytes, and the columns that vary most come first, which lets a far pair be given up early."""

    def lay_out(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, width = x.shape
        as_bytes = x.dtype == np.uint8 and 255 * width < 2**24
        values = np.empty((-(-count // LANES) * LANES, width), np.uint8 if as_bytes else np.float32)
        values[count:], bounds = 0, np.zeros((2, count), np.float32)

        def fill(part: slice) -> None:
            if not as_bytes:
                self._as_floats(x[part], values[part], bounds[:, part])
            values[part] = (x if as_bytes else values)[part].take(self.order, axis=1)

        fill_in_parts(fill, x)
        panels = aligned_zeros((len(values) // LANES, width, LANES), values.dtype)
        panels[:] = values.reshape(-1, LANES, width).transpose(0, 2, 1)
        return values[:count], bounds, panels

    def _as_floats(self, x: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> None:
        kernels.centre_rows(x, self.centre, self.unit, values)
        slack = self.slack(self.size(values).astype(np.float64))
        bounds[:] = -slack, slack

    def rough(self, tile: Tile, limits: np.ndarray) -> np.ndarray:
        left, right, cutoff = tile.left, tile.right, max([tile.nearest, *limits])
        rough = np.zeros((len(left.x), len(right.panels) * LANES), np.float32)
        slack = -left.bounds[0] - right.bounds[0].min()
        kernels.fill_distances(left.values, right.panels, self.reduction, cutoff, 2 * slack, rough)
        return rough


class SumFrame(PanelFrame):
    reduction = kernels.SUM


class LargestFrame(PanelFrame):
    reduction = kernels.LARGEST


class CountFrame(PanelFrame):
    """Counts are whole and need no unit. Values are not centred, which could make two of them equal."""

    reduction = kernels.COUNT

    def __init__(self, size: Callable[[np.ndarray], np.ndarray], points: Points) -> None:
        super().__init__(size, points)
        self.unit, self.whole = 1.0, True

    def _as_floats(self, x: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            values[:] = x
        bounds[1] = (values != x).sum(axis=1)  # Only a value that was rounded can hide a difference.
