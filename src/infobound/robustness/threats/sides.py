"""A box with two ends for each feature, some of which cannot change."""

from typing import Any

import numpy as np

from infobound.robustness.threats.norm import library


class Sides:
    def __init__(self, lows: np.ndarray, highs: np.ndarray, fixed: np.ndarray) -> None:
        self.lows, self.highs, self.fixed = lows, highs, fixed
        self._tensors: dict[Any, list[Any]] = {}  # Kept, since a CUDA graph may copy nothing to its device.

    def around(self, clean: Any) -> tuple[Any, Any]:
        """The ends of each value of these inputs, in their shape. Those of a fixed one are the value itself."""
        arrays, parts = library(clean), [self.lows, self.highs, self.fixed]
        if arrays is not np:
            if (key := (clean.device, clean.dtype)) not in self._tensors:
                self._tensors[key] = [clean.new_tensor(part) for part in parts]
            parts = self._tensors[key]
        lows, highs, fixed = (part.reshape(clean.shape[1:]) for part in parts)
        return arrays.where(fixed > 0, clean, lows), arrays.where(fixed > 0, clean, highs)
