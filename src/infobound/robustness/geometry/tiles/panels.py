"""Sums and maxima of gaps, from one point to a panel of 64 at a time."""

import numpy as np

from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.geometry.tiles.compiled import CompiledFrame, fill_in_parts
from infobound.robustness.geometry.tiles.frame import LANES, Tile


class PanelFrame(CompiledFrame):
    """Bytes stay bytes, and the columns that vary most come first, which lets a far pair be given up early."""

    def lay_out(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, width = x.shape
        as_bytes = x.dtype == np.uint8 and 255 * width < 2**24
        values = np.empty((-(-count // LANES) * LANES, width), np.uint8 if as_bytes else np.float32)
        values[count:], bounds = 0, np.zeros((2, count), np.float32)

        def fill(part: slice) -> None:
            if not as_bytes:
                kernels.centre_rows(x[part], self.centre, self.unit, values[part])
                slack = self.slack(self.size(values[part]).astype(np.float64))
                bounds[:, part] = -slack, slack
            values[part] = (x if as_bytes else values)[part].take(self.order, axis=1)

        fill_in_parts(fill, x)
        room = np.empty(values.nbytes + 64, np.uint8)  # Loads are faster when they start on a cache line.
        panels = np.ndarray((len(values) // LANES, width, LANES), values.dtype, room, -room.ctypes.data % 64)
        panels[:] = values.reshape(-1, LANES, width).transpose(0, 2, 1)
        return values[:count], bounds, panels

    def rough(self, tile: Tile, limits: np.ndarray) -> np.ndarray:
        left, right, cutoff = tile.left, tile.right, max([tile.nearest, *limits])
        rough = np.zeros((len(left.x), len(right.panels) * LANES), np.float32)
        slack = left.bounds[1] + right.bounds[1].max()
        kernels.fill_distances(left.values, right.panels, self.reduction, cutoff, 2 * slack, rough)
        return rough


class SumFrame(PanelFrame):
    reduction = kernels.SUM


class LargestFrame(PanelFrame):
    reduction = kernels.LARGEST
