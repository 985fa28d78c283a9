"""Sums of squares on a torch device, which keeps the points and sends back one bit a pair."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from infobound.robustness.geometry.tiles import kernels
from infobound.robustness.geometry.tiles.compiled import CompiledFrame
from infobound.robustness.geometry.tiles.frame import LANES, Block, Nearest, Tile
from infobound.runtime.products import torch_device

GATHER = 0x0102040810204080  # A product with this has the lowest bits of eight bytes in its top byte.


class DeviceFrame(CompiledFrame):
    """Products are in float64, which no caller's setting can lower to TF32.

    They settle nearly every row of a tile. The others go to the kernels, as on the CPU.
    """

    reduction, power = kernels.SQUARES, 2

    def __init__(self, frame: CompiledFrame, device: str) -> None:
        vars(self).update(vars(frame))
        self.device = device

    def lay_out(self, x: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Points stay in their own type. If they would crowd the device, each tile fetches its own."""
        device = torch_device(self.device)
        fits = device.type != "cuda" or x.nbytes < torch.cuda.mem_get_info(device)[0] // 2
        return torch.tensor(x, device=device if fits else "cpu"), np.empty((0, len(x))), np.empty(0)

    def compare(self, tile: Tile, bits: np.ndarray) -> Nearest:
        (left, left_squares), (right, right_squares) = self._centred(tile.left), self._centred(tile.right)
        error = self._error(left_squares) + self._error(right_squares).max()
        low, high = left_squares - error, left_squares + error
        partial = torch.addmm(right_squares, left, right.T, alpha=-2)  # A measure, less its row's square.
        self._drop_unpaired(tile, partial)
        least = partial.amin(dim=1)
        unsettled = (least + low < tile.nearest) & (least + low <= (least + high).min())
        if tile.right_ranks.max() > tile.left_ranks.min():
            partial.masked_fill_(self._sent(tile.right_ranks) > self._sent(tile.left_ranks)[:, None], np.inf)
        for budget, (limit, margin) in enumerate(zip(*self.limits(tile.reaches), strict=True)):
            surely = _at_most(partial, float(limit - margin) - high)
            unsettled |= (surely != _at_most(partial, float(limit + margin) - low)).any(dim=1)
            torch.from_numpy(bits[budget].view(np.uint8)).copy_(surely)
        rows = np.flatnonzero(unsettled.cpu().numpy())
        if len(rows) == 0:
            return tile.nearest, -1, -1
        part = tile.of_rows(rows)
        part = part._replace(
            left=self._bounded(part.left, left_squares[rows]), right=self._bounded(part.right, right_squares)
        )
        marks = np.zeros((len(bits), len(rows), bits.shape[2]), np.uint64)
        measure, row, column = self.decide((left[rows] @ right.T).float().cpu().numpy(), part, marks)
        bits[:, rows] = marks
        return measure, int(rows[row]) if row >= 0 else row, column

    def _sent(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, device=torch_device(self.device))

    def _centred(self, block: Block) -> tuple[torch.Tensor, torch.Tensor]:
        centre = self._sent(self.centre)
        values = torch.as_tensor(block.values, device=centre.device) - centre
        if self.unit != 1:
            values *= self.unit
        return values, values.square().sum(dim=1)

    def _error(self, squares: torch.Tensor) -> torch.Tensor:
        """As `slack`, for float64."""
        error = squares * ((len(self.order) + 16) * 2.0**-50) + 2.0**-1000
        return error * (squares > 2.0**50 * self.unit**2) if self.whole else error

    def _drop_unpaired(self, tile: Tile, partial: torch.Tensor) -> None:
        if tile.first_columns.max() > 0:
            columns = torch.arange(partial.shape[1], device=partial.device)
            partial.masked_fill_(columns < self._sent(tile.first_columns)[:, None], np.inf)
        if len(tile.groups[0]):
            partial.masked_fill_(self._sent(tile.groups[0])[:, None] != self._sent(tile.groups[1]), np.inf)

    def _bounded(self, block: Block, squares: torch.Tensor) -> Block:
        """The block with the bounds that the kernels need for a product in float32."""
        own = squares.cpu().numpy()
        return replace(block, bounds=np.array([own - self.slack(own), own + self.slack(own)], np.float32))


def _at_most(values: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
    """Which values are within their row's limit, as bytes of eight bits that fill whole words."""
    rows, columns = values.shape
    within = values <= limits[:, None]
    if columns % LANES:
        within = torch.cat([within, within.new_zeros(rows, -columns % LANES)], dim=1)
    return (within.view(torch.int64) * GATHER).view(torch.uint8)[:, 7::8].contiguous()
